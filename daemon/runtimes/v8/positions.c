/* From an offset in code to a position in the source: V8's tables, and the code that has no inlined functions. */
#include "v8.h"

#include <perfrec/quantity.h>

#define BYTECODE_MAX_BYTES MIB
#define INTERPRETER_DATA_BYTECODE 8U
/* The first four bytecodes are prefixes, which make the next one's operands two or four bytes wide. */
#define BYTECODE_PREFIXES 4U

struct rows {
        size_t count;
        struct v8_row items[];
};

/* Both numbers are stored with 1 added. The lowest bit marks a position in V8's own source. */
struct v8_row v8_row_unpack(uint64_t source_position)
{
        return (struct v8_row){
                .position =
                        source_position & 1 ? V8_NO_POSITION : (uint32_t)(source_position >> 1 & 0x3fffffff) - 1,
                .inlining = source_position >> 31 & 0xffff,
        };
}

/* Each entry has its differences from the one before, with flags in the low bits of the first and a sign in the
 * second. The offsets start at -1, which stands for the check of the stack on entry. */
size_t v8_rows_decode(const struct v8_version *version, struct v8_bytes table, struct v8_row *rows)
{
        uint64_t offset = UINT64_MAX, position = 0, offset_step, position_step;
        size_t n_rows = 0;

        for (; v8_bytes_next(&table, &offset_step) && v8_bytes_next(&table, &position_step); n_rows++) {
                offset += offset_step >> (version->has_breakable_positions ? 2 : 1);
                position += position_step & 1 ? ~(position_step >> 1) : position_step >> 1;
                if (!rows)
                        continue;
                rows[n_rows] = v8_row_unpack(position);
                rows[n_rows].offset = (uint32_t)offset;
        }
        return n_rows;
}

struct v8_row v8_rows_find(const struct v8_row *rows, size_t n_rows, uint32_t offset)
{
        size_t low = BISECT(i, 0, n_rows, (int32_t)rows[i].offset <= (int32_t)offset);

        return low > 0 ? rows[low - 1] : (struct v8_row){ .position = V8_NO_POSITION };
}

/* Its bytecode, or what stands in for that. */
static int read_function_data(struct v8_reading *reading, const struct v8_function *function, uint64_t *ret)
{
        struct v8_object script, shared = { 0 };

        int r = v8_script_find(reading, function->id.script, &script);
        r = r ?: v8_shared_find(reading, &script, function->id.id, &shared);
        if (r >= 0)
                *ret = v8_word(&shared, V8_SHARED_DATA);
        return r;
}

static int read_bytecode(struct v8_reading *reading, uint64_t data, struct v8_object *ret)
{
        const struct v8 *v8 = reading->v8;

        int r = v8_object_read_any(reading, data, ret);
        if (r >= 0 && ret->type == v8->layout.code_type)
                r = v8_object_read_any(reading, v8_word(ret, v8->layout.offsets.code_data), ret);
        if (r >= 0 && ret->type == v8->interpreter_data_type)
                r = v8_object_read_any(reading, v8_word(ret, INTERPRETER_DATA_BYTECODE), ret);
        return r ?: ret->type == v8->bytecode_type ? 0 : -ESTALE;
}

static struct rows *add_rows(struct v8_reading *reading, uint64_t key, size_t n_rows)
{
        struct rows *rows = target_cache_add(reading->target, key, sizeof(*rows) + n_rows * sizeof(rows->items[0]));

        if (rows)
                rows->count = n_rows;
        return rows;
}

static const struct rows *get_bytecode_rows(struct v8_reading *reading, const struct v8_function *function)
{
        const struct v8_version *version = reading->v8->version;
        _cleanup_(v8_bytes_done) struct v8_bytes table = { 0 };
        uint64_t key = v8_key(V8_CACHED_BYTECODE, function->key, 0, 0), data;
        struct v8_object bytecode;

        struct rows *rows = target_cache_find(reading->target, key);
        if (rows || read_function_data(reading, function, &data) < 0 ||
            read_bytecode(reading, data, &bytecode) < 0 ||
            v8_bytes_read(reading, &bytecode, version->bytecode_positions, &table) < 0)
                return rows;
        rows = add_rows(reading, key, v8_rows_decode(version, table, NULL));
        if (rows)
                v8_rows_decode(version, table, rows->items);
        return rows;
}

uint32_t v8_bytecode_position(struct v8_reading *reading, const struct v8_function *function, uint32_t offset)
{
        const struct rows *rows = get_bytecode_rows(reading, function);

        return rows ? v8_rows_find(rows->items, rows->count, offset).position : V8_NO_POSITION;
}

int v8_code_read(struct v8_reading *reading, uint64_t pointer, const struct v8_raw_frame *frame,
                 struct v8_object *ret)
{
        const struct v8_layout *layout = &reading->v8->layout;
        struct v8_object table;

        int r = v8_object_read(reading, pointer, layout->code_type, ret);
        r = r
                    ?: v8_array_read(reading, v8_word(ret, layout->offsets.code_positions),
                                     reading->v8->byte_array_types, &table);
        if (r != 0)
                return r;

        uint32_t checksum = v8_code_checksum(v8_word32(ret, layout->offsets.code_size),
                                             v8_word(&table, V8_ARRAY_LENGTH), v8_word(&table, V8_ARRAY_ITEMS));
        return checksum == frame->code_checksum ? 0 : -ESTALE;
}

/* A bytecode's letter is 'a', plus 6 for each byte of its fixed operands, plus the number of its other operands. 0
 * if there is no such bytecode. */
static size_t bytecode_bytes(const char *letters, size_t n_letters, const uint8_t *code, size_t n_bytes)
{
        size_t n_prefixes = code[0] < BYTECODE_PREFIXES, scale = n_prefixes ? 2U << code[0] % 2 : 1;

        if (n_prefixes >= n_bytes || code[n_prefixes] >= n_letters)
                return 0;

        size_t operands = (size_t)(letters[code[n_prefixes]] - 'a');
        return n_prefixes + 1 + operands / 6 + operands % 6 * scale;
}

/* The table has the length of the prologue, and then that of each bytecode's instructions. Gives a row to each
 * change of position, and returns their number, or 0 if the table and the bytecode do not end together. */
static size_t translate_rows(const char *letters, const struct rows *from, struct v8_bytes table,
                             const uint8_t *code, size_t n_bytes, struct v8_row *rows)
{
        size_t at = 0, n_rows = 0, n_letters = strlen(letters);
        uint64_t offset = 0, length;

        for (bool is_prologue = true; v8_bytes_next(&table, &length); offset += length, is_prologue = false) {
                uint32_t position =
                        v8_rows_find(from->items, from->count, is_prologue ? UINT32_MAX : (uint32_t)at).position;
                size_t step = !is_prologue && at < n_bytes
                                      ? bytecode_bytes(letters, n_letters, code + at, n_bytes - at)
                                      : 0;

                if (!is_prologue && step == 0)
                        return 0;
                if (n_rows <= from->count && (n_rows == 0 || rows[n_rows - 1].position != position))
                        rows[n_rows++] = (struct v8_row){ (uint32_t)offset, position, 0 };
                at += step;
        }
        return at == n_bytes ? n_rows : 0;
}

static const struct rows *read_baseline_rows(struct v8_reading *reading, const struct v8_function *function,
                                             const struct v8_raw_frame *frame, uint64_t key)
{
        const struct v8 *v8 = reading->v8;
        const struct rows *from = get_bytecode_rows(reading, function);
        _cleanup_(v8_bytes_done) struct v8_bytes table = { 0 };
        struct v8_object code, bytecode;
        uint64_t data;

        if (!from || read_function_data(reading, function, &data) < 0 ||
            v8_code_read(reading, data, frame, &code) < 0 || read_bytecode(reading, data, &bytecode) < 0 ||
            v8_bytes_read(reading, &code, v8->layout.offsets.code_positions, &table) < 0)
                return NULL;

        size_t n_bytes = MIN(v8_smi(v8_word(&bytecode, V8_ARRAY_LENGTH)), BYTECODE_MAX_BYTES);
        _cleanup_free_ uint8_t *bytes = malloc(n_bytes + 1);
        if (!bytes ||
            target_read(reading->target, bytecode.address + v8->layout.bytecode_header_bytes, bytes, n_bytes) < 0)
                return NULL;

        struct rows *rows = add_rows(reading, key, from->count + 1);
        if (rows)
                rows->count = translate_rows(v8->version->bytecodes, from, table, bytes, n_bytes, rows->items);
        return rows;
}

uint32_t v8_baseline_position(struct v8_reading *reading, const struct v8_function *function,
                              const struct v8_raw_frame *frame, uint32_t offset)
{
        uint64_t key = v8_key(V8_CACHED_BYTECODE, function->key, 1, frame->code_checksum);
        const struct rows *rows =
                target_cache_find(reading->target, key) ?: read_baseline_rows(reading, function, frame, key);

        return rows ? v8_rows_find(rows->items, rows->count, offset).position : V8_NO_POSITION;
}

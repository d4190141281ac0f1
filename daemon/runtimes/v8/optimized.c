/* The functions that are inlined at a place in the code of Maglev or TurboFan. */
#include "v8.h"

#define INLININGS_MAX 1024U

struct inlining_position {
        uint64_t source_position;
        uint32_t literal, padding;
};

struct inlining {
        struct v8_function_id function; /* all zeroes if it is not known */
        struct v8_row call;
};

/* The rows are followed by the inlinings. */
struct code {
        uint64_t read_ns;
        uint32_t exits_start;
        uint32_t n_rows, n_inlinings;
        struct v8_row rows[];
};

/* A call in code that has no table of positions. */
struct call {
        uint64_t read_ns;
        uint32_t n_frames;
        struct {
                struct v8_function_id function;
                uint32_t bytecode_offset;
        } frames[];
};

static int read_deoptimization_data(struct v8_reading *reading, const struct v8_raw_frame *frame,
                                    const struct v8_object *code, struct v8_object *ret,
                                    struct v8_object *ret_literals)
{
        const struct v8 *v8 = reading->v8;

        int r = v8_array_read(reading, v8_word(code, v8->layout.offsets.code_data), v8->array_types, ret);
        if (r < 0)
                return r;
        if (V8_ARRAY_ITEMS + UINT64_C(8) * v8_smi(v8_word(ret, V8_ARRAY_LENGTH)) <
                    v8_data_offset(reading, V8_DATA_FIRST_EXIT) ||
            v8_smi(v8_word(ret, v8_data_offset(reading, 0))) != frame->optimization_id)
                return -ESTALE;
        return v8_array_read(reading, v8_word(ret, v8->version->data_literals), v8->weak_array_types, ret_literals);
}

static int identify_literal(struct v8_reading *reading, const struct v8_object *literals, uint32_t index,
                            struct v8_function_id *ret)
{
        uint64_t shared = 0;

        return v8_array_item(reading, literals, index, &shared) ?: v8_function_identify(reading, shared, ret);
}

static int read_inlinings(struct v8_reading *reading, const struct v8_function *function, struct v8_bytes positions,
                          const struct v8_object *literals, struct inlining *inlinings, size_t n_inlinings)
{
        for (size_t i = 0; i < n_inlinings; i++) {
                struct inlining_position position;

                memcpy(&position, positions.data + i * sizeof(position), sizeof(position));
                inlinings[i] = (struct inlining){ .call = v8_row_unpack(position.source_position) };
                if (position.literal == UINT32_MAX) {
                        inlinings[i].function = function->id;
                        continue;
                }

                int r = identify_literal(reading, literals, position.literal, &inlinings[i].function);
                if (r < 0 && r != -ESTALE)
                        return r;
        }
        return 0;
}

static const struct code *read_code(struct v8_reading *reading, const struct v8_function *function,
                                    const struct v8_raw_frame *frame, uint64_t key)
{
        const struct v8_version *version = reading->v8->version;
        _cleanup_(v8_bytes_done) struct v8_bytes table = { 0 }, positions = { 0 };
        bool has_data = frame->optimization_id != V8_NO_OPTIMIZATION_ID;
        struct inlining inlinings[INLININGS_MAX];
        struct v8_object object, data, literals;

        if (v8_code_read(reading, frame->code, frame, &object) < 0 ||
            v8_bytes_read(reading, &object, version->offsets.code_positions, &table) < 0)
                return NULL;
        if (has_data && (read_deoptimization_data(reading, frame, &object, &data, &literals) < 0 ||
                         v8_bytes_read(reading, &data, v8_data_offset(reading, V8_DATA_INLININGS), &positions) < 0))
                return NULL;

        size_t n_rows = v8_rows_decode(version, table, NULL);
        size_t n_inlinings = n_rows > 0 ? MIN(positions.size / sizeof(struct inlining_position), INLININGS_MAX) : 0;
        if (read_inlinings(reading, function, positions, &literals, inlinings, n_inlinings) < 0)
                return NULL;

        struct code *code = target_cache_add(reading->target, key,
                                             sizeof(*code) + n_rows * sizeof(code->rows[0]) +
                                                     n_inlinings * sizeof(inlinings[0]));
        if (!code)
                return NULL;
        *code = (struct code){
                .read_ns = target_now_ns(reading->target),
                .exits_start = has_data ? v8_smi(v8_word(&data, v8_data_offset(reading, V8_DATA_EXITS_START)))
                                        : UINT32_MAX,
                .n_rows = (uint32_t)n_rows,
                .n_inlinings = (uint32_t)n_inlinings,
        };
        v8_rows_decode(version, table, code->rows);
        memcpy(code->rows + n_rows, inlinings, n_inlinings * sizeof(inlinings[0]));
        return code;
}

/* Code that was still running after it had been read was alive then. Otherwise it may have been garbage, with a
 * newer script's function in the place of one that it had inlined. */
static const struct v8_function *get_inlined(struct v8_reading *reading, struct v8_function_id id, uint64_t read_ns)
{
        if (id.script.id == 0 || (reading->time_ns <= read_ns && id.script.id > reading->isolate->newest_script_id))
                return NULL;
        return v8_function_get(reading, id);
}

static void add_by_positions(struct v8_reading *reading, const struct v8_function *function,
                             const struct code *code, uint32_t offset)
{
        const struct inlining *inlinings = (const struct inlining *)(code->rows + code->n_rows);
        struct v8_row row = v8_rows_find(code->rows, code->n_rows, offset);

        /* A function is inlined into one that came before it. */
        for (uint32_t limit = code->n_inlinings; row.inlining > 0;) {
                if (row.inlining > limit) {
                        v8_function_add_frame(reading, NULL, V8_NO_POSITION);
                        row.position = V8_NO_POSITION;
                        break;
                }
                limit = row.inlining - 1;
                v8_function_add_frame(reading, get_inlined(reading, inlinings[limit].function, code->read_ns),
                                      row.position);
                row = inlinings[limit].call;
        }
        v8_function_add_frame(reading, function, row.position);
}

static const struct call *read_call(struct v8_reading *reading, const struct v8_raw_frame *frame, uint64_t key)
{
        struct v8_translated_frame frames[V8_INLINED_MAX];
        struct v8_function_id functions[V8_INLINED_MAX] = { 0 };
        struct v8_object code, data, literals;

        if (v8_code_read(reading, frame->code, frame, &code) < 0 ||
            read_deoptimization_data(reading, frame, &code, &data, &literals) < 0)
                return NULL;

        int n_frames = v8_translation_read(reading, &code, &data, frame->offset, frames);
        if (n_frames < 0)
                return NULL;
        for (int i = 0; i < n_frames; i++)
                if (identify_literal(reading, &literals, frames[i].literal, &functions[i]) < 0)
                        return NULL;

        struct call *call =
                target_cache_add(reading->target, key, sizeof(*call) + (size_t)n_frames * sizeof(call->frames[0]));
        if (!call)
                return NULL;
        *call = (struct call){ target_now_ns(reading->target), (uint32_t)n_frames };
        for (int i = 0; i < n_frames; i++) {
                call->frames[i].function = functions[i];
                call->frames[i].bytecode_offset = frames[i].bytecode_offset;
        }
        return call;
}

static bool add_by_translation(struct v8_reading *reading, const struct v8_function *function,
                               const struct v8_raw_frame *frame, uint64_t code_key)
{
        uint64_t key = v8_key(V8_CACHED_CALL, code_key, frame->offset, 0);
        const struct call *call = target_cache_find(reading->target, key) ?: read_call(reading, frame, key);

        if (!call)
                return false;
        if (call->n_frames == 0)
                v8_function_add_frame(reading, function, V8_NO_POSITION);
        for (uint32_t i = call->n_frames; i-- > 0;) {
                const struct v8_function *inlined =
                        i > 0 ? get_inlined(reading, call->frames[i].function, call->read_ns) : function;

                v8_function_add_frame(
                        reading, inlined,
                        inlined ? v8_bytecode_position(reading, inlined, call->frames[i].bytecode_offset)
                                : V8_NO_POSITION);
        }
        return true;
}

static bool add_frames(struct v8_reading *reading, const struct v8_function *function,
                       const struct v8_raw_frame *frame, bool is_sampled)
{
        uint64_t key = v8_key(V8_CACHED_CODE, function->key, frame->optimization_id, frame->code_checksum);
        const struct code *code =
                target_cache_find(reading->target, key) ?: read_code(reading, function, frame, key);
        bool is_maglev = frame->kind == V8_FRAME_MAGLEV;

        if (!code)
                return false;
        if (is_maglev && code->n_rows == 0 && !is_sampled && frame->optimization_id != V8_NO_OPTIMIZATION_ID &&
            reading->v8->version->translation_opcodes)
                return add_by_translation(reading, function, frame, key);
        /* Deoptimisation makes a call return to one of the exits, for which only TurboFan has positions. */
        if (is_maglev && frame->offset >= code->exits_start)
                return false;
        add_by_positions(reading, function, code,
                         frame->offset - (is_sampled || frame->offset >= code->exits_start ? 0 : 1));
        return true;
}

void v8_optimized_add_frames(struct v8_reading *reading, const struct v8_function *function,
                             const struct v8_raw_frame *frame, bool is_sampled)
{
        if (add_frames(reading, function, frame, is_sampled))
                return;
        if (frame->has_inlined)
                v8_function_add_frame(reading, NULL, V8_NO_POSITION);
        v8_function_add_frame(reading, function, V8_NO_POSITION);
}

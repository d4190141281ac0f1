/* Names frames by their code objects.
 *
 * The BPF program has seen a live code object, and made a checksum of its texts. Whatever is at its address now is
 * used only if it has the same checksum, so it does not matter whether it has been freed in the meantime. */
#include "python.h"

#define LINE_TABLE_MAX_BYTES (256U * 1024U)
#define DICT_INDICES_MAX_BYTES (1U << 24)
/* A character of one byte takes up to two in UTF-8. */
#define UTF8_MAX_BYTES (2 * PYTHON_TEXT_MAX_BYTES + 1)

/* As it is cached. */
struct code {
        uint64_t address;
        uint32_t checksum, function, first_line, n_ranges;
        bool is_hidden;
        struct python_line_range ranges[];
};

struct string {
        uint64_t checksum;
        char utf8[UTF8_MAX_BYTES];
};

/* All that is read of a code object. */
struct code_parts {
        struct string name, file;
        uint32_t first_line;
        uint8_t *lines;
        uint64_t lines_bytes;
};

static void code_parts_done(struct code_parts *parts)
{
        free(parts->lines);
}

static uint64_t word_at(const uint8_t *bytes, size_t offset)
{
        uint64_t word;

        memcpy(&word, bytes + offset, sizeof(word));
        return word;
}

static uint64_t sum_text(const uint8_t *text, uint64_t n_bytes)
{
        uint64_t sum = n_bytes, n_summed = MIN(n_bytes, PYTHON_TEXT_MAX_BYTES);

        for (size_t i = 0; i < n_summed; i += 8) {
                uint64_t word = 0;

                memcpy(&word, text + i, MIN(8, n_summed - i));
                sum = python_checksum_add(sum, word);
        }
        return sum;
}

/* Reads the start of an object. -EBADMSG if it is of another type. */
static int read_object(const struct python_layout *layout, struct target *target, uint64_t address, uint64_t type,
                       uint8_t *ret, size_t n_bytes)
{
        uint64_t name_offset = layout->object_bytes + 8U, name, wanted_name;
        int r = target_read(target, address, ret, n_bytes);

        if (r < 0)
                return r;

        uint64_t own_type = word_at(ret, layout->object_bytes - 8U);

        if (own_type == type)
                return 0;
        r = target_read(target, own_type + name_offset, &name, sizeof(name));
        if (r >= 0)
                r = target_read(target, type + name_offset, &wanted_name, sizeof(wanted_name));
        return r < 0 ? r : name == wanted_name ? 0 : -EBADMSG;
}

static char *put_utf8(char *out, uint32_t character)
{
        /* Surrogates stand for the bytes of a path that are no UTF-8. */
        if (character == 0 || character > 0x10ffff || (character >= 0xd800 && character < 0xe000))
                character = '?';

        unsigned n_more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;

        *out++ = (char)((n_more ? 0xff80U >> n_more : 0) | character >> 6 * n_more);
        while (n_more-- > 0)
                *out++ = (char)(0x80 | (character >> 6 * n_more & 63));
        return out;
}

static int read_string(const struct python *python, struct target *target, uint64_t address, struct string *ret)
{
        const struct python_layout *layout = &python->layout;
        uint8_t object[PYTHON_STRUCT_MAX_BYTES], text[PYTHON_TEXT_MAX_BYTES];
        struct python_text_head head;
        char *out = ret->utf8;
        int r;

        r = read_object(layout, target, address, python->unicode_type, object, layout->object_bytes + sizeof(head));
        if (r < 0)
                return r;
        memcpy(&head, object + layout->object_bytes, sizeof(head));

        size_t width = python_character_bytes(layout, &head), n_bytes = head.length * width;
        bool is_compact = head.state >> layout->unicode_kind_shift & 8;

        if (!is_compact || (width != 1 && width != 2 && width != 4) || head.length > sizeof(text) / width)
                return -EBADMSG;
        r = n_bytes > 0 ? target_read(target, address + python_characters_offset(layout, &head), text, n_bytes) : 0;
        if (r < 0)
                return r;

        for (size_t i = 0; i < n_bytes; i += width) {
                uint32_t character = 0;

                memcpy(&character, text + i, width);
                out = put_utf8(out, character);
        }
        *out = '\0';
        ret->checksum = sum_text(text, n_bytes);
        return 0;
}

/* Of a table that is too long, the start is read. */
static int read_lines(const struct python *python, struct target *target, uint64_t address,
                      struct code_parts *parts)
{
        size_t head_bytes = python->layout.object_bytes + PYTHON_BYTES_HEAD_BYTES;
        uint8_t object[PYTHON_STRUCT_MAX_BYTES];
        int r = read_object(&python->layout, target, address, python->bytes_type, object, head_bytes);

        if (r < 0)
                return r;
        parts->lines_bytes = word_at(object, python->layout.object_bytes);

        size_t n_bytes = MIN(parts->lines_bytes, LINE_TABLE_MAX_BYTES);

        parts->lines = malloc(n_bytes + 1);
        if (!parts->lines)
                return -ENOMEM;
        return n_bytes > 0 ? target_read(target, address + head_bytes, parts->lines, n_bytes) : 0;
}

/* -ESTALE if they are not those of the frame's code. */
static int read_parts(const struct python *python, struct target *target, const struct python_raw_frame *frame,
                      struct code_parts *parts)
{
        const struct python_layout *layout = &python->layout;
        uint8_t object[PYTHON_STRUCT_MAX_BYTES];
        int r;

        r = read_object(layout, target, frame->code, layout->code_type, object, layout->code_bytes);
        if (r >= 0)
                r = read_string(python, target, word_at(object, layout->code_name), &parts->name);
        if (r >= 0)
                r = read_string(python, target, word_at(object, layout->code_file), &parts->file);
        if (r >= 0)
                r = read_lines(python, target, word_at(object, layout->code_lines), parts);
        if (r < 0)
                return r;
        parts->first_line = (uint32_t)word_at(object, layout->code_first_line);

        if (frame->checksum == PYTHON_CHECKSUM_STATIC)
                return python_is_static(layout, word_at(object, 0)) ? 0 : -ESTALE;

        uint64_t sum = python_checksum_add(parts->first_line, parts->name.checksum);

        sum = python_checksum_add(sum, parts->file.checksum);
        sum = python_checksum_add(sum, sum_text(parts->lines, parts->lines_bytes));
        return python_checksum_end(sum) == frame->checksum ? 0 : -ESTALE;
}

/* Where a PyDictKeysObject has the value of its first entry, which comes after the indices. */
static uint64_t first_value_offset(unsigned minor_version, const uint8_t *keys)
{
        if (minor_version < 11) {
                uint64_t n_slots = word_at(keys, 8) % DICT_INDICES_MAX_BYTES;

                return 40 + n_slots * (n_slots <= 0xff ? 1 : n_slots <= 0xffff ? 2 : 4) + 16;
        }

        /* If all keys are strings, the entries have no hash. */
        uint8_t log2_indices_bytes = keys[9], kind = keys[10];

        return 32 + (UINT64_C(1) << log2_indices_bytes % 32) + (kind == 0 ? 16 : 8);
}

/* A module's first global is its __name__. Nothing proves that this is it, so it is only compared with the path. */
static int read_first_global(const struct python *python, struct target *target, uint64_t globals,
                             struct string *ret)
{
        uint64_t keys, value;
        uint8_t head[16];
        int r;

        r = target_read(target, globals + python->layout.object_bytes + 16, &keys, sizeof(keys));
        if (r >= 0)
                r = target_read(target, keys, head, sizeof(head));
        if (r >= 0)
                r = target_read(target, keys + first_value_offset(python->layout.minor_version, head), &value,
                                sizeof(value));
        return r < 0 ? r : read_string(python, target, value, ret);
}

static uint32_t add_function(const struct python *python, struct target *target, uint64_t globals,
                             const struct code_parts *parts, struct chain *chain)
{
        char module[UTF8_MAX_BYTES], name[2 * UTF8_MAX_BYTES];
        struct string declared_name;

        declared_name.utf8[0] = '\0';
        if (!python_file_has_root(parts->file.utf8) &&
            read_first_global(python, target, globals, &declared_name) == -EDQUOT)
                return FUNCTION_UNKNOWN;
        python_module_name(parts->file.utf8, declared_name.utf8, module, sizeof(module));
        snprintf(name, sizeof(name), "%s%s%s", module, module[0] ? ":" : "", parts->name.utf8);
        return chain_function(chain, name, parts->file.utf8, parts->first_line);
}

static uint64_t cache_key(const struct python_raw_frame *frame)
{
        return frame->code ^ (uint64_t)frame->checksum << 32;
}

static const struct code *read_code(const struct python *python, struct target *target,
                                    const struct python_raw_frame *frame, struct chain *chain)
{
        _cleanup_(code_parts_done) struct code_parts parts = { .lines = NULL };
        unsigned minor_version = python->layout.minor_version;

        if (read_parts(python, target, frame, &parts) < 0)
                return NULL;

        /* Since 3.13, a frame of _Py_InitCleanup comes between a constructor and its caller. */
        bool is_hidden = parts.first_line == 0 && streq(parts.file.utf8, "__init__");
        uint32_t function = is_hidden ? 0 : add_function(python, target, frame->globals, &parts, chain);

        if (function == FUNCTION_UNKNOWN)
                return NULL;

        size_t lines_bytes = parts.lines_bytes <= LINE_TABLE_MAX_BYTES ? parts.lines_bytes : 0;
        size_t n_ranges = python_decode_lines(minor_version, parts.lines, lines_bytes, parts.first_line, NULL);
        struct code *code =
                target_cache_add(target, cache_key(frame), sizeof(*code) + n_ranges * sizeof(code->ranges[0]));

        if (!code)
                return NULL;
        *code = (struct code){
                .address = frame->code,
                .checksum = frame->checksum,
                .function = function,
                .first_line = parts.first_line,
                .n_ranges = lines_bytes == parts.lines_bytes ? (uint32_t)n_ranges : 0,
                .is_hidden = is_hidden,
        };
        python_decode_lines(minor_version, parts.lines, lines_bytes, parts.first_line, code->ranges);
        return code;
}

static uint32_t line_of(const struct code *code, int32_t instruction)
{
        if (instruction < 0)
                return code->first_line;

        size_t low = BISECT(i, 0, code->n_ranges, code->ranges[i].end_bytes <= (uint32_t)instruction);
        return low < code->n_ranges ? code->ranges[low].line : 0;
}

void python_add_frame(const struct python *python, struct target *target, const struct python_raw_frame *frame,
                      struct chain *chain)
{
        const struct code *code = target_cache_find(target, cache_key(frame));

        if (!code || code->address != frame->code || code->checksum != frame->checksum)
                code = frame->code == PYTHON_CODE_UNKNOWN ? NULL : read_code(python, target, frame, chain);
        if (!code)
                chain_add_function(chain, FUNCTION_UNKNOWN, 0);
        else if (!code->is_hidden)
                chain_add_function(chain, code->function, line_of(code, frame->instruction));
}

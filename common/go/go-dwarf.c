/* Writes DWARF 4, which every reader knows. Units are small and are compressed one by one, so that the whole is
 * never held unpacked, and so that a reader parses little for one address. */
#define ZLIB_CONST
#include <dwarf.h>
#include <perfrec/array.h>
#include <perfrec/go-dwarf.h>
#include <perfrec/u64map.h>
#include <zlib.h>

#define UNIT_BYTES (64U << 10)
#define INLINE_DEPTH_MAX 100U
/* These bound what a crafted table can cost. */
#define FUNCTION_RANGES_MAX (1U << 20)
#define UNIT_MAX_BYTES (16U << 20)
#define SECTION_MAX_BYTES (256U << 20)

#define LINE_BASE (-4)
#define LINE_RANGE 12
#define OPCODE_BASE 13

enum {
        ABBREV_UNIT = 1,
        ABBREV_FUNCTION,
        ABBREV_CALL,
};

const char *const go_dwarf_section_names[GO_DWARF_SECTIONS] = {
        [GO_DWARF_ABBREV] = ".debug_abbrev", [GO_DWARF_ARANGES] = ".debug_aranges", [GO_DWARF_INFO] = ".debug_info",
        [GO_DWARF_LINE] = ".debug_line",     [GO_DWARF_STR] = ".debug_str",
};

/* Without a linkage name, addr2line gives inlined code the name of the symbol around it. */
/* clang-format off */
static const uint8_t abbreviations[] = {
        ABBREV_UNIT, DW_TAG_compile_unit, DW_CHILDREN_yes,
                DW_AT_name, DW_FORM_string, DW_AT_language, DW_FORM_data1, DW_AT_stmt_list, DW_FORM_sec_offset,
                DW_AT_low_pc, DW_FORM_addr, DW_AT_high_pc, DW_FORM_data4, 0, 0,
        ABBREV_FUNCTION, DW_TAG_subprogram, DW_CHILDREN_yes,
                DW_AT_name, DW_FORM_strp, DW_AT_linkage_name, DW_FORM_strp, DW_AT_decl_line, DW_FORM_udata,
                DW_AT_low_pc, DW_FORM_addr, DW_AT_high_pc, DW_FORM_data4, 0, 0,
        ABBREV_CALL, DW_TAG_inlined_subroutine, DW_CHILDREN_yes,
                DW_AT_name, DW_FORM_strp, DW_AT_linkage_name, DW_FORM_strp, DW_AT_decl_line, DW_FORM_udata,
                DW_AT_low_pc, DW_FORM_addr, DW_AT_high_pc, DW_FORM_data4,
                DW_AT_call_file, DW_FORM_udata, DW_AT_call_line, DW_FORM_udata, 0, 0,
        0,
};
/* clang-format on */

struct ranges {
        struct go_range *items;
        size_t count, capacity;
};

/* An entry whose length is not yet known. */
struct open_call {
        int32_t index;
        uint64_t start;
        size_t length_offset;
};

struct writer {
        struct go_table *table;
        size_t word_bytes;
        struct go_dwarf dwarf;
        z_stream streams[GO_DWARF_SECTIONS];
        int status; /* the first failure */

        /* The unit. */
        uint64_t start, end;
        struct buffer head, entries, paths, rows;
        struct u64map file_numbers;

        /* The function. */
        struct go_function function;
        struct ranges files, lines, inlined;
        struct open_call calls[INLINE_DEPTH_MAX];
        size_t depth;
};

void go_dwarf_done(struct go_dwarf *dwarf)
{
        for (size_t i = 0; i < GO_DWARF_SECTIONS; i++)
                buffer_done(&dwarf->sections[i]);
}

static void writer_done(struct writer *writer)
{
        for (size_t i = 0; i < GO_DWARF_SECTIONS; i++)
                deflateEnd(&writer->streams[i]);
        go_dwarf_done(&writer->dwarf);
        buffer_done(&writer->head);
        buffer_done(&writer->entries);
        buffer_done(&writer->paths);
        buffer_done(&writer->rows);
        u64map_done(&writer->file_numbers);
        array_done(&writer->files);
        array_done(&writer->lines);
        array_done(&writer->inlined);
}

static void note_status(struct writer *writer, int status)
{
        if (status < 0 && writer->status == 0)
                writer->status = status;
}

/* Go's table is read only on machines that put the low byte first. */
static void put(struct buffer *buffer, uint64_t value, size_t n_bytes)
{
        buffer_append(buffer, &value, n_bytes);
}

static void put_unsigned(struct buffer *buffer, uint64_t value)
{
        for (; value >= 0x80; value >>= 7)
                put(buffer, value | 0x80, 1);
        put(buffer, value, 1);
}

static void put_signed(struct buffer *buffer, int64_t value)
{
        for (; value < -0x40 || value >= 0x40; value >>= 7)
                put(buffer, (uint64_t)value | 0x80, 1);
        put(buffer, (uint64_t)value & 0x7f, 1);
}

static void pack(struct writer *writer, enum go_dwarf_section section, const void *data, size_t n_bytes, int flush)
{
        struct buffer *packed = &writer->dwarf.sections[section];
        z_stream *stream = &writer->streams[section];

        if (stream->total_in + n_bytes > SECTION_MAX_BYTES)
                note_status(writer, -EFBIG);
        stream->next_in = data;
        stream->avail_in = (uInt)n_bytes;
        for (stream->avail_out = 0; writer->status == 0 && stream->avail_out == 0;) {
                stream->next_out = buffer_reserve(packed, UNIT_BYTES);
                stream->avail_out = UNIT_BYTES;
                if (!stream->next_out || deflate(stream, flush) == Z_STREAM_ERROR)
                        note_status(writer, -ENOMEM);
                packed->size += UNIT_BYTES - stream->avail_out;
        }
}

static void pack_buffer(struct writer *writer, enum go_dwarf_section section, struct buffer *buffer)
{
        note_status(writer, buffer_status(buffer));
        pack(writer, section, buffer->data, buffer->size, Z_NO_FLUSH);
        buffer_clear(buffer);
}

static void begin_section(struct writer *writer, enum go_dwarf_section section)
{
        buffer_append_zeroes(&writer->dwarf.sections[section],
                             writer->word_bytes == 4 ? sizeof(Elf32_Chdr) : sizeof(Elf64_Chdr));
        if (deflateInit(&writer->streams[section], Z_BEST_SPEED) != Z_OK)
                note_status(writer, -ENOMEM);
}

static void end_section(struct writer *writer, enum go_dwarf_section section)
{
        struct buffer *packed = &writer->dwarf.sections[section];
        Elf32_Chdr narrow = { ELFCOMPRESS_ZLIB, (uint32_t)writer->streams[section].total_in, 1 };
        Elf64_Chdr wide = { ELFCOMPRESS_ZLIB, 0, narrow.ch_size, 1 };

        pack(writer, section, NULL, 0, Z_FINISH);
        if (writer->word_bytes == 4)
                buffer_patch(packed, 0, &narrow, sizeof(narrow));
        else
                buffer_patch(packed, 0, &wide, sizeof(wide));
        note_status(writer, buffer_status(packed));
}

static void write_unit_range(struct writer *writer)
{
        struct buffer *head = &writer->head;
        size_t word_bytes = writer->word_bytes;

        put(head, 12 + 4 * word_bytes, 4);
        put(head, 2, 2); /* the version */
        put(head, writer->streams[GO_DWARF_INFO].total_in, 4);
        put(head, word_bytes, 1);
        buffer_append_zeroes(head, 5); /* no segments, and padding */
        put(head, writer->start, word_bytes);
        put(head, writer->end - writer->start, word_bytes);
        buffer_append_zeroes(head, 2 * word_bytes);
        pack_buffer(writer, GO_DWARF_ARANGES, head);
}

static void write_unit_entries(struct writer *writer)
{
        struct buffer *head = &writer->head;

        put(&writer->entries, 0, 1);
        put(head, 0, 4); /* the length */
        put(head, 4, 2); /* the version */
        put(head, 0, 4); /* where the abbreviations are */
        put(head, writer->word_bytes, 1);
        put(head, ABBREV_UNIT, 1);
        buffer_append_string(head, "go");
        put(head, DW_LANG_Go, 1);
        put(head, writer->streams[GO_DWARF_LINE].total_in, 4);
        put(head, writer->start, writer->word_bytes);
        put(head, writer->end - writer->start, 4);
        buffer_patch(head, 0, &(uint32_t){ (uint32_t)(head->size - 4 + writer->entries.size) }, 4);
        pack_buffer(writer, GO_DWARF_INFO, head);
        pack_buffer(writer, GO_DWARF_INFO, &writer->entries);
}

static void write_unit_lines(struct writer *writer)
{
        /* Steps of one byte, all of them statements; the operands of the standard opcodes; no folders. */
        static const uint8_t rules[] = {
                1, 1, 1, (uint8_t)LINE_BASE, LINE_RANGE, OPCODE_BASE, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0
        };
        struct buffer *head = &writer->head;

        put(&writer->paths, 0, 1);
        put(head, 6 + sizeof(rules) + writer->paths.size + writer->rows.size, 4);
        put(head, 4, 2); /* the version */
        put(head, sizeof(rules) + writer->paths.size, 4);
        buffer_append(head, rules, sizeof(rules));
        pack_buffer(writer, GO_DWARF_LINE, head);
        pack_buffer(writer, GO_DWARF_LINE, &writer->paths);
        pack_buffer(writer, GO_DWARF_LINE, &writer->rows);
}

/* Each part says where the next one begins, hence this order. */
static void end_unit(struct writer *writer)
{
        if (writer->entries.size == 0)
                return;
        write_unit_range(writer);
        write_unit_entries(writer);
        write_unit_lines(writer);
        u64map_done(&writer->file_numbers);
}

static size_t unit_bytes(const struct writer *writer)
{
        return writer->entries.size + writer->paths.size + writer->rows.size;
}

static bool has_room(struct writer *writer)
{
        if (unit_bytes(writer) > UNIT_MAX_BYTES)
                note_status(writer, -EFBIG);
        return writer->status == 0;
}

/* The number of one of the function's files in the unit, or 0. */
static uint64_t file_number(struct writer *writer, int32_t index)
{
        char path[GO_TEXT_BYTES];
        uint32_t file;

        if (go_table_file(writer->table, &writer->function, index, &file) < 0)
                return 0;

        uint64_t number = u64map_get(&writer->file_numbers, file);
        if (number > 0 || !has_room(writer) || go_table_path(writer->table, file, path) < 0 || !*path)
                return number;

        buffer_append_string(&writer->paths, path);
        buffer_append_zeroes(&writer->paths, 3); /* no folder, time or size */
        number = writer->file_numbers.count + 1;
        note_status(writer, u64map_put(&writer->file_numbers, file, number));
        return number;
}

static bool read_ranges(struct writer *writer, enum go_pc_table which, struct ranges *ranges)
{
        struct go_cursor cursor = go_table_ranges(writer->table, &writer->function, which);
        int r;

        ranges->count = 0;
        while ((r = go_cursor_next(&cursor)) > 0 && ranges->count < FUNCTION_RANGES_MAX && writer->status == 0)
                note_status(writer, array_append(ranges, cursor.range));
        return r == 0;
}

static int compare_address(const void *key, const void *item)
{
        const struct go_range *range = item;
        uint64_t address = *(const uint64_t *)key;

        return (address >= range->end) - (address < range->start);
}

static int32_t value_at(const struct ranges *ranges, uint64_t address)
{
        const struct go_range *range =
                ranges->count > 0 ? bsearch(&address, ranges->items, ranges->count, sizeof(*range), compare_address)
                                  : NULL;

        return range ? range->value : -1;
}

static void put_row(struct buffer *rows, uint64_t n_bytes, int64_t n_lines)
{
        if (n_lines < LINE_BASE || n_lines >= LINE_BASE + LINE_RANGE) {
                put(rows, DW_LNS_advance_line, 1);
                put_signed(rows, n_lines);
                n_lines = 0;
        }
        if (n_bytes >= (UINT8_MAX - OPCODE_BASE) / LINE_RANGE) {
                put(rows, DW_LNS_advance_pc, 1);
                put_unsigned(rows, n_bytes);
                n_bytes = 0;
        }
        put(rows, OPCODE_BASE + n_bytes * LINE_RANGE + (uint64_t)(n_lines - LINE_BASE), 1);
}

static void put_extended(struct buffer *rows, uint8_t opcode, uint64_t operand, size_t operand_bytes)
{
        put(rows, 0, 1);
        put(rows, 1 + operand_bytes, 1);
        put(rows, opcode, 1);
        put(rows, operand, operand_bytes);
}

/* A row begins wherever the file or the line changes. Line 0 is an unknown one. */
static void write_rows(struct writer *writer, uint64_t end)
{
        const struct go_range *file = writer->files.items, *line = writer->lines.items;
        uint64_t last_address = writer->function.entry, number = 0;
        struct buffer *rows = &writer->rows;
        int64_t last_line = 1;

        put_extended(rows, DW_LNE_set_address, last_address, writer->word_bytes);
        for (uint64_t address = last_address; address < end; address = MIN(file->end, line->end)) {
                file += address == file->end;
                line += address == line->end;
                if (address == file->start && (number = file_number(writer, file->value)) > 0) {
                        put(rows, DW_LNS_set_file, 1);
                        put_unsigned(rows, number);
                }

                int64_t next_line = number > 0 ? MAX(line->value, 0) : 0;
                put_row(rows, address - last_address, next_line - last_line);
                last_address = address;
                last_line = next_line;
        }
        put(rows, DW_LNS_advance_pc, 1);
        put_unsigned(rows, end - last_address);
        put_extended(rows, DW_LNE_end_sequence, 0, 0);
}

/* Returns the offset of the length. */
static size_t put_entry(struct writer *writer, uint8_t abbreviation, uint32_t name, uint32_t start_line,
                        uint64_t start, uint64_t n_bytes)
{
        struct buffer *entries = &writer->entries;

        put(entries, abbreviation, 1);
        put(entries, name, 4);
        put(entries, name, 4);
        put_unsigned(entries, start_line);
        put(entries, start, writer->word_bytes);
        put(entries, n_bytes, 4);
        return entries->size - 4;
}

static void close_calls(struct writer *writer, size_t depth, uint64_t end)
{
        while (writer->depth > depth) {
                const struct open_call *call = &writer->calls[--writer->depth];

                buffer_patch(&writer->entries, call->length_offset, &(uint32_t){ (uint32_t)(end - call->start) },
                             4);
                put(&writer->entries, 0, 1);
        }
}

/* A call whose code is scattered gets an entry for each piece, which saves lists of ranges. */
static bool enter_call(struct writer *writer, int32_t innermost, uint64_t address)
{
        struct go_call calls[INLINE_DEPTH_MAX];
        int32_t indexes[INLINE_DEPTH_MAX];
        size_t count = 0, n_shared = 0;

        for (int32_t index = innermost; index >= 0; index = value_at(&writer->inlined, calls[count++].site)) {
                if (count == INLINE_DEPTH_MAX ||
                    go_table_call(writer->table, &writer->function, index, &calls[count]) < 0)
                        return false;
                indexes[count] = index;
        }

        while (n_shared < MIN(count, writer->depth) &&
               writer->calls[n_shared].index == indexes[count - 1 - n_shared])
                n_shared++;
        close_calls(writer, n_shared, address);
        for (size_t i = count - n_shared; i-- > 0;) {
                size_t offset = put_entry(writer, ABBREV_CALL, calls[i].name, calls[i].start_line, address, 0);

                put_unsigned(&writer->entries, file_number(writer, value_at(&writer->files, calls[i].site)));
                put_unsigned(&writer->entries, (uint64_t)MAX(value_at(&writer->lines, calls[i].site), 0));
                writer->calls[writer->depth++] = (struct open_call){ indexes[i], address, offset };
        }
        return true;
}

static bool write_entries(struct writer *writer, uint64_t end)
{
        const struct go_function *function = &writer->function;
        uint64_t address = function->entry;

        writer->depth = 0;
        put_entry(writer, ABBREV_FUNCTION, function->name, function->start_line, address, end - address);
        ARRAY_FOREACH(range, &writer->inlined) {
                if (range->start >= end)
                        break;
                if (!has_room(writer) || !enter_call(writer, range->value, range->start))
                        return false;
                address = MIN(range->end, end);
        }
        close_calls(writer, 0, address);
        put(&writer->entries, 0, 1);
        return true;
}

static void write_function(struct writer *writer, uint32_t index)
{
        if (go_table_function(writer->table, index, &writer->function) < 0 ||
            !read_ranges(writer, GO_PC_FILE, &writer->files) || writer->files.count == 0 ||
            !read_ranges(writer, GO_PC_LINE, &writer->lines) || writer->lines.count == 0 ||
            !read_ranges(writer, GO_PC_INLINE, &writer->inlined))
                return;

        uint64_t end = MIN(writer->files.items[writer->files.count - 1].end,
                           writer->lines.items[writer->lines.count - 1].end);
        if (unit_bytes(writer) >= UNIT_BYTES || end - writer->start > UINT32_MAX)
                end_unit(writer);

        /* Without its calls, a function would be given the lines of others. */
        size_t size_before = writer->entries.size;
        if (!write_entries(writer, end)) {
                writer->entries.size = size_before;
                return;
        }
        write_rows(writer, end);
        if (size_before == 0)
                writer->start = writer->function.entry;
        writer->end = end;
}

/* The table's names are a section of strings as they are. */
static void write_strings(struct writer *writer)
{
        const uint8_t *bytes;
        size_t n_bytes;

        for (uint64_t at = 0; writer->status == 0 && (n_bytes = go_table_peek_names(writer->table, at, &bytes)) > 0;
             at += n_bytes)
                pack(writer, GO_DWARF_STR, bytes, n_bytes, Z_NO_FLUSH);
        pack(writer, GO_DWARF_STR, "", 1, Z_NO_FLUSH);
}

int go_dwarf_make(struct go_table *table, struct go_dwarf *ret)
{
        _cleanup_(writer_done) struct writer writer = { .table = table, .word_bytes = go_table_word_bytes(table) };

        for (enum go_dwarf_section section = 0; section < GO_DWARF_SECTIONS; section++)
                begin_section(&writer, section);
        pack(&writer, GO_DWARF_ABBREV, abbreviations, sizeof(abbreviations), Z_NO_FLUSH);
        write_strings(&writer);
        for (uint32_t i = 0; i < go_table_n_functions(table) && has_room(&writer); i++)
                write_function(&writer, i);
        end_unit(&writer);
        for (enum go_dwarf_section section = 0; section < GO_DWARF_SECTIONS; section++)
                end_section(&writer, section);
        if (writer.status < 0)
                return writer.status;

        *ret = TAKE_STRUCT(writer.dwarf);
        return 0;
}

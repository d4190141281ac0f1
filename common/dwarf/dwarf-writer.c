/* Writes DWARF 4, which every reader knows. Units are small and are compressed one by one, so that the whole is
 * never held unpacked, and so that a reader parses little for one address. */
#define ZLIB_CONST
#include <dwarf.h>
#include <elf.h>
#include <endian.h>
#include <perfrec/dwarf-writer.h>
#include <perfrec/u64map.h>
#include <zlib.h>

#define UNIT_BYTES (64U << 10)
/* These bound what a crafted table can cost. */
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

const char *const dwarf_section_names[DWARF_SECTIONS] = {
        [DWARF_SECTION_ABBREV] = ".debug_abbrev", [DWARF_SECTION_ARANGES] = ".debug_aranges",
        [DWARF_SECTION_INFO] = ".debug_info",     [DWARF_SECTION_LINE] = ".debug_line",
        [DWARF_SECTION_STR] = ".debug_str",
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

/* An entry whose length is not yet known. */
struct open_call {
        uint64_t start;
        size_t length_offset;
};

struct dwarf_writer {
        struct dwarf_options options;
        struct dwarf_sections dwarf;
        z_stream streams[DWARF_SECTIONS]; /* total_in counts with and without compression */
        int status;                       /* the first failure */

        /* The unit. */
        uint64_t start, end;
        struct buffer head, entries, paths, rows;
        struct u64map file_numbers;

        /* The function. */
        uint64_t function_start, function_end;
        size_t entry_offset;
        struct open_call calls[DWARF_INLINE_DEPTH_MAX];
        size_t depth;
        bool has_rows;
        uint64_t row_address, row_file;
        uint32_t row_line;
};

void dwarf_sections_done(struct dwarf_sections *dwarf)
{
        for (size_t i = 0; i < DWARF_SECTIONS; i++)
                buffer_done(&dwarf->sections[i]);
}

void dwarf_writer_free(struct dwarf_writer *writer)
{
        if (!writer)
                return;

        for (size_t i = 0; i < DWARF_SECTIONS; i++)
                deflateEnd(&writer->streams[i]);
        dwarf_sections_done(&writer->dwarf);
        buffer_done(&writer->head);
        buffer_done(&writer->entries);
        buffer_done(&writer->paths);
        buffer_done(&writer->rows);
        u64map_done(&writer->file_numbers);
        free(writer);
}

static void note_status(struct dwarf_writer *writer, int status)
{
        if (status < 0 && writer->status == 0)
                writer->status = status;
}

static void put(struct buffer *buffer, uint64_t value, size_t n_bytes)
{
        buffer_append(buffer, (const uint8_t *)&value + (BYTE_ORDER == BIG_ENDIAN ? sizeof(value) - n_bytes : 0),
                      n_bytes);
}

static void put_signed(struct buffer *buffer, int64_t value)
{
        for (; value < -0x40 || value >= 0x40; value >>= 7)
                put(buffer, (uint64_t)value | 0x80, 1);
        put(buffer, (uint64_t)value & 0x7f, 1);
}

static void pack(struct dwarf_writer *writer, enum dwarf_section section, const void *data, size_t n_bytes,
                 int flush)
{
        struct buffer *packed = &writer->dwarf.sections[section];
        z_stream *stream = &writer->streams[section];

        if (stream->total_in + n_bytes > SECTION_MAX_BYTES)
                note_status(writer, -EFBIG);
        if (!writer->options.compressed) {
                if (writer->status == 0)
                        buffer_append(packed, data, n_bytes);
                stream->total_in += n_bytes;
                return;
        }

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

static void pack_buffer(struct dwarf_writer *writer, enum dwarf_section section, struct buffer *buffer)
{
        note_status(writer, buffer_status(buffer));
        pack(writer, section, buffer->data, buffer->size, Z_NO_FLUSH);
        buffer_clear(buffer);
}

static void begin_compression(struct dwarf_writer *writer, enum dwarf_section section)
{
        buffer_append_zeroes(&writer->dwarf.sections[section],
                             writer->options.word_bytes == 4 ? sizeof(Elf32_Chdr) : sizeof(Elf64_Chdr));
        if (deflateInit(&writer->streams[section], Z_BEST_SPEED) != Z_OK)
                note_status(writer, -ENOMEM);
}

static void end_compression(struct dwarf_writer *writer, enum dwarf_section section)
{
        struct buffer *packed = &writer->dwarf.sections[section];
        Elf32_Chdr narrow = { ELFCOMPRESS_ZLIB, (uint32_t)writer->streams[section].total_in, 1 };
        Elf64_Chdr wide = { ELFCOMPRESS_ZLIB, 0, narrow.ch_size, 1 };

        pack(writer, section, NULL, 0, Z_FINISH);
        if (writer->options.word_bytes == 4)
                buffer_patch(packed, 0, &narrow, sizeof(narrow));
        else
                buffer_patch(packed, 0, &wide, sizeof(wide));
}

static void write_unit_range(struct dwarf_writer *writer)
{
        struct buffer *head = &writer->head;
        size_t word_bytes = writer->options.word_bytes;

        put(head, 12 + 4 * word_bytes, 4);
        put(head, 2, 2); /* the version */
        put(head, writer->streams[DWARF_SECTION_INFO].total_in, 4);
        put(head, word_bytes, 1);
        buffer_append_zeroes(head, 5); /* no segments, and padding */
        put(head, writer->start, word_bytes);
        put(head, writer->end - writer->start, word_bytes);
        buffer_append_zeroes(head, 2 * word_bytes);
        pack_buffer(writer, DWARF_SECTION_ARANGES, head);
}

static void write_unit_entries(struct dwarf_writer *writer)
{
        struct buffer *head = &writer->head;

        put(&writer->entries, 0, 1);
        put(head, 0, 4); /* the length */
        put(head, 4, 2); /* the version */
        put(head, 0, 4); /* where the abbreviations are */
        put(head, writer->options.word_bytes, 1);
        put(head, ABBREV_UNIT, 1);
        buffer_append_string(head, writer->options.unit_name);
        put(head, writer->options.language, 1);
        put(head, writer->streams[DWARF_SECTION_LINE].total_in, 4);
        put(head, writer->start, writer->options.word_bytes);
        put(head, writer->end - writer->start, 4);
        buffer_patch(head, 0, &(uint32_t){ (uint32_t)(head->size - 4 + writer->entries.size) }, 4);
        pack_buffer(writer, DWARF_SECTION_INFO, head);
        pack_buffer(writer, DWARF_SECTION_INFO, &writer->entries);
}

static void write_unit_lines(struct dwarf_writer *writer)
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
        pack_buffer(writer, DWARF_SECTION_LINE, head);
        pack_buffer(writer, DWARF_SECTION_LINE, &writer->paths);
        pack_buffer(writer, DWARF_SECTION_LINE, &writer->rows);
}

/* Each part says where the next one begins, hence this order. */
static void end_unit(struct dwarf_writer *writer)
{
        if (writer->entries.size == 0)
                return;
        write_unit_range(writer);
        write_unit_entries(writer);
        write_unit_lines(writer);
        u64map_done(&writer->file_numbers);
}

static size_t unit_bytes(const struct dwarf_writer *writer)
{
        return writer->entries.size + writer->paths.size + writer->rows.size;
}

bool dwarf_writer_has_room(struct dwarf_writer *writer)
{
        if (unit_bytes(writer) > UNIT_MAX_BYTES)
                note_status(writer, -EFBIG);
        return writer->status == 0;
}

struct dwarf_writer *dwarf_writer_new(struct dwarf_options options)
{
        struct dwarf_writer *writer = calloc(1, sizeof(*writer));
        if (!writer)
                return NULL;

        writer->options = options;
        for (enum dwarf_section section = 0; options.compressed && section < DWARF_SECTIONS; section++)
                begin_compression(writer, section);
        pack(writer, DWARF_SECTION_ABBREV, abbreviations, sizeof(abbreviations), Z_NO_FLUSH);
        return writer;
}

int dwarf_writer_finish(struct dwarf_writer *writer, struct dwarf_sections *ret)
{
        end_unit(writer);
        for (enum dwarf_section section = 0; section < DWARF_SECTIONS; section++) {
                if (writer->options.compressed)
                        end_compression(writer, section);
                note_status(writer, buffer_status(&writer->dwarf.sections[section]));
        }
        if (writer->status == 0)
                *ret = TAKE_STRUCT(writer->dwarf);
        return writer->status;
}

void dwarf_add_strings(struct dwarf_writer *writer, const void *data, size_t n_bytes)
{
        pack(writer, DWARF_SECTION_STR, data, n_bytes, Z_NO_FLUSH);
}

uint64_t dwarf_find_file(const struct dwarf_writer *writer, uint32_t key)
{
        return u64map_get(&writer->file_numbers, key);
}

uint64_t dwarf_add_file(struct dwarf_writer *writer, uint32_t key, const char *path)
{
        uint64_t number = writer->file_numbers.count + 1;

        if (!*path || !dwarf_writer_has_room(writer))
                return 0;

        buffer_append_string(&writer->paths, path);
        buffer_append_zeroes(&writer->paths, 3); /* no folder, time or size */
        note_status(writer, u64map_put(&writer->file_numbers, key, number));
        return number;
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
                buffer_append_uleb128(rows, n_bytes);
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

void dwarf_add_row(struct dwarf_writer *writer, uint64_t address, uint64_t file, uint32_t line)
{
        struct buffer *rows = &writer->rows;

        if (!writer->has_rows) {
                put_extended(rows, DW_LNE_set_address, address, writer->options.word_bytes);
                writer->has_rows = true;
                writer->row_address = address;
                writer->row_file = writer->row_line = 1;
        }
        if (file > 0 && file != writer->row_file) {
                put(rows, DW_LNS_set_file, 1);
                buffer_append_uleb128(rows, file);
                writer->row_file = file;
        }
        put_row(rows, address - writer->row_address, (int64_t)line - writer->row_line);
        writer->row_address = address;
        writer->row_line = line;
}

/* Returns the offset of the length. */
static size_t put_entry(struct dwarf_writer *writer, uint8_t abbreviation, struct dwarf_function function,
                        uint64_t n_bytes)
{
        struct buffer *entries = &writer->entries;

        put(entries, abbreviation, 1);
        put(entries, function.name, 4);
        put(entries, function.name, 4);
        buffer_append_uleb128(entries, function.start_line);
        put(entries, function.start, writer->options.word_bytes);
        put(entries, n_bytes, 4);
        return entries->size - 4;
}

void dwarf_begin_call(struct dwarf_writer *writer, struct dwarf_function callee, uint64_t file, uint32_t line)
{
        writer->calls[writer->depth++] =
                (struct open_call){ callee.start, put_entry(writer, ABBREV_CALL, callee, 0) };
        buffer_append_uleb128(&writer->entries, file);
        buffer_append_uleb128(&writer->entries, line);
}

void dwarf_end_calls(struct dwarf_writer *writer, size_t depth, uint64_t end)
{
        while (writer->depth > depth) {
                const struct open_call *call = &writer->calls[--writer->depth];

                buffer_patch(&writer->entries, call->length_offset, &(uint32_t){ (uint32_t)(end - call->start) },
                             4);
                put(&writer->entries, 0, 1);
        }
}

void dwarf_begin_function(struct dwarf_writer *writer, struct dwarf_function function, uint64_t end)
{
        if (unit_bytes(writer) >= UNIT_BYTES || end - writer->start > UINT32_MAX)
                end_unit(writer);

        writer->function_start = function.start;
        writer->function_end = end;
        writer->entry_offset = writer->entries.size;
        writer->depth = 0;
        writer->has_rows = false;
        put_entry(writer, ABBREV_FUNCTION, function, end - function.start);
}

void dwarf_drop_function(struct dwarf_writer *writer)
{
        writer->entries.size = writer->entry_offset;
}

void dwarf_end_function(struct dwarf_writer *writer)
{
        put(&writer->entries, 0, 1);
        put(&writer->rows, DW_LNS_advance_pc, 1);
        buffer_append_uleb128(&writer->rows, writer->function_end - writer->row_address);
        put_extended(&writer->rows, DW_LNE_end_sequence, 0, 0);
        if (writer->entry_offset == 0)
                writer->start = writer->function_start;
        writer->end = writer->function_end;
}

#include <dwarf.h>
#include <perfrec/array.h>
#include <perfrec/go-dwarf.h>

/* Bounds what a crafted table can cost. */
#define FUNCTION_RANGES_MAX (1U << 20)

struct ranges {
        struct go_range *items;
        size_t count, capacity;
};

struct writer {
        struct go_table *table;
        struct dwarf_writer *dwarf;
        int status;

        /* The function. */
        struct go_function function;
        struct ranges files, lines, inlined;
        int32_t open_calls[DWARF_INLINE_DEPTH_MAX];
        size_t depth;
};

static void writer_done(struct writer *writer)
{
        dwarf_writer_free(writer->dwarf);
        array_done(&writer->files);
        array_done(&writer->lines);
        array_done(&writer->inlined);
}

/* The number of one of the function's files, or 0. */
static uint64_t file_number(struct writer *writer, int32_t index)
{
        char path[GO_TEXT_BYTES];
        uint32_t file;

        if (go_table_file(writer->table, &writer->function, index, &file) < 0)
                return 0;

        uint64_t number = dwarf_find_file(writer->dwarf, file);
        if (number > 0 || !dwarf_writer_has_room(writer->dwarf) || go_table_path(writer->table, file, path) < 0)
                return number;
        return dwarf_add_file(writer->dwarf, file, path);
}

static bool read_ranges(struct writer *writer, enum go_pc_table which, struct ranges *ranges)
{
        struct go_cursor cursor = go_table_ranges(writer->table, &writer->function, which);
        int r;

        ranges->count = 0;
        while ((r = go_cursor_next(&cursor)) > 0 && ranges->count < FUNCTION_RANGES_MAX && writer->status == 0)
                writer->status = array_append(ranges, cursor.range);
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

/* A row begins wherever the file or the line changes. */
static void write_rows(struct writer *writer, uint64_t end)
{
        const struct go_range *file = writer->files.items, *line = writer->lines.items;
        uint64_t number = 0;

        for (uint64_t address = writer->function.entry; address < end; address = MIN(file->end, line->end)) {
                file += address == file->end;
                line += address == line->end;
                if (address == file->start)
                        number = file_number(writer, file->value);
                dwarf_add_row(writer->dwarf, address, number, number > 0 ? (uint32_t)MAX(line->value, 0) : 0);
        }
}

/* A call whose code is scattered gets an entry for each piece, which saves lists of ranges. */
static bool enter_call(struct writer *writer, int32_t innermost, uint64_t address)
{
        struct go_call calls[DWARF_INLINE_DEPTH_MAX];
        int32_t indexes[DWARF_INLINE_DEPTH_MAX];
        size_t count = 0, n_shared = 0;

        for (int32_t index = innermost; index >= 0; index = value_at(&writer->inlined, calls[count++].site)) {
                if (count == DWARF_INLINE_DEPTH_MAX ||
                    go_table_call(writer->table, &writer->function, index, &calls[count]) < 0)
                        return false;
                indexes[count] = index;
        }

        while (n_shared < MIN(count, writer->depth) &&
               writer->open_calls[n_shared] == indexes[count - 1 - n_shared])
                n_shared++;
        dwarf_end_calls(writer->dwarf, n_shared, address);
        writer->depth = n_shared;
        for (size_t i = count - n_shared; i-- > 0;) {
                dwarf_begin_call(writer->dwarf,
                                 (struct dwarf_function){ calls[i].name, calls[i].start_line, address },
                                 file_number(writer, value_at(&writer->files, calls[i].site)),
                                 (uint32_t)MAX(value_at(&writer->lines, calls[i].site), 0));
                writer->open_calls[writer->depth++] = indexes[i];
        }
        return true;
}

static bool write_calls(struct writer *writer, uint64_t end)
{
        uint64_t address = writer->function.entry;

        writer->depth = 0;
        ARRAY_FOREACH(range, &writer->inlined) {
                if (range->start >= end)
                        break;
                if (!dwarf_writer_has_room(writer->dwarf) || !enter_call(writer, range->value, range->start))
                        return false;
                address = MIN(range->end, end);
        }
        dwarf_end_calls(writer->dwarf, 0, address);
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
        const struct go_function *function = &writer->function;

        dwarf_begin_function(writer->dwarf,
                             (struct dwarf_function){ function->name, function->start_line, function->entry }, end);
        /* Without its calls, a function would be given the lines of others. */
        if (!write_calls(writer, end)) {
                dwarf_drop_function(writer->dwarf);
                return;
        }
        write_rows(writer, end);
        dwarf_end_function(writer->dwarf);
}

/* The table's names are a section of strings as they are. */
static void write_strings(struct writer *writer)
{
        const uint8_t *bytes;
        size_t n_bytes;

        for (uint64_t at = 0;
             dwarf_writer_has_room(writer->dwarf) && (n_bytes = go_table_peek_names(writer->table, at, &bytes)) > 0;
             at += n_bytes)
                dwarf_add_strings(writer->dwarf, bytes, n_bytes);
        dwarf_add_strings(writer->dwarf, "", 1);
}

int go_dwarf_make(struct go_table *table, struct dwarf_sections *ret)
{
        const struct dwarf_options options = { "go", DW_LANG_Go, go_table_word_bytes(table), .compressed = true };
        _cleanup_(writer_done) struct writer writer = { .table = table, .dwarf = dwarf_writer_new(options) };

        if (!writer.dwarf)
                return -ENOMEM;

        write_strings(&writer);
        for (uint32_t i = 0;
             i < go_table_n_functions(table) && writer.status == 0 && dwarf_writer_has_room(writer.dwarf); i++)
                write_function(&writer, i);
        return writer.status ?: dwarf_writer_finish(writer.dwarf, ret);
}

#include "function-names.h"

#include "elf-ranges.h"

#include <dwarf.h>
#include <perfrec/file.h>
#include <perfrec/runtime.h>
#include <sys/stat.h>

#define LINE_BYTES 2U
#define FUNCTION_BYTES ((uint64_t)LINE_BYTES * FUNCTION_LINES_MAX)
#define UNKNOWN_NAME "[unknown]"

void function_names_done(struct function_names *table)
{
        array_done(&table->functions);
        buffer_done(&table->names);
        interner_done(&table->files);
        array_done(&table->seen);
}

size_t function_names_bytes(const struct function_names *table)
{
        return table->functions.capacity * sizeof(struct function_name) + table->names.capacity +
               interner_bytes(&table->files) + table->seen.capacity * sizeof(uint64_t);
}

/* These two return -EBADMSG for a damaged entry. */
static int take_function(struct function_names *table, const struct function_entry *entry, const char *text,
                         uint32_t next)
{
        size_t name_bytes = strnlen(text, entry->text_bytes) + 1;
        if (entry->function != next || next >= FUNCTIONS_MAX || name_bytes >= entry->text_bytes)
                return -EBADMSG;

        /* Zeroes in place of its end would make it the name of another file. */
        size_t file_bytes = entry->text_bytes - name_bytes;
        if (strnlen(text + name_bytes, file_bytes) + 1 != file_bytes)
                return -EBADMSG;

        if (next == table->functions.count && !array_push(&table->functions))
                return -ENOMEM;

        struct function_name *function = &table->functions.items[next];
        if (function->name > 0 || !*text)
                return 0;
        if (!buffer_reserve(&table->names, name_bytes) ||
            interner_add(&table->files, text + name_bytes, file_bytes, &function->file) < 0)
                return -ENOMEM;

        function->name = (uint32_t)table->names.size;
        function->start_line = entry->line;
        buffer_append(&table->names, text, name_bytes);
        return 0;
}

static int take_line(struct function_names *table, const struct function_entry *entry)
{
        if (entry->function >= table->functions.count || entry->line >= FUNCTION_LINES_MAX)
                return -EBADMSG;
        return array_append(&table->seen, entry->function * FUNCTION_BYTES + (uint64_t)entry->line * LINE_BYTES);
}

static int take_entries(struct function_names *table, const char *data, size_t n_bytes)
{
        struct function_entry entry;
        uint32_t n_functions = 0;
        int r = 0;

        for (size_t at = 0; r >= 0 && n_bytes - at >= sizeof(entry); at += entry.text_bytes) {
                memcpy(&entry, data + at, sizeof(entry));
                entry = (struct function_entry){ le32toh(entry.function), le32toh(entry.line),
                                                 le32toh(entry.text_bytes) };
                at += sizeof(entry);
                if (entry.text_bytes > MIN(n_bytes - at, FUNCTION_NAME_MAX_BYTES + FUNCTION_FILE_MAX_BYTES + 2))
                        break;
                r = entry.text_bytes > 0 ? take_function(table, &entry, data + at, n_functions++)
                                         : take_line(table, &entry);
        }
        return r == -ENOMEM ? r : buffer_status(&table->names);
}

int function_names_read(struct function_names *table, int fd)
{
        struct stat status;

        if (fstat(fd, &status) < 0)
                return -errno;

        size_t n_bytes = (size_t)MIN((uint64_t)status.st_size, FUNCTION_TABLE_MAX_BYTES);
        _cleanup_free_ char *data = malloc(n_bytes + 1);
        if (!data)
                return -ENOMEM;

        if (table->names.size == 0)
                buffer_append_zeroes(&table->names, 1);
        return file_pread_all(fd, data, n_bytes, 0) ?: take_entries(table, data, n_bytes);
}

static uint32_t line_at(uint64_t file_offset)
{
        return (uint32_t)(file_offset % FUNCTION_BYTES / LINE_BYTES);
}

int function_names_find(const struct function_names *table, uint64_t file_offset, struct source_place *ret)
{
        uint64_t number = file_offset / FUNCTION_BYTES;
        if (number >= table->functions.count || table->functions.items[number].name == 0)
                return -ENOENT;

        const struct function_name *function = &table->functions.items[number];
        size_t n_bytes;

        *ret = (struct source_place){ (const char *)table->names.data + function->name,
                                      interner_key(&table->files, function->file, &n_bytes), line_at(file_offset),
                                      function->start_line };
        return streq(ret->name, UNKNOWN_NAME) ? -ENODATA : 0;
}

static void append_entry(struct buffer *stored, uint64_t function, uint32_t line, size_t text_bytes)
{
        const struct function_entry entry = { htole32((uint32_t)function), htole32(line),
                                              htole32((uint32_t)text_bytes) };

        buffer_append(stored, &entry, sizeof(entry));
}

int function_names_write_part(const struct function_names *table, const struct u64map *file_offsets, int fd)
{
        _cleanup_(buffer_done) struct buffer functions = { 0 }, lines = { 0 };
        _cleanup_free_ bool *needed = calloc(table->functions.count + 1, sizeof(*needed));
        if (!needed)
                return -ENOMEM;

        U64MAP_FOREACH(slot, file_offsets)
                if (slot->key / FUNCTION_BYTES < table->functions.count) {
                        needed[slot->key / FUNCTION_BYTES] = true;
                        append_entry(&lines, slot->key / FUNCTION_BYTES, line_at(slot->key), 0);
                }
        for (uint64_t number = 0; number < table->functions.count; number++) {
                struct source_place place = { .name = "", .file = "" };

                if (needed[number])
                        (void)function_names_find(table, number * FUNCTION_BYTES, &place);
                append_entry(&functions, number, place.start_line, strlen(place.name) + strlen(place.file) + 2);
                buffer_append_string(&functions, place.name);
                buffer_append_string(&functions, place.file);
        }

        int r = buffer_status(&functions) ?: buffer_status(&lines);
        return r < 0 ? r : file_pwrite_all(fd, functions.data, functions.size, 0) ?: file_pwrite_all(fd, lines.data, lines.size, functions.size);
}

/* perf reads addr2line's answers line by line, and would take the rest of a text for the next answer. */
static void mask_controls(char *text, size_t n_bytes)
{
        for (size_t i = 0; i < n_bytes; i++)
                if (text[i] > '\0' && text[i] < ' ')
                        text[i] = '?';
}

/* perf ends a path at its first colon, as in "node:fs". */
static uint64_t add_file(struct dwarf_writer *dwarf, uint32_t key, const char *file)
{
        char path[FUNCTION_FILE_MAX_BYTES + 1];

        snprintf(path, sizeof(path), "%s", file);
        mask_controls(path, strlen(path));
        for (char *colon = path; (colon = strchr(colon, ':'));)
                *colon = '/';
        return dwarf_add_file(dwarf, key, path);
}

/* A line that is first seen after the file was made must be unknown, and not pass for the one before it. */
static void write_rows(struct dwarf_writer *dwarf, uint64_t file, const uint64_t *seen, size_t count)
{
        for (size_t i = 0; i < count; i++) {
                if (i > 0 && seen[i] == seen[i - 1])
                        continue;
                if (i > 0 && seen[i] > seen[i - 1] + LINE_BYTES)
                        dwarf_add_row(dwarf, seen[i - 1] + LINE_BYTES, file, 0);
                dwarf_add_row(dwarf, seen[i], file, line_at(seen[i]));
        }
}

/* The symbol is kept short, since perf's browser has counters for each of its bytes. */
static void write_function(const struct function_names *table, const uint64_t *seen, size_t count,
                           struct elf_ranges *ranges, struct dwarf_writer *dwarf)
{
        const struct function_name *function = &table->functions.items[seen[0] / FUNCTION_BYTES];
        uint64_t end = seen[count - 1] + LINE_BYTES;
        struct source_place place;

        if (function_names_find(table, seen[0], &place) < 0)
                return;
        elf_ranges_add(ranges, seen[0], end, function->name);
        if (!*place.file)
                return;

        dwarf_begin_function(dwarf, (struct dwarf_function){ function->name, function->start_line, seen[0] }, end);
        write_rows(dwarf, dwarf_find_file(dwarf, function->file) ?: add_file(dwarf, function->file, place.file),
                   seen, count);
        dwarf_end_function(dwarf);
}

static int compare_offsets(const void *a, const void *b)
{
        uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

        return (left > right) - (left < right);
}

int function_names_write_elf(int stored_fd, const struct build_id *id, int fd)
{
        _cleanup_(function_names_done) struct function_names table = { 0 };
        _cleanup_(elf_ranges_done) struct elf_ranges ranges = { 0 };
        /* No reader demangles the names of C. Compressing would take several times as long as all the rest. */
        _cleanup_(dwarf_writer_freep) struct dwarf_writer *dwarf =
                dwarf_writer_new((struct dwarf_options){ "functions", DW_LANG_C, .word_bytes = sizeof(uint64_t) });

        int r = dwarf ? function_names_read(&table, stored_fd) : -ENOMEM;
        if (r < 0)
                return r;

        mask_controls((char *)table.names.data, table.names.size);
        array_sort(&table.seen, compare_offsets);
        const uint64_t *seen = table.seen.items;
        for (size_t first = 0, next = 0; first < table.seen.count; first = next) {
                while (next < table.seen.count && seen[next] / FUNCTION_BYTES == seen[first] / FUNCTION_BYTES)
                        next++;
                write_function(&table, seen + first, next - first, &ranges, dwarf);
        }
        return dwarf_writer_finish(dwarf, &ranges.dwarf) ?: elf_ranges_write(&ranges, &table.names, id, fd);
}

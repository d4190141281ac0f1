/* Reads any bytes as a stored function table. The part that a bundle takes must name its frames as the whole does,
 * and the ELF file for perf must have no name but the one that perfrec gives. */
#include "function-names.h"
#include "fuzz.h"
#include "written-elf.h"
#include <perfrec/runtime.h>

static void require_same_place(const struct function_names *whole, const struct function_names *part,
                               uint64_t file_offset)
{
        struct source_place a, b;

        int r = function_names_find(whole, file_offset, &a);
        require(r == function_names_find(part, file_offset, &b));
        require(r < 0 || (streq(a.name, b.name) && streq(a.file, b.file) && a.line == b.line &&
                          a.start_line == b.start_line));
}

static void require_same_names_in_part(const struct function_names *table)
{
        _cleanup_(function_names_done) struct function_names part = { 0 };
        _cleanup_(u64map_done) struct u64map sampled = { 0 };
        _cleanup_close_ int fd = file_of("", 0);

        for (size_t i = 0; i < table->seen.count; i += 2)
                require(u64map_put(&sampled, table->seen.items[i], true) >= 0);
        require(function_names_write_part(table, &sampled, fd) >= 0 && function_names_read(&part, fd) >= 0);
        require(part.seen.count == sampled.count);
        U64MAP_FOREACH(slot, &sampled)
                require_same_place(table, &part, slot->key);
}

static bool is_same_but_for_controls(const char *masked, const char *name)
{
        for (; *name; name++, masked++)
                if (*masked != ((unsigned char)*name < ' ' ? '?' : *name))
                        return false;
        return !*masked;
}

static void require_name_of_symbol(const void *table, const Elf64_Sym *symbol, const char *name)
{
        struct source_place first, last;

        require(function_names_find(table, symbol->st_value, &first) >= 0 &&
                is_same_but_for_controls(name, first.name));
        require(function_names_find(table, symbol->st_value + symbol->st_size - 1, &last) >= 0 &&
                last.name == first.name);
}

static void require_same_names_in_elf(const struct function_names *table, int stored_fd)
{
        _cleanup_close_ int fd = file_of("", 0);
        const struct build_id id = function_table_id(1);

        require(function_names_write_elf(stored_fd, &id, fd) >= 0);
        visit_written_symbols(fd, require_name_of_symbol, table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_(function_names_done) struct function_names table = { 0 };
        _cleanup_close_ int fd = file_of(data, n_bytes);

        require(function_names_read(&table, fd) >= 0);
        require_same_names_in_part(&table);
        require_same_names_in_elf(&table, fd);
        return 0;
}

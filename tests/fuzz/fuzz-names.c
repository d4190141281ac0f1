/* Makes the store's files of any bytes. What is written must give back the names that were read. Input that is no
 * ELF file is taken as a mangled name. */
#include "demangler.h"
#include "elf-symbols.h"
#include "fuzz.h"
#include <perfrec/elf-copy.h>

#define COPY_MAX_BYTES (16U << 20)

static void try_name(const uint8_t *data, size_t n_bytes)
{
        _cleanup_free_ char *name = strndup((const char *)data, n_bytes), *text = malloc(SYMBOL_NAME_MAX_BYTES);

        require(name && text);
        require(demangle(name, text) == name || strlen(text) < SYMBOL_NAME_MAX_BYTES);
}

static void require_no_other_functions(int binary_fd, int names_fd)
{
        _cleanup_(symbol_table_done) struct symbol_table read = { 0 }, written = { 0 };

        require(elf_read_names(binary_fd, -1, "input", &read) >= 0);
        require(elf_read_names(names_fd, -1, "input", &written) >= 0);
        ARRAY_FOREACH(symbol, &read.symbols) {
                const struct symbol *found = symbol_table_find(&written, symbol->start);

                require(symbol->end > symbol->start &&
                        (symbol == read.symbols.items || symbol[-1].start < symbol->start));
                if (found && found->start == symbol->start && !strchr(symbol_name(&read, symbol), '@'))
                        require(streq(symbol_name(&written, found), symbol_name(&read, symbol)));
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_close_ int fd = file_of(data, n_bytes), binary_fd = dup(fd), debug_fd = -1;
        _cleanup_close_ int names_fd = file_of("", 0), copy_fd = file_of("", 0);
        struct build_id id;

        if (elf_file_id(fd, &id) < 0) {
                try_name(data, n_bytes);
                return 0;
        }
        /* A table of 32 bits has no room for what a damaged file adds up to. */
        if (elf_write_names(&binary_fd, &debug_fd, "input", names_fd, &id) >= 0 && data[EI_CLASS] == ELFCLASS64)
                require_no_other_functions(fd, names_fd);
        (void)elf_copy(fd, "input", copy_fd, &id, &id, COPY_MAX_BYTES);
        return 0;
}

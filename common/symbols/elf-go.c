#include "elf-go.h"

#include "elf-symbols.h"

/* Names may share their bytes in the table, and do not among symbols. */
#define NAMES_MAX_BYTES (128U << 20)

static int open_stripped(Elf *elf, int fd, struct go_table **ret)
{
        GElf_Shdr header;

        if (elf_find_section(elf, SHT_PROGBITS, ".debug_info", &header) ||
            elf_find_section(elf, SHT_PROGBITS, ".zdebug_info", &header))
                return -ENODATA;
        return go_table_open(elf, fd, ret);
}

bool elf_is_stripped_go(Elf *elf, int fd)
{
        _cleanup_(go_table_freep) struct go_table *go = NULL;

        return open_stripped(elf, fd, &go) >= 0;
}

/* What lies between that and the next function may be C that the table does not list. */
static uint64_t end_of_code(struct go_table *go, const struct go_function *function)
{
        struct go_cursor cursor = go_table_ranges(go, function, GO_PC_STACK);

        while (go_cursor_next(&cursor) > 0)
                ;
        return cursor.range.end;
}

static int add_functions(struct go_table *go, struct symbol_table *table)
{
        struct go_function function;
        char name[GO_TEXT_BYTES];
        size_t n_bytes = 0;
        int r = 0;

        for (uint32_t i = 0; r >= 0 && i < go_table_n_functions(go) && n_bytes < NAMES_MAX_BYTES; i++) {
                if (go_table_function(go, i, &function) < 0 || go_table_name(go, function.name, name) < 0)
                        continue;

                struct symbol symbol = { .start = function.entry, .end = end_of_code(go, &function) };
                if (*name && symbol.end > symbol.start)
                        r = symbol_table_add(table, symbol, name, "");
                n_bytes += strlen(name);
        }
        return r;
}

int elf_read_go(Elf *elf, int fd, struct symbol_table *table, struct dwarf_sections *dwarf)
{
        _cleanup_(go_table_freep) struct go_table *go = NULL;

        int r = open_stripped(elf, fd, &go);
        if (r < 0)
                return r == -ENOMEM ? r : 0;
        if (go_dwarf_make(go, dwarf) == -ENOMEM)
                return -ENOMEM;

        r = elf_find_section(elf, SHT_SYMTAB, NULL, &(GElf_Shdr){ 0 }) ? 0 : add_functions(go, table);
        return r < 0 ? r : 1;
}

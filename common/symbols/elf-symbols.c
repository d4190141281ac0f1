#include "elf-symbols.h"

Elf_Scn *elf_find_section(Elf *elf, uint32_t type, const char *name, GElf_Shdr *ret_header)
{
        size_t names = 0;

        (void)elf_getshdrstrndx(elf, &names);
        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
                if (gelf_getshdr(section, ret_header) && ret_header->sh_type == type &&
                    (!name || streq(name, elf_strptr(elf, names, ret_header->sh_name) ?: "")))
                        return section;
        return NULL;
}

/* Among aliases, the one that perf shows: strong, then global, then with few underscores in front, then long. */
static uint32_t rank_alias(const GElf_Sym *symbol, const char *name)
{
        uint32_t binding = GELF_ST_BIND(symbol->st_info), n_underscores = 0;

        while (n_underscores < UINT8_MAX && name[n_underscores] == '_')
                n_underscores++;
        return (uint32_t)(binding != STB_WEAK) << 25 | (uint32_t)(binding == STB_GLOBAL) << 24 |
               (UINT8_MAX - n_underscores) << 16 | (uint32_t)strnlen(name, SYMBOL_NAME_MAX_BYTES);
}

static bool names_code(const GElf_Sym *symbol, const char *name)
{
        unsigned type = GELF_ST_TYPE(symbol->st_info);

        if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx >= SHN_LORESERVE || !name || !*name)
                return false;
        /* Assembly often leaves the type out. On Arm, "$x" and "$d" only tell code from data. */
        return type == STT_FUNC || type == STT_GNU_IFUNC || (type == STT_NOTYPE && *name != '$');
}

static int add_symbols(Elf *elf, uint32_t type, struct symbol_table *table)
{
        GElf_Shdr header, home;
        GElf_Sym entry;
        Elf_Scn *section = elf_find_section(elf, type, NULL, &header);
        Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
        int r = 0;

        for (int i = 0; r >= 0 && data && gelf_getsym(data, i, &entry); i++) {
                const char *name = elf_strptr(elf, header.sh_link, entry.st_name);

                if (!names_code(&entry, name) || !gelf_getshdr(elf_getscn(elf, entry.st_shndx), &home) ||
                    !(home.sh_flags & SHF_EXECINSTR))
                        continue;
                /* Between two exported symbols lie functions that are not listed. */
                if (entry.st_size == 0 && type == SHT_DYNSYM)
                        continue;

                struct symbol symbol = {
                        .start = entry.st_value,
                        .end = entry.st_size > 0 ? saturating_add(entry.st_value, entry.st_size)
                                                 : saturating_add(home.sh_addr, home.sh_size),
                        .rank = rank_alias(&entry, name),
                        .sizeless = entry.st_size == 0,
                };
                r = symbol_table_add(table, symbol, name, "");
        }
        return r;
}

int elf_read_names(Elf *binary, Elf *debug, struct symbol_table *table)
{
        int r = add_symbols(debug ?: binary, SHT_SYMTAB, table) ?: add_symbols(binary, SHT_DYNSYM, table) ?: elf_add_stubs(binary, table);

        symbol_table_finish(table);
        return r;
}

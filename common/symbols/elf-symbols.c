#include "elf-cleanup.h"
#include "elf-sources.h"

#include <ctype.h>
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/symbol-name.h>
#include <perfrec/text.h>

/* For a file whose name is not known. */
#define FALLBACK_LABEL "binary"
#define VERSION_IS_OLD 0x8000U
#define VERSION_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.+-"

/* One symbol table, while it is read. */
struct source {
        Elf *elf;
        int fd; /* -1 for a file in memory */
        uint32_t type;
        struct string_span strings;
        Elf_Data *versions;
};

/* The strings are most of a table, so they are read once, to where they stay. */
static int load_strings(struct source *source, size_t index, struct buffer *names)
{
        size_t image_bytes = 0;
        GElf_Shdr header;

        if (!gelf_getshdr(elf_getscn(source->elf, index), &header) || header.sh_type != SHT_STRTAB ||
            header.sh_size > saturating_sub(SYMBOL_TABLE_MAX_BYTES, names->size))
                return 0;

        size_t n_bytes = (size_t)header.sh_size;
        char *room = buffer_reserve(names, n_bytes + 1);
        if (!room)
                return -ENOMEM;

        const char *image = source->fd < 0 ? elf_rawfile(source->elf, &image_bytes) : NULL;
        if (image && saturating_add(header.sh_offset, n_bytes) <= image_bytes)
                memcpy(room, image + header.sh_offset, n_bytes);
        else if (file_pread_all(source->fd, room, n_bytes, header.sh_offset) < 0)
                return 0;
        room[n_bytes] = '\0';
        source->strings = (struct string_span){ names->size, n_bytes };
        names->size += n_bytes + 1;
        return 0;
}

/* Where "@VERSION" or "@@VERSION" starts, or NULL. */
static char *find_version(char *name)
{
        char *at = strchr(name, '@'), *version = at ? at + 1 + (at[1] == '@') : NULL;

        return at && at > name && (isalpha((unsigned char)*version) || *version == '_') &&
                               !version[strspn(version, VERSION_LETTERS)] && !streq(version, "plt")
                       ? at
                       : NULL;
}

/* Among aliases, one that is not only there for old programs, such as cfree for free. Then the one that perf
 * shows: strong, then global, then with few underscores in front, then long. */
static uint32_t rank_alias(const GElf_Sym *symbol, char *name, bool is_old)
{
        uint32_t binding = GELF_ST_BIND(symbol->st_info),
                 n_underscores = (uint32_t)MIN(strspn(name, "_"), UINT8_MAX);
        const char *version = find_version(name);

        is_old |= version && version[1] != '@';
        return (uint32_t)!is_old << 26 | (uint32_t)(binding != STB_WEAK) << 25 |
               (uint32_t)(binding == STB_GLOBAL) << 24 | (UINT8_MAX - n_underscores) << 16 |
               (uint32_t)MIN(version ? (size_t)(version - name) : strlen(name), UINT16_MAX);
}

static bool names_code(const GElf_Sym *symbol, const char *name)
{
        unsigned type = GELF_ST_TYPE(symbol->st_info);

        if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx >= SHN_LORESERVE || !name || !*name)
                return false;
        /* Assembly often leaves the type out. On Arm, "$x" and "$d" only tell code from data. */
        return type == STT_FUNC || type == STT_GNU_IFUNC || (type == STT_NOTYPE && *name != '$');
}

/* We wrote these ourselves. They go back among the unnamed, so that any real name takes their place. */
static int take_back_bounds(const GElf_Sym *entry, const char *name, struct elf_functions *functions)
{
        size_t length = (size_t)(strrchr(name, '+') - name);

        if (length != strlen(FALLBACK_LABEL) || !startswith(name, FALLBACK_LABEL))
                text_copy(functions->label, MIN(sizeof(functions->label), length + 1), name);
        return array_append(&functions->unnamed,
                            (struct frame_entry){ entry->st_value, (uint32_t)entry->st_size, 0 });
}

static int add_symbol(const struct source *source, int index, const GElf_Sym *entry, char *name,
                      struct elf_functions *functions)
{
        GElf_Versym version = 0;
        GElf_Shdr home;

        if (!gelf_getshdr(elf_getscn(source->elf, entry->st_shndx), &home) || !(home.sh_flags & SHF_EXECINSTR))
                return 0;
        if (symbol_name_is_bounds(name))
                return take_back_bounds(entry, name, functions);
        /* Such an exported label marks a section's start or end. */
        if (entry->st_size == 0 && source->type == SHT_DYNSYM && GELF_ST_TYPE(entry->st_info) == STT_NOTYPE)
                return 0;

        (void)gelf_getversym(source->versions, index, &version);
        return array_append(&functions->named.symbols,
                            (struct symbol){
                                    .start = entry->st_value,
                                    .end = entry->st_size > 0 ? saturating_add(entry->st_value, entry->st_size)
                                                              : saturating_add(home.sh_addr, home.sh_size),
                                    .name = (uint32_t)(name - (char *)functions->named.names.data),
                                    .rank = rank_alias(entry, name, version & VERSION_IS_OLD),
                                    .sizeless = entry->st_size == 0,
                                    .exported = source->type == SHT_DYNSYM,
                            });
}

static int add_symbols(struct source *source, struct elf_functions *functions)
{
        struct symbol_table *table = &functions->named;
        GElf_Shdr header = { 0 };
        GElf_Sym entry;

        if (source->type == SHT_DYNSYM)
                source->versions = elf_getdata(elf_find_section(source->elf, SHT_GNU_versym, NULL, &header), NULL);
        Elf_Data *data = elf_getdata(elf_find_section(source->elf, source->type, NULL, &header), NULL);
        if (!data)
                return 0;

        int r = load_strings(source, header.sh_link, &table->names);
        /* Symbols can share a long name, so the sum of their names needs a limit of its own. */
        size_t n_bytes = 0;
        for (int i = 0; r >= 0 && n_bytes < SYMBOL_TABLE_MAX_BYTES && gelf_getsym(data, i, &entry); i++) {
                char *name = string_at(table, source->strings, entry.st_name);

                if (name && entry.st_other == SYMBOL_IS_DEMANGLED) {
                        n_bytes += strlen(name);
                        name = string_at(table, source->strings, entry.st_name + strlen(name) + 1);
                }
                if (!names_code(&entry, name))
                        continue;

                size_t length = strnlen(name, SYMBOL_NAME_MAX_BYTES);
                name[length] = '\0';
                n_bytes += sizeof(struct symbol) + length;
                r = add_symbol(source, i, &entry, name, functions);
        }
        return r;
}

static int add_symtab(int fd, struct elf_functions *functions)
{
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);

        functions->has_symtab = elf_find_section(elf, SHT_SYMTAB, NULL, &(GElf_Shdr){ 0 });
        return add_symbols(&(struct source){ .elf = elf, .fd = fd, .type = SHT_SYMTAB }, functions);
}

static int add_debugdata(Elf *binary, int fd, struct elf_functions *functions)
{
        _cleanup_(buffer_done) struct buffer image = { 0 };

        int r = elf_unpack_debugdata(binary, fd, &image);
        if (r < 0 || image.size == 0)
                return r;

        _cleanup_(elf_endp) Elf *elf = elf_memory((char *)image.data, image.size);
        return add_symbols(&(struct source){ .elf = elf, .fd = -1, .type = SHT_SYMTAB }, functions);
}

static void read_soname(Elf *elf, int fd, char label[static NAME_MAX + 1])
{
        char soname[NAME_MAX + 1] = "";
        GElf_Shdr header = { 0 }, strings;
        GElf_Dyn entry;

        Elf_Data *data = elf_getdata(elf_find_section(elf, SHT_DYNAMIC, NULL, &header), NULL);
        if (!data || !gelf_getshdr(elf_getscn(elf, header.sh_link), &strings))
                return;
        for (int i = 0; gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++)
                if (entry.d_tag == DT_SONAME) {
                        size_t n_bytes = (size_t)MIN(saturating_sub(strings.sh_size, entry.d_un.d_val), NAME_MAX);

                        if (file_pread_all(fd, soname, n_bytes, strings.sh_offset + entry.d_un.d_val) >= 0 &&
                            *soname)
                                text_copy(label, NAME_MAX + 1, soname);
                        return;
                }
}

/* A symbol without a size must not reach into the functions that follow, which may have none. */
static void limit_sizeless(struct elf_functions *functions)
{
        struct symbol_table *table = &functions->named;
        size_t count = 0;

        ARRAY_FOREACH(symbol, &table->symbols) {
                const struct frame_entry *next = symbol->sizeless ? bounds_from(functions, symbol->start) : NULL;

                if (next)
                        symbol->end =
                                MIN(symbol->end, next->start + (next->start <= symbol->start ? next->n_bytes : 0));
                /* Between two exported symbols lie functions that are not listed. */
                if (symbol->end > symbol->start &&
                    (!symbol->sizeless || !symbol->exported || (next && next->start == symbol->start)))
                        table->symbols.items[count++] = *symbol;
        }
        table->symbols.count = count;
}

/* Only after the ranking, since names share their ends. */
static void cut_versions(struct elf_functions *functions)
{
        ARRAY_FOREACH(symbol, &functions->named.symbols) {
                char *version = find_version((char *)functions->named.names.data + symbol->name);

                if (version) {
                        *version = '\0';
                        functions->has_versions = true;
                }
        }
}

int elf_functions_read(int binary_fd, int debug_fd, const char *file_name, struct elf_functions *functions)
{
        struct symbol_table *table = &functions->named;

        elf_version(EV_CURRENT);
        _cleanup_(elf_endp) Elf *binary = elf_begin(binary_fd, ELF_C_READ, NULL);
        struct source exports = { .elf = binary, .fd = binary_fd, .type = SHT_DYNSYM };

        text_copy(functions->label, sizeof(functions->label), *file_name ? file_name : FALLBACK_LABEL);
        read_soname(binary, binary_fd, functions->label);
        int r = elf_add_bounds(binary_fd, functions) ?: add_symtab(debug_fd >= 0 ? debug_fd : binary_fd, functions);
        if (r >= 0 && !functions->has_symtab)
                r = add_debugdata(binary, binary_fd, functions);
        if (r < 0 || (r = add_symbols(&exports, functions)) < 0)
                return r;

        bounds_sort(functions);
        limit_sizeless(functions);
        cut_versions(functions);
        symbol_table_finish(table);

        r = elf_add_stubs(binary, binary_fd, exports.strings, functions) ?: widen_trampolines(table);
        symbol_table_finish(table);
        bounds_drop_named(functions);
        return r;
}

void elf_functions_done(struct elf_functions *functions)
{
        symbol_table_done(&functions->named);
        array_done(&functions->unnamed);
}

char *elf_bounds_name(const struct elf_functions *functions, uint64_t start, char text[static BOUNDS_NAME_BYTES])
{
        snprintf(text, BOUNDS_NAME_BYTES, "%s+0x%" PRIx64, functions->label, start);
        return text;
}

int elf_read_names(int binary_fd, int debug_fd, const char *file_name, struct symbol_table *table)
{
        _cleanup_(elf_functions_done) struct elf_functions functions = { 0 };
        char name[BOUNDS_NAME_BYTES];

        int r = elf_functions_read(binary_fd, debug_fd, file_name, &functions);
        *table = TAKE_STRUCT(functions.named);
        ARRAY_FOREACH(entry, &functions.unnamed) {
                struct symbol symbol = { .start = entry->start, .end = entry->start + entry->n_bytes };

                r = r ?: symbol_table_add(table, symbol, elf_bounds_name(&functions, entry->start, name), "");
        }
        symbol_table_finish(table);
        return r;
}

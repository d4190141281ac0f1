/* A file of names keeps the numbers and addresses of the binary's sections, without their content. That is how perf
 * pairs it with the binary or with a debug file, whichever it finds. */
#include "elf-outline.h"
#include "elf-symbols.h"
#include <perfrec/elf-copy.h>
#include <perfrec/file.h>

#define SEGMENTS_KEPT_MAX 256U
#define CODE_SECTIONS_MAX 64U
#define SECTIONS_ADDED 6U

struct names {
        struct outline binary, debug;
        struct symbol_table table;
        struct copy copy;
        struct buffer section_names;
        ARRAY(uint16_t) code_sections;
        bool is_32_bit, has_symtab;
};

static void names_done(struct names *names)
{
        outline_done(&names->binary);
        outline_done(&names->debug);
        symbol_table_done(&names->table);
        buffer_done(&names->section_names);
        array_done(&names->code_sections);
}

/* Reads all that will be needed, and closes the file. */
static int load(int *fd, struct outline *outline, bool *has_symtab)
{
        GElf_Phdr segment;

        int r = outline_read(*fd, outline);
        if (r < 0)
                return r;

        (void)gelf_getphdr(outline->elf, 0, &segment);
        ARRAY_FOREACH(section, &outline->sections) {
                uint32_t type = section->sh_type;

                if ((type == SHT_SYMTAB || type == SHT_DYNSYM || type == SHT_STRTAB || type == SHT_RELA ||
                     startswith(outline_section_name(outline, section), ".plt")) &&
                    !elf_getdata(elf_getscn(outline->elf, (size_t)(section - outline->sections.items)), NULL) &&
                    type == SHT_SYMTAB)
                        return -EIO;
                *has_symtab |= type == SHT_SYMTAB;
        }
        if (!file_is_unchanged(*fd, &outline->status))
                return -ESTALE;
        elf_cntl(outline->elf, ELF_C_FDDONE);
        closep(fd);
        return 0;
}

static int write_segments(struct names *names)
{
        _cleanup_(buffer_done) struct buffer table = { 0 };
        GElf_Ehdr *header = &names->binary.header;
        GElf_Phdr segment;

        header->e_phnum = 0;
        for (int i = 0; header->e_phnum < SEGMENTS_KEPT_MAX && gelf_getphdr(names->binary.elf, i, &segment); i++) {
                if (segment.p_type != PT_LOAD)
                        continue;
                if (names->is_32_bit)
                        buffer_append(&table, elf32_getphdr(names->binary.elf) + i, sizeof(Elf32_Phdr));
                else
                        buffer_append(&table, &segment, sizeof(segment));
                header->e_phnum++;
        }
        return buffer_status(&table) ?: copy_append(&names->copy, table.data, table.size, &header->e_phoff);
}

static uint32_t add_section_name(struct names *names, const char *name)
{
        size_t offset = names->section_names.size;

        buffer_append_string(&names->section_names, name);
        return (uint32_t)offset;
}

static int add_section(struct names *names, const char *name, GElf_Shdr section)
{
        section.sh_name = add_section_name(names, name);
        return array_append(&names->binary.sections, section);
}

/* Only those with code keep their names, or a reader would look into them. */
static int empty_sections(struct names *names)
{
        struct outline *binary = &names->binary;

        add_section_name(names, "");
        if (binary->sections.count + SECTIONS_ADDED >= SHN_LORESERVE)
                return -ENOEXEC;
        ARRAY_FOREACH(section, &binary->sections) {
                bool is_code = section->sh_flags & SHF_EXECINSTR && names->code_sections.count < CODE_SECTIONS_MAX;

                if (is_code &&
                    array_append(&names->code_sections, (uint16_t)(section - binary->sections.items)) < 0)
                        return -ENOMEM;
                if (!(section->sh_flags & SHF_ALLOC)) {
                        *section = (GElf_Shdr){ 0 };
                        continue;
                }
                section->sh_name = is_code ? add_section_name(names, outline_section_name(binary, section)) : 0;
                section->sh_type = SHT_NOBITS;
                section->sh_flags &= SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR;
                section->sh_link = section->sh_info = 0;
        }
        return binary->sections.count > 0 ? 0 : array_append(&binary->sections, (GElf_Shdr){ 0 });
}

static uint16_t section_of(const struct names *names, uint64_t address)
{
        ARRAY_FOREACH(index, &names->code_sections) {
                const GElf_Shdr *section = &names->binary.sections.items[*index];

                if (address - section->sh_addr < section->sh_size)
                        return *index;
        }
        return names->code_sections.count > 0 ? names->code_sections.items[0] : SHN_ABS;
}

static void append_symbol(const struct names *names, struct buffer *entries, GElf_Sym wide)
{
        Elf32_Sym narrow = { wide.st_name, (uint32_t)wide.st_value, (uint32_t)wide.st_size, wide.st_info, 0,
                             wide.st_shndx };

        if (names->is_32_bit)
                buffer_append(entries, &narrow, sizeof(narrow));
        else
                buffer_append(entries, &wide, sizeof(wide));
}

/* The names of a stripped binary are called dynamic, so that readers go on to look for a debug file. */
static int write_symbols(struct names *names)
{
        _cleanup_(buffer_done) struct buffer entries = { 0 }, strings = { 0 };

        append_symbol(names, &entries, (GElf_Sym){ 0 });
        buffer_append_string(&strings, "");
        ARRAY_FOREACH(symbol, &names->table.symbols) {
                append_symbol(names, &entries,
                              (GElf_Sym){ .st_name = (uint32_t)strings.size,
                                          .st_info = GELF_ST_INFO(STB_GLOBAL, STT_FUNC),
                                          .st_shndx = section_of(names, symbol->start),
                                          .st_value = symbol->start,
                                          .st_size = symbol->end - symbol->start });
                buffer_append_string(&strings, symbol_name(&names->table, symbol));
        }

        GElf_Shdr table = { .sh_type = names->has_symtab ? SHT_SYMTAB : SHT_DYNSYM,
                            .sh_size = entries.size,
                            .sh_link = (uint32_t)names->binary.sections.count + 1,
                            .sh_info = 1,
                            .sh_addralign = 8,
                            .sh_entsize = names->is_32_bit ? sizeof(Elf32_Sym) : sizeof(Elf64_Sym) };
        GElf_Shdr text = { .sh_type = SHT_STRTAB, .sh_size = strings.size, .sh_addralign = 1 };
        int r = buffer_status(&entries) ?: buffer_status(&strings);
        if (r >= 0)
                r = copy_append(&names->copy, entries.data, entries.size, &table.sh_offset);
        if (r >= 0)
                r = copy_append(&names->copy, strings.data, strings.size, &text.sh_offset);
        if (r >= 0)
                r = add_section(names, names->has_symtab ? ".symtab" : ".dynsym", table);
        return r < 0 ? r : add_section(names, names->has_symtab ? ".strtab" : ".dynstr", text);
}

static int write_last_sections(struct names *names, const struct build_id *id)
{
        struct outline *binary = &names->binary;
        GElf_Shdr note;

        int r = copy_append_id(&names->copy, id, &note);
        if (r >= 0)
                r = add_section(names, ID_SECTION_NAME, note);
        if (r >= 0)
                r = add_section(names, NAMES_SECTION_NAME, (GElf_Shdr){ .sh_type = SHT_NOBITS });
        if (r >= 0)
                r = add_section(names, ".shstrtab", (GElf_Shdr){ .sh_type = SHT_STRTAB, .sh_addralign = 1 });
        if (r < 0 || (r = buffer_status(&names->section_names)) < 0)
                return r;

        binary->header.e_shstrndx = (uint16_t)(binary->sections.count - 1);
        GElf_Shdr *text = &binary->sections.items[binary->header.e_shstrndx];
        text->sh_size = names->section_names.size;
        return copy_append(&names->copy, names->section_names.data, names->section_names.size, &text->sh_offset);
}

int elf_write_names(int *binary_fd, int *debug_fd, int output_fd, const struct build_id *id)
{
        _cleanup_(names_done) struct names names = {
                .copy = { .output_fd = output_fd, .n_bytes = sizeof(GElf_Ehdr), .max_bytes = UINT64_MAX },
        };

        int r = load(binary_fd, &names.binary, &names.has_symtab);
        if (r >= 0 && *debug_fd >= 0)
                r = load(debug_fd, &names.debug, &names.has_symtab);
        if (r >= 0)
                r = elf_read_names(names.binary.elf, names.debug.elf, &names.table);
        if (r < 0)
                return r;

        names.is_32_bit = names.binary.header.e_ident[EI_CLASS] == ELFCLASS32;
        r = write_segments(&names) ?: empty_sections(&names) ?: write_symbols(&names);
        if (r >= 0)
                r = write_last_sections(&names, id);
        return r < 0 ? r : copy_write_headers(&names.copy, &names.binary);
}

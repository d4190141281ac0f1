/* A file of names keeps the numbers and addresses of the binary's sections, without their content. That is how perf
 * pairs it with the binary or with a debug file, whichever it finds. */
#include "elf-go.h"
#include "elf-table.h"
#include <perfrec/elf-copy.h>
#include <perfrec/file.h>

#define SEGMENTS_KEPT_MAX 256U
#define SECTION_NAMES_KEPT_MAX 64U

struct names {
        struct outline binary, debug;
        struct elf_functions functions;
        GElf_Shdr go_sections[DWARF_SECTIONS];
        struct copy copy;
};

static void names_done(struct names *names)
{
        outline_done(&names->binary);
        outline_done(&names->debug);
        elf_functions_done(&names->functions);
}

/* Reads what is still needed of the headers first. */
static int close_input(int *fd, struct outline *outline)
{
        if (*fd < 0)
                return 0;

        (void)gelf_getphdr(outline->elf, 0, &(GElf_Phdr){ 0 });
        (void)elf_strptr(outline->elf, outline->header.e_shstrndx, 0);
        if (!file_is_unchanged(*fd, &outline->status))
                return -ESTALE;
        elf_cntl(outline->elf, ELF_C_FDDONE);
        closep(fd);
        return 0;
}

/* Only those with code keep their names, or a reader would look into them. */
static int empty_sections(struct outline *binary)
{
        unsigned n_names = 0;

        buffer_append_string(&binary->section_names, "");
        ARRAY_FOREACH(section, &binary->sections) {
                if (!(section->sh_flags & SHF_ALLOC)) {
                        *section = (GElf_Shdr){ 0 };
                        continue;
                }

                const char *name = outline_section_name(binary, section);
                section->sh_name = 0;
                if (section->sh_flags & SHF_EXECINSTR && n_names++ < SECTION_NAMES_KEPT_MAX) {
                        section->sh_name = (uint32_t)binary->section_names.size;
                        buffer_append_string(&binary->section_names, name);
                }
                section->sh_type = SHT_NOBITS;
                section->sh_flags &= SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR;
                section->sh_link = section->sh_info = 0;
        }
        return binary->sections.count > 0 ? 0 : array_append(&binary->sections, (GElf_Shdr){ 0 });
}

/* A symbol needs a section, so a binary without any gets one for each segment of code. */
static int write_segments(struct names *names)
{
        _cleanup_(buffer_done) struct buffer table = { 0 };
        struct outline *binary = &names->binary;
        GElf_Ehdr *header = &binary->header;
        GElf_Phdr segment;
        int r = 0;

        header->e_phnum = 0;
        for (int i = 0; r >= 0 && header->e_phnum < SEGMENTS_KEPT_MAX && gelf_getphdr(binary->elf, i, &segment);
             i++) {
                if (segment.p_type != PT_LOAD)
                        continue;
                if (header->e_ident[EI_CLASS] == ELFCLASS32)
                        buffer_append(&table, elf32_getphdr(binary->elf) + i, sizeof(Elf32_Phdr));
                else
                        buffer_append(&table, &segment, sizeof(segment));
                header->e_phnum++;
                if (header->e_shnum == 0 && segment.p_flags & PF_X)
                        r = outline_add_section(binary, ".text",
                                                (GElf_Shdr){ .sh_type = SHT_NOBITS,
                                                             .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                                                             .sh_addr = segment.p_vaddr,
                                                             .sh_offset = segment.p_offset,
                                                             .sh_size = segment.p_filesz });
        }
        return r ?: buffer_status(&table) ?: copy_append(&names->copy, table.data, table.size, &header->e_phoff);
}

/* Written at once, so that its memory serves the symbols. Returns 1 for a stripped Go program. */
static int convert_go(struct names *names, int binary_fd)
{
        _cleanup_(dwarf_sections_done) struct dwarf_sections dwarf = { 0 };

        int is_go = elf_read_go(names->binary.elf, binary_fd, &names->functions.named, &dwarf), r = 0;
        for (size_t i = 0; r >= 0 && i < DWARF_SECTIONS && dwarf.sections[i].size > 0; i++) {
                GElf_Shdr *section = &names->go_sections[i];

                *section =
                        (GElf_Shdr){ .sh_type = SHT_PROGBITS,
                                     .sh_flags = SHF_COMPRESSED,
                                     .sh_size = dwarf.sections[i].size,
                                     .sh_addralign = names->binary.header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8 };
                r = copy_append(&names->copy, dwarf.sections[i].data, dwarf.sections[i].size, &section->sh_offset);
        }
        return r < 0 ? r : is_go;
}

/* perf takes lines from the file that has given it a .symtab, so a Go program's names get one. */
static int read_functions(struct names *names, int binary_fd, int debug_fd, const char *file_name)
{
        int is_go = convert_go(names, binary_fd);
        int r = is_go < 0 ? is_go : elf_functions_read(binary_fd, debug_fd, file_name, &names->functions);

        names->functions.has_symtab |= is_go > 0;
        return r;
}

static int add_go_sections(struct names *names)
{
        int r = 0;

        for (size_t i = 0; r >= 0 && i < DWARF_SECTIONS && names->go_sections[i].sh_size > 0; i++)
                r = outline_add_section(&names->binary, dwarf_section_names[i], names->go_sections[i]);
        return r;
}

int elf_write_names(int *binary_fd, int *debug_fd, const char *file_name, int output_fd, const struct build_id *id)
{
        _cleanup_(names_done) struct names names = {
                .copy = { .output_fd = output_fd, .n_bytes = sizeof(GElf_Ehdr), .max_bytes = UINT64_MAX },
        };
        struct outline *binary = &names.binary;

        int r = outline_read(*binary_fd, binary);
        if (r >= 0 && *debug_fd >= 0)
                r = outline_read(*debug_fd, &names.debug);
        if (r >= 0)
                r = read_functions(&names, *binary_fd, *debug_fd, file_name);
        if (r >= 0)
                r = close_input(binary_fd, binary) ?: close_input(debug_fd, &names.debug);
        if (r >= 0)
                r = empty_sections(binary) ?: write_segments(&names);
        if (r >= 0)
                r = table_write(&names.copy, binary, &names.functions) ?: add_go_sections(&names) ?: copy_append_id(&names.copy, binary, id);
        if (r >= 0)
                r = outline_add_section(binary, NAMES_SECTION_NAME, (GElf_Shdr){ .sh_type = SHT_NOBITS });
        if (r < 0)
                return r;

        binary->header.e_shstrndx = (uint16_t)binary->sections.count;
        return outline_add_section(binary, ".shstrtab", (GElf_Shdr){ .sh_type = SHT_STRTAB, .sh_addralign = 1 })
                       ?: copy_write_headers(&names.copy, binary);
}

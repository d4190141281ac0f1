#include "elf-ranges.h"

#include <elf.h>
#include <endian.h>
#include <perfrec/file.h>

#if defined(__x86_64__)
#define MACHINE EM_X86_64
#elif defined(__aarch64__)
#define MACHINE EM_AARCH64
#else
#define MACHINE EM_NONE
#endif

enum section {
        SECTION_TEXT = 1,
        SECTION_ID,
        SECTION_SYMBOLS,
        SECTION_NAMES,
        SECTION_SECTION_NAMES,
        SECTION_DWARF, /* the first of them */
        SECTIONS = SECTION_DWARF + DWARF_SECTIONS,
};

#define SECTION_NAME_BYTES 24U

/* All that comes before the symbols and their names. */
struct head {
        Elf64_Ehdr file;
        Elf64_Phdr segment;
        Elf64_Shdr sections[SECTIONS];
        char section_names[SECTIONS][SECTION_NAME_BYTES];
        Elf64_Nhdr note;
        char note_owner[sizeof(ELF_NOTE_GNU)];
        uint8_t id[ALIGN_TO(BUILD_ID_MAX_BYTES, 8)];
        Elf64_Sym no_symbol;
};

void elf_ranges_add(struct elf_ranges *ranges, uint64_t start, uint64_t end, uint32_t name_offset)
{
        const Elf64_Sym symbol = { .st_name = name_offset,
                                   .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                                   .st_shndx = SECTION_TEXT,
                                   .st_value = start,
                                   .st_size = end - start };

        buffer_append(&ranges->symbols, &symbol, sizeof(symbol));
}

static void set_section(struct head *head, enum section index, const char *name, Elf64_Shdr section)
{
        snprintf(head->section_names[index], SECTION_NAME_BYTES, "%s", name);
        section.sh_name = index * SECTION_NAME_BYTES;
        head->sections[index] = section;
}

/* It follows the names, which are its strings too. */
static int write_dwarf(struct head *head, const struct dwarf_sections *dwarf, int fd)
{
        Elf64_Shdr names = head->sections[SECTION_NAMES];
        uint64_t offset = names.sh_offset + names.sh_size;
        int r = 0;

        names.sh_type = SHT_PROGBITS;
        for (unsigned i = 0; r >= 0 && i < DWARF_SECTIONS; i++) {
                const struct buffer *content = &dwarf->sections[i];
                const Elf64_Shdr section = { .sh_type = SHT_PROGBITS,
                                             .sh_offset = offset,
                                             .sh_size = content->size };

                set_section(head, SECTION_DWARF + i, dwarf_section_names[i],
                            i == DWARF_SECTION_STR ? names : section);
                r = file_pwrite_all(fd, content->data, content->size, offset);
                offset += content->size;
        }
        return r;
}

int elf_ranges_write(const struct elf_ranges *ranges, const struct buffer *names, const struct build_id *id, int fd)
{
        const struct buffer *symbols = &ranges->symbols;
        bool has_dwarf = ranges->dwarf.sections[DWARF_SECTION_INFO].size > 0;
        struct head head = {
                .file = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                                       BYTE_ORDER == LITTLE_ENDIAN ? ELFDATA2LSB : ELFDATA2MSB, EV_CURRENT },
                          .e_type = ET_DYN,
                          .e_machine = MACHINE,
                          .e_version = EV_CURRENT,
                          .e_phoff = offsetof(struct head, segment),
                          .e_shoff = offsetof(struct head, sections),
                          .e_ehsize = sizeof(Elf64_Ehdr),
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_phnum = 1,
                          .e_shentsize = sizeof(Elf64_Shdr),
                          .e_shnum = has_dwarf ? SECTIONS : SECTION_DWARF,
                          .e_shstrndx = SECTION_SECTION_NAMES },
                /* One segment and one section span everything, so that each address is its own file offset. */
                .segment = { .p_type = PT_LOAD, .p_flags = PF_R | PF_X, .p_memsz = INT64_MAX },
                .note = { sizeof(ELF_NOTE_GNU), id->size, NT_GNU_BUILD_ID },
                .note_owner = ELF_NOTE_GNU,
        };

        memcpy(head.id, id->bytes, sizeof(id->bytes));
        set_section(
                &head, SECTION_TEXT, ".text",
                (Elf64_Shdr){ .sh_type = SHT_NOBITS, .sh_flags = SHF_ALLOC | SHF_EXECINSTR, .sh_size = INT64_MAX });
        set_section(&head, SECTION_ID, ".note.gnu.build-id",
                    (Elf64_Shdr){ .sh_type = SHT_NOTE,
                                  .sh_offset = offsetof(struct head, note),
                                  .sh_size = sizeof(head.note) + sizeof(head.note_owner) +
                                             ALIGN_TO((size_t)id->size, 4),
                                  .sh_addralign = 4 });
        set_section(&head, SECTION_SYMBOLS, ".symtab",
                    (Elf64_Shdr){ .sh_type = SHT_SYMTAB,
                                  .sh_offset = offsetof(struct head, no_symbol),
                                  .sh_size = sizeof(head.no_symbol) + symbols->size,
                                  .sh_link = SECTION_NAMES,
                                  .sh_info = 1,
                                  .sh_addralign = 8,
                                  .sh_entsize = sizeof(Elf64_Sym) });
        set_section(&head, SECTION_NAMES, ".strtab",
                    (Elf64_Shdr){ .sh_type = SHT_STRTAB,
                                  .sh_offset = sizeof(head) + symbols->size,
                                  .sh_size = names->size });
        set_section(&head, SECTION_SECTION_NAMES, ".shstrtab",
                    (Elf64_Shdr){ .sh_type = SHT_STRTAB,
                                  .sh_offset = offsetof(struct head, section_names),
                                  .sh_size = sizeof(head.section_names) });

        int r = buffer_status(symbols) ?: buffer_status(names);
        if (r >= 0 && has_dwarf)
                r = write_dwarf(&head, &ranges->dwarf, fd);
        if (r >= 0)
                r = file_pwrite_all(fd, &head, sizeof(head), 0)
                            ?: file_pwrite_all(fd, symbols->data, symbols->size, sizeof(head));
        return r < 0 ? r : file_pwrite_all(fd, names->data, names->size, sizeof(head) + symbols->size);
}

void elf_ranges_done(struct elf_ranges *ranges)
{
        buffer_done(&ranges->symbols);
        dwarf_sections_done(&ranges->dwarf);
}

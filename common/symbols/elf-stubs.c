/* A stub is named after the slot that it jumps through. Its place in the section would be a guess, since linkers
 * order stubs and relocations differently. */
#include "elf-symbols.h"

#include <endian.h>
#include <perfrec/u64map.h>

#define STUB_BYTES 16U

static uint32_t read_le32(const uint8_t *bytes)
{
        uint32_t word;

        memcpy(&word, bytes, sizeof(word));
        return le32toh(word);
}

/* [endbr64] [bnd] jmp *slot(%rip) */
static uint64_t slot_of_x86_stub(const uint8_t *code, size_t n_bytes, uint64_t address)
{
        size_t at = read_le32(code) == 0xfa1e0ff3 ? 4 : 0;

        at += code[at] == 0xf2;
        if (at + 6 > n_bytes || code[at] != 0xff || code[at + 1] != 0x25)
                return 0;
        return address + at + 6 + (uint64_t)(int64_t)(int32_t)read_le32(code + at + 2);
}

/* adrp x16, page; ldr x17, [x16, offset] */
static uint64_t slot_of_arm_stub(const uint8_t *code, uint64_t address)
{
        uint32_t adrp = read_le32(code), ldr = read_le32(code + 4);

        if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
                return 0;

        uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), sign = 1U << 20;
        return (address & ~UINT64_C(0xfff)) + (((pages ^ sign) - sign) << 12) + (uint64_t)(ldr >> 10 & 0xfff) * 8;
}

static int name_slots(Elf *elf, const char *section_name, struct u64map *names)
{
        GElf_Shdr header, symbols_header;
        GElf_Rela relocation;
        GElf_Sym symbol;

        Elf_Scn *section = elf_find_section(elf, SHT_RELA, section_name, &header);
        Elf_Scn *symbols = section ? elf_getscn(elf, header.sh_link) : NULL;
        if (!symbols || !gelf_getshdr(symbols, &symbols_header))
                return 0;

        Elf_Data *data = elf_getdata(section, NULL), *symbols_data = elf_getdata(symbols, NULL);
        for (int i = 0; gelf_getrela(data, i, &relocation); i++) {
                if (!gelf_getsym(symbols_data, (int)(GELF_R_SYM(relocation.r_info) & INT32_MAX), &symbol))
                        continue;

                const char *name = elf_strptr(elf, symbols_header.sh_link, symbol.st_name);
                if (name && *name && u64map_put_pointer(names, relocation.r_offset, name) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static int add_section(Elf *elf, bool arm, const char *section_name, const struct u64map *names,
                       struct symbol_table *table)
{
        GElf_Shdr header;
        int r = 0;

        Elf_Scn *section = elf_find_section(elf, SHT_PROGBITS, section_name, &header);
        Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
        if (!data || !data->d_buf)
                return 0;

        size_t n_bytes = !arm && header.sh_entsize == 8 ? 8 : STUB_BYTES;
        for (size_t at = 0; r >= 0 && at + n_bytes <= data->d_size; at += arm ? 4 : n_bytes) {
                const uint8_t *code = (const uint8_t *)data->d_buf + at;
                uint64_t start = header.sh_addr + at;
                uint64_t slot = arm ? slot_of_arm_stub(code, start) : slot_of_x86_stub(code, n_bytes, start);
                const char *name = slot != 0 ? u64map_get_pointer(names, slot) : NULL;

                if (name)
                        r = symbol_table_add(table, (struct symbol){ .start = start, .end = start + n_bytes }, name,
                                             "@plt");
        }
        return r;
}

int elf_add_stubs(Elf *elf, struct symbol_table *table)
{
        static const char *const sections[] = { ".plt", ".plt.sec", ".plt.got" };
        _cleanup_(u64map_done) struct u64map names = { 0 };
        GElf_Ehdr header;

        if (!gelf_getehdr(elf, &header) || (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
                return 0;

        int r = name_slots(elf, ".rela.plt", &names) ?: name_slots(elf, ".rela.dyn", &names);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(sections); i++)
                r = add_section(elf, header.e_machine == EM_AARCH64, sections[i], &names, table);
        return r;
}

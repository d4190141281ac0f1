/* A stub is named after the slot that it jumps through. Its place in the section would be a guess, since linkers
 * order stubs and relocations differently. */
#include "elf-sources.h"

#include <endian.h>
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/u64map.h>

#define STUB_BYTES 16U
#define STUB_SECTION_MAX_BYTES (16U * 1024 * 1024)
#define RELOCATIONS_AT_ONCE 1024U
#define X86_ENDBR64 0xfa1e0ff3U
#define ARM_BTI_C 0xd503245fU

struct stub {
        uint64_t start, end;
        uint64_t slot;       /* 0 for the code that binds a stub at its first call */
        const char *section; /* which names that code */
};

struct stubs {
        Elf *elf;
        int fd;
        bool is_arm, has_chooser;
        ARRAY(struct stub) list;
        struct u64map slots; /* those whose relocation is still sought */
        struct u64map names; /* by slot */
};

static void stubs_done(struct stubs *stubs)
{
        array_done(&stubs->list);
        u64map_done(&stubs->slots);
        u64map_done_free(&stubs->names);
}

static uint32_t read_le32(const uint8_t *bytes)
{
        uint32_t word;

        memcpy(&word, bytes, sizeof(word));
        return le32toh(word);
}

/* [endbr64] [mov $index, %r11d] [bnd] jmp *slot(%rip) */
static uint64_t slot_of_x86_stub(const uint8_t *code, size_t n_bytes, uint64_t address)
{
        size_t at = read_le32(code) == X86_ENDBR64 ? 4 : 0;

        at += n_bytes == STUB_BYTES && code[at] == 0x41 && code[at + 1] == 0xbb ? 6 : 0;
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

/* Each stub reaches to the next one, so that all of the section is covered. */
static int list_section(struct stubs *stubs, const char *name)
{
        GElf_Shdr header;

        Elf_Scn *section = elf_find_section(stubs->elf, SHT_PROGBITS, name, &header);
        Elf_Data *data = section && header.sh_size <= STUB_SECTION_MAX_BYTES ? elf_getdata(section, NULL) : NULL;
        if (!data || !data->d_buf || data->d_size < 8 || header.sh_addr + data->d_size < header.sh_addr)
                return 0;

        /* Static programs do not state the size. There, a short stub ends in a nop of two bytes. */
        const uint8_t *code = data->d_buf;
        size_t n_bytes = !stubs->is_arm && code[6] == 0x66 && code[7] == 0x90 ? 8 : STUB_BYTES;
        uint64_t end = header.sh_addr + data->d_size;
        struct stub stub = { header.sh_addr, end, 0, name };

        for (size_t at = 0; at + n_bytes <= data->d_size; at += stubs->is_arm ? 4 : n_bytes) {
                uint64_t start = header.sh_addr + at;
                uint64_t slot = stubs->is_arm ? slot_of_arm_stub(code + at, start)
                                              : slot_of_x86_stub(code + at, n_bytes, start);
                if (slot == 0 && (stubs->is_arm || stub.slot == 0))
                        continue;

                if (stubs->is_arm && at >= 4 && read_le32(code + at - 4) == ARM_BTI_C)
                        start -= 4;
                stub.end = start;
                if ((stub.end > stub.start && array_append(&stubs->list, stub) < 0) ||
                    (slot != 0 && u64map_put(&stubs->slots, slot, true) < 0))
                        return -ENOMEM;
                stub = (struct stub){ start, end, slot, name };
        }
        return array_append(&stubs->list, stub);
}

/* A relocation without a symbol has the address of the function that chooses the code, which is named after it. */
static int name_slot(struct stubs *stubs, const Elf64_Rela *relocation, const char *symbol,
                     const struct symbol_table *table)
{
        uint64_t slot = le64toh(relocation->r_offset), chooser = le64toh((uint64_t)relocation->r_addend);
        const struct symbol *found = symbol && *symbol ? NULL : symbol_table_find(table, chooser);

        stubs->has_chooser |= !symbol;
        if (found && found->start == chooser)
                symbol = symbol_name(table, found);

        char *name = strndup(symbol && *symbol ? symbol : PATH_FORMAT("*ABS*+0x%" PRIx64, chooser), PATH_MAX * 16);
        u64map_remove(&stubs->slots, slot);
        if (name && u64map_put_pointer(&stubs->names, slot, name) >= 0)
                return 0;
        free(name);
        return -ENOMEM;
}

/* From the end, since a large program has tens of megabytes of other relocations first. */
static int name_slots(struct stubs *stubs, const char *section_name, struct string_span dynamic_names,
                      const struct symbol_table *table)
{
        Elf64_Rela chunk[RELOCATIONS_AT_ONCE];
        GElf_Shdr header;
        GElf_Sym symbol;
        int r = 0;

        Elf_Data *symbols = elf_getdata(elf_find_section(stubs->elf, SHT_DYNSYM, NULL, &header), NULL);
        if (!elf_find_section(stubs->elf, SHT_RELA, section_name, &header))
                return 0;

        for (uint64_t n_left = header.sh_size / sizeof(*chunk); r >= 0 && n_left > 0 && stubs->slots.count > 0;) {
                size_t count = (size_t)MIN(n_left, RELOCATIONS_AT_ONCE);

                n_left -= count;
                if (file_pread_all(stubs->fd, chunk, count * sizeof(*chunk),
                                   header.sh_offset + n_left * sizeof(*chunk)) < 0)
                        break;
                for (size_t i = 0; r >= 0 && i < count; i++) {
                        int index = (int)(ELF64_R_SYM(le64toh(chunk[i].r_info)) & INT32_MAX);

                        if (!u64map_get(&stubs->slots, le64toh(chunk[i].r_offset)))
                                continue;
                        if (index == 0)
                                r = name_slot(stubs, &chunk[i], NULL, table);
                        else if (gelf_getsym(symbols, index, &symbol))
                                r = name_slot(stubs, &chunk[i], string_at(table, dynamic_names, symbol.st_name),
                                              table);
                }
        }
        return r;
}

int elf_add_stubs(Elf *elf, int fd, struct string_span dynamic_names, struct elf_functions *functions)
{
        struct symbol_table *table = &functions->named;
        static const char *const sections[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };
        static const char *const relocations[] = { ".rela.plt", ".rela.iplt", ".rela.dyn" };
        _cleanup_(stubs_done) struct stubs stubs = { .elf = elf, .fd = fd };
        GElf_Ehdr header;
        int r = 0;

        if (!gelf_getehdr(elf, &header) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
            (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
                return 0;

        stubs.is_arm = header.e_machine == EM_AARCH64;
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(sections); i++)
                r = list_section(&stubs, sections[i]);
        /* On Arm, the shared code at the start jumps through a slot too, which has no relocation. */
        if (stubs.is_arm && stubs.list.count > 1 && stubs.list.items[0].slot == 0)
                u64map_remove(&stubs.slots, stubs.list.items[1].slot);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(relocations); i++)
                r = name_slots(&stubs, relocations[i], dynamic_names, table);

        functions->has_odd_stubs = stubs.has_chooser;
        ARRAY_FOREACH(stub, &stubs.list) {
                const char *name = stub->slot != 0 ? u64map_get_pointer(&stubs.names, stub->slot) : NULL;

                /* Nearly every program has that one in .plt.got, and calls it once. */
                functions->has_odd_stubs |= name && !streq(stub->section, ".plt") && !streq(name, "__cxa_finalize");
                r = r
                            ?: symbol_table_add(table, (struct symbol){ .start = stub->start, .end = stub->end },
                                                name ?: stub->section, name ? "@plt" : "");
        }
        return r;
}

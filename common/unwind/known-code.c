#include "known-code.h"

/* The vdso and musl are smaller. Other C libraries describe their trampoline. */
#define TRAMPOLINE_SEARCH_MAX_BYTES (UINT64_C(1024) * 1024)
#define TRAMPOLINES_MAX 4U
/* Enough for the dynamic linker's entry point, which goes on to call the constructors. */
#define ENTRY_CODE_BYTES 96U

Elf_Scn *elf_section_named(Elf *elf, const char *name, GElf_Shdr *ret_header)
{
        size_t names_index;

        if (elf_getshdrstrndx(elf, &names_index) != 0)
                return NULL;

        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, ret_header);)
                if (ret_header->sh_type != SHT_NOBITS &&
                    streq(elf_strptr(elf, names_index, ret_header->sh_name) ?: "", name))
                        return section;
        return NULL;
}

static int add_span(known_spans *spans, uint64_t start, uint64_t n_bytes, struct unwind_rule rule)
{
        return array_append(spans, (struct known_span){ .start = start, .end = start + n_bytes, .rule = rule });
}

/* For code that has pushed so many bytes since it was called, and changed no register that we follow. */
static struct unwind_rule leaf_rule(enum unwind_arch arch, int32_t pushed_bytes)
{
        struct unwind_rule rule = { .kind = RULE_OFFSET, .reg = register_names(arch).sp, .offset = pushed_bytes };

        if (arch == UNWIND_ARCH_X86_64) {
                rule.offset += 8;
                rule.saved[SLOT_RETURN] = (struct saved_register){ .how = SAVED_AT_CFA, .offset = -8 };
        }
        return rule;
}

/* Stubs for lazy binding begin with a shared part, which is told by its first instruction: a push. */
static int add_stubs(Elf *elf, enum unwind_arch arch, const char *name, known_spans *spans)
{
        static const uint8_t x86_64_push[] = { 0xff, 0x35 }, aarch64_push[] = { 0xf0, 0x7b, 0xbf, 0xa9 };
        struct unwind_rule rule = leaf_rule(arch, 0);
        GElf_Shdr header = { 0 };
        int r = 0;

        Elf_Data *code = elf_getdata(elf_section_named(elf, name, &header), NULL);
        if (!code || !code->d_buf)
                return 0;

        const uint8_t *bytes = code->d_buf, *push = NULL;
        if (arch == UNWIND_ARCH_AARCH64)
                push = memmem(bytes, MIN(code->d_size, 8U), aarch64_push, sizeof(aarch64_push));

        if (push) {
                uint64_t pushed_at = (uint64_t)(push - bytes) + sizeof(aarch64_push);
                r = add_span(spans, header.sh_addr + pushed_at, 32 - pushed_at, leaf_rule(arch, 16));
        } else if (arch == UNWIND_ARCH_X86_64 && code->d_size > 16 &&
                   memcmp(bytes, x86_64_push, sizeof(x86_64_push)) == 0) {
                r = add_span(spans, header.sh_addr, 6, leaf_rule(arch, 8));
                if (r >= 0)
                        r = add_span(spans, header.sh_addr + 6, 10, leaf_rule(arch, 16));
                /* A stub's push ends at byte 11, or at byte 9 if it starts with endbr64 in place of a jump. */
                rule.kind = RULE_PLT;
                rule.operand = bytes[16] == 0xff ? 11 : 9;
        } else if (arch == UNWIND_ARCH_X86_64 && streq(name, ".plt") && bytes[0] != 0xff)
                return 0;
        return r < 0 ? r : add_span(spans, header.sh_addr, header.sh_size, rule);
}

/* The call of rt_sigreturn. Its span starts a byte early, where a return address is looked up. */
static int add_trampolines(Elf *elf, enum unwind_arch arch, known_spans *spans)
{
        static const uint8_t x86_64_call[] = { 0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05 },
                             aarch64_call[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 };
        bool is_x86 = arch == UNWIND_ARCH_X86_64;
        size_t call_bytes = is_x86 ? sizeof(x86_64_call) : sizeof(aarch64_call), at = 0;
        GElf_Shdr header;

        Elf_Scn *section = elf_section_named(elf, ".text", &header);
        Elf_Data *code =
                section && header.sh_size <= TRAMPOLINE_SEARCH_MAX_BYTES ? elf_getdata(section, NULL) : NULL;

        for (unsigned i = 0; code && code->d_buf && i < TRAMPOLINES_MAX; i++) {
                const uint8_t *bytes = code->d_buf,
                              *found = memmem(bytes + at, code->d_size - at, is_x86 ? x86_64_call : aarch64_call,
                                              call_bytes);
                if (!found)
                        break;

                at = (size_t)(found - bytes) + call_bytes;
                int r = array_append(spans, (struct known_span){ .start = header.sh_addr + at - call_bytes - 1,
                                                                 .end = header.sh_addr + at,
                                                                 .rule.kind = RULE_SIGNAL,
                                                                 .overrides = !is_x86 });
                if (r < 0)
                        return r;
        }
        return 0;
}

/* Older linkers give a library the start of its code as an entry point, which means nothing. */
static int add_entry(Elf *elf, known_spans *spans)
{
        GElf_Ehdr file;
        GElf_Shdr text;

        if (!gelf_getehdr(elf, &file) || !elf_section_named(elf, ".text", &text) || file.e_entry == 0 ||
            (file.e_type == ET_DYN && file.e_entry == text.sh_addr))
                return 0;
        return add_span(spans, file.e_entry, ENTRY_CODE_BYTES, (struct unwind_rule){ .kind = RULE_OUTERMOST });
}

int known_code_find(Elf *elf, enum unwind_arch arch, known_spans *spans)
{
        static const char *const stub_sections[] = { ".plt", ".plt.got", ".plt.sec", ".iplt" };
        GElf_Shdr text;

        int r = add_trampolines(elf, arch, spans);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(stub_sections); i++)
                r = add_stubs(elf, arch, stub_sections[i], spans);
        if (r < 0)
                return r;

        if (elf_section_named(elf, ".go.buildinfo", &text) && elf_section_named(elf, ".text", &text))
                return add_span(spans, text.sh_addr, text.sh_size, (struct unwind_rule){ .is_go = true });
        return add_entry(elf, spans);
}

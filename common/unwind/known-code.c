/* Rules for code whose behaviour is fixed by an ABI. */
#include "elf-symbols.h"
#include "rows.h"

#include <dwarf.h>
#include <perfrec/quantity.h>

/* The vdso and C libraries are smaller, and so are most programs that hold one. */
#define SEARCH_MAX_BYTES (2 * MIB)
#define MATCHES_MAX 4U
/* Enough for the dynamic linker's entry point, which goes on to call the constructors. */
#define ENTRY_CODE_BYTES 96U

static const struct unwind_rule outermost = { .kind = RULE_OUTERMOST };

struct code {
        const uint8_t *bytes; /* NULL if there is none */
        uint64_t address, n_bytes;
};

static struct code read_code(Elf *elf, const char *name)
{
        GElf_Shdr header;

        Elf_Scn *section = elf_find_section(elf, SHT_PROGBITS, name, &header);
        Elf_Data *data = section && header.sh_size <= SEARCH_MAX_BYTES ? elf_getdata(section, NULL) : NULL;
        return data && data->d_size > 0 ? (struct code){ data->d_buf, header.sh_addr, data->d_size }
                                        : (struct code){ 0 };
}

static int add_leaf(const struct row_context *context, uint64_t start, uint64_t end, int32_t pushed_bytes)
{
        struct unwind_rule rule = leaf_rule(context->arch, pushed_bytes);

        return rows_add(context, start, end, &rule);
}

/* The stack pointer, plus 8, and 8 more from this byte of each stub on. */
static struct unwind_rule lazy_stub_rule(const struct row_context *context, int32_t pushed_at)
{
        struct register_names names = register_names(context->arch);
        struct unwind_rule rule = leaf_rule(context->arch, 0);
        const struct unwind_operation operations[] = {
                { OPERATION_REGISTER, names.sp, 8 },
                { OPERATION_REGISTER, names.pc, 0 },
                { OPERATION_CONSTANT, 0, 15 },
                { DW_OP_and, 0, 0 },
                { OPERATION_CONSTANT, 0, pushed_at },
                { DW_OP_ge, 0, 0 },
                { OPERATION_CONSTANT, 0, 8 },
                { DW_OP_mul, 0, 0 },
                { DW_OP_plus, 0, 0 },
                { OPERATION_END, 0, 0 },
        };

        rule.cfa = (struct location){ .kind = LOCATION_EXPRESSION,
                                      .offset = table_writer_add_expression(context->writer, operations,
                                                                            ELEMENTSOF(operations)) };
        return rule;
}

/* Stubs for lazy binding begin with a shared part, which is told by its first instruction: a push. */
static int add_stubs(const struct row_context *context, Elf *elf, const char *name)
{
        static const uint8_t x86_64_push[] = { 0xff, 0x35 }, aarch64_push[] = { 0xf0, 0x7b, 0xbf, 0xa9 };
        struct code code = read_code(elf, name);
        uint64_t start = code.address, end = code.address + code.n_bytes;

        if (!code.bytes)
                return 0;
        if (context->arch == UNWIND_ARCH_AARCH64) {
                const uint8_t *push = memmem(code.bytes, MIN(code.n_bytes, 8U), aarch64_push, sizeof(aarch64_push));
                if (!push)
                        return add_leaf(context, start, end, 0);

                uint64_t pushed = start + (uint64_t)(push - code.bytes) + sizeof(aarch64_push);
                return add_leaf(context, start, pushed, 0) ?: add_leaf(context, pushed, start + 32, 16) ?: add_leaf(context, start + 32, end, 0);
        }
        if (code.n_bytes <= 16 || memcmp(code.bytes, x86_64_push, sizeof(x86_64_push)) != 0)
                return streq(name, ".plt") && code.bytes[0] != 0xff ? 0 : add_leaf(context, start, end, 0);

        /* A stub's push ends at byte 11, or at byte 9 if it starts with endbr64 in place of a jump. */
        struct unwind_rule rule = lazy_stub_rule(context, code.bytes[16] == 0xff ? 11 : 9);
        return add_leaf(context, start, start + 6, 8) ?: add_leaf(context, start + 6, start + 16, 16) ?: rows_add(context, start + 16, end, &rule);
}

/* On x86-64, .init and .fini move the stack pointer by a word, call, move it back and return. Each program faults a
 * page in there. */
static int add_init_or_fini(const struct row_context *context, Elf *elf, const char *name)
{
        static const uint8_t subtraction[] = { 0x48, 0x83, 0xec, 0x08 };
        struct code code = read_code(elf, name);

        const uint8_t *found = code.bytes && context->arch == UNWIND_ARCH_X86_64
                                       ? memmem(code.bytes, MIN(code.n_bytes, 8U), subtraction, sizeof(subtraction))
                                       : NULL;
        if (!found)
                return 0;

        uint64_t moved = code.address + (uint64_t)(found - code.bytes) + sizeof(subtraction),
                 end = code.address + code.n_bytes;
        return add_leaf(context, code.address, moved, 0) ?: add_leaf(context, moved, end - 1, 8) ?: add_leaf(context, end - 1, end, 0);
}

/* Gives the rule to each place that has these bytes, with so many more before and after. */
static int add_matches(const struct row_context *context, struct code code, const uint8_t *pattern, size_t n_bytes,
                       size_t before_bytes, size_t after_bytes, const struct unwind_rule *rule)
{
        int r = 0;

        for (size_t i = 0, at = 0; r >= 0 && code.bytes && i < MATCHES_MAX; i++) {
                const uint8_t *found = memmem(code.bytes + at, code.n_bytes - at, pattern, n_bytes);
                if (!found)
                        break;

                at = (size_t)(found - code.bytes) + n_bytes;
                r = rows_add(context, code.address + at - n_bytes - before_bytes, code.address + at + after_bytes,
                             rule);
        }
        return r;
}

/* The call of rt_sigreturn. Its row starts a byte early, where a return address is looked up. */
static int add_sigreturn(const struct row_context *context, Elf *elf, const uint8_t *call, size_t n_bytes)
{
        return add_matches(context, read_code(elf, ".text"), call, n_bytes, 1, 0,
                           &(struct unwind_rule){ .kind = RULE_SIGRETURN });
}

/* The rules in the vdso lead to the frame record, and past the interrupted function. */
int known_code_add_overrides(const struct row_context *context, Elf *elf)
{
        static const uint8_t call[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 };

        return context->arch == UNWIND_ARCH_AARCH64 ? add_sigreturn(context, elf, call, sizeof(call)) : 0;
}

static int add_x86_64_system_calls(const struct row_context *context, Elf *elf)
{
        static const uint8_t sigreturn[] = { 0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05 };
        /* glibc's rules for clone() end at "syscall; test %rax, %rax; jl", since the child has another stack. */
        static const uint8_t clone[] = { 0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c };
        struct unwind_rule leaf = leaf_rule(context->arch, 0);

        return add_sigreturn(context, elf, sigreturn, sizeof(sigreturn))
                       ?: add_matches(context, read_code(elf, ".text"), clone, sizeof(clone), 0, 4, &leaf);
}

static int compare_start(const void *address, const void *function)
{
        uint64_t a = *(const uint64_t *)address, b = ((const struct frame_entry *)function)->start;

        return (a > b) - (a < b);
}

/* The length of an entry point's code is a guess, which is needed only if the binary does not describe it. Older
 * linkers give a library the start of its code as an entry point, which means nothing. */
static int add_entry(const struct row_context *context, Elf *elf, const struct frame_entries *eh_frame)
{
        GElf_Ehdr file;
        GElf_Shdr text;

        if (!gelf_getehdr(elf, &file) || !elf_find_section(elf, SHT_PROGBITS, ".text", &text) ||
            file.e_entry == 0 || (file.e_type == ET_DYN && file.e_entry == text.sh_addr) ||
            (eh_frame->functions.count > 0 &&
             bsearch(&file.e_entry, eh_frame->functions.items, eh_frame->functions.count,
                     sizeof(struct frame_entry), compare_start)))
                return 0;
        return rows_add(context, file.e_entry, file.e_entry + ENTRY_CODE_BYTES, &outermost);
}

int known_code_add_defaults(const struct row_context *context, Elf *elf, const struct frame_entries *eh_frame)
{
        static const char *const stub_sections[] = { ".plt", ".plt.got", ".plt.sec", ".iplt" };

        int r = context->arch == UNWIND_ARCH_X86_64 ? add_x86_64_system_calls(context, elf) : 0;
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(stub_sections); i++)
                r = add_stubs(context, elf, stub_sections[i]);
        return r ?: add_init_or_fini(context, elf, ".init") ?: add_init_or_fini(context, elf, ".fini") ?: add_entry(context, elf, eh_frame);
}

int known_code_add_bounds(const struct row_context *context, Elf *elf)
{
        GElf_Shdr header;
        GElf_Sym symbol;
        int r = 0;

        Elf_Scn *section = elf_find_section(elf, SHT_SYMTAB, NULL, &header)
                                   ?: elf_find_section(elf, SHT_DYNSYM, NULL, &header);
        Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
        for (int i = 0; r >= 0 && data && gelf_getsym(data, i, &symbol); i++) {
                if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF)
                        continue;

                /* Boost.Context's fibers return into this function. */
                bool ends_fibers = streq(elf_strptr(elf, header.sh_link, symbol.st_name) ?: "", "make_fcontext");
                r = rows_add(context, symbol.st_value, symbol.st_value + symbol.st_size,
                             ends_fibers ? &outermost : &(struct unwind_rule){ .kind = RULE_NONE });
        }
        return r;
}

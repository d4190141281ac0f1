#include "cfi.h"
#include "known-code.h"
#include <link.h>
#include <perfrec/file.h>
#include <perfrec/u64map.h>
#include <search.h>
#include <sys/auxv.h>

#define CODE_SEGMENTS_MAX 16U

DEFINE_CLEANUP(Elf *, elf_end)

struct numbered_rule {
        struct unwind_rule rule;
        uint16_t number;
};

struct compiler {
        enum unwind_arch arch;
        Dwarf *dwarf;
        Dwarf_CFI *eh_frame, *debug_frame;
        address_list starts; /* of functions, ascending */
        known_spans known;
        bool is_go;

        void *rule_tree;
        struct buffer rules;
        ARRAY(uint32_t) row_offsets;
        ARRAY(uint16_t) row_rules;
};

static void compiler_done(struct compiler *compiler)
{
        if (compiler->eh_frame)
                dwarf_cfi_end(compiler->eh_frame);
        dwarf_end(compiler->dwarf);
        array_done(&compiler->starts);
        array_done(&compiler->known);
        tdestroy(compiler->rule_tree, free);
        buffer_done(&compiler->rules);
        array_done(&compiler->row_offsets);
        array_done(&compiler->row_rules);
}

static int compare_rules(const void *a, const void *b)
{
        return memcmp(a, b, sizeof(struct unwind_rule));
}

static int compare_addresses(const void *a, const void *b)
{
        return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static int number_rule(struct compiler *compiler, const struct unwind_rule *rule)
{
        struct numbered_rule **found = tfind(rule, &compiler->rule_tree, compare_rules);
        if (found)
                return (*found)->number;

        size_t number = compiler->rules.size / sizeof(*rule);
        if (number == UNWIND_RULES_MAX)
                return -EFBIG;

        struct numbered_rule *entry = malloc(sizeof(*entry));
        if (!entry)
                return -ENOMEM;
        *entry = (struct numbered_rule){ *rule, (uint16_t)number };
        if (!tsearch(entry, &compiler->rule_tree, compare_rules)) {
                free(entry);
                return -ENOMEM;
        }

        buffer_append(&compiler->rules, rule, sizeof(*rule));
        return compiler->rules.failed ? -ENOMEM : (int)number;
}

static int add_row(struct compiler *compiler, uint64_t file_offset, const struct unwind_rule *rule)
{
        size_t n_rows = compiler->row_rules.count;

        int number = number_rule(compiler, rule);
        if (number < 0)
                return number;
        if (n_rows > 0 && compiler->row_rules.items[n_rows - 1] == number)
                return 0;
        /* One segment may start where another ends. */
        if (n_rows > 0 && compiler->row_offsets.items[n_rows - 1] == file_offset) {
                compiler->row_rules.items[n_rows - 1] = (uint16_t)number;
                return 0;
        }
        if (sizeof(struct unwind_header) + UNWIND_RULES_MAX * sizeof(*rule) + (n_rows + 1) * UNWIND_ROW_BYTES >
            UNWIND_TABLE_MAX_BYTES)
                return -EFBIG;

        int r = array_append(&compiler->row_offsets, (uint32_t)file_offset);
        return r < 0 ? r : array_append(&compiler->row_rules, (uint16_t)number);
}

/* Lowers *end to where the rule may change. */
static struct unwind_rule rule_at(const struct compiler *compiler, uint64_t address, uint64_t *end)
{
        struct unwind_rule rule = { .kind = RULE_NONE };
        uint64_t rule_end = UINT64_MAX;

        bool found = cfi_rule_at(compiler->eh_frame, compiler->arch, address, &rule, &rule_end);
        if (!found && cfi_rule_at(compiler->debug_frame, compiler->arch, address, &rule, &rule_end)) {
                found = true;
                rule.is_go = compiler->is_go;
        }
        *end = MIN(*end, rule_end);

        ARRAY_FOREACH(span, &compiler->known) {
                if (address >= span->end)
                        continue;

                *end = MIN(*end, address < span->start ? span->start : span->end);
                if (address >= span->start && (!found || span->overrides)) {
                        rule = span->rule;
                        break;
                }
        }
        return rule;
}

static int add_segment(struct compiler *compiler, const GElf_Phdr *segment)
{
        const address_list *starts = &compiler->starts;
        uint64_t limit = segment->p_vaddr + segment->p_filesz;
        size_t next = 0;

        for (uint64_t address = segment->p_vaddr, end; address < limit; address = end) {
                while (next < starts->count && starts->items[next] <= address)
                        next++;
                end = next < starts->count ? MIN(starts->items[next], limit) : limit;

                struct unwind_rule rule = rule_at(compiler, address, &end);
                int r = add_row(compiler, address - segment->p_vaddr + segment->p_offset, &rule);
                if (r < 0)
                        return r;
        }
        return add_row(compiler, segment->p_offset + segment->p_filesz, &(struct unwind_rule){ .kind = RULE_NONE });
}

static int add_segments(struct compiler *compiler, Elf *elf)
{
        uint64_t done_offset = 0;
        unsigned n_segments = 0;
        GElf_Phdr segment;

        for (int i = 0; n_segments < CODE_SEGMENTS_MAX && gelf_getphdr(elf, i, &segment); i++) {
                if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X) || segment.p_offset < done_offset)
                        continue;

                done_offset = saturating_add(segment.p_offset, segment.p_filesz);
                int r = done_offset > UINT32_MAX ? -EFBIG : add_segment(compiler, &segment);
                if (r < 0)
                        return r;
                n_segments++;
        }
        return 0;
}

/* libdw reads and inflates every section of DWARF that it finds, and all but one are of no use here. */
static void hide_other_dwarf(Elf *elf, Elf_Scn *wanted)
{
        GElf_Shdr header;

        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);)
                if (section != wanted && header.sh_type == SHT_PROGBITS && !(header.sh_flags & SHF_ALLOC)) {
                        header.sh_type = SHT_NOBITS;
                        gelf_update_shdr(section, &header);
                }
}

static int open_sources(struct compiler *compiler, Elf *elf)
{
        GElf_Shdr header;
        int r = 0;

        Elf_Scn *section = elf_section_named(elf, ".eh_frame", &header);
        if (section) {
                compiler->eh_frame = dwarf_getcfi_elf(elf);
                r = cfi_list_functions(elf, section, true, &compiler->starts);
        }

        section =
                elf_section_named(elf, ".debug_frame", &header) ?: elf_section_named(elf, ".zdebug_frame", &header);
        if (section && r >= 0) {
                hide_other_dwarf(elf, section);
                compiler->dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
                compiler->debug_frame = dwarf_getcfi(compiler->dwarf);
                if (compiler->debug_frame)
                        r = cfi_list_functions(elf, section, false, &compiler->starts);
        }

        array_sort(&compiler->starts, compare_addresses);
        compiler->is_go = elf_section_named(elf, ".go.buildinfo", &header);
        return r < 0 ? r : known_code_find(elf, compiler->arch, &compiler->known);
}

/* The length of an entry point's code is a guess, which is needed only if the binary does not describe it. */
static void drop_described_entry(struct compiler *compiler)
{
        ARRAY_FOREACH(span, &compiler->known)
                if (span->rule.kind == RULE_OUTERMOST && compiler->starts.count > 0 &&
                    bsearch(&span->start, compiler->starts.items, compiler->starts.count, sizeof(uint64_t),
                            compare_addresses))
                        span->start = span->end = 0;
}

static int write_table(const struct compiler *compiler, int fd)
{
        size_t n_rows = compiler->row_rules.count;
        const struct unwind_header header = {
                .magic = UNWIND_MAGIC,
                .version = UNWIND_VERSION,
                .arch = (uint16_t)compiler->arch,
                .n_rules = (uint32_t)(compiler->rules.size / sizeof(struct unwind_rule)),
                .n_rows = (uint32_t)n_rows,
        };
        const struct {
                const void *data;
                size_t n_bytes;
        } parts[] = {
                { &header, sizeof(header) },
                { compiler->rules.data, compiler->rules.size },
                { compiler->row_offsets.items, n_rows * sizeof(uint32_t) },
                { compiler->row_rules.items, n_rows * sizeof(uint16_t) },
        };
        int r = 0;

        for (size_t i = 0, offset = 0; r >= 0 && i < ELEMENTSOF(parts); offset += parts[i++].n_bytes)
                r = file_pwrite_all(fd, parts[i].data, parts[i].n_bytes, offset);
        return r;
}

static int compile(Elf *elf, int output_fd)
{
        _cleanup_(compiler_done) struct compiler compiler = { 0 };
        GElf_Ehdr header;

        if (!gelf_getehdr(elf, &header) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
            header.e_ident[EI_DATA] != ELFDATA2LSB ||
            (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
                return -ENOEXEC;
        compiler.arch = header.e_machine == EM_X86_64 ? UNWIND_ARCH_X86_64 : UNWIND_ARCH_AARCH64;

        int r = open_sources(&compiler, elf);
        if (r < 0)
                return r;

        drop_described_entry(&compiler);
        r = add_segments(&compiler, elf);
        if (r < 0)
                return r;
        return compiler.row_rules.count > 1 ? write_table(&compiler, output_fd) : -ENODATA;
}

int unwind_table_compile(int elf_fd, int output_fd)
{
        elf_version(EV_CURRENT);

        /* Read rather than mapped, since the file may shrink meanwhile. */
        _cleanup_(elf_endp) Elf *elf = elf_begin(elf_fd, ELF_C_READ, NULL);
        return compile(elf, output_fd);
}

int unwind_table_compile_vdso(int output_fd)
{
        const ElfW(Ehdr) *header = u64map_pointer(getauxval(AT_SYSINFO_EHDR));
        if (!header)
                return -ENODATA;

        /* The section headers come last. libelf wants an image that it may write to. */
        size_t n_bytes = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
        _cleanup_free_ char *image = malloc(n_bytes);
        if (!image)
                return -ENOMEM;
        memcpy(image, header, n_bytes);

        elf_version(EV_CURRENT);
        _cleanup_(elf_endp) Elf *elf = elf_memory(image, n_bytes);
        return compile(elf, output_fd);
}

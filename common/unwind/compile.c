/* Goes through the code once, and takes each address's rule from the best source that has one. */
#include "elf-cleanup.h"
#include "rows.h"

#include <link.h>
#include <perfrec/u64map.h>
#include <sys/auxv.h>

#define CODE_SEGMENTS_MAX 16U

/* The best first. */
enum source_kind {
        SOURCE_OVERRIDES,
        SOURCE_GO,
        SOURCE_EH_FRAME,
        SOURCE_DEBUG_FRAME,
        SOURCE_DEFAULTS,
        SOURCE_BOUNDS,
        SOURCE_KINDS,
};

/* One that describes functions holds the rows of one function at a time. */
struct source {
        row_list rows;
        size_t next_row, next_function, n_functions;
        struct frame_entries entries;
};

struct compiler {
        enum unwind_arch arch;
        struct table_writer writer;
        struct source sources[SOURCE_KINDS];
        struct go_code go;
};

static void compiler_done(struct compiler *compiler)
{
        table_writer_done(&compiler->writer);
        for (size_t i = 0; i < SOURCE_KINDS; i++) {
                array_done(&compiler->sources[i].rows);
                frame_entries_done(&compiler->sources[i].entries);
        }
        go_table_freep(&compiler->go.table);
        u64map_done(&compiler->go.calls);
}

static struct row_context context_of(struct compiler *compiler, enum source_kind kind)
{
        return (struct row_context){ compiler->arch, &compiler->writer, &compiler->sources[kind].rows };
}

/* Returns 1 with the source's first row that ends after the address, or 0 if it has no more. */
static int find_row(struct compiler *compiler, enum source_kind kind, uint64_t address, struct row *ret)
{
        struct source *source = &compiler->sources[kind];

        for (;;) {
                for (; source->next_row < source->rows.count; source->next_row++)
                        if (source->rows.items[source->next_row].end > address) {
                                *ret = source->rows.items[source->next_row];
                                return 1;
                        }
                if (source->next_function == source->n_functions)
                        return 0;

                struct row_context context = context_of(compiler, kind);
                size_t index = source->next_function++;
                source->rows.count = source->next_row = 0;
                int r = kind == SOURCE_GO ? go_add_rows(&context, &compiler->go, (uint32_t)index)
                                          : cfi_add_rows(&context, &source->entries, index);
                if (r < 0)
                        return r;
        }
}

static int add_segment(struct compiler *compiler, const GElf_Phdr *segment)
{
        uint64_t limit = saturating_add(segment->p_vaddr, segment->p_filesz);

        for (uint64_t address = segment->p_vaddr, end; address < limit; address = end) {
                end = limit;
                for (enum source_kind kind = 0; kind < SOURCE_KINDS; kind++) {
                        struct row row;

                        int r = find_row(compiler, kind, address, &row);
                        if (r < 0)
                                return r;
                        if (r == 0)
                                continue;

                        end = MIN(end, row.start > address ? row.start : row.end);
                        if (row.start <= address) {
                                table_writer_add_row(&compiler->writer,
                                                     address - segment->p_vaddr + segment->p_offset, end - address,
                                                     row.rule);
                                break;
                        }
                }
        }
        return 0;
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

static int compare_rows(const void *left, const void *right)
{
        const struct row *a = left, *b = right;

        return (a->start > b->start) - (a->start < b->start);
}

static int open_frames(struct source *source, Elf *elf, enum frame_section section)
{
        int r = frame_entries_read(elf, section, &source->entries);

        source->n_functions = source->entries.functions.count;
        return r;
}

static int open_sources(struct compiler *compiler, Elf *elf, int fd, Elf *debug)
{
        struct source *sources = compiler->sources;
        struct row_context overrides = context_of(compiler, SOURCE_OVERRIDES),
                           defaults = context_of(compiler, SOURCE_DEFAULTS),
                           bounds = context_of(compiler, SOURCE_BOUNDS);

        int r = fd >= 0 ? go_table_open(elf, fd, &compiler->go.table) : -ENODATA;
        if (r == -ENOMEM)
                return r;
        if (r >= 0)
                sources[SOURCE_GO].n_functions = go_table_n_functions(compiler->go.table);
        if (r >= 0 && compiler->arch == UNWIND_ARCH_X86_64 && go_find_system_stack_calls(&compiler->go, elf) < 0)
                return -ENOMEM;

        r = open_frames(&sources[SOURCE_EH_FRAME], elf, FRAME_SECTION_EH);
        /* Go's .debug_frame only repeats its table. */
        if (r >= 0 && !compiler->go.table)
                r = open_frames(&sources[SOURCE_DEBUG_FRAME], elf, FRAME_SECTION_DEBUG);
        if (r >= 0 && !compiler->go.table && debug && sources[SOURCE_DEBUG_FRAME].n_functions == 0)
                r = open_frames(&sources[SOURCE_DEBUG_FRAME], debug, FRAME_SECTION_DEBUG);
        if (r >= 0)
                r = known_code_add_overrides(&overrides, elf);
        if (r >= 0)
                r = known_code_add_defaults(&defaults, elf, &sources[SOURCE_EH_FRAME].entries);
        if (r >= 0 && compiler->arch == UNWIND_ARCH_AARCH64)
                r = known_code_add_bounds(&bounds, elf);

        for (size_t i = 0; i < SOURCE_KINDS; i++)
                array_sort(&sources[i].rows, compare_rows);
        return r;
}

static int compile(Elf *elf, int fd, Elf *debug, int output_fd)
{
        _cleanup_(compiler_done) struct compiler compiler = { 0 };
        GElf_Ehdr header;

        if (!gelf_getehdr(elf, &header) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
            header.e_ident[EI_DATA] != ELFDATA2LSB ||
            (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
                return -ENOEXEC;
        compiler.arch = header.e_machine == EM_X86_64 ? UNWIND_ARCH_X86_64 : UNWIND_ARCH_AARCH64;

        int r = open_sources(&compiler, elf, fd, debug);
        if (r >= 0)
                r = add_segments(&compiler, elf);
        return r < 0 ? r : table_writer_finish(&compiler.writer, compiler.arch, output_fd);
}

int unwind_table_compile(int elf_fd, int debug_fd, int output_fd)
{
        elf_version(EV_CURRENT);

        /* Read rather than mapped, since the files may shrink meanwhile. */
        _cleanup_(elf_endp) Elf *elf = elf_begin(elf_fd, ELF_C_READ, NULL);
        _cleanup_(elf_endp) Elf *debug = debug_fd >= 0 ? elf_begin(debug_fd, ELF_C_READ, NULL) : NULL;
        return compile(elf, elf_fd, debug, output_fd);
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
        return compile(elf, -1, NULL, output_fd);
}

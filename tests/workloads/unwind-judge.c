/* Unwinds what snapshot.c took, with our tables and with libdw's unwinder, and prints counts as JSON.
 * Usage: unwind-judge SNAPSHOTS CODE_LIST LIBRARY_ROOT */
#include "snapshot.h"
#include <elfutils/libdwfl.h>
#include <err.h>
#include <inttypes.h>
#include <perfrec/array.h>
#include <perfrec/file.h>
#include <perfrec/unwind.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <time.h>

#define FRAMES_MAX 512U
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)
#define TIMED_ROUNDS 5

struct code {
        uint64_t start, n_bytes, file_offset;
        struct unwind_table table;
};

struct stack {
        uint64_t frames[FRAMES_MAX];
        size_t count;
};

struct judge {
        ARRAY(struct code) code;
        Dwfl *dwfl;
        enum unwind_arch arch;
        const struct stack_snapshot *snapshot;
        unsigned samples, complete, frames, equal, further, undescribed, different, cut_wrong, cut_continued,
                signed_;
};

static enum unwind_place locate(void *userdata, uint64_t address, const struct unwind_table **ret_table,
                                uint64_t *ret_file_offset)
{
        ARRAY_FOREACH(code, &((struct judge *)userdata)->code)
                if (address - code->start < code->n_bytes) {
                        *ret_table = &code->table;
                        *ret_file_offset = address - code->start + code->file_offset;
                        return UNWIND_PLACE_TABLE;
                }
        return UNWIND_PLACE_NO_CODE;
}

/* This libdw knows nothing of pointer authentication. */
static uint64_t without_signature(struct judge *judge, uint64_t word)
{
        const struct unwind_table *table;
        uint64_t offset;

        if (judge->arch != UNWIND_ARCH_AARCH64 || word <= ADDRESS_MASK ||
            locate(judge, word & ADDRESS_MASK, &table, &offset) == UNWIND_PLACE_NO_CODE)
                return word;
        judge->signed_++;
        return word & ADDRESS_MASK;
}

static bool read_stack(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *ret, void *userdata)
{
        struct judge *judge = userdata;
        uint64_t offset = address - judge->snapshot->sp;

        (void)dwfl;
        if (offset > judge->snapshot->stack_bytes - sizeof(*ret))
                return false;
        memcpy(ret, (const uint8_t *)(judge->snapshot + 1) + offset, sizeof(*ret));
        *ret = without_signature(judge, *ret);
        return true;
}

static pid_t next_thread(Dwfl *dwfl, void *userdata, void **thread_userdata)
{
        bool is_first = !*thread_userdata;

        (void)dwfl;
        *thread_userdata = userdata;
        return is_first;
}

static bool set_registers(Dwfl_Thread *thread, void *userdata)
{
        static const int x86_64_places[] = { 0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8 };
        struct judge *judge = userdata;
        bool is_x86 = judge->arch == UNWIND_ARCH_X86_64;
        unsigned count = is_x86 ? 17 : 33;
        Dwarf_Word words[33];

        for (unsigned i = 0; i < count; i++)
                words[i] = without_signature(judge,
                                             judge->snapshot->registers[is_x86 ? (unsigned)x86_64_places[i] : i]);
        dwfl_thread_state_register_pc(thread, words[count - 1]);
        return dwfl_thread_state_registers(thread, 0, count, words);
}

static int take_frame(Dwfl_Frame *frame, void *userdata)
{
        struct stack *stack = userdata;

        if (stack->count == FRAMES_MAX || !dwfl_frame_pc(frame, &stack->frames[stack->count], NULL))
                return DWARF_CB_ABORT;
        stack->count++;
        return DWARF_CB_OK;
}

static int find_no_debug_file(Dwfl_Module *module, void **userdata, const char *name, Dwarf_Addr base,
                              const char *path, const char *link, GElf_Word crc, char **ret_path)
{
        (void)module, (void)userdata, (void)name, (void)base, (void)path, (void)link, (void)crc, (void)ret_path;
        return -1;
}

static int open_vdso(void)
{
        const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);
        int fd = memfd_create("vdso", MFD_CLOEXEC);

        if (file_pwrite_all(fd, header, header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr), 0) < 0)
                errx(EXIT_FAILURE, "cannot copy the vdso");
        return fd;
}

static void load_code(struct judge *judge, const char *list_path, const char *root)
{
        _cleanup_(fclosep) FILE *list = fopen(list_path, "re");
        struct code code;
        char path[1024];
        uint64_t bias;

        /* NOLINTNEXTLINE(cert-err34-c): snapshot.c wrote these numbers */
        while (list && fscanf(list, "%" SCNx64 "%" SCNx64 "%" SCNx64 "%" SCNx64 " %1023[^\n]", &bias, &code.start,
                              &code.n_bytes, &code.file_offset, path) == 5) {
                bool is_vdso = startswith(path, "linux-vdso");
                const char *prefix = startswith(path, "/lib") ? root : "";
                int fd = is_vdso ? open_vdso() : open(PATH_FORMAT("%s%s", prefix, path), O_RDONLY | O_CLOEXEC);
                _cleanup_close_ int table_fd = memfd_create("table", MFD_CLOEXEC);

                int r = is_vdso ? unwind_table_compile_vdso(table_fd) : unwind_table_compile(fd, table_fd);
                size_t n_bytes = (size_t)lseek(table_fd, 0, SEEK_END);
                if (r >= 0)
                        r = unwind_table_parse(mmap(NULL, n_bytes, PROT_READ, MAP_PRIVATE, table_fd, 0), n_bytes,
                                               &code.table);
                if (r < 0 || array_append(&judge->code, code) < 0)
                        errx(EXIT_FAILURE, "%s: no table: %s", path, strerror(-r));
                if (!dwfl_report_elf(judge->dwfl, path, path, fd, bias, true))
                        errx(EXIT_FAILURE, "%s: %s", path, dwfl_errmsg(-1));
                judge->arch = code.table.arch;
        }
        dwfl_report_end(judge->dwfl, NULL, NULL);
}

/* Where it is not, libdw guesses. */
static bool is_described(struct judge *judge, uint64_t address)
{
        Dwfl_Module *module = dwfl_addrmodule(judge->dwfl, address);
        _cleanup_free_ Dwarf_Frame *frame = NULL;
        Dwarf_Addr bias = 0;

        Dwarf_CFI *cfi = dwfl_module_eh_cfi(module, &bias);
        if (dwarf_cfi_addrframe(cfi, address - bias, &frame) == 0)
                return true;
        cfi = dwfl_module_dwarf_cfi(module, &bias);
        return dwarf_cfi_addrframe(cfi, address - bias, &frame) == 0;
}

static bool is_prefix(const struct stack *part, const struct stack *whole)
{
        return part->count <= whole->count &&
               memcmp(part->frames, whole->frames, part->count * sizeof(uint64_t)) == 0;
}

static enum unwind_outcome unwind_ours(struct judge *judge, size_t stack_bytes, const struct stack *chain,
                                       struct stack *ret)
{
        const struct unwind_sample sample = {
                judge->arch,  judge->snapshot->registers, judge->snapshot + 1, stack_bytes, chain->frames,
                chain->count,
        };

        return unwind(&sample, locate, judge, ret->frames, FRAMES_MAX, &ret->count);
}

/* With a short copy and the chain that the kernel would find, the frames are fewer but never others. */
static void judge_cuts(struct judge *judge, const struct stack *whole)
{
        struct stack chain = { { whole->frames[0] }, 1 }, no_chain = { .count = 0 }, with, without;

        for (uint64_t fp = judge->snapshot->fp; chain.count < 127; chain.count++)
                if (!read_stack(NULL, fp + 8, &chain.frames[chain.count], judge) ||
                    !read_stack(NULL, fp, &fp, judge))
                        break;

        for (size_t n_bytes = 0; n_bytes < judge->snapshot->stack_bytes; n_bytes = n_bytes * 2 + 8) {
                unwind_ours(judge, n_bytes, &no_chain, &without);
                enum unwind_outcome outcome = unwind_ours(judge, n_bytes, &chain, &with);
                judge->cut_wrong +=
                        !is_prefix(&with, whole) || (outcome == UNWIND_COMPLETE && with.count != whole->count);
                judge->cut_continued += with.count > without.count;
        }
}

static void show(struct judge *judge, const char *label, const struct stack *stack)
{
        fputs(label, stderr);
        for (size_t i = 0; i < MIN(stack->count, 8U); i++) {
                Dwarf_Addr start = 0;
                const char *name = dwfl_module_info(dwfl_addrmodule(judge->dwfl, stack->frames[i]), NULL, &start,
                                                    NULL, NULL, NULL, NULL, NULL);
                fprintf(stderr, " %s+%" PRIx64, basename(name ?: "?"), stack->frames[i] - start);
        }
        fprintf(stderr, " (%zu frames)\n", stack->count);
}

static void judge_snapshot(struct judge *judge)
{
        struct stack ours, theirs = { .count = 0 };

        bool complete = unwind_ours(judge, judge->snapshot->stack_bytes, &theirs, &ours) == UNWIND_COMPLETE;
        dwfl_getthread_frames(judge->dwfl, 1, take_frame, &theirs);

        judge->samples++;
        judge->complete += complete;
        judge->frames += (unsigned)ours.count;
        if (complete)
                judge_cuts(judge, &ours);
        else
                show(judge, "incomplete:", &ours);

        if (is_prefix(&theirs, &ours) && theirs.count == ours.count)
                judge->equal++;
        else if (complete && is_prefix(&theirs, &ours) && theirs.count > 0)
                judge->further++;
        else if (!is_described(judge, ours.frames[0]))
                judge->undescribed++;
        else {
                judge->different++;
                show(judge, "ours: ", &ours);
                show(judge, "libdw:", &theirs);
        }
}

static void unwind_only(struct judge *judge)
{
        static const struct stack no_chain;
        struct stack ours;

        unwind_ours(judge, judge->snapshot->stack_bytes, &no_chain, &ours);
}

/* Returns the CPU time that it took, in seconds. */
static double visit_all(struct judge *judge, const struct buffer *file, void (*visit)(struct judge *))
{
        clock_t start = clock();

        for (size_t at = 0; at < file->size; at += sizeof(*judge->snapshot) + judge->snapshot->stack_bytes) {
                judge->snapshot = (const void *)(file->data + at);
                visit(judge);
        }
        return (double)(clock() - start) / CLOCKS_PER_SEC;
}

int main(int argc, char **argv)
{
        static const Dwfl_Callbacks files = { .find_debuginfo = find_no_debug_file };
        static const Dwfl_Thread_Callbacks threads = { .next_thread = next_thread,
                                                       .memory_read = read_stack,
                                                       .set_initial_registers = set_registers };
        _cleanup_(buffer_done) struct buffer file = { 0 };
        struct judge judge = { .dwfl = dwfl_begin(&files) };
        double seconds = 0;

        if (argc != 4 || file_read(AT_FDCWD, argv[1], INT32_MAX, &file) < 0)
                errx(EXIT_FAILURE, "usage: unwind-judge SNAPSHOTS CODE_LIST LIBRARY_ROOT");
        load_code(&judge, argv[2], argv[3]);
        if (!dwfl_attach_state(judge.dwfl, NULL, 1, &threads, &judge))
                errx(EXIT_FAILURE, "%s", dwfl_errmsg(-1));

        visit_all(&judge, &file, judge_snapshot);
        for (int i = 0; i < TIMED_ROUNDS; i++)
                seconds += visit_all(&judge, &file, unwind_only);

        printf("{\"samples\": %u, \"complete\": %u, \"frames\": %u, \"equal\": %u, \"further\": %u, "
               "\"undescribed\": %u, \"different\": %u, \"cut_wrong\": %u, \"cut_continued\": %u, \"signed\": %u, "
               "\"frame_ns\": %.1f}\n",
               judge.samples, judge.complete, judge.frames, judge.equal, judge.further, judge.undescribed,
               judge.different, judge.cut_wrong, judge.cut_continued, judge.signed_,
               seconds * 1e9 / TIMED_ROUNDS / MAX(judge.frames, 1U));
        dwfl_end(judge.dwfl);
        array_done(&judge.code);
        return EXIT_SUCCESS;
}

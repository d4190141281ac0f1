/* libdw's unwinder as the judge of ours.
 *
 * unwind-judge SNAPSHOTS CODE_LIST LIBRARY_ROOT
 *     Unwinds what snapshot.c took, with our tables and with libdw, and prints counts as JSON.
 * unwind-judge PERF_DATA
 *     Prints each sample's user stack as a line of JSON: by libdw if it has a copy, and else its call chain. */
#include "snapshot.h"
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <err.h>
#include <inttypes.h>
#include <perfrec/array.h>
#include <perfrec/file.h>
#include <perfrec/replay.h>
#include <perfrec/unwind.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <time.h>

#define FRAMES_MAX 512U
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)
#define TIMED_ROUNDS 5
#define REGISTERS_MAX 33U
#define X86_64_RBX 3U
#define X86_64_SP 7U
#define AARCH64_LINK 30U
#define AARCH64_SP 31U
/* No start-up code is longer up to its last call. */
#define ENTRY_CODE_BYTES 80U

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
        const uint8_t *copy;
        const struct space *space; /* of a file's sample, whose binaries libdw is told of as it meets them */
        Elf *own_elf;              /* tells libdw the architecture */
        uint64_t image_serial;     /* with the maps, tells whether those binaries are still the right ones */
        const struct maps *maps;
        struct stack theirs;
        uint64_t registers[REGISTERS_MAX]; /* of libdw's last frame, by DWARF's numbers */
        bool is_resumed, lost_rbx;
        uint64_t read_bytes; /* how far into the copy libdw has looked */
        unsigned samples, complete, frames, equal, different, cut_wrong, cut_continued, signed_;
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

static unsigned count_registers(const struct judge *judge)
{
        return judge->arch == UNWIND_ARCH_X86_64 ? 17 : REGISTERS_MAX;
}

/* By DWARF's numbers, in which the sampled address is the last. */
static uint64_t sampled_register(struct judge *judge, unsigned number)
{
        static const uint8_t x86_64_places[] = { 0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8 };
        unsigned place = judge->arch == UNWIND_ARCH_X86_64 ? x86_64_places[number] : number;

        return without_signature(judge, judge->snapshot->registers[place]);
}

/* To be freed. NULL if the code has none. */
static Dwarf_Frame *find_rules(Dwfl *dwfl, uint64_t address)
{
        Dwfl_Module *module = dwfl_addrmodule(dwfl, address);
        Dwarf_Frame *rules = NULL;
        Dwarf_Addr bias = 0;

        Dwarf_CFI *cfi = dwfl_module_eh_cfi(module, &bias);
        if (dwarf_cfi_addrframe(cfi, address - bias, &rules) == 0)
                return rules;
        cfi = dwfl_module_dwarf_cfi(module, &bias);
        return dwarf_cfi_addrframe(cfi, address - bias, &rules) == 0 ? rules : NULL;
}

/* In an epilogue, the rules still name the places of registers that have been popped. In a live process libdw would
 * read them there, but a copy begins at the stack pointer. What they hold is now in the registers. */
static bool read_popped(struct judge *judge, uint64_t address, Dwarf_Word *ret)
{
        unsigned pc = count_registers(judge) - 1;
        _cleanup_free_ Dwarf_Frame *rules = find_rules(judge->dwfl, sampled_register(judge, pc));
        Dwarf_Op room[3], *ops;
        size_t n_ops;

        if (dwarf_frame_cfa(rules, &ops, &n_ops) != 0 || n_ops != 1 || ops->atom != DW_OP_bregx ||
            ops->number >= pc)
                return false;

        uint64_t cfa = sampled_register(judge, (unsigned)ops->number) + ops->number2;
        for (unsigned number = 0; number < pc; number++)
                if (dwarf_frame_register(rules, (int)number, room, &ops, &n_ops) == 0 && n_ops == 2 &&
                    ops[1].atom == DW_OP_plus_uconst && cfa + ops[1].number == address) {
                        *ret = sampled_register(judge, number);
                        return true;
                }
        return false;
}

static bool read_copy(struct judge *judge, uint64_t address, uint64_t *ret)
{
        uint64_t offset = address - judge->snapshot->sp;

        if (offset > judge->snapshot->stack_bytes || judge->snapshot->stack_bytes - offset < sizeof(*ret))
                return false;
        memcpy(ret, judge->copy + offset, sizeof(*ret));
        *ret = without_signature(judge, *ret);
        judge->read_bytes = MAX(judge->read_bytes, offset + sizeof(*ret));
        return true;
}

static bool read_stack(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *ret, void *userdata)
{
        struct judge *judge = userdata;

        (void)dwfl;
        return read_copy(judge, address, ret) || (judge->theirs.count == 1 && read_popped(judge, address, ret));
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
        const struct judge *judge = userdata;
        unsigned count = count_registers(judge);

        dwfl_thread_state_register_pc(thread, judge->registers[count - 1]);
        return dwfl_thread_state_registers(thread, 0, count, judge->registers);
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

/* Tells libdw of the binary at this address. NULL if there is none. */
static Dwfl_Module *report_mapped(struct judge *judge, uint64_t address)
{
        struct mapping mapping;
        GElf_Phdr part;

        if (!space_find(judge->space, address, &mapping) || mapping.binary->kind != BINARY_FILE)
                return NULL;

        Dwfl_Module *module = dwfl_addrmodule(judge->dwfl, address);
        const char *path = mapping.binary->path;
        Dwarf_Addr start = 0, end = 0;
        if (dwfl_module_info(module, NULL, &start, &end, NULL, NULL, NULL, NULL) && address - start < end - start)
                return module;

        _cleanup_close_ int fd = strcmp(path, VDSO_NAME) == 0 ? open_vdso() : open(path, O_RDONLY | O_CLOEXEC);
        Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
        uint64_t file_offset = address - mapping.start + mapping.file_offset;
        module = NULL;
        for (int i = 0; !module && gelf_getphdr(elf, i, &part); i++)
                if (part.p_type == PT_LOAD && file_offset - part.p_offset < part.p_filesz) {
                        uint64_t bias = address - (file_offset - part.p_offset + part.p_vaddr);

                        dwfl_report_begin_add(judge->dwfl);
                        module = dwfl_report_elf(judge->dwfl, path, path, dup(fd), bias, true);
                        dwfl_report_end(judge->dwfl, NULL, NULL);
                }
        elf_end(elf);
        return module;
}

static int take_frame(Dwfl_Frame *frame, void *userdata)
{
        struct judge *judge = userdata;
        struct stack *stack = &judge->theirs;

        if (judge->is_resumed)
                judge->is_resumed = false;
        else if (stack->count < FRAMES_MAX && dwfl_frame_pc(frame, &stack->frames[stack->count], NULL))
                stack->count++;
        else
                return DWARF_CB_ABORT;

        if (judge->space)
                report_mapped(judge, stack->frames[stack->count - 1]);
        for (unsigned number = 0; number < count_registers(judge) - 1; number++) {
                bool is_known = dwfl_frame_reg(frame, number, &judge->registers[number]) == 0;
                if (number == X86_64_RBX)
                        judge->lost_rbx = !is_known && judge->arch == UNWIND_ARCH_X86_64;
        }
        return DWARF_CB_OK;
}

static void begin_libdw(struct judge *judge)
{
        static const Dwfl_Callbacks files = { .find_debuginfo = find_no_debug_file };

        judge->dwfl = dwfl_begin(&files);
}

static void attach_libdw(struct judge *judge)
{
        static const Dwfl_Thread_Callbacks threads = { .next_thread = next_thread,
                                                       .memory_read = read_stack,
                                                       .set_initial_registers = set_registers };

        if (!dwfl_attach_state(judge->dwfl, judge->own_elf, 1, &threads, judge))
                errx(EXIT_FAILURE, "%s", dwfl_errmsg(-1));
}

/* Where a linker writes no rules for its PLT, libdw would guess. A stub is a jump that leaves the call as it found
 * it, but for the first of aarch64's lazy ones, which pushes two registers. */
static bool leave_stub(struct judge *judge)
{
        static const uint32_t push_x16_x30 = 0xa9bf7bf0;
        uint64_t pc = judge->registers[count_registers(judge) - 1], offset = pc, *frames = judge->theirs.frames;
        Dwfl_Module *module = judge->space ? report_mapped(judge, pc) : dwfl_addrmodule(judge->dwfl, pc);
        _cleanup_free_ Dwarf_Frame *rules = find_rules(judge->dwfl, pc);
        Dwarf_Addr bias;
        GElf_Shdr header;
        size_t names;

        Elf_Scn *section = rules ? NULL : dwfl_module_address_section(module, &offset, &bias);
        Elf *elf = dwfl_module_getelf(module, &bias);
        if (!gelf_getshdr(section, &header) || elf_getshdrstrndx(elf, &names) != 0 ||
            !strstr(elf_strptr(elf, names, header.sh_name), "plt"))
                return false;

        frames[0] = pc;
        if (judge->arch == UNWIND_ARCH_X86_64) {
                if (!read_copy(judge, judge->registers[X86_64_SP], &frames[1]))
                        return false;
                judge->registers[X86_64_SP] += 8;
        } else {
                const uint32_t *code = elf_getdata(section, NULL)->d_buf;
                for (size_t i = 0; offset < 32 && i < offset / sizeof(*code); i++)
                        judge->registers[AARCH64_SP] += code[i] == push_x16_x30 ? 16 : 0;
                frames[1] = judge->registers[AARCH64_LINK];
        }
        judge->theirs.count = 2;
        return true;
}

/* Goes on from the last frame, which stands within a call. */
static void resume_libdw(struct judge *judge)
{
        judge->registers[count_registers(judge) - 1] = judge->theirs.frames[judge->theirs.count - 1] - 1;
        judge->is_resumed = true;
        dwfl_getthread_frames(judge->dwfl, 1, take_frame, judge);
}

static void unwind_theirs(struct judge *judge)
{
        judge->theirs.count = judge->read_bytes = 0;
        for (unsigned number = 0; number < count_registers(judge); number++)
                judge->registers[number] = sampled_register(judge, number);

        if (leave_stub(judge))
                resume_libdw(judge);
        else
                dwfl_getthread_frames(judge->dwfl, 1, take_frame, judge);
        /* libdw 0.188 forgets rbx in a function that does not save it, though the ABI preserves it. Lazy binding
         * keeps its frame there. */
        if (judge->lost_rbx)
                resume_libdw(judge);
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

                int r = is_vdso ? unwind_table_compile_vdso(table_fd) : unwind_table_compile(fd, -1, table_fd);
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

static bool is_prefix(const struct stack *part, const struct stack *whole)
{
        return part->count <= whole->count &&
               memcmp(part->frames, whole->frames, part->count * sizeof(uint64_t)) == 0;
}

static enum unwind_outcome unwind_ours(struct judge *judge, size_t stack_bytes, const struct stack *chain,
                                       struct stack *ret)
{
        const struct unwind_sample sample = {
                judge->arch, judge->snapshot->registers, judge->copy,
                stack_bytes, .chain = chain->frames,     .n_chain = chain->count,
        };
        size_t n_entries;

        enum unwind_outcome outcome = unwind(&sample, locate, judge, ret->frames, FRAMES_MAX, &n_entries);
        ret->count = 0;
        for (size_t i = 0; i < n_entries; i++)
                if (ret->frames[i] < PERF_CONTEXT_MAX)
                        ret->frames[ret->count++] = ret->frames[i];
        return outcome;
}

/* With a short copy and the chain that the kernel would find, the frames are fewer but never others. */
static void judge_cuts(struct judge *judge, const struct stack *whole)
{
        struct stack chain = { { whole->frames[0] }, 1 }, no_chain = { .count = 0 }, with, without;

        for (uint64_t fp = judge->snapshot->fp; chain.count < 127; chain.count++)
                if (!read_copy(judge, fp + 8, &chain.frames[chain.count]) || !read_copy(judge, fp, &fp))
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
        static const struct stack no_chain;
        struct stack ours;

        bool complete = unwind_ours(judge, judge->snapshot->stack_bytes, &no_chain, &ours) == UNWIND_COMPLETE;
        unwind_theirs(judge);

        judge->samples++;
        judge->complete += complete;
        judge->frames += (unsigned)ours.count;
        if (complete)
                judge_cuts(judge, &ours);
        else
                show(judge, "incomplete:", &ours);

        if (is_prefix(&judge->theirs, &ours) && judge->theirs.count == ours.count)
                judge->equal++;
        else {
                judge->different++;
                show(judge, "ours: ", &ours);
                show(judge, "libdw:", &judge->theirs);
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
                judge->copy = (const uint8_t *)(judge->snapshot + 1);
                visit(judge);
        }
        return (double)(clock() - start) / CLOCKS_PER_SEC;
}

static void judge_snapshots(const char *path, const char *list_path, const char *root)
{
        _cleanup_(buffer_done) struct buffer file = { 0 };
        struct judge judge = { 0 };
        double seconds = 0;

        if (file_read(AT_FDCWD, path, INT32_MAX, &file) < 0)
                errx(EXIT_FAILURE, "cannot read %s", path);
        begin_libdw(&judge);
        load_code(&judge, list_path, root);
        attach_libdw(&judge);

        visit_all(&judge, &file, judge_snapshot);
        for (int i = 0; i < TIMED_ROUNDS; i++)
                seconds += visit_all(&judge, &file, unwind_only);

        printf("{\"samples\": %u, \"complete\": %u, \"frames\": %u, \"equal\": %u, \"different\": %u, "
               "\"cut_wrong\": %u, \"cut_continued\": %u, \"signed\": %u, \"frame_ns\": %.1f}\n",
               judge.samples, judge.complete, judge.frames, judge.equal, judge.different, judge.cut_wrong,
               judge.cut_continued, judge.signed_, seconds * 1e9 / TIMED_ROUNDS / MAX(judge.frames, 1U));
        dwfl_end(judge.dwfl);
        array_done(&judge.code);
}

/* For a tracepoint's sample from perf record. False if it has no user registers. */
static bool take_snapshot(struct judge *judge, const struct perf_event_attr *attr, const struct sample *sample,
                          struct stack_snapshot *ret)
{
        const uint64_t *word = sample->frames + sample->n_frames;
        uint32_t raw_bytes;
        size_t count = 0;

        memcpy(&raw_bytes, word, sizeof(raw_bytes));
        word += ALIGN_TO(raw_bytes + sizeof(raw_bytes), sizeof(*word)) / sizeof(*word);
        if (*word++ == PERF_SAMPLE_REGS_ABI_NONE)
                return false;

        for (uint64_t bit = 1; bit != 0; bit <<= 1) {
                if (unwind_register_mask(judge->arch) & bit)
                        ret->registers[count++] = *word;
                word += !!(attr->sample_regs_user & bit);
        }
        ret->sp = ret->registers[judge->arch == UNWIND_ARCH_X86_64 ? X86_64_SP : AARCH64_SP];
        ret->stack_bytes = sample->user_stack_bytes;
        judge->snapshot = ret;
        judge->copy = (const uint8_t *)(word + 1);
        return true;
}

static void take_chain(const struct sample *sample, struct stack *ret)
{
        uint64_t context = 0;

        for (uint32_t i = 0; i < sample->n_frames && ret->count < FRAMES_MAX; i++)
                if (sample->frames[i] >= PERF_CONTEXT_MAX)
                        context = sample->frames[i];
                else if (context == PERF_CONTEXT_USER)
                        ret->frames[ret->count++] = sample->frames[i];
}

/* Whether a thread begins here: the rules say that there is no caller, or it is the entry point of its binary. */
static bool is_entry(struct judge *judge, uint64_t address)
{
        Dwarf_Op room[3], *ops;
        Dwarf_Addr bias;
        GElf_Ehdr header;
        size_t n_ops;

        if (!gelf_getehdr(dwfl_module_getelf(report_mapped(judge, address), &bias), &header))
                return false;

        _cleanup_free_ Dwarf_Frame *rules = find_rules(judge->dwfl, address);
        if (!rules)
                return header.e_entry != 0 && address - bias - header.e_entry < ENTRY_CODE_BYTES;
        return dwarf_frame_register(rules, dwarf_frame_info(rules, NULL, NULL, NULL), room, &ops, &n_ops) == 0 &&
               n_ops == 0 && ops == room;
}

/* A frame is a path and the address within that ELF file. */
static void print_frames(struct judge *judge, const struct stack *stack)
{
        for (size_t i = 0; i < stack->count; i++) {
                Dwfl_Module *module = report_mapped(judge, stack->frames[i]);
                Dwarf_Addr bias = 0;

                dwfl_module_getelf(module, &bias);
                printf("%s[\"%s\", %" PRIu64 "]", i > 0 ? ", " : "",
                       dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL) ?: "?",
                       stack->frames[i] - bias);
        }
}

static int print_sample(void *context, const struct replay_source *source, struct reader_record *record,
                        const struct view *view)
{
        const struct perf_event_attr *attr = &source->file->events.items[record->event].attr;
        struct judge *judge = context;
        struct stack_snapshot snapshot = { 0 };
        const struct stack *stack = &judge->theirs;

        if (judge->image_serial != view->image_serial || judge->maps != view->user.maps) {
                dwfl_end(judge->dwfl);
                begin_libdw(judge);
                attach_libdw(judge);
        }
        judge->image_serial = view->image_serial;
        judge->maps = view->user.maps;
        judge->space = &view->user;
        judge->theirs.count = 0;

        if (!(attr->sample_type & PERF_SAMPLE_STACK_USER))
                take_chain(&record->sample, &judge->theirs);
        else if (take_snapshot(judge, attr, &record->sample, &snapshot))
                unwind_theirs(judge);

        if (stack->count > 0) {
                printf("{\"tid\": %" PRIu32 ", \"time_ns\": %" PRIu64 ", \"copied_bytes\": %" PRIu64
                       ", \"read_bytes\": %" PRIu64 ", \"has_entry\": %d, \"frames\": [",
                       record->sample.tid, record->time_ns, snapshot.stack_bytes, judge->read_bytes,
                       is_entry(judge, stack->frames[stack->count - 1] - (stack->count > 1)));
                print_frames(judge, stack);
                puts("]}");
        }
        judge->snapshot = NULL;
        return 0;
}

static void print_file(const char *path)
{
        _cleanup_close_ int own_fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        const struct selection all = { 0 };
        struct error error = { 0 };

        elf_version(EV_CURRENT);
        struct judge judge = { .arch = UNWIND_ARCH_NATIVE, .own_elf = elf_begin(own_fd, ELF_C_READ_MMAP, NULL) };
        const struct replay_handler handler = { .context = &judge, .sample = print_sample };
        if (inputs_add(&inputs, path, &all, &error) < 0 ||
            replay_run(&(struct replay_part){ inputs.items, inputs.count, &all }, 1, &handler, &inputs.problems,
                       &error) < 0 ||
            inputs.problems.count > 0)
                errx(EXIT_FAILURE, "cannot read all of %s", path);
        dwfl_end(judge.dwfl);
        elf_end(judge.own_elf);
}

int main(int argc, char **argv)
{
        if (argc == 2)
                print_file(argv[1]);
        else if (argc == 4)
                judge_snapshots(argv[1], argv[2], argv[3]);
        else
                errx(EXIT_FAILURE, "usage: unwind-judge PERF_DATA, or SNAPSHOTS CODE_LIST LIBRARY_ROOT");
        return EXIT_SUCCESS;
}

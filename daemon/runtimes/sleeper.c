#include "runtimes/sleeper.h"
#include "binaries/mapped-file.h"
#include "proc/pagemap.h"
#include "proc/thread-state.h"
#include "runtimes/process.h"
#include <perfrec/file.h>
#include <perfrec/log.h>

#define SLEEPER_FIELDS                                                                                             \
        (SAMPLE_HEAD_FIELDS | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |                 \
         PERF_SAMPLE_STACK_USER | PERF_SAMPLE_CGROUP)
/* More than the iterator writes. */
#define SLEEPER_FRAMES_MAX 512U
/* The iterator does not wait for a process's lock on its mappings. */
#define LOOKS_MAX 3U

struct sleeper {
        struct sleeper_head head;
        uint64_t frames[SLEEPER_FRAMES_MAX]; /* the kernel's, PERF_CONTEXT_USER, and one or more of the user's */
        size_t n_frames;
        bool has_all_registers;
};

bool sleeper_prepare(struct runtimes *runtimes, struct id_client ids, const struct view *view, uint64_t now_ns)
{
        if (view_pending_until_ns(view, NULL, now_ns, ids) > now_ns)
                return false;
        if (runtimes)
                (void)runtimes_follow(runtimes, view, now_ns, now_ns);
        return true;
}

static int iterator_fd(struct runtimes *runtimes)
{
        LOCK_SCOPE(&runtimes->sleeper_lock);

        if (runtimes->sleeper_program_fd == 0 && (runtimes->sleeper_program_fd = sleeper_bpf_load()) < 0)
                log_info("The stacks of stalls lack the kernel's frames, and may stop short. Whole ones take BPF "
                         "and Linux 6.1.");
        return runtimes->sleeper_program_fd;
}

/* Returns 0 if it has no answer. Some kernels before 6.12 find only the first thread of a process. */
static int look_through_bpf(int program_fd, uint32_t tid, struct sleeper *sleeper)
{
        ssize_t n_bytes = 0;

        for (uint32_t i = 0; i < LOOKS_MAX && (i == 0 || sleeper->head.stack_end == 0); i++) {
                n_bytes = sleeper_bpf_run(program_fd, tid, sleeper, offsetof(struct sleeper, n_frames));
                if (n_bytes < (ssize_t)sizeof(sleeper->head))
                        return 0;
        }
        sleeper->n_frames = ((size_t)n_bytes - sizeof(sleeper->head)) / sizeof(uint64_t);
        return sleeper->has_all_registers = true;
}

static int look_through_proc(uint32_t pid, uint32_t tid, struct sleeper *sleeper)
{
        struct thread_place place;

        if (thread_read_place(pid, tid, &place) < 0)
                return -ESRCH;
        if (place.hash != 0 && place.pc == 0)
                return -EACCES;

        sleeper->head = (struct sleeper_head){ .pid = pid,
                                               .is_blocked = place.hash != 0,
                                               .stack_end = UINT64_MAX,
                                               .thread = { .sp = place.sp, .pc = place.pc } };
        sleeper->frames[0] = PERF_CONTEXT_USER;
        sleeper->frames[1] = place.pc;
        sleeper->n_frames = 2;
        return 1;
}

/* Returns where the chain ends. Its limit does not count the markers. */
static uint64_t *put_chain(const struct sleeper *sleeper, const struct perf_event_attr *attr,
                           struct sample_head *head, uint64_t *count)
{
        size_t n_kernel = 0, n_left = attr->sample_max_stack ?: PERF_MAX_STACK_DEPTH;
        uint64_t *next = count + 1;

        while (sleeper->frames[n_kernel] != PERF_CONTEXT_USER)
                n_kernel++;
        head->header.misc = n_kernel > 0 ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
        head->ip = sleeper->frames[n_kernel > 0 ? 0 : 1];

        size_t n_user = sleeper->n_frames - n_kernel - 1, n_taken = MIN(n_kernel, n_left);
        if (n_taken > 0 && !attr->exclude_callchain_kernel) {
                *next++ = PERF_CONTEXT_KERNEL;
                next = mempcpy(next, sleeper->frames, n_taken * sizeof(*next));
                n_left -= n_taken;
        }
        if (n_left > 0 && !attr->exclude_callchain_user) {
                next = mempcpy(next, sleeper->frames + n_kernel, (1 + MIN(n_user, n_left)) * sizeof(*next));
                if (!sleeper->has_all_registers && n_left > 1)
                        *next++ = CHAIN_TRUNCATED;
        }
        *count = (uint64_t)(next - count - 1);
        return next;
}

/* The number is that of asm/perf_regs.h. Flags and segments are 0. */
static uint64_t perf_register(const struct user_thread *thread, uint32_t number)
{
        static const uint8_t x86_64_dwarf_numbers[] = { 0, 3, 2, 1, 4, 5, 6 };

        if (UNWIND_ARCH_NATIVE == UNWIND_ARCH_AARCH64)
                return number < 31 ? thread->registers[number] : number == 31 ? thread->sp : thread->pc;
        if (number < ELEMENTSOF(x86_64_dwarf_numbers))
                return thread->registers[x86_64_dwarf_numbers[number]];
        if (number >= 16)
                return thread->registers[number - 8];
        return number == 7 ? thread->sp : number == 8 ? thread->pc : 0;
}

static uint64_t *put_registers(const struct user_thread *thread, uint64_t mask, uint64_t *next)
{
        /* No 64-bit process has its stack so low. */
        *next++ = thread->sp > UINT32_MAX ? PERF_SAMPLE_REGS_ABI_64 : PERF_SAMPLE_REGS_ABI_32;
        for (; mask != 0; mask &= mask - 1)
                *next++ = perf_register(thread, (uint32_t)__builtin_ctzll(mask));
        return next;
}

/* For a stack whose end is unknown. A file may be mapped behind it, and a read there could wait for its file
 * system. So only pages that hold anonymous memory are read. */
static ssize_t read_anonymous(int fd, uint32_t pid, uint32_t tid, uint8_t *ret, size_t wanted_bytes, uint64_t start)
{
        _cleanup_close_ int map_fd = foreign_file_open(PATH_FORMAT("/proc/%u/task/%u/pagemap", pid, tid));
        uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE), entry;
        size_t n_read_bytes = 0;

        for (size_t offset = 0, n_bytes; map_fd >= 0 && offset < wanted_bytes; offset += n_bytes) {
                uint64_t address = start + offset;

                n_bytes = MIN(wanted_bytes - offset, page_bytes - address % page_bytes);
                if (pread(map_fd, &entry, sizeof(entry), (off_t)(address / page_bytes * sizeof(entry))) <= 0 ||
                    (entry & PAGEMAP_FILE_OR_SHARED))
                        break;
                if (!(entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)))
                        memset(ret + offset, 0, n_bytes);
                else if (pread(fd, ret + offset, n_bytes, (off_t)address) == (ssize_t)n_bytes)
                        n_read_bytes = offset + n_bytes;
                else
                        break;
        }
        return (ssize_t)n_read_bytes;
}

/* The bytes are only passed on, as those that the kernel copies are. */
static uint64_t *put_stack(const struct sleeper_head *head, uint32_t tid, size_t limit_bytes, uint64_t *next)
{
        size_t wanted_bytes = MIN(limit_bytes, saturating_sub(head->stack_end, head->thread.sp));
        _cleanup_close_ int fd = wanted_bytes > 0 ? process_memory_open(head->pid, tid) : -1;
        ssize_t n_bytes =
                fd < 0 ? 0
                : head->stack_end == UINT64_MAX
                        ? read_anonymous(fd, head->pid, tid, (uint8_t *)(next + 1), wanted_bytes, head->thread.sp)
                        : pread(fd, next + 1, wanted_bytes, (off_t)head->thread.sp);
        size_t n_words = n_bytes > 0 ? (size_t)n_bytes / sizeof(*next) : 0;

        next[0] = next[1 + n_words] = n_words * sizeof(*next);
        return next + (n_words > 0 ? n_words + 2 : 1);
}

static void make_sample(const struct sleeper *sleeper, uint32_t tid, const struct perf_event_attr *attr,
                        bool reads_memory, struct sample_head *head)
{
        uint64_t *next = (uint64_t *)(head + 1), type = attr->sample_type;

        *head = (struct sample_head){ .header.type = PERF_RECORD_SAMPLE, .pid = sleeper->head.pid, .tid = tid };
        if (type & PERF_SAMPLE_PERIOD)
                *next++ = 0;
        next = put_chain(sleeper, attr, head, next);
        if (type & PERF_SAMPLE_REGS_USER)
                next = put_registers(&sleeper->head.thread, attr->sample_regs_user, next);
        if (type & PERF_SAMPLE_STACK_USER) {
                /* Its two sizes and the cgroup need room too. */
                size_t room_bytes = RECORD_MAX_BYTES - (size_t)((uint8_t *)(next + 3) - (uint8_t *)head);

                next = put_stack(&sleeper->head, tid, reads_memory ? MIN(attr->sample_stack_user, room_bytes) : 0,
                                 next);
        }
        if (type & PERF_SAMPLE_CGROUP)
                *next++ = 0;
        head->header.size = (uint16_t)((uint8_t *)next - (uint8_t *)head);
}

int sleeper_read(struct runtimes *runtimes, uint32_t pid, uint32_t tid, const struct perf_event_attr *attr,
                 bool reads_memory, struct perf_event_header *record)
{
        struct thread_times before, after;
        struct sleeper sleeper = { 0 };
        struct sample_head *head = (struct sample_head *)record;

        if ((attr->sample_type & ~(uint64_t)SLEEPER_FIELDS) || !(attr->sample_type & PERF_SAMPLE_CALLCHAIN))
                return -EOPNOTSUPP;

        int program_fd = reads_memory && runtimes && runtimes->is_enabled ? iterator_fd(runtimes) : -ENOSYS;
        if (thread_read_times(pid, tid, &before) < 0)
                return -ESRCH;

        int r = (program_fd >= 0 ? look_through_bpf(program_fd, tid, &sleeper) : 0)
                        ?: look_through_proc(pid, tid, &sleeper);
        if (r < 0)
                return r;
        if (sleeper.head.pid != pid || (sleeper.head.is_blocked && sleeper.head.thread.pc == 0))
                return -ESRCH;
        if (!sleeper.head.is_blocked)
                return -EAGAIN;

        make_sample(&sleeper, tid, attr, reads_memory, head);
        if (sleeper.has_all_registers && attr_is_unwound(attr)) {
                head->reserved = read_raw_frames(runtimes, pid, tid, &sleeper.head.thread,
                                                 (uint8_t *)record + record->size, RECORD_MAX_BYTES - record->size);
                record->size += (uint16_t)head->reserved;
        }
        if (thread_read_times(pid, tid, &after) < 0)
                return -ESRCH;
        return before.n_runs == after.n_runs && before.run_ns == after.run_ns ? 0 : -EAGAIN;
}

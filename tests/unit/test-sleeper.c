/* Without the privileges for BPF, only what /proc shows is checked. */
#include "fixture.h"
#include "runtimes/runtimes.h"
#include "runtimes/sleeper.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define MARK UINT64_C(0x5eed5eed5eed5eed)
#define STACK_BYTES 32768U
#define REGION_BYTES ((size_t)1024 * 1024)

struct child {
        _Atomic(uint32_t) sleeper_tid, spinner_tid;
        _Atomic(uintptr_t) return_address, mark_address, stack_end;
        pid_t pid;
        struct runtimes *runtimes;
        bool has_bpf;
};

__attribute__((noinline)) static void sleep_here(struct child *child)
{
        volatile uint64_t mark = MARK;

        child->return_address = (uintptr_t)__builtin_return_address(0);
        child->mark_address = (uintptr_t)&mark;
        child->sleeper_tid = (uint32_t)gettid();
        while (mark == MARK)
                pause();
}

static void *run_sleeper(void *child)
{
        sleep_here(child);
        return NULL;
}

/* Its stack has a file right behind it, of which no page is mapped yet. */
static void start_sleeper(struct child *child)
{
        uint8_t *stack = mmap(NULL, 2 * REGION_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pthread_attr_t attr;
        pthread_t thread;

        child->stack_end = (uintptr_t)mmap(stack + REGION_BYTES, REGION_BYTES, PROT_READ, MAP_PRIVATE | MAP_FIXED,
                                           open("/proc/self/exe", O_RDONLY | O_CLOEXEC), 0);
        pthread_attr_init(&attr);
        pthread_attr_setstack(&attr, stack, REGION_BYTES);
        pthread_create(&thread, &attr, run_sleeper, child);
}

static int start_child(void **state)
{
        struct child *child = mmap(NULL, sizeof(*child), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        _cleanup_close_ int program_fd = sleeper_bpf_load();
        pid_t pid = fork();

        if (pid == 0) {
                start_sleeper(child);
                for (;;)
                        child->spinner_tid = (uint32_t)getpid();
        }
        child->pid = pid;
        child->has_bpf = program_fd >= 0;
        child->runtimes = runtimes_new(&(struct runtimes_setup){ 0 });
        runtimes_set_enabled(child->runtimes, true);
        while (child->sleeper_tid == 0 || child->spinner_tid == 0)
                usleep(1000);
        *state = child;
        return 0;
}

static int stop_child(void **state)
{
        struct child *child = *state;

        kill(child->pid, SIGKILL);
        waitpid(child->pid, NULL, 0);
        runtimes_free(child->runtimes);
        return munmap(child, sizeof(*child));
}

static struct sample read_sleeper(const struct child *child, struct perf_event_attr attr, bool reads_memory,
                                  uint64_t *room)
{
        struct sample sample;
        int r;

        attr.sample_type |= SAMPLE_HEAD_FIELDS | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP;
        while ((r = sleeper_read(child->runtimes, (uint32_t)child->pid, child->sleeper_tid, &attr, reads_memory,
                                 (void *)room)) == -EAGAIN)
                usleep(1000);
        assert_ok(r);
        assert_ok(sample_parse(&attr, (void *)room, &sample));
        assert_int_equal(sample.cgroup_offset + sizeof(uint64_t), sample.record->size);
        assert_int_equal(sample.pid, child->pid);
        assert_int_equal(sample.tid, child->sleeper_tid);
        return sample;
}

static bool has_frame(const struct sample *sample, uint64_t address)
{
        return memmem(sample->frames, sample->n_frames * sizeof(address), &address, sizeof(address));
}

static void check_copy(const struct child *child)
{
        uint64_t room[RECORD_MAX_BYTES / 8], mask = unwind_register_mask(UNWIND_ARCH_NATIVE), mark;
        const struct perf_event_attr attr = { .sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
                                              .sample_regs_user = mask,
                                              .sample_stack_user = STACK_BYTES };

        if (mask == 0)
                skip();

        struct sample sample = read_sleeper(child, attr, true, room);
        const uint64_t *registers = room + sample.user_registers_offset / 8 + 1;
        const uint8_t *stack = (const uint8_t *)(registers + __builtin_popcountll(mask) + 1);
        uint64_t offset = child->mark_address - registers[mask >> 31 ? 31 : 7];

        assert_int_equal(registers[-1], PERF_SAMPLE_REGS_ABI_64);
        assert_in_range(sample.user_stack_bytes, offset + sizeof(mark),
                        child->stack_end - (child->mark_address - offset));
        memcpy(&mark, stack + offset, sizeof(mark));
        assert_int_equal(mark, MARK);
        assert_int_equal(read_sleeper(child, attr, false, room).user_stack_bytes, 0);
}

static void the_copy_starts_at_the_stack_pointer_and_touches_no_file(void **state)
{
        struct child *child = *state;

        check_copy(child);
        /* Without BPF, the end of the stack is unknown. */
        struct runtimes *runtimes = TAKE_PTR(child->runtimes);
        check_copy(child);
        child->runtimes = runtimes;
}

static void frame_pointers_are_followed_or_the_chain_says_that_it_is_cut(void **state)
{
        const struct child *child = *state;
        uint64_t room[RECORD_MAX_BYTES / 8];
        struct sample sample = read_sleeper(child, (struct perf_event_attr){ 0 }, true, room);

        assert_int_equal(has_frame(&sample, child->return_address), child->has_bpf);
        assert_int_equal(record_in_kernel(sample.record), child->has_bpf);
        assert_int_equal(sample.frames[sample.n_frames - 1] == CHAIN_TRUNCATED, !child->has_bpf);

        sample = read_sleeper(child, (struct perf_event_attr){ 0 }, false, room);
        assert_int_equal(sample.n_frames, 3);
        assert_int_equal(sample.frames[1], sample.ip);
        assert_int_equal(sample.frames[2], CHAIN_TRUNCATED);
}

static void only_a_blocked_thread_of_that_process_is_read(void **state)
{
        const struct child *child = *state;
        const struct perf_event_attr attr = { .sample_type = SAMPLE_HEAD_FIELDS | PERF_SAMPLE_CALLCHAIN };
        uint64_t room[RECORD_MAX_BYTES / 8];

        assert_int_equal(
                sleeper_read(child->runtimes, (uint32_t)child->pid, child->spinner_tid, &attr, true, (void *)room),
                -EAGAIN);
        assert_int_equal(
                sleeper_read(child->runtimes, (uint32_t)getpid(), child->sleeper_tid, &attr, true, (void *)room),
                -ESRCH);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(the_copy_starts_at_the_stack_pointer_and_touches_no_file),
                cmocka_unit_test(frame_pointers_are_followed_or_the_chain_says_that_it_is_cut),
                cmocka_unit_test(only_a_blocked_thread_of_that_process_is_read),
        };

        return cmocka_run_group_tests(tests, start_child, stop_child);
}

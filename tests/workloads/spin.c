/* Uses so many milliseconds of CPU time in a known place:
 *
 *   stack    in its own functions, 10 to 50 frames deep (the default)
 *   vdso     reading the clock
 *   kernel   reading /dev/zero
 *   bpf      in a BPF program named spin_filter; it loads that, says "ready", and starts when its input ends
 */
#include "workload.h"

#include <fcntl.h>
#include <linux/bpf.h>

#define DEPTH_MIN 10U
#define DEPTH_MAX 50U
#define FILTER_LENGTH 2000U

static uint64_t shuffle(uint64_t state)
{
        for (int i = 0; i < 20000; i++)
                state = state * 6364136223846793005U + 1442695040888963407U;
        return state;
}

static uint64_t checksum(uint64_t state)
{
        for (uint64_t i = 0; i < 10000; i++)
                state = (state << 5) + (state >> 3) + i;
        return state;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is the point */
static uint64_t descend(uint64_t depth, uint64_t state)
{
        return depth > 0 ? descend(depth - 1, state) : shuffle(checksum(state));
}

static bool time_is_left(uint64_t limit_ms)
{
        return (uint64_t)clock() / (CLOCKS_PER_SEC / 1000) < limit_ms;
}

static void spin_in_stack(uint64_t ms)
{
        uint64_t state = 1;

        while (time_is_left(ms))
                for (int i = 0; i < 20; i++)
                        state = descend(DEPTH_MIN + (state >> 32) % (DEPTH_MAX - DEPTH_MIN + 1), state);
}

static void spin_in_vdso(uint64_t ms)
{
        /* time() has all its code under an exported name, unlike clock_gettime(). */
        while (time_is_left(ms))
                for (int i = 0; i < 100000; i++)
                        time(NULL);
}

static void spin_in_kernel(uint64_t ms)
{
        _cleanup_close_ int fd = open("/dev/zero", O_RDONLY | O_CLOEXEC);
        char zeroes[65536];

        while (time_is_left(ms))
                if (read(fd, zeroes, sizeof(zeroes)) < 0)
                        err(1, "/dev/zero");
}

static int bpf_or_exit(enum bpf_cmd command, union bpf_attr *attr)
{
        long r = syscall(SYS_bpf, command, attr, sizeof(*attr));

        if (r < 0)
                err(1, "bpf");
        return (int)r;
}

/* The filter is never attached to anything: only test runs execute it. */
static int filter_load(void)
{
        struct bpf_insn code[FILTER_LENGTH] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1 } };
        union bpf_attr attr;

        for (size_t i = 1; i < FILTER_LENGTH - 1; i++)
                code[i] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3 };
        code[FILTER_LENGTH - 1].code = BPF_JMP | BPF_EXIT;

        memset(&attr, 0, sizeof(attr));
        attr.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
        attr.insns = (uintptr_t)code;
        attr.insn_cnt = FILTER_LENGTH;
        attr.license = (uintptr_t) "MIT";
        snprintf(attr.prog_name, sizeof(attr.prog_name), "spin_filter");
        return bpf_or_exit(BPF_PROG_LOAD, &attr);
}

static void spin_in_bpf(uint64_t ms)
{
        _cleanup_close_ int fd = filter_load();
        uint8_t packet[64] = { 0 };
        union bpf_attr attr;

        say_ready();
        wait_for_end_of_input();
        while (time_is_left(ms)) {
                memset(&attr, 0, sizeof(attr));
                attr.test.prog_fd = (uint32_t)fd;
                attr.test.data_in = (uintptr_t)packet;
                attr.test.data_size_in = sizeof(packet);
                attr.test.repeat = 1000;
                bpf_or_exit(BPF_PROG_TEST_RUN, &attr);
        }
}

int main(int argc, char **argv)
{
        static const struct {
                const char *name;
                void (*spin)(uint64_t ms);
        } places[] = {
                { "stack", spin_in_stack },
                { "vdso", spin_in_vdso },
                { "kernel", spin_in_kernel },
                { "bpf", spin_in_bpf },
        };

        for (size_t i = 0; i < ELEMENTSOF(places) && (argc == 2 || argc == 3); i++)
                if (streq(places[i].name, argc == 3 ? argv[2] : "stack")) {
                        places[i].spin(number_or_exit(argv[1]));
                        return 0;
                }
        errx(2, "usage: spin MS [stack|vdso|kernel|bpf]");
}

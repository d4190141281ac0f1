/* Runs through frames of every shape until snapshot.c has taken so many snapshots. On x86-64 it first has one
 * taken at each instruction of a round, which includes lazy binding. Usage: frames COUNT */
#include <alloca.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, used))
#define DEPTH 14

extern volatile int n_snapshots;
static volatile int sink, stepping;

#ifdef __x86_64__
/* By hand, because the compiler's rules for its own pushf are wrong. */
void set_trap_flag(int on);
__asm__(".text\nset_trap_flag: .cfi_startproc\n"
        "pushfq\n.cfi_adjust_cfa_offset 8\n"
        "andb $0xfe, 1(%rsp)\norb %dil, 1(%rsp)\n"
        "popfq\n.cfi_adjust_cfa_offset -8\n"
        "ret\n.cfi_endproc");
#else
static void set_trap_flag(int on)
{
        (void)on;
}
#endif

APART static void leaf(volatile char *bytes)
{
        for (int i = 0; i < (stepping ? 2 : 300); i++)
                sink += bytes[0];
}

APART static void variable(size_t n_bytes)
{
        leaf(memset(alloca(n_bytes), 1, n_bytes));
        sink++;
}

APART static void realigned(size_t n_bytes)
{
        _Alignas(64) char aligned[64] = { 1 };

        leaf(memset(alloca(n_bytes), 1, n_bytes));
        leaf(aligned);
        variable(n_bytes);
        sink++;
}

static int compare(const void *a, const void *b)
{
        variable(24);
        return *(const int *)a - *(const int *)b;
}

static void on_signal(int signal_number)
{
        set_trap_flag(stepping);
        for (int i = 0; i < 4; i++)
                realigned((size_t)signal_number);
}

#ifdef __aarch64__
/* An emulator's own trampoline is in no file. The rules are for libdw: they name sp, x19, x29, x30 and pc. */
void trampoline(void);
__asm__(".text\n.cfi_startproc\n.cfi_signal_frame\n.cfi_return_column 32\n"
        ".cfi_escape 0x0f, 4, 0x8f, 0xb0, 4, 0x06\n"
        ".cfi_escape 0x10, 19, 3, 0x8f, 0xd0, 3\n"
        ".cfi_escape 0x10, 29, 3, 0x8f, 0xa0, 4\n"
        ".cfi_escape 0x10, 30, 3, 0x8f, 0xa8, 4\n"
        ".cfi_escape 0x10, 32, 3, 0x8f, 0xb8, 4\n"
        "nop\ntrampoline: mov x8, #139\nsvc #0\n.cfi_endproc");

static void catch_signal(void)
{
        const uint64_t with_restorer = 0x04000000;
        const uint64_t action[] = { (uint64_t)on_signal, with_restorer, (uint64_t)trampoline, 0 };

        syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, sizeof(uint64_t));
}
#else
static void catch_signal(void)
{
        sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL);
}
#endif

/* NOLINTNEXTLINE(misc-no-recursion): depth is the point */
APART static void descend(int depth)
{
        int numbers[] = { 5, 3, 8, 1, 9, 2 };
        struct timespec now;

        if (depth > 0)
                descend(depth - 1);
        else {
                qsort(numbers, sizeof(numbers) / sizeof(*numbers), sizeof(*numbers), compare);
                clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
                realigned(40);
                raise(SIGUSR1);
        }
        sink++;
}

int main(int argc, char **argv)
{
        if (argc != 2)
                return EXIT_FAILURE;

        catch_signal();
        stepping = 1;
        set_trap_flag(1);
        descend(DEPTH);
        set_trap_flag(0);
        stepping = 0;

        for (long count = n_snapshots + strtol(argv[1], NULL, 10); n_snapshots < count;)
                descend(DEPTH);
        return EXIT_SUCCESS;
}

/* Linked or preloaded into a program with one thread, it samples registers and stack as the kernel would, and so
 * also under an emulator. It writes them to $SNAPSHOTS, and a list of the program's code to $SNAPSHOT_CODE. */
#include "snapshot.h"
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/param.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#define SNAPSHOTS_MAX 30000
#define PAUSE_US 200

static int output_fd;
static uint64_t stack_top;
volatile int n_snapshots;

static void take(const mcontext_t *machine)
{
        struct stack_snapshot snapshot = { 0 };

#ifdef __x86_64__
        static const int order[] = { REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI,
                                     REG_RBP, REG_RSP, REG_RIP, REG_R8,  REG_R9,  REG_R10,
                                     REG_R11, REG_R12, REG_R13, REG_R14, REG_R15 };
        for (size_t i = 0; i < sizeof(order) / sizeof(*order); i++)
                snapshot.registers[i] = (uint64_t)machine->gregs[order[i]];
        snapshot.fp = snapshot.registers[6];
        snapshot.sp = snapshot.registers[7];
#else
        for (size_t i = 0; i < 31; i++)
                snapshot.registers[i] = machine->regs[i];
        snapshot.fp = machine->regs[29];
        snapshot.sp = snapshot.registers[31] = machine->sp;
        snapshot.registers[32] = machine->pc;
#endif
        snapshot.stack_bytes = stack_top - snapshot.sp;
        if (n_snapshots == SNAPSHOTS_MAX || snapshot.stack_bytes > SNAPSHOT_STACK_MAX_BYTES)
                return;

        const struct iovec parts[] = { { &snapshot, sizeof(snapshot) },
                                       { (void *)snapshot.sp, snapshot.stack_bytes } };
        if (writev(output_fd, parts, 2) < 0)
                abort();
        n_snapshots++;
}

static void on_signal(int signal_number, siginfo_t *info, void *context)
{
        (void)info;
        take(&((ucontext_t *)context)->uc_mcontext);
        /* One shot at a time, so that the program gets on however slow this is. */
        if (signal_number == SIGALRM)
                setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = PAUSE_US }, NULL);
}

static int list_code(struct dl_phdr_info *object, size_t n_bytes, void *list)
{
        const char *path = object->dlpi_name[0] ? object->dlpi_name : (const char *)getauxval(AT_EXECFN);

        (void)n_bytes;
        for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
                if (part->p_type == PT_LOAD && (part->p_flags & PF_X))
                        fprintf(list, "%lx %lx %lx %lx %s\n", object->dlpi_addr, object->dlpi_addr + part->p_vaddr,
                                part->p_memsz, part->p_offset, path);
        return 0;
}

__attribute__((constructor)) static void start(int argc, char **argv)
{
        struct sigaction action = { .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART };

        (void)argc;
        stack_top = (uint64_t)argv;
        output_fd = open(getenv("SNAPSHOTS") ?: "snapshots", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        sigfillset(&action.sa_mask);
        sigaction(SIGALRM, &action, NULL);
        sigaction(SIGTRAP, &action, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = PAUSE_US }, NULL);
}

__attribute__((destructor)) static void stop(void)
{
        signal(SIGALRM, SIG_IGN);

        FILE *list = fopen(getenv("SNAPSHOT_CODE") ?: "code", "we");
        dl_iterate_phdr(list_code, list);
        fclose(list);
}

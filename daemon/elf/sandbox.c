#include "sandbox.h"

#include <linux/fs.h>
#include <perfrec/error.h>
#include <perfrec/file.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* The names of the largest programs take a few hundred MiB. */
#define GROWTH_MAX_BYTES ((rlim_t)2047 * 1024 * 1024)

DEFINE_CLEANUP(cap_t, cap_free)
DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

/* The limit is relative because a sanitizer reserves terabytes at the start. */
static int limit_memory(void)
{
        char text[256];
        struct rlimit limit;

        int r = file_read_text(AT_FDCWD, "/proc/self/statm", text, sizeof(text));
        if (r < 0)
                return r;
        if (getrlimit(RLIMIT_AS, &limit) < 0)
                return -errno;

        rlim_t wanted_bytes = (rlim_t)strtoull(text, NULL, 10) * (rlim_t)getpagesize() + GROWTH_MAX_BYTES;
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, wanted_bytes);
        return setrlimit(RLIMIT_AS, &limit) < 0 ? -errno : 0;
}

/* The ambient set goes with the permitted one. */
static int drop_capabilities(void)
{
        _cleanup_(cap_freep) cap_t none = cap_init();

        return !none || cap_set_proc(none) < 0 ? -errno : 0;
}

static int allow_calls(scmp_filter_ctx filter)
{
        static const int always[] = {
                SCMP_SYS(brk),           SCMP_SYS(close), SCMP_SYS(exit_group), SCMP_SYS(fstat),
                SCMP_SYS(fstat64),       SCMP_SYS(futex), SCMP_SYS(mremap),     SCMP_SYS(munmap),
                SCMP_SYS(pread64),       SCMP_SYS(read),  SCMP_SYS(recvmsg),    SCMP_SYS(restart_syscall),
                SCMP_SYS(sigaltstack),   SCMP_SYS(write), SCMP_SYS(pwrite64),   SCMP_SYS(rt_sigprocmask),
                SCMP_SYS(clock_gettime),
        };
        const struct {
                int call;
                unsigned argument;
                scmp_datum_t mask, value;
        } conditional[] = {
                { SCMP_SYS(mmap), 2, PROT_EXEC, 0 },
                { SCMP_SYS(mmap2), 2, PROT_EXEC, 0 },
                { SCMP_SYS(mprotect), 2, PROT_EXEC, 0 },
                { SCMP_SYS(madvise), 2, UINT32_MAX, MADV_DONTNEED },
                { SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFD },
                { SCMP_SYS(fcntl64), 1, UINT32_MAX, F_GETFD },
                { SCMP_SYS(fcntl), 1, UINT32_MAX, F_DUPFD_CLOEXEC },
                { SCMP_SYS(fcntl64), 1, UINT32_MAX, F_DUPFD_CLOEXEC },
                { SCMP_SYS(ioctl), 1, UINT32_MAX, FICLONE },
                /* What glibc makes of fstat(). */
                { SCMP_SYS(newfstatat), 3, AT_EMPTY_PATH, AT_EMPTY_PATH },
                { SCMP_SYS(statx), 2, AT_EMPTY_PATH, AT_EMPTY_PATH },
        };
        int r = 0;

        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(always); i++)
                r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, always[i], 0);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(conditional); i++)
                r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, conditional[i].call, 1,
                                     SCMP_CMP(conditional[i].argument, SCMP_CMP_MASKED_EQ, conditional[i].mask,
                                              conditional[i].value));
        return r;
}

/* Other calls fail rather than kill, so that a C library that probes for a new call keeps working. */
static int install_filter(void)
{
        _cleanup_(seccomp_releasep) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
        if (!filter)
                return -ENOMEM;

        /* Loading also sets no_new_privs. */
        int r = allow_calls(filter);
        return r < 0 ? r : seccomp_load(filter);
}

int sandbox_enter(void)
{
        int r = drop_capabilities();
        /* One that hangs would never notice that its socket has closed. */
        if (r >= 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
                r = -errno;
        if (r >= 0)
                r = limit_memory();
        return r < 0 ? r : install_filter();
}

int helper_main(int argc, int (*serve)(void))
{
        struct stat input;

        if (argc > 1 || fstat(STDIN_FILENO, &input) < 0 || !S_ISSOCK(input.st_mode)) {
                fprintf(stderr, "%s is a part of perfrecd, which starts it when needed.\n",
                        program_invocation_short_name);
                return EXIT_USAGE;
        }

        /* Exit handlers, such as a leak checker's, cannot run in the sandbox. */
        _exit(serve());
}

/* Starts programs at a steady rate, in turn. They are copies of itself, which then use some CPU time in burn().
 *
 *   launcher MICROSECONDS [on-cue]    be such a copy; on cue, it says "ready" and begins at the end of its input */
#include "workload.h"

#include <limits.h>
#include <spawn.h>
#include <sys/wait.h>

static void burn(uint64_t duration_ns)
{
        /* The loop keeps the samples out of the vdso. */
        for (uint64_t end_ns = clock_now_ns() + duration_ns; clock_now_ns() < end_ns;)
                for (volatile int i = 0; i < 20000; i++)
                        continue;
}

int main(int argc, char **argv)
{
        if (argc == 3 && streq(argv[2], "on-cue")) {
                say_ready();
                wait_for_end_of_input();
                argc--;
        }
        if (argc == 2) {
                burn(number_or_exit(argv[1]) * NS_PER_US);
                return 0;
        }
        if (argc < 5)
                errx(2, "usage: launcher COUNT PER-SECOND MICROSECONDS-EACH PROGRAM...");

        uint64_t count = number_or_exit(argv[1]), per_second = number_or_exit(argv[2]), start_ns = clock_now_ns();
        for (uint64_t i = 0; i < count; i++) {
                char *arguments[] = { argv[4 + i % (uint64_t)(argc - 4)], argv[3], NULL };
                pid_t pid;

                sleep_until(start_ns + i * NS_PER_S / per_second);
                if ((errno = posix_spawn(&pid, arguments[0], NULL, NULL, arguments, environ)) != 0 ||
                    waitpid(pid, NULL, 0) < 0)
                        err(1, "%s", arguments[0]);
        }
        return 0;
}

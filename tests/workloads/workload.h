/* What the workloads share. They end at the first error. */
#pragma once

#include <err.h>
#include <perfrec/clock.h>
#include <perfrec/macro.h>
#include <sys/syscall.h>

/* One hit of syscalls:sys_enter_getsid, which little else causes, with the number as its payload. */
static inline void mark(uint64_t number)
{
        syscall(SYS_getsid, number);
}

static inline uint64_t number_or_exit(const char *text)
{
        char *end;
        uint64_t number = strtoull(text, &end, 10);

        if (end == text || *end)
                errx(2, "not a number: %s", text);
        return number;
}

static inline void sleep_until(uint64_t ns)
{
        struct timespec until = timespec_from_ns(clock_to_local_ns(ns));

        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
                continue;
}

static inline void say_ready(void)
{
        dprintf(STDOUT_FILENO, "ready\n");
}

static inline void wait_for_end_of_input(void)
{
        while (getchar() != EOF)
                continue;
}

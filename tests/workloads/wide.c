/* Preloaded, it gives a process WIDE_CPUS CPUs and at most WIDE_THREADS threads, and notes each in the file
 * WIDE_LOG. With WIDE_STEP_S, that much passes between two looks at the monotonic clock. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static atomic_long n_threads, now_s;

static long setting(const char *name)
{
        return strtol(getenv(name) ?: "0", NULL, 10);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int sched_getaffinity(pid_t pid, size_t n_bytes, cpu_set_t *mask)
{
        (void)pid;
        CPU_ZERO_S(n_bytes, mask);
        for (size_t cpu = 0; cpu < (size_t)setting("WIDE_CPUS"); cpu++)
                CPU_SET_S(cpu, n_bytes, mask);
        return 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *), void *argument)
{
        if (atomic_fetch_add(&n_threads, 1) >= setting("WIDE_THREADS"))
                return EAGAIN;

        int fd = open(getenv("WIDE_LOG") ?: "/dev/null", O_WRONLY | O_APPEND | O_CLOEXEC);
        if (fd < 0 || write(fd, "+", 1) != 1 || close(fd) < 0)
                abort();
        return NEXT(pthread_create)(thread, attributes, function, argument);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
        if (clock != CLOCK_MONOTONIC || !getenv("WIDE_STEP_S"))
                return NEXT(clock_gettime)(clock, time);

        *time = (struct timespec){ .tv_sec = 1000 + atomic_fetch_add(&now_s, setting("WIDE_STEP_S")) };
        return 0;
}

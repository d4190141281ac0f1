/* Preloaded, it gives a machine a PMU whose events run for PMU_PERCENT of the time that they are enabled. */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
#define DESCRIPTORS_MAX 4096

static atomic_bool is_of_pmu[DESCRIPTORS_MAX];

static uint64_t percent(void)
{
        return strtoull(getenv("PMU_PERCENT") ?: "100", NULL, 10);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
long syscall(long number, ...)
{
        struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE };
        va_list list;
        void *words[6];

        va_start(list, number);
        for (size_t i = 0; i < 6; i++)
                words[i] = va_arg(list, void *);
        va_end(list);

        if (number == SYS_perf_event_open)
                attr = *(const struct perf_event_attr *)words[0];
        bool of_pmu = attr.type == PERF_TYPE_HARDWARE;
        if (of_pmu) {
                attr.type = PERF_TYPE_SOFTWARE;
                attr.config = percent() > 0 ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_DUMMY;
                words[0] = &attr;
        }

        long result = NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
        if (of_pmu && result >= 0 && result < DESCRIPTORS_MAX)
                is_of_pmu[result] = attr.read_format & PERF_FORMAT_TOTAL_TIME_RUNNING;
        return result;
}

int close(int fd)
{
        if (fd >= 0 && fd < DESCRIPTORS_MAX)
                is_of_pmu[fd] = false;
        return NEXT(close)(fd);
}

/* time_running is the third word, for a group too. */
ssize_t read(int fd, void *buf, size_t nbytes)
{
        ssize_t n = NEXT(read)(fd, buf, nbytes);
        uint64_t *words = buf;

        if (n >= (ssize_t)(3 * sizeof(*words)) && fd < DESCRIPTORS_MAX && is_of_pmu[fd])
                words[2] = words[2] * percent() / 100;
        return n;
}

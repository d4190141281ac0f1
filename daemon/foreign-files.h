/* What it takes to open, hold and date the files of other processes. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <sys/resource.h>

/* Names a descriptor's file, with no second look-up of its path. */
#define FD_PATH(fd) PATH_FORMAT("/proc/self/fd/%d", fd)

/* For reading. It does not wait for another process's lease. */
static inline int foreign_file_open(const char *path)
{
        int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

        return fd < 0 ? -errno : fd;
}

/* How far a timestamp can lag behind the change. Files are stamped by the kernel's tick, which can be late. */
static inline uint64_t file_stamp_lag_ns(void)
{
        struct timespec tick = { 0 };

        clock_getres(CLOCK_REALTIME_COARSE, &tick);
        return 2 * timespec_to_ns(tick);
}

/* Holding files open is a convenience, and must leave the descriptors to the events. */
static inline size_t descriptors_to_spare(size_t n_wanted)
{
        struct rlimit limit = { 0 };

        getrlimit(RLIMIT_NOFILE, &limit);
        return (size_t)MIN(n_wanted, limit.rlim_cur / 32);
}

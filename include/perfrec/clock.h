/* Samples are stamped with the host's CLOCK_MONOTONIC, which a time namespace does not shift. A time is on that
 * clock unless its name says "wall" or "local". */
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NS_PER_MINUTE (60 * NS_PER_S)
#define NS_PER_HOUR (60 * NS_PER_MINUTE)
#define NS_PER_DAY (24 * NS_PER_HOUR)
#define TIME_NEVER UINT64_MAX

static inline uint64_t timespec_to_ns(struct timespec time)
{
        return time.tv_sec < 0 ? 0 : (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static inline struct timespec timespec_from_ns(uint64_t ns)
{
        return (struct timespec){ .tv_sec = (time_t)(ns / NS_PER_S), .tv_nsec = (long)(ns % NS_PER_S) };
}

static inline uint64_t clock_read_ns(clockid_t clock)
{
        struct timespec time = { 0 };
        clock_gettime(clock, &time);
        return timespec_to_ns(time);
}

uint64_t clock_now_ns(void);
/* The same instant on this process's CLOCK_MONOTONIC, which is what timers and timed waits take. */
uint64_t clock_to_local_ns(uint64_t time_ns);

/* One instant on both clocks. */
struct clock_pair {
        uint64_t wall_ns, sample_ns;
};

struct clock_pair clock_pair_now(void);

static inline uint64_t clock_pair_to_wall(struct clock_pair pair, uint64_t sample_ns)
{
        return pair.wall_ns + (sample_ns - pair.sample_ns);
}

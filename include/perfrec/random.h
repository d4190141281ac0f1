/* For jitter and for names that should differ. Not for secrets. */
#pragma once

#include <perfrec/clock.h>
#include <sys/random.h>

static inline uint64_t random_u64(void)
{
        uint64_t value;

        /* Early in a boot the kernel has no entropy yet, and this is not worth waiting for. */
        return getrandom(&value, sizeof(value), GRND_NONBLOCK) == sizeof(value) ? value : clock_now_ns();
}

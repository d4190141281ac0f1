/* How long a target rests after a round that failed. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/macro.h>

#define BACKOFF_FIRST_NS (10 * NS_PER_S)
#define BACKOFF_MAX_NS (15 * NS_PER_MINUTE)
#define BACKOFF_MAX_DOUBLINGS 7U

/* The failures in a row after one more round. A remote that takes some files is not down, and one that it always
 * refuses must not delay the rest. */
static inline unsigned backoff_count(unsigned n_failures, bool failed, bool sent_files)
{
        return !failed ? 0 : sent_files ? 1 : n_failures + 1;
}

/* Between a half and the whole of it, so that the hosts of a fleet do not come back at once. */
static inline uint64_t backoff_ns(uint64_t interval_ns, unsigned n_failures, uint32_t random)
{
        uint64_t ns = MIN(MIN(interval_ns, BACKOFF_FIRST_NS) << MIN(n_failures - 1, BACKOFF_MAX_DOUBLINGS),
                          BACKOFF_MAX_NS);

        return ns - ns / 2000 * (random % 1000);
}

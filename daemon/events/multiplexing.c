#include "events/multiplexing.h"

/* Many times the few milliseconds after which the kernel gives the next event its turn. */
#define ENABLED_MIN_NS (100 * NS_PER_MS)

enum running running_judge(uint64_t enabled_ns, uint64_t running_ns)
{
        if (enabled_ns < ENABLED_MIN_NS)
                return RUNNING_UNKNOWN;
        if (running_ns == 0)
                return RUNNING_NEVER;
        return running_ns < enabled_ns - enabled_ns / 50 ? RUNNING_PARTLY : RUNNING_ALWAYS;
}

enum running running_join(enum running a, enum running b)
{
        if (a == RUNNING_UNKNOWN || b == RUNNING_UNKNOWN)
                return a == RUNNING_UNKNOWN ? b : a;
        return a == b ? a : RUNNING_PARTLY;
}

struct multiplexing multiplexing_step(struct multiplexing before, enum running seen, uint64_t now_ns)
{
        if (seen == RUNNING_UNKNOWN)
                return before;
        if (before.running == RUNNING_PARTLY && seen != RUNNING_PARTLY &&
            now_ns < before.seen_ns + MULTIPLEXING_HOLD_NS)
                return before;
        if (before.running == RUNNING_NEVER && seen == RUNNING_ALWAYS)
                seen = RUNNING_PARTLY;
        return (struct multiplexing){ seen, now_ns };
}

const char *multiplexing_note(struct multiplexing multiplexing)
{
        if (multiplexing.running == RUNNING_NEVER)
                return "is not running, and has no samples: other events hold the hardware counters";
        if (multiplexing.running == RUNNING_PARTLY)
                return "is multiplexed, and has too few samples: it shares the hardware counters with other events";
        return NULL;
}

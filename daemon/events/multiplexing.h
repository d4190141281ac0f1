/* Whether an event gets the counter that it needs. The kernel says so only in time_enabled and time_running. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/macro.h>

/* How long an event still counts as multiplexed, so that one on the edge does not begin a file at each tick. */
#define MULTIPLEXING_HOLD_NS NS_PER_MINUTE

enum running {
        RUNNING_UNKNOWN, /* it was paused, or its cgroup hardly ran */
        RUNNING_ALWAYS,
        RUNNING_PARTLY,
        RUNNING_NEVER,
};

/* Of an interval on one CPU. Neither time passes during a pause, or while the event's cgroup is off the CPU. */
enum running running_judge(uint64_t enabled_ns, uint64_t running_ns);
/* Of two CPUs together. */
enum running running_join(enum running a, enum running b);

/* What is reported of an event. All zeroes reports nothing. */
struct multiplexing {
        enum running running;
        uint64_t seen_ns;
};

struct multiplexing multiplexing_step(struct multiplexing before, enum running seen, uint64_t now_ns);
/* What a note says after the event's name, or NULL. It has no figures, so that it is the same in every file. */
const char *multiplexing_note(struct multiplexing multiplexing);

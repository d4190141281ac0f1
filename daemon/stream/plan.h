/* What the merge thread must know of a recording. The manager makes a new plan for every change. */
#pragma once

#include "events/idle-filter.h"
#include "memory/fault-log.h"
#include "rings/event-set.h"
#include "stream/sleeper-job.h"
#include <perfrec/description.h>

struct plan_event {
        struct perf_event_attr attr; /* as opened, which may have more fields than the file's */
        enum idle_filter idle_filter;
};

struct plan_off_cpu {
        uint64_t threshold_ns; /* 0 if no sleeps are timed */
        bool sums_short_sleeps;
        uint32_t event, preempted_event; /* only the description has the second */
        uint64_t key;                    /* equal for plans between which a sleep can go on */
        uint64_t cpus_key;               /* equal for plans that see the switches of the same CPUs */
        /* Without a threshold, the event is that of stalls. */
        bool finds_stalls;
        struct sleeper_scope *scope; /* NULL if there are neither sleeps nor stalls */
        bool paused;                 /* the events are not on until a COMMAND_RESUME */
};

struct plan {
        struct description *description; /* a new one begins a new file */
        ARRAY(struct plan_event) events;
        struct u64map
                routes; /* from the kernel's ids to the event's index plus one; others' samples are not ours */
        struct plan_off_cpu off_cpu;
        struct vital_filter *vital_filter; /* NULL if it takes no vital signs */
        struct fault_log *fault_log;       /* of a capture of memory, or NULL; borrowed */
        uint64_t rotate_ns, rotate_bytes;
        uint64_t end_ns; /* when it is meant to end, so that no file is begun just then; or TIME_NEVER */
        bool all_side_band;
        bool members_only;     /* pass on only the side-band of the cgroup's processes */
        struct u64map members; /* their pids, at first */
        bool descendants_only; /* the members are these pids and their descendants, and only their samples count */
};

/* NULL without memory. */
struct plan *plan_new(struct description *description);
void plan_free(struct plan *plan);
DEFINE_CLEANUP(struct plan *, plan_free)

/* When a file that begins at this time ends, unless it fills up first. */
uint64_t plan_next_cut_ns(const struct plan *plan, uint64_t start_ns);

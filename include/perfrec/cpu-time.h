/* Which events of a file tell the time on the CPU, and how. */
#pragma once

#include <perfrec/features.h>
#include <perfrec/selection.h>

struct cpu_time_use {
        bool counted;
        uint64_t ns_each; /* the weight of a sample; 0 for its period */
};

static inline uint64_t cpu_time_ns(const struct cpu_time_use *use, const struct sample *sample)
{
        return use->ns_each ?: sample->period ?: 1;
}

/* Whether its period is nanoseconds on the CPU. */
bool event_is_clock(const struct perf_event_attr *attr);

/* Makes one use for each event, to be freed. -ENODATA if no selected event tells that time. */
int cpu_time_plan(const struct file_events *events, const struct strings *facts, const struct selection *selection,
                  struct cpu_time_use **ret, struct error *error);

/* Makes the description of a cut from the heads of its inputs. */
#pragma once

#include <perfrec/coverage.h>
#include <perfrec/cut.h>

/* The fields that the sink needs at the start of every sample. */
#define SINK_FIELDS (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)

struct united {
        struct description *description;
        struct u64map first_events;     /* from the key of an event or a group to its index plus one */
        struct clock_pair start, clock; /* the second is as of the last step */
        struct time_spans recorded;
        uint64_t end_ns; /* TIME_NEVER with an open file */
        uint32_t n_clock_steps;
        bool has_cgroup_field, has_sched_event, has_mixed_rates;
};

int unite_inputs(const struct cut *cut, struct united *united, struct error *error);
void united_done(struct united *united);

/* For each of the file's events, the index in the description, or READER_NO_EVENT. NULL without memory. */
uint32_t *united_map_events(const struct united *united, const struct file_events *events);

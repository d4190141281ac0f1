/* The threads that are off the CPU, each with the sample that was taken as it left. Times must not go back. */
#pragma once

#include <perfrec/u64map.h>
#include <perfrec/view.h>

/* A part of one sleep that has not been reported before. It is borrowed. */
struct sleep_part {
        struct perf_event_header *record; /* with the length of the part as its period */
        const struct view *view;
        uint64_t end_ns;
        bool preempted, is_to_be_unwound;
};

struct sleep_listener {
        void (*report)(void *context, const struct sleep_part *part);
        void *context;
};

/* All zeroes is empty. */
struct sleeps {
        struct u64map by_tid;
        size_t held_bytes;
        uint64_t threshold_ns;
        bool sums_short;         /* sleeps up to the threshold are sampled, and not left out */
        uint64_t short_ns;       /* of those, since the last that was reported */
        uint64_t blind_until_ns; /* a thread that leaves earlier may come back unseen */
        uint64_t swept_ns;
};

/* Takes a sample of a context switch, which has a period. -ENOBUFS if there is no room to keep it. */
int sleeps_begin(struct sleeps *sleeps, const struct sample *sample, const struct view *view);
/* Takes a SWITCH_CPU_WIDE record. */
void sleeps_switch(struct sleeps *sleeps, struct perf_event_header *record, struct sleep_listener listener);
/* Reports, up to this time, the sleeps that have passed the threshold. They go on. */
void sleeps_settle(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener);
/* The same for those that have gone unreported for long, so that any window of a recording shows them. */
void sleeps_settle_long(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener);
/* Drops every sleep, and frees all. */
void sleeps_forget(struct sleeps *sleeps);

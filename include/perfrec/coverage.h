/* The time that a set of inputs recorded. */
#pragma once

#include <perfrec/inputs.h>

/* Anything shorter is the seam between two files. */
#define GAP_MIN_NS NS_PER_MS

struct time_spans {
        struct time_span *items;
        size_t count, capacity;
};

/* Appends the parts of the span in which the input was recording: all but its pauses and gaps. */
int time_spans_add_recorded(struct time_spans *spans, const struct input *input, struct time_span span);
/* Sorts them, and joins those that meet. */
void time_spans_merge(struct time_spans *spans);
/* How much of the window the merged spans hold. */
uint64_t time_spans_within_ns(const struct time_spans *spans, struct time_span window);

struct machine_coverage {
        char *host;              /* untrusted; empty if unknown */
        struct time_span extent; /* of its files, pauses included */
        struct time_spans spans;
        struct time_spans repeated; /* the times that came twice, since the wall clock was set back */
        /* On the sample clock, since a wall clock that is set back has some times twice. */
        uint64_t recorded_ns, boot, boot_until_ns;
};

/* Times are on the wall clock, or on the sample clock if a file has no other. All zeroes is empty. */
struct coverage {
        struct time_span extent;
        struct time_spans spans; /* in which any machine was recording */
        uint64_t recorded_ns;    /* 0 if an input does not tell */
        ARRAY(struct machine_coverage) machines;
        struct u64map machine_numbers;
        struct strings notes; /* the files' own, such as of a lowered rate; each once */
        bool lacks_wall_clock, lacks_times;
};

/* The span is what was read of the input, on its sample clock. */
int coverage_add(struct coverage *coverage, const struct input *input, struct time_span span);
/* After the last addition. */
void coverage_finish(struct coverage *coverage);
void coverage_done(struct coverage *coverage);

/* From the first instant to the last, on the wall clock. All zeroes if that is unknown. */
static inline struct time_span coverage_extent(const struct coverage *coverage)
{
        return coverage->lacks_wall_clock ? (struct time_span){ 0 } : coverage->extent;
}

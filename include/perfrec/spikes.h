/* The stretches of a timeline that stand out from its usual level, and what grew in them. Part of the library
 * "profile". */
#pragma once

#include <perfrec/timeline.h>

/* Each is of one host. One may lie within another, as a burst on top of a step does. */
struct spike {
        struct time_span span;    /* on the timeline's clock */
        struct time_span usual;   /* a recorded time nearby at the usual level, to compare with */
        struct time_span typical; /* a few seconds of the span, in which the task is busy */
        bool is_step;             /* it lasts to the end of what its host recorded */
        double cpus;              /* above the usual level, on average; of a step, in its first minutes */
        uint64_t excess_ns;       /* the CPU time above the usual level */

        /* Among the timeline's tasks. */
        uint32_t task;        /* the one that grew most, of the program that grew most */
        uint32_t predecessor; /* the one that it replaced, as in a restart; else the task itself */
        uint32_t n_processes; /* 1 if the task has most of the growth; else how many of its name grew */

        /* If other programs grew with it: its program's part of the CPUs, and a task of the one that grew next
         * most. Otherwise all the CPUs, and the task itself. */
        double process_cpus;
        uint32_t runner_up;

        /* From spikes_explain(). The texts are untrusted. */
        double usual_cpus;    /* of the same processes */
        struct strings stack; /* the one that grew most, innermost first; empty if unknown */
        double function_cpus; /* by which the self time of the stack's first function grew */
        char *build_change;   /* a sentence, if the process has another build than before; else NULL */
        /* The innermost in the stack that has a name, is not the kernel's, and has a third of the growth with its
         * callees. NULL if there is none, or if that is the first. */
        const char *caller;
};

/* All zeroes is an empty list. */
struct spikes {
        struct spike *items;
        size_t count, capacity;
};

/* The largest excess of CPU time comes first. It reads no file and no clock. */
int spikes_find(const struct timeline *timeline, struct spikes *ret);
/* Reads some samples in and around each of so many spikes, and places a short one more exactly. The part is the one
 * that the timeline was built of. */
int spikes_explain(struct spike *spikes, size_t n_spikes, const struct timeline *timeline,
                   const struct replay_part *part, const struct profile_options *options,
                   struct symbolizer *symbolizer, struct error *error);
void spikes_done(struct spikes *spikes);

/* One escaped line with no time in it, such as "gzip (pid 812, backup.service) grew by 1.00 CPUs in deflate". */
#define SPIKE_TEXT_BYTES 1024
char *spike_describe(const struct spike *spike, const struct timeline *timeline,
                     char text[static SPIKE_TEXT_BYTES]);
#define SPIKE_TEXT(spike, timeline) spike_describe(spike, timeline, (char[SPIKE_TEXT_BYTES]){ 0 })

/* The stretches of a timeline that stand out from its usual level, and what grew in them. Part of the library
 * "profile". */
#pragma once

#include <perfrec/timeline.h>

struct spike {
        struct time_span span;  /* on the timeline's clock */
        struct time_span usual; /* a recorded time nearby at the usual level, to compare with */
        bool is_step;           /* it lasts to the timeline's end */
        double cpus;            /* above the usual level, on average */
        uint32_t task;          /* the one that grew most, among the timeline's */

        /* From spikes_explain(). The texts are untrusted. */
        struct strings stack; /* the one that grew most, innermost first; empty if unknown */
        char *build_change;   /* a sentence, if the process has another build than before; else NULL */
};

/* All zeroes is an empty list. */
struct spikes {
        struct spike *items;
        size_t count, capacity;
};

/* The largest excess of CPU time comes first. It reads no file and no clock. */
int spikes_find(const struct timeline *timeline, struct spikes *ret);
/* Reads some samples in and around each of so many spikes. The part is the one that the timeline was built of. */
int spikes_explain(struct spike *spikes, size_t n_spikes, const struct timeline *timeline,
                   const struct replay_part *part, const struct profile_options *options,
                   struct symbolizer *symbolizer, struct error *error);
void spikes_done(struct spikes *spikes);

/* How fast a recording writes, and whether its writer moves at all. */
#pragma once

#include "output/output.h"

/* All zeroes is the start. */
struct pulse {
        uint64_t window_start_ns, window_start_samples;
        double samples_per_s; /* in the last whole window */
        uint64_t ticket, ticket_ns;
        bool stalled;
};

/* To be called each tick. */
void pulse_take(struct pulse *pulse, const struct output *output, uint64_t n_written, uint64_t now_ns);

/* Measures the daemon's CPU time, and holds the recordings' rates to what the governor allows. */
#pragma once

#include "recording/governor.h"
#include "recording/roster.h"

/* All zeroes is the start. */
struct budget {
        struct governor governor;
        uint64_t window_start_ns, window_start_cpu_ns, window_start_exempt_cpu_ns;
        uint32_t n_capture_windows; /* in a row */
        uint32_t used_ppm;          /* of all CPUs, in the last window */
};

/* To be called each tick. A limit of 0 is none. The time spent on saving is a running total. */
void budget_watch(struct budget *budget, struct roster *roster, uint32_t limit_ppm, uint64_t saving_cpu_ns,
                  uint64_t now_ns);

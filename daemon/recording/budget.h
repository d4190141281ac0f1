/* Measures the daemon's CPU time, and holds the recordings' rates to what the governor allows. */
#pragma once

#include "recording/governor.h"
#include "recording/roster.h"

/* The daemon's CPU time, and two parts of it. */
struct cpu_use {
        uint64_t total_ns;
        uint64_t exempt_ns;       /* of the main thread and the saving of incidents */
        uint64_t before_merge_ns; /* of the drains and the openers */
};

/* All zeroes is the start. */
struct budget {
        struct governor governor;
        uint64_t window_start_ns;
        struct cpu_use use_before_window;
        uint32_t n_capture_windows; /* in a row */
        uint32_t used_ppm;          /* of all CPUs, in the last window */
};

/* To be called each tick. A limit of 0 is none. The time spent on saving is a running total. */
void budget_watch(struct budget *budget, struct roster *roster, uint32_t limit_ppm, uint64_t saving_cpu_ns,
                  uint64_t now_ns);

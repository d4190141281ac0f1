/* Measures the CPU time of the daemon and its helpers, and does what the governor decides. */
#pragma once

#include "recording/recordings.h"

/* All zeroes is the start. */
struct budget {
        struct governor governor;
        uint64_t window_start_ns;
        struct cpu_use use_before_window;
        uint64_t other_records_before_window;
        uint32_t n_capture_windows; /* in a row */
        uint32_t n_costly_windows;  /* in a row, in which handling samples alone exceeded the budget */
        uint32_t used_ppm;          /* of all CPUs, in the last window */
};

/* To be called each tick. A limit of 0 is none. The time spent on saving is a running total. */
void budget_watch(struct budget *budget, struct recordings *recordings, uint32_t limit_ppm, uint64_t saving_cpu_ns,
                  uint64_t now_ns);

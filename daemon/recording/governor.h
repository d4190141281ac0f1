/* The policy of the CPU budget: what work to put off, and how often to halve the rates of events that are sampled
 * by frequency. */
#pragma once

#include "binaries/binaries.h"
#include <perfrec/clock.h>

#define GOVERNOR_WINDOW_NS (2 * NS_PER_S)
/* Below this a sample costs less than the daemon's ticks do, so a lower rate would only blind the recording. */
#define GOVERNOR_FLOOR_HZ 10U

/* What the threads from the drains to the writers have handled, weighed by what it takes. Their CPU time is divided
 * in these proportions. */
struct load {
        uint64_t of_rates;    /* the samples that a lower rate would make fewer */
        uint64_t of_captures; /* these were asked for, and are not charged */
        uint64_t of_others;   /* samples with a fixed period, side-band records and ticks */
};

/* Roughly in bytes of samples. A copy of a stack adds its size. */
#define LOAD_OF_SAMPLE 256U
#define LOAD_OF_OTHER_RECORD 512U
#define LOAD_OF_WAKEUP 4096U

/* CPU time, by who used it. */
struct cpu_use {
        uint64_t stream_ns; /* the threads from the drains to the writers, and perfrecd-frames on known code */
        uint64_t jobs_ns;   /* the workers, and the rest of the helpers' time */
        uint64_t store_ns;
        uint64_t exempt_ns; /* the main thread and the saving of incidents */
};

struct budget_window {
        uint64_t allowed_ns;
        struct cpu_use use;
        struct load load;
        uint64_t highest_hz; /* of the events as configured */
};

/* All zeroes is the start. */
struct governor {
        struct rate_state {
                uint32_t halvings;
                uint32_t n_over, n_under; /* windows in a row */
                uint32_t n_failed_raises;
                bool just_raised;
        } rate;
        enum shedding shedding;
        uint64_t debt_ns;             /* used beyond the budget, and not yet made up for */
        uint32_t n_well_over, n_shed; /* windows in a row */
};

struct governor governor_step(struct governor governor, const struct budget_window *window);
uint64_t governor_rate_hz(uint64_t wanted_hz, uint32_t halvings);

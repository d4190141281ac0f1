/* The policy of the CPU budget: how often to halve the rates of frequency-sampled events. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/macro.h>

#define GOVERNOR_WINDOW_NS (2 * NS_PER_S)
/* Below this a sample costs less than the daemon's ticks do, so a lower rate would only blind the recording. */
#define GOVERNOR_FLOOR_HZ 10U

/* All zeroes is the start. */
struct governor {
        uint32_t halvings;
        uint32_t n_over, n_under; /* windows in a row */
        uint32_t n_failed_raises;
        bool just_raised;
};

/* How much of a window's use the samples can have caused. A part of it was that of the drains and the openers. */
uint64_t governor_charge_ns(uint64_t used_ns, uint64_t before_merge_ns);
/* Takes one window's use and what it was allowed. The highest rate is that of the events as configured. */
struct governor governor_step(struct governor governor, uint64_t used_ns, uint64_t allowed_ns, uint64_t highest_hz);
uint64_t governor_rate_hz(uint64_t wanted_hz, uint32_t halvings);

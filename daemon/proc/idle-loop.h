/* Tells a CPU that idles from one that serves an interrupt or a softirq on top of its idle task. The kernel does
 * not: exclude_idle looks only at which task is current. */
#pragma once

#include <perfrec/snapshot.h>

#define IDLE_SECTIONS 3U

/* Collects ranges from the lines of kallsyms. Zeroes, except for the ranges. */
struct idle_scan {
        struct idle_ranges *ranges;
        struct idle_range function; /* one that ends at the next symbol, unless its start is 0 */
        uint64_t section_starts[IDLE_SECTIONS];
};

/* Takes the symbols of the kernel proper, in the order of their addresses. */
int idle_scan_symbol(struct idle_scan *scan, uint64_t address, const char *name);

/* For a sample of the idle task. Without ranges nothing can be told apart, and all of it counts as idling. */
bool sample_is_idling(const struct idle_ranges *ranges, const struct sample *sample);

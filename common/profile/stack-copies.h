/* The part of a profile that unwinds the copies of stacks in files of --call-graph dwarf. */
#pragma once

#include <perfrec/record.h>
#include <perfrec/symbolizer.h>

/* With its markers. No copy holds more return addresses, and the kernel's chain is far shorter. */
#define UNWOUND_CHAIN_MAX (UINT16_MAX / sizeof(uint64_t))

/* What all threads share, under the symbolizer's lock. All zeroes but for the first field is empty. */
struct unwind_tables {
        struct symbolizer *symbolizer;
        struct u64map tables; /* by a hash of the binary's id and path */
        size_t n_bytes;
        atomic_uint n_drops;
};

/* After all that use them. */
void unwind_tables_done(struct unwind_tables *tables);

/* For one thread. All zeroes but for the first field is empty. */
struct stack_copies {
        struct unwind_tables *shared;
        struct u64map tables; /* those that it holds */
        unsigned n_drops;     /* of the shared ones, that it has followed */
        uint64_t *chain;
};

/* Gives a sample with such a copy the whole chain, which lasts until the next call. Fails only without memory. */
int stack_copies_unwind(struct stack_copies *copies, const struct perf_event_attr *attr, const struct view *view,
                        struct sample *sample);
void stack_copies_done(struct stack_copies *copies);

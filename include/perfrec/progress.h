/* A line on standard error that says how far a long job is. It appears only on a terminal, and only after half a
 * second. Each function takes NULL, for no line. */
#pragma once

#include <perfrec/macro.h>
#include <stdatomic.h>

/* A verb sets the label, and the code that does the work calls the functions. */
struct progress {
        const char *label; /* as in "Reading: 42%" */
        uint64_t total;
        _Atomic uint64_t done, next_ns;
        atomic_bool shown;
};

/* The total is in any unit, such as bytes. */
void progress_begin(struct progress *progress, uint64_t total);
/* Any thread may call it. It reads the clock, so it is not for each sample. */
void progress_add(struct progress *progress, uint64_t amount);
/* Erases the line. */
void progress_end(struct progress *progress);

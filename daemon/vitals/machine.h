/* The vital signs of the whole machine. */
#pragma once

#include "vitals/news.h"

/* All zeroes has read nothing yet. */
struct machine_vitals {
        uint64_t read_ns;
        uint64_t values[VITAL_COUNT]; /* the counters as they were read, and the levels as they were told */
        uint64_t steal_due_ns;
};

enum machine_state {
        MACHINE_CALM,
        MACHINE_LOSES_MEMORY, /* fast, so whoever takes it may not live long */
        MACHINE_HAS_KILLED,   /* for lack of memory */
};

/* Adds what has changed since the last time. It does not block. What the kernel lacks is left out. */
enum machine_state machine_vitals_read(struct machine_vitals *machine, int root_fd, uint64_t now_ns,
                                       struct vital_news **news);

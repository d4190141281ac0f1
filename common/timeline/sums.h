/* What some inputs add to a timeline, in no order. */
#pragma once

#include <perfrec/interner.h>
#include <perfrec/timeline.h>

/* A task's latest cell, whose time is rounded only once. */
struct open_cell {
        uint64_t second, cpu_ns;
        size_t number; /* the index plus one */
};

/* All zeroes but for the first field is empty. */
struct timeline_sums {
        atomic_size_t *shared_bytes; /* what all sums of a timeline take */
        size_t n_bytes;              /* their part in that */
        struct interner tasks;       /* the pid, and then the host, process, cgroup and thread, each with a NUL */
        struct buffer key;
        ARRAY(struct open_cell) open;      /* by task */
        ARRAY(struct timeline_cell) cells; /* with the low bits of seconds since the clock's start */
        size_t n_closed;                   /* of the cells */
        uint64_t first_second, end_second;
        uint64_t lost_samples;
        struct strings problems;
};

int timeline_sums_find_task(struct timeline_sums *sums, const struct profile_task *task, uint32_t *ret);
int timeline_sums_add(struct timeline_sums *sums, uint64_t second, uint32_t task, uint64_t cpu_ns,
                      uint64_t samples);
/* After each input, so that the rounding does not depend on which inputs are summed together. */
void timeline_sums_close_cells(struct timeline_sums *sums);
void timeline_sums_done(struct timeline_sums *sums);

/* The timeline's own copy. NULL without memory. */
const char *timeline_text(struct timeline *timeline, const char *text);
int timeline_check_length(uint64_t first_second, uint64_t end_second, struct error *error);
/* Fills in a timeline that has only its coverage, and empties the sums. */
int timeline_join(struct timeline *timeline, struct timeline_sums *const *sums, size_t n_sums, struct error *error);

/* Sorts a timeline's cells into the rows that are searched for spikes.
 *
 * A host's total would hide a burst in the noise of larger loads, and does not rise at all on a saturated machine.
 * So each program is searched too: its lasting processes as one row, and those that come and go as another. */
#pragma once

#include <perfrec/timeline.h>

#define US_PER_S 1e6

/* The tasks of one host and name that are either lasting or not. */
struct program {
        uint32_t host, row;
        uint32_t peak_us; /* in one second */
        size_t n_cells;
        uint32_t second, second_us; /* while the peak is sought */
};

struct point {
        uint32_t second, amount;
};

struct row {
        size_t first, count; /* among the points, in the order of their seconds */
};

struct host {
        const char *name;
        uint32_t first_task, end_task; /* around its own */
        uint32_t end_second;           /* after its last cell */
        uint32_t first_row, n_rows;    /* the first has all the programs without a row of their own */
        uint64_t cpu_us, samples;
        struct row total;
        struct row sampling; /* its amounts are samples, while those of other rows are microseconds */
};

/* All zeroes is empty. */
struct rows {
        uint32_t *program_of_task;
        ARRAY(struct program) programs;
        ARRAY(struct host) hosts;
        ARRAY(struct row) rows;
        struct point *points;
        size_t *first_cells; /* of each second, and of the one after the last */
};

/* The rows are to be released after a failure too. */
int rows_build(const struct timeline *timeline, struct rows *rows);
void rows_done(struct rows *rows);

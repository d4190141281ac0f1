/* Whose a stretch is: which tasks use more in it than in the usual time. */
#pragma once

#include "rows.h"
#include "series.h"

#define ROW_TOTAL UINT32_MAX

/* In CPUs. */
struct use {
        double usual, now;
        double ended;     /* of a program: the usual use of its tasks that ran all the time, and are gone */
        double presence;  /* of a task: its share of the usual seconds */
        uint32_t busiest; /* of a task: the position at which it used most */
        uint32_t peak_us;
};

struct growth_meter {
        const struct timeline *timeline;
        const struct rows *rows;
        struct use *tasks, *programs; /* all zeroes between two calls */
        uint32_t *seen;               /* the tasks that are not */
        size_t n_seen;
        uint32_t *shortest; /* for each position: the length of the shortest stretch that touches it, or 0 */
};

struct growth {
        /* As in a spike. There are no processes if nothing grew. */
        uint32_t task, predecessor, runner_up, n_processes;
        double cpus, runner_up_cpus; /* of their programs */
        struct range typical;        /* a few seconds around the task's busiest */
        double handed_over_cpus;     /* what other rows lost since their processes ended */
};

/* The meter is to be released after a failure too. */
int growth_meter_init(struct growth_meter *meter, const struct timeline *timeline, const struct rows *rows);
void growth_meter_done(struct growth_meter *meter);

/* A stretch is not put down to a much shorter one within it. So all of a host's are marked first. */
void growth_mark(struct growth_meter *meter, const struct series *series, const struct stretch *stretch);
void growth_unmark_all(struct growth_meter *meter, const struct series *series);

/* Looks at a bounded number of seconds. The row is the one that the stretch was found in. */
struct growth growth_measure(struct growth_meter *meter, uint32_t host, uint32_t row, const struct series *series,
                             const struct stretch *stretch);

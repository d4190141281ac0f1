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
        uint32_t busiest; /* of a task: the second in which it used most */
        uint32_t peak_us;
};

struct growth_meter {
        const struct timeline *timeline;
        const struct rows *rows;
        struct use *tasks, *programs; /* all zeroes between two calls */
        uint32_t *seen;               /* the tasks that are not */
        size_t n_seen;
};

struct growth {
        /* As in a spike. There are no processes if nothing grew. */
        uint32_t task, predecessor, runner_up, n_processes;
        double cpus, runner_up_cpus; /* of their programs */
        uint32_t busiest_second;
        double handed_over_cpus; /* what other rows lost since their processes ended */
};

/* The meter is to be released after a failure too. */
int growth_meter_init(struct growth_meter *meter, const struct timeline *timeline, const struct rows *rows);
void growth_meter_done(struct growth_meter *meter);

/* Looks at a bounded number of seconds. The row is the one that the stretch was found in. */
struct growth growth_measure(struct growth_meter *meter, uint32_t host, uint32_t row, const struct series *series,
                             const struct stretch *stretch);

/* What `perfrec timeline` shows, as text or as JSON. */
#pragma once

#include "query/grouping.h"
#include "query/profiling.h"

#include <perfrec/spikes.h>

struct terminal {
        uint32_t n_columns, n_lines; /* the latter is 0 for a pipe */
        bool has_colour;
};

struct overview {
        const struct cli *cli;
        struct profiling profiling;
        struct strings repeated; /* the words of the flags that a spike's command needs too */
        struct grouping grouping;
        uint64_t limit;
        bool json;

        struct timeline timeline;
        struct spikes spikes;
        size_t n_shown; /* the first spikes, which are explained */
        /* Scripts take every spike for one of CPU use, so JSON has those of vital signs apart. */
        struct spikes vital_spikes;
};

#define CHART_GROUPS_MAX 8U

struct chart_group {
        char *name;   /* untrusted; NULL for all the others */
        double cpus;  /* over the recorded time */
        double *load; /* the CPUs in each column, over what was recorded of it */
};

/* A timeline in columns. All zeroes is empty. */
struct chart {
        uint64_t start_ns; /* a round local time, at or before the timeline's start */
        uint32_t step_s, n_columns;
        double *recorded; /* the share of each column */
        struct chart_group groups[CHART_GROUPS_MAX + 1];
        size_t n_groups; /* the largest first, and the others last */
        double cpus;
        struct vital_rows vitals;
};

/* The timeline is the overview's, or one of the same window with the names of threads. The chart is to be released
 * after a failure too. */
int chart_build(const struct overview *overview, const struct timeline *timeline, uint32_t columns_max,
                struct chart *chart);
int chart_add_vitals(const struct timeline *timeline, size_t n_rows_max, struct chart *chart);
void chart_done(struct chart *chart);
/* The shortest round length of time that is no less than so many seconds, and a multiple of the other. */
uint32_t round_step_s(uint32_t min_s, uint32_t multiple_of_s);
/* Seconds on the local clock, or from the timeline's start if that has no wall clock. */
int64_t local_seconds(const struct timeline *timeline, uint64_t time_ns);

/* What the axis of CPUs takes of a line. */
#define CHART_MARGIN 8U

void chart_print(const struct overview *overview, const struct chart *chart, struct terminal terminal);
int overview_print(const struct overview *overview, const struct chart *chart, struct terminal terminal);
int overview_print_json(const struct overview *overview, const struct chart *chart);

/* Appends printable lines for a shell, the most telling first. A spike that is only of CPU use has one. */
int spike_commands(const struct overview *overview, const struct spike *spike, struct strings *commands);

/* What threads waited for, and its two forms. */
#pragma once

#include "report/report.h"
#include "waits/sites.h"

/* What a cgroup's counters grew by in the window. */
struct cgroup_vitals {
        const char *host, *cgroup; /* the profile's */
        uint64_t throttled_ns, periods, throttled_periods;
        /* A pressure is less that of the cgroups below. */
        uint64_t cpu_pressure_ns;                    /* also less the throttled time */
        uint64_t slight_ns;                          /* the CPU pressure of the seconds that had little */
        uint64_t io_pressure_ns, memory_pressure_ns; /* without such seconds */
        uint64_t woken_ns; /* waits for a CPU that were no preemptions, and so are in sleeps */
        bool has_sleeps;   /* so that samples have the waits for a CPU too */
};

/* What the vital signs add to one profile. All zeroes is empty. */
struct wait_vitals {
        ARRAY(struct cgroup_vitals) cgroups; /* those that the selection bears on */
        double *throttled_part;              /* by task: of the time for which it was preempted */
        bool is_lacking;                     /* some files have none */
};

int wait_vitals_read(struct wait_vitals *vitals, const struct query *query, struct profile *profile,
                     struct error *error);
void wait_vitals_done(struct wait_vitals *vitals);

enum row_level {
        ROW_SECTION, /* the waits that count, or those that are set apart */
        ROW_CAUSE,
        ROW_WAITER,
        ROW_PLACE,
        ROW_LEVELS,
};

/* Each has the fields of its level, and of those above. The texts are the profiles'. */
struct wait_row {
        enum row_level level;
        uint32_t path[ROW_LEVELS]; /* the numbers of the rows above it, and its own */
        double scores[ROW_LEVELS]; /* of those */
        uint64_t ns[SIDE_COUNT];
        uint32_t n_threads;
        struct time_span when; /* to the bucket, within the window; all zeroes without a process or a wall clock */
        bool is_passing;       /* it came or went in the window */

        bool is_set_apart;
        enum cause cause;
        const char *host, *process, *cgroup; /* without a process, it is from the cgroup's vital signs */
        enum reason reason;
        const char *call;
        const char *const *functions; /* those that all of its stacks begin with, the innermost first */
        uint32_t n_functions;
        const struct site *queue; /* of the locks that are held meanwhile, the one with most waits; may be NULL */
        uint64_t queue_ns;        /* for all of those. It is part of the time */
};

struct waits {
        struct report report;
        struct sites sites;
        struct wait_vitals vitals[SIDE_COUNT];
        struct query earlier_query; /* without --diff, the baseline for the sites alone */
        struct profile earlier;

        ARRAY(struct wait_row) rows; /* each before those below it; those that are set apart are places alone */
        uint64_t waited_ns[SIDE_COUNT], set_apart_ns[SIDE_COUNT];
        struct comparison comparison; /* in shares of the waits that count, unless there is a baseline */
};

/* From the judged sites and the vital signs. */
int waits_make_rows(struct waits *waits);
/* Adds what the rows lack, ahead of the notes of any report. */
int waits_add_notes(struct waits *waits);
void waits_print(const struct waits *waits);
void waits_print_json(const struct waits *waits);

struct wording {
        const char *name, *words; /* for JSON, and for people */
};

extern const struct wording cause_wordings[CAUSE_COUNT], reason_wordings[REASON_COUNT];

struct wording sleeps_wording(enum profile_sleeps sleeps);

static inline struct change waits_change(const struct waits *waits, const uint64_t ns[static SIDE_COUNT])
{
        return comparison_judge(&waits->comparison, ns[SIDE_PROFILE], ns[SIDE_BASELINE]);
}

static inline bool row_is_leaf(const struct wait_row *row)
{
        return row->level == ROW_PLACE || (row->level == ROW_WAITER && !row->process);
}

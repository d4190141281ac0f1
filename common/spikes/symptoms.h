/* What the files on vital signs share. incidents.c has the overview. */
#pragma once

#include <math.h>
#include <perfrec/spikes.h>

/* Of a counter, in the unit of its kind. */
double vital_rate(enum symptom_kind kind, const struct vital_point *point);
/* Whether a size grew, or the available memory fell, by enough for a spike. */
bool change_is_notable(enum symptom_kind kind, double before_bytes, double after_bytes);

struct finding {
        struct symptom symptom;
        struct time_span ending; /* in which a process or cgroup ended, or empty */
        bool is_minor;           /* it is no spike by itself, but may explain one */
        bool is_taken;
};

struct findings {
        struct finding *items;
        size_t count, capacity;
};

/* These append. */
int counter_search(const struct timeline *timeline, const struct vital_series *series, struct findings *findings);
int level_search(const struct timeline *timeline, const struct vital_series *series, struct findings *findings);

/* So much of a spike's beginning is compared with as much before it. */
#define COMPARED_NS (30 * NS_PER_S)
/* Empty if too little of that was recorded. */
struct time_span usual_before(const struct timeline *timeline, const char *host, uint64_t time_ns);
/* Appends a symptom for who grew most in CPU use. If nobody grew, it is for who used the most. */
int spike_add_cpu_user(const struct timeline *timeline, struct spike *spike);

const struct time_spans *recorded_by(const struct timeline *timeline, const char *host);

static inline uint32_t end_of(const struct vital_point *point)
{
        return point->second + point->n_seconds;
}

static inline double length_s(struct time_span span)
{
        return (double)(span.until_ns - span.since_ns) / (double)NS_PER_S;
}

/* A process says more than its cgroup, and that more than the machine. */
static inline double subject_bonus(const struct subject *subject)
{
        return subject->pid > 0 ? 3 : *subject->cgroup ? 1.5 : 1;
}

static inline struct time_span span_of_seconds(const struct timeline *timeline, uint32_t first, uint32_t end)
{
        return (struct time_span){ timeline->start_ns + first * NS_PER_S, timeline->start_ns + end * NS_PER_S };
}

static inline double overlap_s(struct time_span a, struct time_span b)
{
        return (double)saturating_sub(MIN(a.until_ns, b.until_ns), MAX(a.since_ns, b.since_ns)) / (double)NS_PER_S;
}

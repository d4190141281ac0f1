/* What the search for symptoms and the rows of vital signs share. */
#pragma once

#include <math.h>
#include <perfrec/spikes.h>

/* Makes an amount comparable to seconds of CPU time. That of a rate is the rate times its seconds. */
double symptom_weight(enum symptom_kind kind, double amount);
/* Of a counter, in the unit of its kind. */
double vital_rate(enum symptom_kind kind, const struct vital_point *point);
bool growth_is_notable(double before_bytes, double after_bytes);

/* Whether the second is the first, or a part of it. */
bool subject_holds(const struct subject *whole, const struct subject *part);
const struct time_spans *recorded_by(const struct timeline *timeline, const char *host);

static inline bool symptom_is_pressure(enum symptom_kind kind)
{
        return kind == SYMPTOM_CPU_PRESSURE || kind == SYMPTOM_MEMORY_PRESSURE || kind == SYMPTOM_IO_PRESSURE;
}

static inline struct subject subject_of(const struct vital_series *series)
{
        return (struct subject){ series->host, series->cgroup, series->process, series->pid };
}

static inline struct time_span span_of_seconds(const struct timeline *timeline, uint32_t first, uint32_t end)
{
        return (struct time_span){ timeline->start_ns + first * NS_PER_S, timeline->start_ns + end * NS_PER_S };
}

static inline double overlap_s(struct time_span a, struct time_span b)
{
        return (double)saturating_sub(MIN(a.until_ns, b.until_ns), MAX(a.since_ns, b.since_ns)) / (double)NS_PER_S;
}

/* How the periods of one event are compared with those of a baseline. */
#pragma once

#include <perfrec/builds.h>

enum measure {
        MEASURE_PERCENT,
        MEASURE_CPUS, /* time in each second of the window; with sleeps, that is threads */
        MEASURE_PER_SECOND,
};

struct comparison {
        enum measure measure;
        const char *unit;
        double divisor[SIDE_COUNT]; /* makes a value in that unit of a period */
        double step[SIDE_COUNT];    /* the period that one sample usually has */
};

/* Without a baseline, the profile stands for both sides. Shares are taken if asked for, or if a side has no times.
 */
struct comparison comparison_make(const struct profile *profile, uint32_t event, const struct profile *baseline,
                                  uint32_t baseline_event, bool shares);

struct change {
        double value[SIDE_COUNT];
        bool within_noise; /* sampling alone makes so large a difference in more than one case of twenty */
};

struct change comparison_judge(const struct comparison *comparison, uint64_t period, uint64_t baseline_period);

/* What a weight in this event is, in each second of the window. */
const char *event_rate_unit(const struct profile_event *event);

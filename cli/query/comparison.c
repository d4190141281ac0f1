#include "query/comparison.h"

#include <math.h>

/* tree.js judges the frames of a page in the same way. */
#define NOISE_DEVIATIONS 2

const char *event_rate_unit(const struct profile_event *event)
{
        if (!event->nanoseconds)
                return event->bytes ? "bytes/s" : "events/s";
        return event->time == PROFILE_WALL      ? "threads"
               : event->time == PROFILE_OFF_CPU ? "threads waiting"
                                                : "CPUs";
}

struct comparison comparison_make(const struct profile *profile, uint32_t event, const struct profile *baseline,
                                  uint32_t baseline_event, bool shares)
{
        const struct profile *profiles[SIDE_COUNT] = { profile, baseline ?: profile };
        const struct profile_event *events[SIDE_COUNT] = {
                &profile->events.items[event],
                &profiles[SIDE_BASELINE]->events.items[baseline ? baseline_event : event]
        };
        struct comparison comparison = { .measure = MEASURE_PERCENT, .unit = "%" };

        if (!shares && profile->coverage.recorded_ns > 0 && profiles[SIDE_BASELINE]->coverage.recorded_ns > 0) {
                comparison.measure = events[SIDE_PROFILE]->nanoseconds ? MEASURE_CPUS : MEASURE_PER_SECOND;
                comparison.unit = event_rate_unit(events[SIDE_PROFILE]);
        }
        for (enum side side = 0; side < SIDE_COUNT; side++) {
                /* A baseline without samples is 0 in any unit. */
                const struct profile_event *sampled =
                        events[side]->period > 0 ? events[side] : events[SIDE_PROFILE];
                double period = (double)sampled->period, window_ns = (double)profiles[side]->coverage.recorded_ns;

                comparison.divisor[side] = comparison.measure == MEASURE_PERCENT ? period / 100
                                           : comparison.measure == MEASURE_CPUS  ? window_ns
                                                                                 : window_ns / (double)NS_PER_S;
                comparison.step[side] = sampled->sum_of_squares / period;
        }
        return comparison;
}

/* Samples are taken to be Poisson counts. Their variance is that of one rate on both sides, so a side that is too
 * short to have had a sample proves nothing. */
struct change comparison_judge(const struct comparison *comparison, uint64_t period, uint64_t baseline_period)
{
        const double *divisor = comparison->divisor, *step = comparison->step;
        double pooled =
                ((double)period + (double)baseline_period) / (divisor[SIDE_PROFILE] + divisor[SIDE_BASELINE]);
        double variance = pooled * (step[SIDE_PROFILE] / divisor[SIDE_PROFILE] +
                                    step[SIDE_BASELINE] / divisor[SIDE_BASELINE]);
        struct change change = { .value = { (double)period / divisor[SIDE_PROFILE],
                                            (double)baseline_period / divisor[SIDE_BASELINE] } };

        change.within_noise =
                fabs(change.value[SIDE_PROFILE] - change.value[SIDE_BASELINE]) <= NOISE_DEVIATIONS * sqrt(variance);
        return change;
}

/* Finds when a counter ran high. Unlike CPU use, pressure does harm at any time, so a stretch counts however usual
 * it is. A long one is then searched for bursts as CPU use is. */
#include "series.h"
#include "symptoms.h"

/* What a stretch has above the floor must be as much as the floor gives in this time. */
#define EXCESS_MIN_S 7.5
/* A lull of this length ends a stretch. For a long one it takes a tenth of that one's length more. */
#define LULL_S 10
#define LULL_MAX_S 300
/* Kills that follow each other sooner are one spike. */
#define KILLS_APART_S 60U
/* As if it were sampled at 100 Hz. */
#define ASSUMED_PERIOD_S 0.01

struct counter {
        const struct timeline *timeline;
        const struct vital_series *series;
        enum symptom_kind kind;
        struct findings *findings;
};

/* The range is one of points. */
static int add_finding(const struct counter *counter, struct range range, double before)
{
        const struct vital_point *points = counter->series->points.items;
        struct symptom symptom = { counter->kind, subject_of(counter->series),
                                   span_of_seconds(counter->timeline, points[range.first].second,
                                                   end_of(&points[range.end - 1])),
                                   .before = before };

        for (const struct vital_point *point = points + range.first; point < points + range.end; point++)
                symptom.value +=
                        counter->kind == SYMPTOM_OOM_KILL
                                ? (double)point->value
                                : vital_rate(counter->kind, point) * point->n_seconds / length_s(symptom.span);
        return symptom.value > 0 ? array_append(counter->findings, (struct finding){ .symptom = symptom }) : 0;
}

static int search_kills(const struct counter *counter)
{
        const struct vital_point *points = counter->series->points.items;
        uint32_t count = (uint32_t)counter->series->points.count;
        int r = 0;

        for (uint32_t first = 0, end = 1; r >= 0 && end <= count; end++)
                if (end == count || points[end].second >= end_of(&points[end - 1]) + KILLS_APART_S) {
                        r = add_finding(counter, (struct range){ first, end }, (double)NAN);
                        first = end;
                }
        return r;
}

struct bursts {
        uint32_t *positions;
        float *coarseness;
        double *sums, *scratch;
        struct stretches stretches;
};

static void bursts_done(struct bursts *bursts)
{
        free(bursts->positions);
        free(bursts->coarseness);
        free(bursts->sums);
        free(bursts->scratch);
        array_done(&bursts->stretches);
}

/* Each point counts as a second, and the floor as the least spike of CPU use. A burst must double the level. */
static int search_bursts(const struct counter *counter, struct range range)
{
        const struct vital_point *points = counter->series->points.items + range.first;
        uint32_t count = range_length(range);
        double scale = symptom_floor(counter->kind) / SPIKE_MIN_CPUS;
        _cleanup_(bursts_done) struct bursts bursts = { calloc(count, sizeof(uint32_t)),
                                                        calloc(count, sizeof(float)),
                                                        .sums = calloc(count + (size_t)1, sizeof(double)),
                                                        .scratch = calloc(count + (size_t)1, sizeof(double)) };

        if (!bursts.positions || !bursts.coarseness || !bursts.sums || !bursts.scratch)
                return -ENOMEM;
        for (uint32_t i = 0; i < count; i++) {
                bursts.positions[i] = i;
                bursts.coarseness[i] = 1;
                bursts.sums[i + 1] = bursts.sums[i] + vital_rate(counter->kind, &points[i]) / scale;
        }

        const struct series series = { count,          bursts.positions, bursts.sums,
                                       bursts.scratch, ASSUMED_PERIOD_S, bursts.coarseness };
        int r = series_search(&series, &bursts.stretches);
        ARRAY_FOREACH(stretch, &bursts.stretches) {
                double usual = series_mean(&series, stretch->measured.first, stretch->measured.end) - stretch->cpus;

                if (r >= 0 && stretch->cpus >= usual && range_length(stretch->range) < count / 2)
                        r = add_finding(counter,
                                        (struct range){ range.first + stretch->range.first,
                                                        range.first + stretch->range.end },
                                        usual * scale);
        }
        return r;
}

/* Sums what is above the floor, and takes off what is below. The stretch ends where that sum was highest. Returns
 * the point at which to go on. */
static uint32_t follow_stretch(const struct counter *counter, uint32_t first, struct range *ret)
{
        const struct vital_point *points = counter->series->points.items;
        double least = symptom_floor(counter->kind), sum_s = 0, best_s = EXCESS_MIN_S;
        uint32_t at = first;

        *ret = (struct range){ first, first };
        for (; at < counter->series->points.count; at++) {
                double lull_s = fmin(LULL_S + (points[at].second - points[first].second) / 10.0, LULL_MAX_S);

                sum_s -= at > first ? points[at].second - end_of(&points[at - 1]) : 0;
                if (at > first && (sum_s <= 0 || best_s - sum_s > lull_s))
                        break;
                sum_s += (vital_rate(counter->kind, &points[at]) / least - 1) * points[at].n_seconds;
                if (sum_s >= best_s) {
                        best_s = sum_s;
                        ret->end = at + 1;
                }
        }
        return at;
}

int counter_search(const struct timeline *timeline, const struct vital_series *series, struct findings *findings)
{
        const struct counter counter = { timeline, series, symptom_kind_of(series->vital), findings };
        struct range range;
        int r = 0;

        if (counter.kind == SYMPTOM_OOM_KILL)
                return search_kills(&counter);
        for (uint32_t at = 0; r >= 0 && at < series->points.count;) {
                at = follow_stretch(&counter, at, &range);
                if (range_length(range) > 0)
                        r = add_finding(&counter, range, (double)NAN);
                if (r >= 0 && range_length(range) > SHORT_RANGE_S)
                        r = search_bursts(&counter, range);
        }
        return r;
}

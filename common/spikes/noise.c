/* How far a series rises by chance. That is measured for each width of window, since a load that wanders is quiet
 * from one second to the next, and noisy from one minute to the next. */
#include "series.h"

#define PROBES_MAX 2048U
#define QUANTILE_PROBES_MAX 128U
/* As multiples of a typical rise and of a typical change. Normal noise passes the first once in five million tries.
 */
#define LIMIT_IN_RISES 4.1
#define LIMIT_IN_DEVIATIONS 3.8

static int compare_doubles(const void *left, const void *right)
{
        const double *a = left, *b = right;

        return (*a > *b) - (*a < *b);
}

static double value_at_rank(double *values, uint32_t count, uint32_t rank)
{
        qsort(values, count, sizeof(*values), compare_doubles);
        return values[rank];
}

static double root(const struct series *series, uint32_t first, uint32_t width)
{
        return root_of(series_mean(series, first, first + width));
}

/* Evenly spread, but not in step with a load that repeats. */
static uint32_t probe_position(uint32_t index, uint32_t n_probes, uint32_t n_positions)
{
        uint32_t first = (uint32_t)((uint64_t)index * n_positions / n_probes);

        return first + (index * UINT32_C(2654435761) >> 16) % (n_positions / n_probes);
}

/* A first estimate, from the changes between neighbouring windows. The largest may be those of spikes, so it looks
 * at a fifth from the top. */
static double limit_from_changes(const struct series *series, struct range range, uint32_t width)
{
        uint32_t n_positions = range_length(range) - 2 * width + 1, count = MIN(n_positions, QUANTILE_PROBES_MAX);
        double changes[QUANTILE_PROBES_MAX];

        for (uint32_t i = 0; i < count; i++) {
                uint32_t at = range.first + probe_position(i, count, n_positions);

                changes[i] = fabs(root(series, at + width, width) - root(series, at, width));
        }
        /* That is 1.28 deviations of normal noise. */
        return LIMIT_IN_DEVIATIONS * value_at_rank(changes, count, count * 4 / 5) / 1.28;
}

struct probe {
        double rise;
        double swing; /* of the roots around it, or 0 if that is too little for a spike */
};

static struct probe probe_at(const struct series *series, struct range range, uint32_t at, uint32_t width)
{
        uint32_t first = at - BASELINE_WIDTHS * width;
        double low = HUGE_VAL, high = 0;

        for (uint32_t window = first; window <= at + width; window += width) {
                double mean = series_mean(series, window, window + width);

                low = MIN(low, mean);
                high = MAX(high, mean);
        }

        uint32_t end = MIN(at + 4 * width, range.end);
        double excess_s = (series_mean(series, first, end) - low) * (end - first);
        return (struct probe){ root(series, at, width) - root(series, first, at - first),
                               excess_s < SPIKE_MIN_EXCESS_S ? 0 : root_of(high) - root_of(low) };
}

/* Rare requests, or a noisy part of the range, hardly show in a quantile. So the limit grows for as long as the
 * rises below it ask for more. Noise has rises of all sizes and takes it along, while spikes stand apart. */
static double raise_limit(const struct series *series, struct range range, uint32_t width, double limit)
{
        uint32_t n_positions = (uint32_t)saturating_sub(range_length(range) + 1, (BASELINE_WIDTHS + 2) * width);
        uint32_t n_probes = MIN(n_positions / MAX(width / 2, 1), PROBES_MAX), count = 0;
        struct probe probes[PROBES_MAX];

        for (uint32_t i = 0; i < n_probes; i++) {
                probes[count] = probe_at(
                        series, range,
                        range.first + BASELINE_WIDTHS * width + probe_position(i, n_probes, n_positions), width);
                count += probes[count].rise > 0;
        }
        for (;;) {
                double sum = 0, sum_of_squares = 0, n_quiet = 0;

                for (const struct probe *probe = probes; probe < probes + count; probe++)
                        if (probe->swing < limit) {
                                sum += probe->rise;
                                sum_of_squares += probe->rise * probe->rise;
                                n_quiet++;
                        }
                /* Large rises weigh more, so idle time does not dilute them. A few prove little. */
                double wanted = n_quiet < 4 ? 0 : LIMIT_IN_RISES * sum_of_squares / sum;
                if (wanted < 1.01 * limit)
                        return limit;
                limit = wanted;
        }
}

static double median_of(const struct series *series, struct range range)
{
        uint32_t count = MIN(range_length(range), QUANTILE_PROBES_MAX);
        double values[QUANTILE_PROBES_MAX];

        for (uint32_t i = 0; i < count; i++) {
                uint32_t at = range.first + probe_position(i, count, range_length(range));

                values[i] = series_mean(series, at, at + 1);
        }
        return value_at_rank(values, count, count / 2);
}

struct noise noise_measure(const struct series *series, struct range range)
{
        struct noise noise = { .median_cpus = median_of(series, range) };
        uint32_t length = range_length(range);
        /* The root of a count of samples has a deviation of a half. A thread that never sleeps has far less. */
        double limit = LIMIT_IN_DEVIATIONS * sqrt(series->period_s / 2) * (0.35 + 10.0 / length);

        if (length <= SHORT_RANGE_S) {
                noise_fit_levels(series, range, &noise);
                return noise;
        }
        for (uint32_t width = 1; noise.n_widths < N_WIDTHS && 8 * width <= length; width *= 2) {
                if (16 * width <= length)
                        limit = fmax(limit, limit_from_changes(series, range, width));
                limit = noise.limits[noise.n_widths++] = raise_limit(series, range, width, limit);
                /* No noise averages out faster than that of independent seconds. */
                limit *= M_SQRT1_2;
        }
        return noise;
}

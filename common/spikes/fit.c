/* The noise of a short range. One burst fills so much of it that no quantile is safe from it. So this fits a few
 * flat levels to the range, and what they leave over is the noise. */
#include "series.h"

#define JUMPS_MAX 16U
#define LIMIT_IN_DEVIATIONS 4.2
/* A few seconds can be steady by chance, so this much of the variance of random samples is always assumed. */
#define ASSUMED_SAMPLING_NOISE 0.45

struct fit {
        double distances; /* the sum of the squares of the roots' distances from their levels */
        double changes;   /* the same of their changes within a level */
        double last_level;
};

struct fitter {
        uint32_t count;
        double roots[SHORT_RANGE_S];
        struct fit best[SHORT_RANGE_S + 1]; /* of the seconds before each position, with the levels so far */
};

/* A jump may come in the middle of a second, which then fits anywhere between the two levels. */
static struct fit jump_to(const struct fitter *fitter, uint32_t second, double level)
{
        struct fit fit = fitter->best[second];
        double low = fmin(level, fit.last_level), high = fmax(level, fit.last_level), root = fitter->roots[second];

        fit.distances += pow(root - fmin(fmax(root, low), high), 2);
        return fit;
}

/* Makes each fit the best one with a level more. It needs only those before it, so it begins at the end. */
static void add_level(struct fitter *fitter, bool is_first)
{
        const double *roots = fitter->roots;

        for (uint32_t end = fitter->count; end > 0; end--) {
                double sum = 0, squares = 0, changes = 0;

                fitter->best[end].distances = HUGE_VAL;
                for (uint32_t first = end; first-- > 0;) {
                        sum += roots[first];
                        squares += pow(roots[first], 2);
                        changes += first + 1 < end ? pow(roots[first + 1] - roots[first], 2) : 0;
                        if (is_first != (first == 0))
                                continue;

                        double level = sum / (end - first);
                        struct fit before = is_first ? (struct fit){ 0 } : jump_to(fitter, first - 1, level);
                        struct fit fit = { before.distances + fmax(squares - sum * level, 0),
                                           before.changes + changes, level };
                        if (fit.distances < fitter->best[end].distances)
                                fitter->best[end] = fit;
                }
        }
}

/* The same sum for a moving average, which follows a load that merely wanders. */
static double distances_from_trend(const struct fitter *fitter)
{
        double trend = fitter->roots[0], distances = 0;

        for (uint32_t i = 1; i < fitter->count; i++) {
                distances += pow(fitter->roots[i] - trend, 2);
                trend = (trend + fitter->roots[i]) / 2;
        }
        return distances;
}

/* As in the Bayesian information criterion. Jumps that crowd the range cost more, since they are its noise. */
static double cost_of(uint32_t n_jumps, uint32_t count)
{
        return n_jumps * (1.7 * log(count) + 4 * fmax(n_jumps - 2.0, 0) / count);
}

/* Seconds that resemble their neighbours average out more slowly. */
static void set_limits(struct noise *noise, uint32_t count, struct fit fit, double variance)
{
        double correlation = fit.distances > 0 ? fmax(1 - fit.changes / (2 * fit.distances), 0) : 0;

        noise->n_widths = 0;
        for (uint32_t width = 1; 2 * width <= count; width *= 2) {
                double n_independent = fmax(width * (1 - correlation) / (1 + correlation), 1);

                noise->limits[noise->n_widths++] =
                        LIMIT_IN_DEVIATIONS * sqrt(variance * (1 + 1.0 / BASELINE_WIDTHS) / n_independent);
        }
}

void noise_fit_levels(const struct series *series, struct range range, struct noise *noise)
{
        struct fitter fitter = { .count = range_length(range) };
        const uint32_t count = fitter.count;
        const struct fit *whole = &fitter.best[count];
        double least = ASSUMED_SAMPLING_NOISE * series->period_s / 4, best_gain = 0;

        for (uint32_t i = 0; i < count; i++)
                fitter.roots[i] = root_of(series_mean(series, range.first + i, range.first + i + 1));
        add_level(&fitter, true);

        /* The gain is the logarithm of how much likelier the range is with the jumps than without. */
        double without = least + fmin(whole->distances, distances_from_trend(&fitter)) / (count - 1);
        double gain_max = (count - 1) * log(without / least) / 2;
        for (uint32_t n_jumps = 1;
             n_jumps <= JUMPS_MAX && 2 * n_jumps + 1 < count && gain_max - cost_of(n_jumps, count) > best_gain;
             n_jumps++) {
                add_level(&fitter, false);

                double variance = least + whole->distances / (count - 2 * n_jumps - 1);
                double gain = (count - 1) * log(without / variance) / 2 - cost_of(n_jumps, count);
                if (gain > best_gain) {
                        best_gain = gain;
                        set_limits(noise, count, *whole, variance);
                }
        }
}

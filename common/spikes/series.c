/* Walks along the series, and compares the latest seconds with the usual ones before them. Where they differ by
 * more than noise, it finds the whole stretch, searches that in the same way, and goes on behind it. */
#include "series.h"

#include <math.h>

#define DEPTH_MAX 16U
#define USUAL_MIN_S 3U
#define USUAL_S 30U
/* A longer dip is the new usual level, and so is a longer beginning. */
#define DIP_MAX_S 3600U
#define OPENING_BURST_MAX_S 30U

struct search {
        const struct series *series;
        struct stretches *stretches;
        struct range range;
        unsigned depth;
        struct noise noise;

        double *usual_sums; /* like the series' sums, but without the stretches that were found */
        uint32_t n_usual;
        uint32_t resumed;  /* where the last stretch ended */
        struct range calm; /* the latest usual seconds that were enough to compare with */
};

/* A rise or a fall. */
struct shift {
        struct range range;
        uint32_t width;
        double base, height; /* in CPUs; the height of a fall is negative */
        double variance;     /* of the CPU time in a second, as if seconds were independent */
};

static int search_range(const struct series *series, struct range range, unsigned depth,
                        struct stretches *stretches);

static double value_at(const struct series *series, uint32_t at)
{
        return series->sums[at + 1] - series->sums[at];
}

/* Half a CPU always counts. Less does only where it is much of the level. */
static bool is_high_enough(double cpus, double base)
{
        return cpus >= SPIKE_MIN_CPUS && cpus >= MIN(base / 4, 0.5);
}

/* Looks at the windows that end here. Wide ones need not be tried at each second. */
static bool find_shift(const struct search *search, uint32_t end, struct shift *ret)
{
        const double *sums = search->usual_sums + search->n_usual;

        for (uint32_t i = 0, width = 1; i < search->noise.n_widths; i++, width *= 2) {
                if (width > end - search->resumed || 2 * width > search->n_usual || (end & ((width - 1) / 2)) != 0)
                        return false;

                uint32_t n_before = MIN(BASELINE_WIDTHS * width, search->n_usual - width);
                double used = *sums - *(sums - width), used_before = *(sums - width) - *(sums - width - n_before);
                if (fabs(used * n_before - used_before * width) < SPIKE_MIN_EXCESS_S * n_before)
                        continue;

                double now = used / width, base = used_before / n_before;
                double limit = search->noise.limits[i] * (double)search->series->coarseness[end - 1];
                if (n_before < BASELINE_WIDTHS * width)
                        limit *= sqrt((1 + (double)width / n_before) / (1 + 1.0 / BASELINE_WIDTHS));
                if (fabs(sqrt(now) - sqrt(base)) < limit || !is_high_enough(fabs(now - base), MIN(now, base)))
                        continue;

                /* The limit is about five deviations, and a root changes by half as much as its square. */
                double variance = pow(limit / 5, 2) * 4 * MAX(now, base) * width;
                *ret = (struct shift){ { end - width, end }, width, base, now - base, variance };
                return true;
        }
        return false;
}

/* Positive if the second is nearer to the new level than to the old. */
static double score_at(const struct series *series, const struct shift *shift, uint32_t at)
{
        return (value_at(series, at) - shift->base - shift->height / 2) * copysign(1, shift->height);
}

static void find_start(const struct search *search, struct shift *shift)
{
        const struct series *series = search->series;
        uint32_t end = shift->range.end, n_ahead = MIN(shift->width, search->range.end - end);
        uint32_t n_back = MIN(MIN(3 * shift->width + 2, end - search->resumed), search->n_usual - 1);
        double sum = 0, best = -INFINITY;

        /* The window may hold only the beginning of it. */
        double ahead = n_ahead > 0 ? series_mean(series, end, end + n_ahead) - shift->base : 0;
        if (ahead / shift->height > 1)
                shift->height = ahead / shift->height > 2 ? 2 * shift->height : ahead;
        for (uint32_t at = end; at-- > end - n_back;)
                if ((sum += score_at(series, shift, at)) > best) {
                        best = sum;
                        shift->range.first = at;
                }
}

/* It ends where the sum of the scores is highest. A lull that is short for its length does not end it. */
static void find_end(const struct search *search, struct shift *shift)
{
        const struct series *series = search->series;
        uint32_t first = shift->range.first, at = first;
        uint32_t end = shift->height > 0 ? search->range.end : MIN(search->range.end, first + DIP_MAX_S);
        struct shift drifting = *shift;
        /* By so many CPU seconds, noise can pull the sum back. */
        double slack = 4 * shift->variance / fabs(shift->height), sum = 0, best = -INFINITY;

        for (; at < end; at++) {
                uint32_t length = at - first;

                /* After a long gap, the same load is another matter. */
                if (length > 0 && shift->height > 0 && series->seconds[at] - series->seconds[at - 1] > length + 3)
                        return;
                if (length > 0 && length % STEP_MEASURED_S == 0) {
                        double base = series_mean(series, at - STEP_MEASURED_S, at) - shift->height;

                        if (base >= 0 && fabs(base - drifting.base) < shift->height / 2)
                                drifting.base = base;
                }
                if ((sum += score_at(series, &drifting, at)) >= best) {
                        best = sum;
                        shift->range.end = at + 1;
                }
                if (best - sum > slack + fabs(shift->height) / 2 * (0.5 + MIN(length, 600) / 10.0))
                        return;
        }
        if (best - sum < slack / 2 && at - first >= 2 * shift->width)
                shift->range.end = end;
}

/* Without the seconds at its edges, which it may fill only in part. */
static struct range inside_of(const struct series *series, struct range range)
{
        if (range_length(range) < 3)
                return range;
        return (struct range){ range.first + 1, range.end - (range.end < series->count) };
}

/* Moves the start up to the top of a slope, so that the slope is not found again and again. */
static struct range past_slope(const struct series *series, struct range range, const struct shift *shift)
{
        uint32_t width = 2 * shift->width;

        while (range_length(range) >= 4 * width &&
               series_mean(series, range.first + width, range.first + 2 * width) >
                       series_mean(series, range.first, range.first + width) + shift->height / 8)
                range.first += width;
        return range;
}

/* The share of a second that a stretch of this height fills. */
static double share_at(const struct series *series, uint32_t at, double base, double cpus)
{
        return at < series->count ? fmin(fmax((value_at(series, at) - base) / cpus, 0), 1) : 0;
}

/* The stretches within it are the last of the list, from this index on. */
static double height_of(const struct search *search, struct range range, double base, size_t first_within)
{
        const struct series *series = search->series;
        struct range inside = inside_of(series, range);

        if (range_length(range) < 3)
                return fmax(value_at(series, range.first), value_at(series, range.end - 1)) - base;
        if (range.end == series->count)
                inside.end = MIN(inside.end, inside.first + STEP_MEASURED_S);

        double cpus = series_mean(series, inside.first, inside.end) - base;
        for (size_t i = first_within; i < search->stretches->count; i++) {
                const struct stretch *within = &search->stretches->items[i];

                cpus -= within->cpus *
                        fmax(fmin(within->until, inside.end) - fmax(within->since, inside.first), 0) /
                        range_length(inside);
        }
        return cpus;
}

static int add_stretch(struct search *search, const struct shift *shift, struct range range, double base,
                       size_t first_within)
{
        const struct series *series = search->series;
        double cpus = height_of(search, range, base, first_within);
        struct stretch stretch = {
                range,     search->calm, range.first,
                range.end, cpus,         sqrt(shift->variance / MIN(range_length(range), 2 * shift->width))
        };

        if (!is_high_enough(cpus, base))
                return 0;
        if (range.first > 0)
                stretch.since -= share_at(series, range.first - 1, base, cpus);
        stretch.since += 1 - share_at(series, range.first, base, cpus);
        stretch.until +=
                share_at(series, range.end, base, cpus) - (1 - share_at(series, range.end - 1, base, cpus));
        return cpus * (stretch.until - stretch.since) < SPIKE_MIN_EXCESS_S
                       ? 0
                       : array_append(search->stretches, stretch);
}

/* For a stretch at the very start, the usual time is that after it. */
static double take_calm_after(struct search *search, uint32_t end)
{
        end += end + 1 < search->range.end;
        search->calm = (struct range){ end, MIN(search->range.end, end + USUAL_MIN_S) };
        return series_mean(search->series, search->calm.first, search->calm.end);
}

static int take_rise(struct search *search, const struct shift *shift) // NOLINT(misc-no-recursion)
{
        const struct series *series = search->series;
        uint32_t first = shift->range.first, length = range_length(shift->range);
        size_t first_within = search->stretches->count;

        /* A level that was there almost from the start is the usual one. */
        if (range_length(search->range) - length < MIN(MAX(length / 5, USUAL_MIN_S), USUAL_S)) {
                search->n_usual = 0;
                search->resumed = first;
                return 0;
        }

        /* The last second before it may hold its beginning. */
        uint32_t n_usual = MAX(search->n_usual - 1, 1), count = MIN(n_usual, MAX(USUAL_S, 2 * shift->width));
        double base = (search->usual_sums[n_usual] - search->usual_sums[n_usual - count]) / count;
        if (first - search->resumed > (search->calm.end > 0 ? USUAL_MIN_S : 1))
                search->calm = (struct range){ first - 1 - MIN(first - 1 - search->resumed, USUAL_S), first - 1 };
        else if (search->calm.end == 0)
                base = fmin(base, take_calm_after(search, shift->range.end));

        /* The first second after it may hold its end. */
        search->resumed = MIN(shift->range.end + 1, search->range.end);
        return search_range(series, past_slope(series, inside_of(series, shift->range), shift), search->depth + 1,
                            search->stretches)
                       ?: add_stretch(search, shift, shift->range, base, first_within);
}

/* The end of a dip, as in a restart, is no rise. Any other fall sets a new usual level. */
static int take_fall(struct search *search, const struct shift *shift) // NOLINT(misc-no-recursion)
{
        const struct series *series = search->series;
        struct range before = { search->resumed, shift->range.first };
        bool was_usual = search->noise.median_cpus > shift->base + shift->height / 2;

        if (shift->range.end < search->range.end && range_length(shift->range) < DIP_MAX_S &&
            (was_usual || range_length(shift->range) <= search->n_usual)) {
                search->resumed = shift->range.end;
                return search_range(series, inside_of(series, shift->range), search->depth + 1, search->stretches);
        }

        search->n_usual = 0;
        search->resumed = before.end;
        if (search->depth > 0 || before.first > 0 || was_usual ||
            before.end > MIN(OPENING_BURST_MAX_S, (series->count + 3) / 4))
                return 0;
        return add_stretch(search, shift, before, take_calm_after(search, before.end), search->stretches->count);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int search_range(const struct series *series, struct range range, unsigned depth,
                        struct stretches *stretches)
{
        if (depth > DEPTH_MAX || range_length(range) <= USUAL_MIN_S ||
            series->sums[range.end] - series->sums[range.first] < SPIKE_MIN_EXCESS_S)
                return 0;

        /* An outer search has used only the scratch before this range. */
        struct search search = { series,
                                 stretches,
                                 range,
                                 depth,
                                 noise_measure(series, range),
                                 .usual_sums = series->scratch + range.first,
                                 .resumed = range.first };
        struct shift shift;
        int r = 0;

        for (uint32_t at = range.first; r >= 0 && at < range.end;) {
                search.usual_sums[search.n_usual + 1] = search.usual_sums[search.n_usual] + value_at(series, at++);
                search.n_usual++;
                if (!find_shift(&search, at, &shift))
                        continue;

                find_start(&search, &shift);
                find_end(&search, &shift);
                search.n_usual -= at - shift.range.first;
                r = shift.height > 0 ? take_rise(&search, &shift) : take_fall(&search, &shift);
                at = search.resumed;
        }
        return r;
}

int series_search(const struct series *series, struct stretches *stretches)
{
        series->scratch[0] = 0;
        return search_range(series, (struct range){ 0, series->count }, 0, stretches);
}

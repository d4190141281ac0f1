/* Walks along the series, and compares the latest seconds with the usual ones before them. Where they differ by
 * more than noise, it finds the whole stretch, searches that in the same way, and goes on behind it. */
#include "series.h"

#define DEPTH_MAX 16U
/* A window may hold only a part of a spike. */
#define WINDOW_MIN_EXCESS_S (SPIKE_MIN_EXCESS_S * 2 / 3)
#define USUAL_MIN_S 3U
#define USUAL_S 30U
/* Drift changes a level little in this time. */
#define LEVEL_S 300U
/* A longer dip is the new usual level. */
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
                if (fabs(used * n_before - used_before * width) < WINDOW_MIN_EXCESS_S * n_before)
                        continue;

                double now = used / width, base = used_before / n_before;
                double limit = search->noise.limits[i] * (double)search->series->coarseness[end - 1];
                if (n_before < BASELINE_WIDTHS * width)
                        limit *= sqrt((1 + (double)width / n_before) / (1 + 1.0 / BASELINE_WIDTHS));
                if (fabs(root_of(now) - root_of(base)) < limit || !is_high_enough(fabs(now - base), MIN(now, base)))
                        continue;

                /* The limit is about five deviations, and a root changes by half as much as its square. */
                double variance = pow(limit / 5, 2) * 4 * (MAX(now, base) + ROOT_OFFSET_CPUS) * width;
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
        double sum = 0, best = -HUGE_VAL;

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
        double slack = 4 * shift->variance / fabs(shift->height), sum = 0, best = -HUGE_VAL;

        for (; at < end; at++) {
                uint32_t length = at - first;

                /* After a long gap, the same load is another matter. */
                if (length > 0 && shift->height > 0 && series->seconds[at] - series->seconds[at - 1] > length + 3)
                        return;
                if (length > 0 && length % LEVEL_S == 0) {
                        double base = series_mean(series, at - LEVEL_S, at) - shift->height;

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

/* Whether there is a second before this position, with no gap between. */
static bool is_joined(const struct series *series, uint32_t at)
{
        return at > 0 && at < series->count && series->seconds[at] == series->seconds[at - 1] + 1;
}

/* The share of a second that a stretch of this height fills. */
static double share_at(const struct series *series, uint32_t at, double base, double cpus)
{
        return fmin(fmax((value_at(series, at) - base) / cpus, 0), 1);
}

/* The stretches within it are the last of the list, from this index on. */
static double height_of(const struct search *search, struct range measured, double base, size_t first_within)
{
        double cpus = series_mean(search->series, measured.first, measured.end) - base;

        for (size_t i = first_within; i < search->stretches->count; i++) {
                const struct stretch *within = &search->stretches->items[i];
                double overlap = fmin(within->until, measured.end) - fmax(within->since, measured.first);

                cpus -= within->cpus * fmax(overlap, 0) / range_length(measured);
        }
        return cpus;
}

/* The usual level drifts, so a step or a long plateau is measured at its beginning. */
static struct range measured_of(const struct series *series, const struct shift *shift, struct range range)
{
        if (range_length(range) < 3) {
                uint32_t fullest = value_at(series, range.first) > value_at(series, range.end - 1) ? range.first
                                                                                                   : range.end - 1;

                return (struct range){ fullest, fullest + 1 };
        }
        if (range.end < series->count && range_length(range) < 6 * LEVEL_S)
                return inside_of(series, range);
        range = past_slope(series, inside_of(series, range), shift);
        return (struct range){ range.first, MIN(range.end, range.first + LEVEL_S) };
}

static int add_stretch(struct search *search, const struct shift *shift, struct range range, double base,
                       size_t first_within)
{
        const struct series *series = search->series;
        struct range measured = measured_of(series, shift, range);
        double cpus = height_of(search, measured, base, first_within);

        if (!is_high_enough(cpus, base))
                return 0;

        double since = range.first + 1 - share_at(series, range.first, base, cpus);
        double until = range.end - 1 + share_at(series, range.end - 1, base, cpus);
        since -= is_joined(series, range.first) ? share_at(series, range.first - 1, base, cpus) : 0;
        until += is_joined(series, range.end) ? share_at(series, range.end, base, cpus) : 0;
        if (cpus * (until - since) < SPIKE_MIN_EXCESS_S)
                return 0;
        return array_append(search->stretches,
                            (struct stretch){ range, measured, search->calm, since, until, cpus,
                                              sqrt(shift->variance / MIN(range_length(range), 2 * shift->width)) });
}

/* The last second before a shift may hold its beginning. */
static void note_calm(struct search *search, uint32_t first)
{
        if (first - search->resumed > (search->calm.end > 0 ? USUAL_MIN_S : 1))
                search->calm = (struct range){ first - 1 - MIN(first - 1 - search->resumed, USUAL_S), first - 1 };
}

/* For a stretch at the very start, the usual time is that after it. */
static double take_calm_after(struct search *search, uint32_t end)
{
        uint32_t first = MIN(end + 1, search->range.end - 1);

        search->calm = (struct range){ first, MIN(search->range.end, first + USUAL_MIN_S) };
        return series_mean(search->series, search->calm.first, search->calm.end);
}

static void start_anew(struct search *search, uint32_t at)
{
        search->n_usual = 0;
        search->resumed = at;
        search->calm = (struct range){ 0 };
}

static int take_rise(struct search *search, const struct shift *shift) // NOLINT(misc-no-recursion)
{
        const struct series *series = search->series;
        uint32_t first = shift->range.first, length = range_length(shift->range);
        size_t first_within = search->stretches->count;

        /* A level that fills almost all of the range is the usual one. */
        if (MAX(first - search->range.first, search->range.end - shift->range.end) <
            MIN(MAX(length / 20, USUAL_MIN_S), USUAL_S / 3)) {
                start_anew(search, first);
                return 0;
        }

        uint32_t n_usual = MAX(search->n_usual - 1, 1), count = MIN(n_usual, MAX(USUAL_S, 2 * shift->width));
        double base = (search->usual_sums[n_usual] - search->usual_sums[n_usual - count]) / count;
        if (search->calm.end == 0 && shift->range.end == search->range.end)
                search->calm = (struct range){ first - 1, first };
        else if (search->calm.end == 0)
                base = fmin(base, take_calm_after(search, shift->range.end));

        /* The first second after it may hold its end. */
        search->resumed = MIN(shift->range.end + is_joined(series, shift->range.end), search->range.end);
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

        start_anew(search, before.end);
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
                note_calm(&search, shift.range.first);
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

/* Makes one list of the spikes of each host:
 *
 * - rows.c sorts the timeline into a row of seconds for each program, and one for their total;
 * - noise.c, or fit.c for a short row, measures how far a row rises by chance;
 * - series.c finds the stretches that rise further;
 * - growth.c says which tasks grew in a stretch;
 * - this file drops the stretches that only repeat others.
 *
 * The constants that say what noise is were chosen by trials. test-spike-trials shows what a change does. */
#include "growth.h"

#include <math.h>
#include <perfrec/spikes.h>

/* Files meet with a seam. */
#define WHOLE_SECOND 0.98F
/* The coarseness of a lowered rate fades slowly, since its seconds stay in the windows. */
#define COARSENESS_KEPT 0.995
/* Small jobs of several programs meet by chance. */
#define TOTAL_MIN_EXCESS_S (2 * SPIKE_MIN_EXCESS_S)
#define LONG_S 10U
#define BUILD_PROCESSES_MIN 8U

struct candidate {
        struct stretch stretch;
        uint32_t row;
        struct growth growth;
        double explained_s; /* of one in the total: by those of single programs */
        bool is_dropped;
};

/* The arrays are as long as the timeline, and serve one host after the other. */
struct finder {
        const struct timeline *timeline;
        struct rows rows;
        struct growth_meter meter;

        uint32_t *seconds;
        float *recorded, *coarseness;
        double *sums, *scratch;
        struct series series;
        struct stretches stretches;
        ARRAY(struct candidate) candidates;
        struct spikes spikes;
};

static void finder_done(struct finder *finder)
{
        rows_done(&finder->rows);
        growth_meter_done(&finder->meter);
        free(finder->seconds);
        free(finder->recorded);
        free(finder->coarseness);
        free(finder->sums);
        free(finder->scratch);
        array_done(&finder->stretches);
        array_done(&finder->candidates);
        spikes_done(&finder->spikes);
}

static void add_recorded(struct finder *finder, const struct time_spans *spans, float weight, struct range *extent)
{
        const struct timeline *timeline = finder->timeline;

        ARRAY_FOREACH(span, spans) {
                uint64_t since_ns = saturating_sub(span->since_ns, timeline->start_ns);
                uint64_t until_ns =
                        MIN(saturating_sub(span->until_ns, timeline->start_ns), timeline->n_seconds * NS_PER_S);

                for (uint64_t next_ns; since_ns < until_ns; since_ns = next_ns) {
                        uint32_t second = (uint32_t)(since_ns / NS_PER_S);

                        next_ns = MIN((second + 1) * NS_PER_S, until_ns);
                        finder->recorded[second] += weight * (float)(next_ns - since_ns) / (float)NS_PER_S;
                        *extent = (struct range){ MIN(extent->first, second), MAX(extent->end, second + 1) };
                }
        }
}

/* Only seconds that were recorded wholly, and once, are searched. If machines share a name, those that all of them
 * recorded. */
static uint32_t list_seconds(struct finder *finder, const struct host *host)
{
        struct range extent = { UINT32_MAX, 0 };
        uint32_t count = 0;
        float most = 1;

        ARRAY_FOREACH(machine, &finder->timeline->coverage.machines)
                if (streq(machine->host, host->name)) {
                        add_recorded(finder, &machine->spans, 1, &extent);
                        add_recorded(finder, &machine->repeated, -1, &extent);
                }
        for (uint32_t second = extent.first; second < extent.end; second++)
                most = MAX(most, finder->recorded[second]);
        for (uint32_t second = extent.first; second < extent.end; second++) {
                if (finder->recorded[second] > most - 1 + WHOLE_SECOND)
                        finder->seconds[count++] = second;
                finder->recorded[second] = 0;
        }
        return count;
}

static void measure_sampling(struct finder *finder, const struct host *host)
{
        const struct point *total = finder->rows.points + host->total.first, *end = total + host->total.count;
        const struct point *samples = finder->rows.points + host->sampling.first;
        double period_us = (double)host->cpu_us / (double)MAX(host->samples, 1), coarseness = 1;

        finder->series.period_s = period_us / US_PER_S;
        for (uint32_t at = 0; at < finder->series.count; at++) {
                coarseness = MAX(coarseness * COARSENESS_KEPT, 1);
                for (; total < end && total->second <= finder->seconds[at]; total++, samples++)
                        if (samples->amount > 0)
                                coarseness = fmax(coarseness, sqrt(total->amount / period_us / samples->amount));
                finder->coarseness[at] = (float)coarseness;
        }
}

static int search_row(struct finder *finder, uint32_t index, struct row row)
{
        const struct point *point = finder->rows.points + row.first, *end = point + row.count;
        int64_t sum_us = 0;

        for (uint32_t at = 0; at < finder->series.count; at++) {
                for (; point < end && point->second <= finder->seconds[at]; point++)
                        sum_us += point->second == finder->seconds[at] ? point->amount : 0;
                finder->sums[at + 1] = (double)sum_us * (1 / US_PER_S);
        }
        finder->stretches.count = 0;

        int r = series_search(&finder->series, &finder->stretches);
        ARRAY_FOREACH(stretch, &finder->stretches)
                r = r ?: array_append(&finder->candidates, (struct candidate){ *stretch, .row = index });
        return r;
}

static double length_of(const struct candidate *candidate)
{
        return candidate->stretch.until - candidate->stretch.since;
}

/* A process that takes over from another adds only the difference. */
static void deduct_handover(struct candidate *candidate)
{
        double cpus = candidate->stretch.cpus - candidate->growth.handed_over_cpus;

        candidate->is_dropped |= cpus < MAX(SPIKE_MIN_CPUS, candidate->stretch.cpus / 5);
        candidate->stretch.cpus = cpus;
}

/* A program's row has less noise, so the total counts only where it has clearly more. */
static double sure_cpus(const struct candidate *candidate)
{
        const struct stretch *stretch = &candidate->stretch;

        return stretch->cpus - (candidate->row == ROW_TOTAL ? fmax(stretch->cpus / 5, 3 * stretch->noise_cpus) : 0);
}

static bool lies_within(const struct candidate *part, const struct candidate *whole)
{
        return part->stretch.since > whole->stretch.since - 1 && part->stretch.until < whole->stretch.until + 1;
}

/* The total joins the bursts of programs that follow each other closely. */
static void explain_total(struct candidate *total, const struct candidate *part)
{
        if (total->row != ROW_TOTAL || part->row == ROW_TOTAL || !lies_within(part, total) ||
            part->stretch.cpus < sure_cpus(total) || length_of(total) > 3 * LONG_S)
                return;
        total->explained_s += length_of(part);
        total->is_dropped |= total->explained_s > 0.65 * length_of(total);
}

static const struct profile_task *task_of(const struct finder *finder, const struct candidate *candidate)
{
        return &finder->timeline->tasks.items[candidate->growth.task];
}

/* Whether the total and a program show the same. */
static bool are_alike(const struct finder *finder, const struct candidate *a, const struct candidate *b)
{
        const struct stretch *x = &a->stretch, *y = &b->stretch;
        double overlap = fmin(x->until, y->until) - fmax(x->since, y->since);
        double longer = fmax(length_of(a), length_of(b)), shorter = fmin(length_of(a), length_of(b));

        if ((a->row == ROW_TOTAL) == (b->row == ROW_TOTAL) || overlap < shorter / 2)
                return false;
        /* The total is noisier, and may have the same growth with other edges. */
        if (task_of(finder, a)->process == task_of(finder, b)->process && overlap > longer / 3)
                return true;
        return fmax(fabs(x->since - y->since), fabs(x->until - y->until)) < 2 + fmin(shorter / 8, 10);
}

/* As the linker is of a build. */
static bool is_part_of(const struct finder *finder, const struct candidate *part, const struct candidate *whole)
{
        return whole->growth.n_processes > BUILD_PROCESSES_MIN + 2 * whole->stretch.cpus &&
               whole->stretch.range.end < finder->series.count && lies_within(part, whole) &&
               part->stretch.cpus < whole->stretch.cpus &&
               task_of(finder, part)->cgroup == task_of(finder, whole)->cgroup;
}

static int compare_starts(const void *left, const void *right)
{
        const struct candidate *a = left, *b = right;

        return (a->stretch.since > b->stretch.since) - (a->stretch.since < b->stretch.since)
                       ?: (a->row > b->row) - (a->row < b->row);
}

static void drop_repeats(struct finder *finder)
{
        struct candidate *end = finder->candidates.items + finder->candidates.count;

        array_sort(&finder->candidates, compare_starts);
        ARRAY_FOREACH(a, &finder->candidates)
                for (struct candidate *b = a + 1; !a->is_dropped && b < end && b->stretch.since < a->stretch.until;
                     b++)
                        if (!b->is_dropped) {
                                explain_total(a, b);
                                explain_total(b, a);
                        }
        ARRAY_FOREACH(a, &finder->candidates)
                for (struct candidate *b = a + 1; !a->is_dropped && b < end && b->stretch.since < a->stretch.until;
                     b++) {
                        if (b->is_dropped)
                                continue;
                        if (are_alike(finder, a, b))
                                (sure_cpus(a) * length_of(a) < sure_cpus(b) * length_of(b) ? a : b)->is_dropped =
                                        true;
                        else if (is_part_of(finder, b, a))
                                b->is_dropped = true;
                        else
                                a->is_dropped = is_part_of(finder, a, b);
                }
}

/* A fraction before a gap counts from the second's start, and as an end it does not reach across the gap. */
static uint64_t time_at(const struct finder *finder, double position, bool is_end)
{
        double whole = fmin(is_end ? ceil(position) - 1 : floor(position), finder->series.count - 1);

        return finder->timeline->start_ns + finder->seconds[(uint32_t)whole] * NS_PER_S +
               (uint64_t)llround((position - whole) * 100) * 10 * NS_PER_MS;
}

static struct time_span span_at(const struct finder *finder, double since, double until)
{
        return (struct time_span){ time_at(finder, since, false), time_at(finder, until, true) };
}

static int add_spike(struct finder *finder, const struct candidate *candidate)
{
        const struct stretch *stretch = &candidate->stretch;
        const struct growth *growth = &candidate->growth;
        bool is_shared = candidate->row == ROW_TOTAL && growth->cpus < 0.85 * stretch->cpus;

        return array_append(
                &finder->spikes,
                (struct spike){
                        .span = span_at(finder, stretch->since, stretch->until),
                        .usual = span_at(finder, stretch->usual.first, stretch->usual.end),
                        .typical = span_at(finder, fmax(growth->typical.first, stretch->since),
                                           fmin(growth->typical.end, stretch->until)),
                        .is_step = stretch->range.end == finder->series.count,
                        .cpus = stretch->cpus,
                        .excess_ns = (uint64_t)(stretch->cpus * length_of(candidate) * (double)NS_PER_S),
                        .task = growth->task,
                        .predecessor = growth->predecessor,
                        .n_processes = growth->n_processes,
                        .process_cpus = is_shared ? growth->cpus : stretch->cpus,
                        .runner_up = is_shared ? growth->runner_up : growth->task,
                });
}

static int find_on_host(struct finder *finder, uint32_t index)
{
        const struct host *host = &finder->rows.hosts.items[index];

        finder->series.count = list_seconds(finder, host);
        finder->candidates.count = 0;
        measure_sampling(finder, host);

        int r = search_row(finder, ROW_TOTAL, host->total);
        for (uint32_t row = host->first_row; r >= 0 && row < host->first_row + host->n_rows; row++)
                r = search_row(finder, row, finder->rows.rows.items[row]);
        growth_unmark_all(&finder->meter, &finder->series);
        ARRAY_FOREACH(candidate, &finder->candidates)
                growth_mark(&finder->meter, &finder->series, &candidate->stretch);
        ARRAY_FOREACH(candidate, &finder->candidates) {
                candidate->growth =
                        growth_measure(&finder->meter, index, candidate->row, &finder->series, &candidate->stretch);
                candidate->is_dropped = candidate->growth.n_processes == 0 ||
                                        (candidate->row == ROW_TOTAL &&
                                         candidate->stretch.cpus * length_of(candidate) < TOTAL_MIN_EXCESS_S);
                if (range_length(candidate->stretch.range) >= LONG_S ||
                    candidate->stretch.range.end == finder->series.count || candidate->stretch.range.first == 0)
                        deduct_handover(candidate);
        }
        drop_repeats(finder);
        ARRAY_FOREACH(candidate, &finder->candidates)
                if (r >= 0 && !candidate->is_dropped)
                        r = add_spike(finder, candidate);
        return r;
}

static int compare_spikes(const void *left, const void *right)
{
        const struct spike *a = left, *b = right;

        return (a->excess_ns < b->excess_ns) - (a->excess_ns > b->excess_ns) ?: (a->span.since_ns > b->span.since_ns) - (a->span.since_ns < b->span.since_ns) ?: (a->task > b->task) - (a->task < b->task);
}

static int finder_init(struct finder *finder)
{
        size_t count = finder->timeline->n_seconds + (size_t)1;

        finder->series = (struct series){
                .seconds = finder->seconds = calloc(count, sizeof(uint32_t)),
                .sums = finder->sums = calloc(count, sizeof(double)),
                .scratch = finder->scratch = calloc(count, sizeof(double)),
                .coarseness = finder->coarseness = calloc(count, sizeof(float)),
        };
        finder->recorded = calloc(count, sizeof(float));
        if (!finder->seconds || !finder->scratch || !finder->coarseness || !finder->recorded || !finder->sums)
                return -ENOMEM;
        return rows_build(finder->timeline, &finder->rows)
                       ?: growth_meter_init(&finder->meter, finder->timeline, &finder->rows);
}

int spikes_find(const struct timeline *timeline, struct spikes *ret)
{
        _cleanup_(finder_done) struct finder finder = { .timeline = timeline };

        int r = timeline->cells.count > 0 ? finder_init(&finder) : 0;
        for (uint32_t host = 0; r >= 0 && host < finder.rows.hosts.count; host++)
                r = find_on_host(&finder, host);
        if (r < 0)
                return r;

        array_sort(&finder.spikes, compare_spikes);
        *ret = TAKE_STRUCT(finder.spikes);
        return 0;
}

void spikes_done(struct spikes *spikes)
{
        ARRAY_FOREACH(spike, spikes) {
                array_done(&spike->symptoms);
                strings_done(&spike->stack);
                free(spike->build_change);
        }
        array_done(spikes);
}

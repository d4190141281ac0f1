/* Sums a timeline's cells into columns and groups. */
#include "timeline/timeline.h"

#include <perfrec/file.h>
#include <perfrec/interner.h>

#define DAY_S 86400U
/* The groups of so many spikes are shown, however small they are in the whole window. */
#define SPIKES_WITH_GROUP 3U

struct sum {
        uint64_t cpu_us;
        uint32_t number; /* of its name */
        bool has_spike;
};

struct sorter {
        struct interner names;
        ARRAY(struct sum) sums;
        uint32_t *numbers; /* by task */
        uint8_t *places;   /* in the chart, by number */
};

static void sorter_done(struct sorter *sorter)
{
        interner_done(&sorter->names);
        array_done(&sorter->sums);
        free(sorter->numbers);
        free(sorter->places);
}

uint32_t round_step_s(uint32_t min_s, uint32_t multiple_of_s)
{
        static const uint32_t steps_s[] = { 1,   2,   3,   5,    10,   15,   20,   30,    60,    120,   180,
                                            300, 600, 900, 1200, 1800, 3600, 7200, 10800, 14400, 21600, 43200 };

        for (size_t i = 0; i < ELEMENTSOF(steps_s); i++)
                if (steps_s[i] >= min_s && steps_s[i] % multiple_of_s == 0)
                        return steps_s[i];
        return ALIGN_TO(min_s, MAX(DAY_S, multiple_of_s));
}

int64_t local_seconds(const struct timeline *timeline, uint64_t time_ns)
{
        time_t time = (time_t)(time_ns / NS_PER_S);
        struct tm fields = { 0 };

        if (timeline->coverage.lacks_wall_clock)
                return time - (time_t)(timeline->start_ns / NS_PER_S);
        localtime_r(&time, &fields);
        return time + fields.tm_gmtoff;
}

static void choose_columns(const struct timeline *timeline, uint32_t columns_max, struct chart *chart)
{
        uint64_t local_s = (uint64_t)MAX(local_seconds(timeline, timeline->start_ns), 0);

        do {
                chart->step_s = round_step_s(chart->step_s + 1, 1);

                uint32_t n_before =
                        (uint32_t)MIN(local_s % MIN(chart->step_s, DAY_S), timeline->start_ns / NS_PER_S);
                chart->start_ns = timeline->start_ns - n_before * NS_PER_S;
                chart->n_columns = (n_before + timeline->n_seconds + chart->step_s - 1) / chart->step_s;
        } while (chart->n_columns > columns_max);
}

static int number_group(const struct overview *overview, struct sorter *sorter, const struct profile_task *task,
                        uint32_t *ret)
{
        struct grouping grouping = overview->grouping;
        char parts[GROUP_KEYS_MAX][PATH_MAX];
        const char *name = group_of_task(grouping.keys[0], task, parts[0]);
        bool needs_host = grouping_has(grouping, GROUP_PID) && !grouping_has(grouping, GROUP_HOST) &&
                          overview->timeline.coverage.machines.count > 1;
        const char *second = grouping_count(grouping) > 1 ? group_of_task(grouping.keys[1], task, parts[1]) : NULL;
        char whole[3 * PATH_MAX];

        snprintf(whole, sizeof(whole), "%s%s%s%s%s", *name ? name : "[none]", second ? " / " : "",
                 !second   ? ""
                 : *second ? second
                           : "[none]",
                 needs_host ? " on " : "", needs_host ? task->host : "");
        int r = interner_add(&sorter->names, whole, strlen(whole) + 1, ret);
        return r > 0 ? array_append(&sorter->sums, (struct sum){ .number = *ret }) : r;
}

static int compare_sizes(const void *left, const void *right)
{
        const struct sum *a = left, *b = right;

        return (a->cpu_us < b->cpu_us) - (a->cpu_us > b->cpu_us)
                       ?: (a->number > b->number) - (a->number < b->number);
}

static int sum_groups(const struct overview *overview, const struct timeline *timeline, struct sorter *sorter)
{
        uint32_t number;

        sorter->numbers = calloc(timeline->tasks.count + 1, sizeof(*sorter->numbers));
        if (!sorter->numbers)
                return -ENOMEM;
        for (size_t i = 0; i < timeline->tasks.count; i++)
                if (number_group(overview, sorter, &timeline->tasks.items[i], &sorter->numbers[i]) < 0)
                        return -ENOMEM;
        ARRAY_FOREACH(cell, &timeline->cells)
                sorter->sums.items[sorter->numbers[cell->task]].cpu_us += cell->cpu_us;
        for (size_t i = 0; i < MIN(overview->n_shown, SPIKES_WITH_GROUP); i++) {
                if (!spike_has_cpu(&overview->spikes.items[i]))
                        continue;
                if (number_group(overview, sorter, &overview->timeline.tasks.items[overview->spikes.items[i].task],
                                 &number) < 0)
                        return -ENOMEM;
                sorter->sums.items[number].has_spike = true;
        }
        array_sort(&sorter->sums, compare_sizes);
        return 0;
}

static int choose_groups(struct sorter *sorter, struct chart *chart)
{
        size_t n_free = CHART_GROUPS_MAX, n_bytes;
        bool has_others = false;

        sorter->places = malloc(sorter->sums.count + 1);
        if (!sorter->places)
                return -ENOMEM;
        ARRAY_FOREACH(sum, &sorter->sums)
                n_free -= sum->has_spike;
        ARRAY_FOREACH(sum, &sorter->sums) {
                sorter->places[sum->number] = CHART_GROUPS_MAX;
                if (sum->cpu_us == 0 || (!sum->has_spike && n_free == 0)) {
                        has_others |= sum->cpu_us > 0;
                        continue;
                }
                n_free -= !sum->has_spike;
                sorter->places[sum->number] = (uint8_t)chart->n_groups;
                chart->groups[chart->n_groups].name = strdup(interner_key(&sorter->names, sum->number, &n_bytes));
                if (!chart->groups[chart->n_groups++].name)
                        return -ENOMEM;
        }
        chart->n_groups += has_others;
        for (size_t i = 0; i < chart->n_groups; i++)
                if (!(chart->groups[i].load = calloc(chart->n_columns + 1, sizeof(double))))
                        return -ENOMEM;
        return 0;
}

static void fill_columns(const struct timeline *timeline, const struct sorter *sorter, struct chart *chart)
{
        uint64_t step_ns = chart->step_s * NS_PER_S;
        uint32_t n_before = (uint32_t)((timeline->start_ns - chart->start_ns) / NS_PER_S);
        uint64_t whole_ns = time_spans_within_ns(&timeline->coverage.spans, (struct time_span){ 0, TIME_NEVER });
        const struct timeline_cell *cell = timeline->cells.items;
        size_t n_left = timeline->cells.count;

        for (uint32_t column = 0; column < chart->n_columns; column++) {
                uint64_t since_ns = chart->start_ns + column * step_ns;
                double recorded_ns = (double)time_spans_within_ns(
                        &timeline->coverage.spans, (struct time_span){ since_ns, since_ns + step_ns });
                uint64_t used_us[ELEMENTSOF(chart->groups)] = { 0 };

                for (; n_left > 0 && n_before + cell->second < (column + 1) * chart->step_s; cell++, n_left--)
                        used_us[sorter->places[sorter->numbers[cell->task]]] += cell->cpu_us;
                chart->recorded[column] = recorded_ns / (double)step_ns;
                for (struct chart_group *group = chart->groups; group < chart->groups + chart->n_groups; group++) {
                        double used_ns = (double)used_us[group->name ? group - chart->groups : CHART_GROUPS_MAX] *
                                         (double)NS_PER_US;

                        /* One sample would make a tower of a sliver of a second. */
                        group->load[column] = used_ns / MAX(recorded_ns, (double)NS_PER_S / 5);
                        group->cpus += used_ns / (double)MAX(whole_ns, 1);
                        chart->cpus += used_ns / (double)MAX(whole_ns, 1);
                }
        }
}

int chart_build(const struct overview *overview, const struct timeline *timeline, uint32_t columns_max,
                struct chart *chart)
{
        _cleanup_(sorter_done) struct sorter sorter = { 0 };

        choose_columns(timeline, columns_max, chart);
        chart->recorded = calloc(chart->n_columns + 1, sizeof(double));
        if (!chart->recorded || sum_groups(overview, timeline, &sorter) < 0 || choose_groups(&sorter, chart) < 0)
                return -ENOMEM;
        fill_columns(timeline, &sorter, chart);
        return 0;
}

int chart_add_vitals(const struct timeline *timeline, size_t n_rows_max, struct chart *chart)
{
        _cleanup_free_ struct time_span *spans = calloc(chart->n_columns + 1, sizeof(*spans));
        uint64_t step_ns = chart->step_s * NS_PER_S;

        if (!spans)
                return -ENOMEM;
        for (uint32_t i = 0; i < chart->n_columns; i++)
                spans[i] = (struct time_span){ chart->start_ns + i * step_ns, chart->start_ns + (i + 1) * step_ns };
        return vital_rows_build(timeline, (struct columns){ spans, chart->n_columns }, n_rows_max, &chart->vitals);
}

void chart_done(struct chart *chart)
{
        vital_rows_done(&chart->vitals);
        for (size_t i = 0; i < ELEMENTSOF(chart->groups); i++) {
                free(chart->groups[i].name);
                free(chart->groups[i].load);
        }
        free(chart->recorded);
}

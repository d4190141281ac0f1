#include "growth.h"

#include <math.h>

#define SECONDS_MAX 64U
#define TYPICAL_S 6U

int growth_meter_init(struct growth_meter *meter, const struct timeline *timeline, const struct rows *rows)
{
        *meter = (struct growth_meter){ .timeline = timeline,
                                        .rows = rows,
                                        .tasks = calloc(timeline->tasks.count, sizeof(struct use)),
                                        .programs = calloc(rows->programs.count, sizeof(struct use)),
                                        .seen = calloc(timeline->tasks.count, sizeof(uint32_t)),
                                        .shortest = calloc(timeline->n_seconds + (size_t)1, sizeof(uint32_t)) };
        return meter->tasks && meter->programs && meter->seen && meter->shortest ? 0 : -ENOMEM;
}

void growth_meter_done(struct growth_meter *meter)
{
        free(meter->tasks);
        free(meter->programs);
        free(meter->seen);
        free(meter->shortest);
}

void growth_mark(struct growth_meter *meter, const struct series *series, const struct stretch *stretch)
{
        uint32_t length = range_length(stretch->range);

        for (uint32_t at = (uint32_t)stretch->since; at < fmin(stretch->until, series->count); at++)
                meter->shortest[at] = MIN(meter->shortest[at] ?: length, length);
}

void growth_unmark_all(struct growth_meter *meter, const struct series *series)
{
        memset(meter->shortest, 0, series->count * sizeof(*meter->shortest));
}

static bool is_in_shorter(const struct growth_meter *meter, const struct stretch *stretch, uint32_t at)
{
        return meter->shortest[at] > 0 && meter->shortest[at] < range_length(stretch->range) / 2;
}

static const struct program *program_of(const struct growth_meter *meter, uint32_t task)
{
        return &meter->rows->programs.items[meter->rows->program_of_task[task]];
}

static struct use *program_use(const struct growth_meter *meter, uint32_t task)
{
        return &meter->programs[meter->rows->program_of_task[task]];
}

static double grown(const struct use *use)
{
        return use->now - use->usual;
}

/* The first cell in the second that is of this task or a later one. It spares reading all of a fleet's. */
static size_t find_cell(const struct growth_meter *meter, uint32_t second, uint32_t task)
{
        return BISECT(i, meter->rows->first_cells[second], meter->rows->first_cells[second + 1],
                      meter->timeline->cells.items[i].task < task);
}

/* Spreads them evenly. If shorter stretches fill most of this one, they are what it is made of. */
static uint32_t choose_positions(const struct growth_meter *meter, const struct stretch *stretch,
                                 struct range range, uint32_t positions[static SECONDS_MAX])
{
        uint32_t count = MIN(range_length(range), SECONDS_MAX), own[SECONDS_MAX], n_own = 0;

        for (uint64_t i = 0; i < count; i++) {
                positions[i] = range.first + (uint32_t)(i * range_length(range) / count);
                if (!is_in_shorter(meter, stretch, positions[i]))
                        own[n_own++] = positions[i];
        }
        if (2 * n_own <= count)
                return count;
        memcpy(positions, own, n_own * sizeof(*own));
        return n_own;
}

static void add_range(struct growth_meter *meter, uint32_t host, const struct series *series,
                      const struct stretch *stretch, bool is_usual)
{
        uint32_t positions[SECONDS_MAX];
        uint32_t count = choose_positions(meter, stretch, is_usual ? stretch->usual : stretch->measured, positions);

        for (uint32_t i = 0; i < count; i++) {
                uint32_t second = series->seconds[positions[i]];
                size_t end = find_cell(meter, second, meter->rows->hosts.items[host].end_task);

                for (size_t k = find_cell(meter, second, meter->rows->hosts.items[host].first_task); k < end; k++) {
                        const struct timeline_cell *cell = &meter->timeline->cells.items[k];
                        struct use *use = &meter->tasks[cell->task];

                        if (cell->cpu_us == 0 || program_of(meter, cell->task)->host != host)
                                continue;
                        if (use->usual + use->now == 0)
                                meter->seen[meter->n_seen++] = cell->task;
                        *(is_usual ? &use->usual : &use->now) += cell->cpu_us / US_PER_S / count;
                        use->presence += is_usual ? 1.0 / count : 0;
                        if (!is_usual && cell->cpu_us > use->peak_us) {
                                use->peak_us = cell->cpu_us;
                                use->busiest = positions[i];
                        }
                }
        }
}

/* A process that a burst only crowds out still runs, and short ones end all the time. */
static bool has_ended(const struct use *use)
{
        return use->now < use->usual / 8 && use->presence > 0.6;
}

static void sum_programs(struct growth_meter *meter)
{
        for (const uint32_t *task = meter->seen; task < meter->seen + meter->n_seen; task++) {
                const struct use *use = &meter->tasks[*task];
                struct use *sum = program_use(meter, *task);

                sum->usual += use->usual;
                sum->now += use->now;
                sum->ended += has_ended(use) ? use->usual : 0;
        }
}

static bool grew_more(const struct growth_meter *meter, uint32_t a, uint32_t b)
{
        return program_use(meter, a) != program_use(meter, b)
                       ? grown(program_use(meter, a)) > grown(program_use(meter, b))
                       : grown(&meter->tasks[a]) > grown(&meter->tasks[b]);
}

static void compare_others(struct growth_meter *meter, uint32_t row, struct growth *growth)
{
        const struct use own = meter->tasks[growth->task], program = *program_use(meter, growth->task);
        double replaced_cpus = own.usual > 0 ? HUGE_VAL : 0;

        for (const uint32_t *task = meter->seen; task < meter->seen + meter->n_seen; task++) {
                const struct use *use = &meter->tasks[*task], *sum = program_use(meter, *task);
                double lost = fmax(fmin(-grown(sum), sum->ended), 0);
                bool is_namesake = sum == program_use(meter, growth->task) ||
                                   meter->timeline->tasks.items[*task].process ==
                                           meter->timeline->tasks.items[growth->task].process;

                growth->n_processes += is_namesake && grown(use) > 0;
                if (!is_namesake && grown(use) > 0 && grown(sum) > growth->runner_up_cpus) {
                        growth->runner_up = *task;
                        growth->runner_up_cpus = grown(sum);
                }
                if (!has_ended(use))
                        continue;
                if (row != ROW_TOTAL && program_of(meter, *task)->row != row)
                        growth->handed_over_cpus += lost * use->usual / sum->ended;
                if (use->usual > replaced_cpus && (is_namesake || lost > own.now / 10)) {
                        replaced_cpus = use->usual;
                        growth->predecessor = *task;
                }
        }
        if (grown(&own) > grown(&program) * 2 / 3 && grown(&own) > 0)
                growth->n_processes = 1;
}

static struct range typical_around(const struct growth_meter *meter, const struct stretch *stretch, uint32_t at)
{
        struct range range = { at, at + 1 };

        while (range_length(range) < TYPICAL_S && range.end < stretch->until &&
               !is_in_shorter(meter, stretch, range.end))
                range.end++;
        while (range_length(range) < TYPICAL_S && range.first > stretch->since &&
               !is_in_shorter(meter, stretch, range.first - 1))
                range.first--;
        return range;
}

struct growth growth_measure(struct growth_meter *meter, uint32_t host, uint32_t row, const struct series *series,
                             const struct stretch *stretch)
{
        struct growth growth = { 0 };
        size_t best = SIZE_MAX;

        add_range(meter, host, series, stretch, true);
        add_range(meter, host, series, stretch, false);
        sum_programs(meter);

        for (size_t i = 0; i < meter->n_seen; i++)
                if ((row == ROW_TOTAL || program_of(meter, meter->seen[i])->row == row) &&
                    (best == SIZE_MAX || grew_more(meter, meter->seen[i], meter->seen[best])))
                        best = i;
        if (best != SIZE_MAX && grown(&meter->tasks[meter->seen[best]]) > 0) {
                uint32_t task = meter->seen[best];

                growth = (struct growth){ task, task, task, .cpus = grown(program_use(meter, task)),
                                          .typical = typical_around(meter, stretch, meter->tasks[task].busiest) };
                compare_others(meter, row, &growth);
        }

        while (meter->n_seen > 0) {
                uint32_t task = meter->seen[--meter->n_seen];

                meter->tasks[task] = *program_use(meter, task) = (struct use){ 0 };
        }
        return growth;
}

#include "growth.h"

#include <math.h>

#define SECONDS_MAX 64U

int growth_meter_init(struct growth_meter *meter, const struct timeline *timeline, const struct rows *rows)
{
        *meter = (struct growth_meter){ .timeline = timeline,
                                        .rows = rows,
                                        .tasks = calloc(timeline->tasks.count, sizeof(struct use)),
                                        .programs = calloc(rows->programs.count, sizeof(struct use)),
                                        .seen = calloc(timeline->tasks.count, sizeof(uint32_t)) };
        return meter->tasks && meter->programs && meter->seen ? 0 : -ENOMEM;
}

void growth_meter_done(struct growth_meter *meter)
{
        free(meter->tasks);
        free(meter->programs);
        free(meter->seen);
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
        size_t first = meter->rows->first_cells[second], end = meter->rows->first_cells[second + 1];

        while (first < end) {
                size_t middle = first + (end - first) / 2;

                if (meter->timeline->cells.items[middle].task < task)
                        first = middle + 1;
                else
                        end = middle;
        }
        return first;
}

static void add_range(struct growth_meter *meter, uint32_t host, const struct series *series, struct range range,
                      bool is_usual)
{
        uint32_t count = MIN(range_length(range), SECONDS_MAX);

        for (uint64_t i = 0; i < count; i++) {
                uint32_t second = series->seconds[range.first + i * range_length(range) / count];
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
                                use->busiest = second;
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

struct growth growth_measure(struct growth_meter *meter, uint32_t host, uint32_t row, const struct series *series,
                             const struct stretch *stretch)
{
        struct growth growth = { 0 };
        size_t best = SIZE_MAX;

        add_range(meter, host, series, stretch->usual, true);
        add_range(meter, host, series, stretch->measured, false);
        sum_programs(meter);

        for (size_t i = 0; i < meter->n_seen; i++)
                if ((row == ROW_TOTAL || program_of(meter, meter->seen[i])->row == row) &&
                    (best == SIZE_MAX || grew_more(meter, meter->seen[i], meter->seen[best])))
                        best = i;
        if (best != SIZE_MAX && grown(&meter->tasks[meter->seen[best]]) > 0) {
                uint32_t task = meter->seen[best];

                growth = (struct growth){ task, task, task, .cpus = grown(program_use(meter, task)),
                                          .busiest_second = meter->tasks[task].busiest };
                compare_others(meter, row, &growth);
        }

        while (meter->n_seen > 0) {
                uint32_t task = meter->seen[--meter->n_seen];

                meter->tasks[task] = *program_use(meter, task) = (struct use){ 0 };
        }
        return growth;
}

#include "rows.h"
#include "series.h"

#include <perfrec/builds.h>
#include <perfrec/interner.h>

/* A row costs as much as the timeline is long. So beyond this many seconds in all, the programs with the lowest
 * peaks share one. */
#define SEARCHED_SECONDS_MAX 8000000U
#define ROWS_OF_HOST_MIN 12U
#define LASTING_SLACK_S 1U

struct life {
        uint32_t host;
        struct range seconds; /* from its first cell to its last */
};

static int find_lives(const struct timeline *timeline, struct rows *rows, struct life *lives)
{
        _cleanup_(interner_done) struct interner keys = { 0 };

        for (size_t i = 0; i < timeline->tasks.count; i++) {
                const char *name = timeline->tasks.items[i].host;

                int r = interner_add(&keys, &name, sizeof(name), &lives[i].host);
                if (r < 0 || (r > 0 && array_append(&rows->hosts,
                                                    (struct host){ .name = name, .first_task = (uint32_t)i }) < 0))
                        return -ENOMEM;
                rows->hosts.items[lives[i].host].end_task = (uint32_t)i + 1;
                lives[i].seconds.first = timeline->n_seconds;
        }
        ARRAY_FOREACH(cell, &timeline->cells) {
                struct life *life = &lives[cell->task];
                struct host *host = &rows->hosts.items[life->host];

                life->seconds = (struct range){ MIN(life->seconds.first, cell->second), cell->second + 1 };
                rows->first_cells[cell->second + 1]++;
                host->sampling.count += host->end_second != cell->second + 1;
                host->end_second = cell->second + 1;
                host->cpu_us += cell->cpu_us;
                host->samples += cell->samples;
        }
        for (uint32_t second = 0; second < timeline->n_seconds; second++)
                rows->first_cells[second + 1] += rows->first_cells[second];
        return 0;
}

static struct range range_join(struct range a, struct range b)
{
        return b.end == 0 ? a : a.end == 0 ? b : (struct range){ MIN(a.first, b.first), MAX(a.end, b.end) };
}

/* The tasks of one host with the same name, or with the same name but for a version. */
struct name {
        struct range life;
        uint32_t stem;       /* the name without its version */
        uint64_t versions_s; /* of a stem: the sum of its names' lives */
};

/* Names such as app-1.2 and app-1.3 are one if they follow each other, which worker-1 and worker-2 do not. There is
 * room for two names for each task. */
static int find_names(const struct timeline *timeline, const struct life *lives, struct name *names,
                      uint32_t *numbers)
{
        _cleanup_(interner_done) struct interner keys = { 0 };

        for (size_t i = 0; i < timeline->tasks.count; i++) {
                const char *process = timeline->tasks.items[i].process;
                const uint64_t key[] = { lives[i].host, (uintptr_t)process, false };

                int r = interner_add(&keys, key, sizeof(key), &numbers[i]);
                if (r > 0)
                        r = interner_add(&keys, (uint64_t[]){ lives[i].host, builds_hash_name(process), true },
                                         sizeof(key), &names[numbers[i]].stem);
                if (r < 0)
                        return r;

                struct name *name = &names[numbers[i]], *stem = &names[name->stem];
                stem->versions_s -= range_length(name->life);
                name->life = range_join(name->life, lives[i].seconds);
                stem->versions_s += range_length(name->life);
                stem->life = range_join(stem->life, name->life);
        }
        for (size_t i = 0; i < timeline->tasks.count; i++) {
                uint32_t stem = names[numbers[i]].stem;

                if (names[stem].versions_s <= range_length(names[stem].life) + LASTING_SLACK_S)
                        numbers[i] = stem;
        }
        return 0;
}

/* A task is lasting if it lives as long as all of its name do. So both sides of a restart are in one row. */
static int find_programs(const struct timeline *timeline, struct rows *rows, const struct life *lives)
{
        _cleanup_(interner_done) struct interner keys = { 0 };
        _cleanup_free_ struct name *names = calloc(2 * timeline->tasks.count, sizeof(*names));
        uint32_t *numbers = rows->program_of_task;

        if (!names || find_names(timeline, lives, names, numbers) < 0)
                return -ENOMEM;
        for (size_t i = 0; i < timeline->tasks.count; i++) {
                struct range all = names[numbers[i]].life, own = lives[i].seconds;
                const uint32_t key[] = { numbers[i], own.first <= all.first + LASTING_SLACK_S &&
                                                             own.end + LASTING_SLACK_S >= all.end };

                int r = interner_add(&keys, key, sizeof(key), &numbers[i]);
                if (r < 0 ||
                    (r > 0 && array_append(&rows->programs, (struct program){ .host = lives[i].host }) < 0))
                        return -ENOMEM;
        }
        ARRAY_FOREACH(cell, &timeline->cells) {
                struct program *program = &rows->programs.items[rows->program_of_task[cell->task]];

                program->second_us = (program->second == cell->second ? program->second_us : 0) + cell->cpu_us;
                program->second = cell->second;
                program->peak_us = MAX(program->peak_us, program->second_us);
                program->n_cells++;
        }
        return 0;
}

static int compare_programs(const void *left, const void *right)
{
        const struct program *a = *(struct program *const *)left, *b = *(struct program *const *)right;

        return (a->host > b->host) - (a->host < b->host) ?: (a->peak_us < b->peak_us) - (a->peak_us > b->peak_us) ?: (a > b) - (a < b);
}

/* Each row's count becomes the room that it needs. */
static int assign_rows(const struct timeline *timeline, struct rows *rows)
{
        _cleanup_free_ struct program **sorted = calloc(rows->programs.count, sizeof(struct program *));
        size_t rows_max = MAX(ROWS_OF_HOST_MIN, SEARCHED_SECONDS_MAX / timeline->n_seconds / rows->hosts.count);

        if (!sorted)
                return -ENOMEM;
        for (size_t i = 0; i < rows->programs.count; i++)
                sorted[i] = &rows->programs.items[i];
        qsort(sorted, rows->programs.count, sizeof(struct program *), compare_programs);

        for (size_t i = 0; i < rows->programs.count; i++) {
                struct program *program = sorted[i];
                struct host *host = &rows->hosts.items[program->host];

                if (host->n_rows == 0) {
                        host->first_row = (uint32_t)rows->rows.count;
                        host->n_rows++;
                }
                program->row = host->first_row;
                if (host->n_rows < rows_max && program->peak_us >= SPIKE_MIN_CPUS * US_PER_S)
                        program->row += host->n_rows++;
                while (rows->rows.count <= program->row)
                        if (!array_push(&rows->rows))
                                return -ENOMEM;
                rows->rows.items[program->row].count += program->n_cells;
        }
        return 0;
}

static void place_row(struct row *row, size_t *n_points)
{
        row->first = *n_points;
        *n_points += row->count;
        row->count = 0;
}

static void add_point(struct rows *rows, struct row *row, uint32_t second, uint32_t amount)
{
        struct point *end = rows->points + row->first + row->count;

        if (row->count > 0 && end[-1].second == second) {
                end[-1].amount += amount;
                return;
        }
        *end = (struct point){ second, amount };
        row->count++;
}

static int fill_rows(const struct timeline *timeline, struct rows *rows)
{
        size_t n_points = 0;

        ARRAY_FOREACH(row, &rows->rows)
                place_row(row, &n_points);
        ARRAY_FOREACH(host, &rows->hosts) {
                host->total = host->sampling;
                place_row(&host->total, &n_points);
                place_row(&host->sampling, &n_points);
        }
        rows->points = calloc(n_points + 1, sizeof(*rows->points));
        if (!rows->points)
                return -ENOMEM;

        ARRAY_FOREACH(cell, &timeline->cells) {
                const struct program *program = &rows->programs.items[rows->program_of_task[cell->task]];

                add_point(rows, &rows->rows.items[program->row], cell->second, cell->cpu_us);
                add_point(rows, &rows->hosts.items[program->host].total, cell->second, cell->cpu_us);
                add_point(rows, &rows->hosts.items[program->host].sampling, cell->second, cell->samples);
        }
        return 0;
}

int rows_build(const struct timeline *timeline, struct rows *rows)
{
        _cleanup_free_ struct life *lives = calloc(timeline->tasks.count, sizeof(*lives));

        rows->program_of_task = calloc(timeline->tasks.count, sizeof(*rows->program_of_task));
        rows->first_cells = calloc(timeline->n_seconds + (size_t)1, sizeof(*rows->first_cells));
        if (!lives || !rows->program_of_task || !rows->first_cells)
                return -ENOMEM;
        return find_lives(timeline, rows, lives) ?: find_programs(timeline, rows, lives) ?: assign_rows(timeline, rows) ?: fill_rows(timeline, rows);
}

void rows_done(struct rows *rows)
{
        free(rows->program_of_task);
        array_done(&rows->programs);
        array_done(&rows->hosts);
        array_done(&rows->rows);
        free(rows->points);
        free(rows->first_cells);
}

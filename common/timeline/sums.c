#include "sums.h"

#define CELLS_PER_CHECK 4096U

static uint32_t clamp_u32(uint64_t value)
{
        return (uint32_t)MIN(value, UINT32_MAX);
}

/* Roughly. Joining them takes a copy of each cell and task. */
static bool is_too_large(struct timeline_sums *sums)
{
        size_t n_bytes = 2 * (sums->cells.count * sizeof(struct timeline_cell) + interner_bytes(&sums->tasks));
        size_t more_bytes = n_bytes - sums->n_bytes;

        sums->n_bytes = n_bytes;
        return atomic_fetch_add(sums->shared_bytes, more_bytes) + more_bytes > PROFILE_MAX_BYTES;
}

int timeline_sums_find_task(struct timeline_sums *sums, const struct profile_task *task, uint32_t *ret)
{
        struct buffer *key = &sums->key;

        buffer_clear(key);
        buffer_append_u32(key, task->pid);
        buffer_append_string(key, task->host);
        buffer_append_string(key, task->process);
        buffer_append_string(key, task->cgroup);
        buffer_append_string(key, task->thread);

        int r = buffer_status(key) ?: interner_add(&sums->tasks, key->data, key->size, ret);
        if (r <= 0)
                return r;
        return is_too_large(sums) ? -E2BIG : array_append(&sums->open, (struct open_cell){ 0 });
}

static struct profile_task task_at(const struct timeline_sums *sums, uint32_t index)
{
        struct profile_task task = { 0 };
        size_t n_bytes;
        const char *key = interner_key(&sums->tasks, index, &n_bytes);

        memcpy(&task.pid, key, sizeof(task.pid));
        task.host = key + sizeof(task.pid);
        task.process = strchr(task.host, '\0') + 1;
        task.cgroup = strchr(task.process, '\0') + 1;
        task.thread = strchr(task.cgroup, '\0') + 1;
        return task;
}

int timeline_sums_add(struct timeline_sums *sums, uint64_t second, uint32_t task, uint64_t cpu_ns, uint64_t samples)
{
        struct open_cell *open = &sums->open.items[task];

        if (open->number <= sums->n_closed || open->second != second) {
                if (array_append(&sums->cells, (struct timeline_cell){ (uint32_t)second, task, 0, 0 }) < 0)
                        return -ENOMEM;
                *open = (struct open_cell){ .second = second, .number = sums->cells.count };
                sums->first_second = sums->end_second > 0 ? MIN(sums->first_second, second) : second;
                sums->end_second = MAX(sums->end_second, second + 1);
                if (sums->cells.count % CELLS_PER_CHECK == 0 && is_too_large(sums))
                        return -E2BIG;
        }

        struct timeline_cell *cell = &sums->cells.items[open->number - 1];
        open->cpu_ns = saturating_add(open->cpu_ns, cpu_ns);
        cell->cpu_us = clamp_u32(saturating_add(open->cpu_ns, NS_PER_US / 2) / NS_PER_US);
        cell->samples = clamp_u32(saturating_add(cell->samples, samples));
        return 0;
}

void timeline_sums_close_cells(struct timeline_sums *sums)
{
        sums->n_closed = sums->cells.count;
}

void timeline_sums_done(struct timeline_sums *sums)
{
        interner_done(&sums->tasks);
        buffer_done(&sums->key);
        array_done(&sums->open);
        array_done(&sums->cells);
        strings_done(&sums->problems);
}

int timeline_check_length(uint64_t first_second, uint64_t end_second, struct error *error)
{
        uint64_t n_seconds = saturating_sub(end_second, first_second), day = NS_PER_DAY / NS_PER_S;

        if (n_seconds > TIMELINE_MAX_DAYS * day)
                return error_set(error, -E2BIG,
                                 "The files span %ju days, and a timeline has at most %u; select a time with "
                                 "--since and --until",
                                 (uintmax_t)((n_seconds + day - 1) / day), TIMELINE_MAX_DAYS);
        return 0;
}

static int set_seconds(struct timeline *timeline, struct timeline_sums *const *sums, size_t n_sums,
                       struct error *error)
{
        struct time_span extent = timeline->coverage.extent;
        uint64_t first = extent.until_ns > 0 ? extent.since_ns / NS_PER_S : UINT64_MAX;
        uint64_t end = extent.until_ns > 0 ? (extent.until_ns - 1) / NS_PER_S + 1 : 0;

        for (size_t i = 0; i < n_sums; i++)
                if (sums[i]->cells.count > 0) {
                        first = MIN(first, sums[i]->first_second);
                        end = MAX(end, sums[i]->end_second);
                }
        if (first < end) {
                timeline->start_ns = first * NS_PER_S;
                timeline->n_seconds = clamp_u32(end - first);
        }
        return timeline_check_length(first, end, error);
}

struct listed_task {
        struct profile_task task;
        size_t *number; /* where its index in the timeline goes */
};

static int compare_tasks(const void *left, const void *right)
{
        const struct profile_task *a = left, *b = right;

        return strcmp(a->host, b->host)
                       ?: (a->pid > b->pid) - (a->pid < b->pid)
                       ?: strcmp(a->process, b->process) ?: strcmp(a->cgroup, b->cgroup) ?: strcmp(a->thread, b->thread);
}

const char *timeline_text(struct timeline *timeline, const char *text)
{
        struct profile owner = { .texts = timeline->texts };

        text = profile_text(&owner, text);
        timeline->texts = owner.texts;
        return text;
}

static int append_task(struct timeline *timeline, struct profile_task task)
{
        task.host = timeline_text(timeline, task.host);
        task.process = timeline_text(timeline, task.process);
        task.cgroup = timeline_text(timeline, task.cgroup);
        task.thread = timeline_text(timeline, task.thread);
        return task.host && task.process && task.cgroup && task.thread ? array_append(&timeline->tasks, task)
                                                                       : -ENOMEM;
}

/* Leaves each task's index in the timeline as the number of its open cell. */
static int join_tasks(struct timeline *timeline, struct timeline_sums *const *sums, size_t n_sums)
{
        ARRAY(struct listed_task) list = { 0 };
        int r = 0;

        for (size_t i = 0; i < n_sums; i++)
                for (uint32_t task = 0; r >= 0 && task < sums[i]->open.count; task++) {
                        size_t *number = &sums[i]->open.items[task].number;

                        if (*number > 0)
                                r = array_append(&list, (struct listed_task){ task_at(sums[i], task), number });
                }
        array_sort(&list, compare_tasks);
        for (size_t i = 0; r >= 0 && i < list.count; i++) {
                if (i == 0 || compare_tasks(&list.items[i - 1], &list.items[i]) != 0)
                        r = append_task(timeline, list.items[i].task);
                *list.items[i].number = timeline->tasks.count - 1;
        }
        array_done(&list);
        return r;
}

static int compare_cells(const void *left, const void *right)
{
        const struct timeline_cell *a = left, *b = right;

        return (a->task > b->task) - (a->task < b->task);
}

/* Appends the cells of one second, which lie at or after the end of the timeline's. */
static void append_second(struct timeline *timeline, struct timeline_cell *cells, size_t count)
{
        struct timeline_cell *last = NULL;

        for (size_t i = 1; i < count; i++)
                if (cells[i].task < cells[i - 1].task) {
                        qsort(cells, count, sizeof(*cells), compare_cells);
                        break;
                }
        for (const struct timeline_cell *cell = cells; cell < cells + count; cell++)
                if (last && last->task == cell->task) {
                        last->cpu_us = clamp_u32((uint64_t)last->cpu_us + cell->cpu_us);
                        last->samples = clamp_u32((uint64_t)last->samples + cell->samples);
                } else {
                        last = &timeline->cells.items[timeline->cells.count++];
                        *last = *cell;
                }
}

/* A counting sort by second. */
static int join_cells(struct timeline *timeline, struct timeline_sums *const *sums, size_t n_sums)
{
        uint32_t first = (uint32_t)(timeline->start_ns / NS_PER_S);
        size_t count = 0;

        for (size_t i = 0; i < n_sums; i++)
                count += sums[i]->cells.count;
        if (count == 0)
                return 0;

        _cleanup_free_ uint32_t *places = calloc(timeline->n_seconds + (size_t)1, sizeof(*places));
        struct timeline_cell *cells = timeline->cells.items = calloc(count, sizeof(*cells));
        if (!places || !cells)
                return -ENOMEM;
        timeline->cells.capacity = count;

        for (size_t i = 0; i < n_sums; i++)
                ARRAY_FOREACH(cell, &sums[i]->cells)
                        places[cell->second - first + 1]++;
        for (uint32_t second = 0; second < timeline->n_seconds; second++)
                places[second + 1] += places[second];
        for (size_t i = 0; i < n_sums; i++) {
                ARRAY_FOREACH(cell, &sums[i]->cells) {
                        cell->second -= first;
                        cell->task = (uint32_t)sums[i]->open.items[cell->task].number;
                        cells[places[cell->second]++] = *cell;
                }
                array_done(&sums[i]->cells);
        }
        for (uint32_t second = 0, start = 0; second < timeline->n_seconds; start = places[second++])
                append_second(timeline, cells + start, places[second] - start);
        return 0;
}

int timeline_join(struct timeline *timeline, struct timeline_sums *const *sums, size_t n_sums, struct error *error)
{
        int r = set_seconds(timeline, sums, n_sums, error);
        if (r < 0)
                return r;

        for (size_t i = 0; r >= 0 && i < n_sums; i++) {
                timeline->lost_samples = saturating_add(timeline->lost_samples, sums[i]->lost_samples);
                r = strings_extend(&timeline->problems, &sums[i]->problems);
        }
        strings_sort(&timeline->problems);
        if (r < 0 || join_tasks(timeline, sums, n_sums) < 0 || join_cells(timeline, sums, n_sums) < 0)
                return error_no_memory(error);
        return 0;
}

void timeline_done(struct timeline *timeline)
{
        array_done(&timeline->tasks);
        array_done(&timeline->cells);
        ARRAY_FOREACH(series, &timeline->vitals)
                array_done(&series->points);
        array_done(&timeline->vitals);
        coverage_done(&timeline->coverage);
        strings_done(&timeline->problems);
        u64map_done_free(&timeline->texts);
        *timeline = (struct timeline){ 0 };
}

#include "sources.h"

#include <perfrec/text.h>

#define NOT_SELECTED UINT32_MAX

/* How far the time lies from the start of the summary's second 0. */
static uint64_t elapsed_ns(const struct input *input, uint64_t time_ns)
{
        return saturating_add(summary_clock_ns(input->clock, input->start_ns) % NS_PER_S,
                              saturating_sub(time_ns, input->start_ns));
}

/* A second that the window's end cuts can be reached only through all the samples before it. */
bool timeline_may_use_summary(const struct input *input, const struct selection *selection)
{
        struct time_span window = input_window(input, selection);

        if (input->summary.n_bytes == 0 || input->end_ns == TIME_NEVER || input->part.since_ns > 0 ||
            input->part.until_ns > 0 || selection->events.count > 0 || cpuset_count(&selection->cpus) > 0)
                return false;
        return MAX(window.since_ns, input->start_ns) < MIN(window.until_ns, input->end_ns) &&
               (window.until_ns > input->end_ns || elapsed_ns(input, window.until_ns) % NS_PER_S == 0);
}

static bool belongs_to(const struct summary *summary, const struct input *input)
{
        uint64_t last = elapsed_ns(input, input->end_ns) / NS_PER_S;

        return summary->start_ns == elapsed_ns(input, input->start_ns) &&
               (summary->cells.count == 0 || summary->cells.items[summary->cells.count - 1].second <= last) &&
               (summary->losses.count == 0 || summary->losses.items[summary->losses.count - 1].second <= last);
}

/* Returns 1 if all of its threads go to one task of the sums, or none is selected, and else 0. */
static int find_task(struct timeline_worker *worker, const struct input *input, const struct selection *selection,
                     const struct summary_task *task, uint32_t *ret)
{
        bool threads_matter = selection->pids.count + selection->names.count > 0 || worker->options->thread_names ||
                              !task->process[0];
        struct view view = { .pid = task->pid };

        *ret = NOT_SELECTED;
        if (!selection_has_cgroup(selection, task->cgroup[0] ? task->cgroup : NULL))
                return 1;

        text_copy(view.leader_name, sizeof(view.leader_name), task->process);
        for (uint32_t i = 0; i < (threads_matter ? task->n_threads : 1); i++) {
                const struct summary_thread *thread = &worker->summary.threads.items[task->first_thread + i];
                uint32_t index = NOT_SELECTED;

                view.tid = thread->tid;
                text_copy(view.name, sizeof(view.name), thread->name);

                const struct profile_task named = timeline_task_of(worker->options, input, &view, task->cgroup);
                int r = selection_has_task(selection, &view)
                                ? timeline_sums_find_task(&worker->sums, &named, &index)
                                : 0;
                if (r < 0)
                        return r;
                if (i > 0 && index != *ret)
                        return 0;
                *ret = index;
        }
        return 1;
}

static int find_tasks(struct timeline_worker *worker, const struct input *input, const struct selection *selection)
{
        worker->tasks.count = 0;
        ARRAY_FOREACH(task, &worker->summary.tasks) {
                uint32_t *index = array_push(&worker->tasks);

                int r = index ? find_task(worker, input, selection, task, index) : -ENOMEM;
                if (r <= 0)
                        return r;
        }
        return 1;
}

static int add_seconds(struct timeline_worker *worker, const struct input *input, uint64_t first, uint64_t end)
{
        uint64_t origin = summary_clock_ns(input->clock, input->start_ns) / NS_PER_S;
        struct timeline_sums *sums = &worker->sums;

        ARRAY_FOREACH(loss, &worker->summary.losses)
                if (loss->second >= first && loss->second < end)
                        sums->lost_samples = saturating_add(sums->lost_samples, loss->samples);
        ARRAY_FOREACH(cell, &worker->summary.cells) {
                uint32_t task = worker->tasks.items[cell->task];

                if (task == NOT_SELECTED || cell->second < first || cell->second >= end)
                        continue;
                int r = timeline_sums_add(sums, origin + cell->second, task, cell->cpu_ns, cell->samples);
                if (r < 0)
                        return r;
        }
        return 0;
}

int timeline_add_summary(struct timeline_worker *worker, const struct input *input,
                         const struct selection *selection, struct error *error)
{
        struct time_span window = input_window(input, selection), ignored;
        _cleanup_close_ int fd = input_open(input);

        worker->summarized = NULL;
        if (fd < 0 || summary_read(&worker->summary, fd, input->summary) < 0 ||
            !belongs_to(&worker->summary, input))
                return 0;
        worker->summarized = input;

        int r = find_tasks(worker, input, selection);
        if (r <= 0)
                return r;

        uint64_t skipped_ns = window.since_ns > input->start_ns ? elapsed_ns(input, window.since_ns) : 0;
        uint64_t first = skipped_ns / NS_PER_S;
        if (skipped_ns % NS_PER_S > 0) {
                struct selection cut_second = *selection;

                cut_second.until_ns = saturating_add(window.since_ns, NS_PER_S - skipped_ns % NS_PER_S);
                first++;
                r = timeline_add_samples(worker, input, &cut_second, &ignored, error);
                if (r < 0)
                        return r;
        }
        return add_seconds(worker, input, first,
                           window.until_ns > input->end_ns ? UINT64_MAX
                                                           : elapsed_ns(input, window.until_ns) / NS_PER_S)
                       ?: 1;
}

#include "sources.h"

#include <perfrec/cpu-time.h>

struct player {
        struct timeline_worker *worker;
        struct time_span *covered;
        struct error *error;
        struct cpu_time_use *uses;
        struct account_row accounts;
};

static int begin_source(void *context, const struct replay_source *source)
{
        struct player *player = context;

        return cpu_time_plan(&source->file->events, &source->input->facts, source->selection, &player->uses,
                             player->error);
}

static int take_sample(void *context, const struct replay_source *source, struct reader_record *record,
                       const struct view *view)
{
        struct player *player = context;
        struct timeline_worker *worker = player->worker;
        const struct cpu_time_use *use = &player->uses[record->event];
        uint32_t index;

        int r = timeline_check_cancel(worker->options, player->error);
        if (r < 0 || !use->counted)
                return r;

        const struct profile_task task = timeline_task_of(
                worker->options, source->input, view, view->cgroup && view->cgroup->path ? view->cgroup->path : "");
        r = timeline_sums_find_task(&worker->sums, &task, &index);
        if (r < 0)
                return r;
        return timeline_sums_add(&worker->sums, summary_clock_ns(source->input->clock, record->time_ns) / NS_PER_S,
                                 index, cpu_time_ns(use, &record->sample), 1);
}

static void take_count(void *context, _unused_ uint32_t cpu, enum account account, uint64_t count,
                       _unused_ uint64_t time_ns)
{
        uint64_t *sum = &((struct player *)context)->accounts.of[account];

        *sum = saturating_add(*sum, count);
}

static int end_source(void *context, const struct replay_source *source)
{
        *((struct player *)context)->covered = source->covered;
        return 0;
}

int timeline_add_samples(struct timeline_worker *worker, const struct input *input,
                         const struct selection *selection, struct time_span *ret_covered, struct error *error)
{
        struct timeline_sums *sums = &worker->sums;
        struct player player = { .worker = worker, .covered = ret_covered, .error = error };
        const struct replay_handler handler = {
                .context = &player,
                .begin = begin_source,
                .sample = take_sample,
                .count = take_count,
                .end = end_source,
        };

        int r = replay_run(&(struct replay_part){ input, 1, selection }, 1, &handler, &sums->problems, error);
        free(player.uses);
        sums->lost_samples = saturating_add(sums->lost_samples, account_row_lost(&player.accounts));
        return r;
}

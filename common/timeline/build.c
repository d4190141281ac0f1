#include "../profile/events.h"
#include "../replay/input.h"
#include "sums.h"

#include <perfrec/quantity.h>

struct player {
        const struct timeline_options *options;
        struct timeline_sums *sums;
        struct coverage *coverage;
        struct error *error;
        struct event_use *uses;
        struct account_row accounts;
};

static int begin_source(void *context, const struct replay_source *source)
{
        struct player *player = context;

        player->uses = calloc(source->file->events.count, sizeof(*player->uses));
        return player->uses ? profile_plan_events(source, PROFILE_ON_CPU, player->uses, player->error) : -ENOMEM;
}

static int take_sample(void *context, const struct replay_source *source, struct reader_record *record,
                       const struct view *view)
{
        struct player *player = context;
        const struct event_use *use = &player->uses[record->event];
        const struct input *input = source->input;
        const char *thread = view_name(view), *process = view_leader_name(view);
        uint32_t index;

        if (player->options->cancel && atomic_load_explicit(player->options->cancel, memory_order_relaxed))
                return error_set(player->error, -ECANCELED, "Interrupted");
        if (!use->counted)
                return 0;

        thread = *thread ? thread : view->pid == 0 ? "swapper" : PROFILE_UNKNOWN;
        process = *process ? process : thread;

        const struct profile_task task = {
                .process = process,
                .thread = player->options->thread_names ? thread : process,
                .cgroup = view->cgroup && view->cgroup->path ? view->cgroup->path : "",
                .host = input->host,
                .pid = view->pid,
        };
        uint64_t time_ns =
                input->clock.wall_ns > 0 ? clock_pair_to_wall(input->clock, record->time_ns) : record->time_ns;
        return timeline_sums_find_task(player->sums, &task, &index)
                       ?: timeline_sums_add(player->sums, time_ns / NS_PER_S, index,
                                            use->ns_each ?: record->sample.period ?: 1, 1);
}

static void take_count(void *context, _unused_ uint32_t cpu, enum account account, uint64_t count,
                       _unused_ uint64_t time_ns)
{
        uint64_t *sum = &((struct player *)context)->accounts.of[account];

        *sum = saturating_add(*sum, count);
}

static int end_source(void *context, const struct replay_source *source)
{
        return coverage_add(((struct player *)context)->coverage, source->input, source->covered);
}

static int add_samples(const struct replay_part *part, const struct timeline_options *options,
                       struct timeline_sums *sums, struct coverage *coverage, struct error *error)
{
        int r = 0;

        for (size_t i = 0; r >= 0 && i < part->n_inputs; i++) {
                struct player player = { .options = options, .sums = sums, .coverage = coverage, .error = error };
                const struct replay_handler handler = { .context = &player,
                                                        .begin = begin_source,
                                                        .sample = take_sample,
                                                        .count = take_count,
                                                        .end = end_source };

                r = replay_run(&(struct replay_part){ &part->inputs[i], 1, part->selection }, 1, &handler,
                               &sums->problems, error);
                free(player.uses);
                sums->lost_samples = saturating_add(sums->lost_samples, account_row_lost(&player.accounts));
                timeline_sums_close_cells(sums);
        }
        return r;
}

/* Only a profile knows the functions of a stack. */
static int add_profile(const struct replay_part *part, const struct timeline_options *options,
                       struct symbolizer *symbolizer, struct timeline_sums *sums, struct coverage *coverage,
                       struct error *error)
{
        const struct profile_options wanted = { .bucket_ns = NS_PER_S,
                                                .threads = true,
                                                .runtime_frames = options->runtime_frames,
                                                .time = PROFILE_ON_CPU,
                                                .cancel = options->cancel };
        _cleanup_(profile_done) struct profile profile = { 0 };

        int r = profile_build(part, 1, &wanted, symbolizer, &profile, error);
        if (r < 0)
                return r;

        for (size_t i = 0; r >= 0 && i < profile.entries.count; i++) {
                const struct profile_entry *entry = &profile.entries.items[i];
                struct profile_task task = profile.tasks.items[entry->task];
                uint32_t index;

                if (!options->thread_names)
                        task.thread = task.process;
                r = timeline_sums_find_task(sums, &task, &index)
                            ?: timeline_sums_add(sums, entry->wall_ns / NS_PER_S, index, entry->period,
                                                 entry->samples);
        }
        sums->lost_samples = profile.lost_samples;
        sums->problems = TAKE_STRUCT(profile.problems);
        *coverage = TAKE_STRUCT(profile.coverage);
        return r;
}

/* As far as the heads tell, so that a refusal comes before the work. */
static int check_extent(const struct replay_part *part, struct error *error)
{
        const struct input *with_clock = NULL, *without_clock = NULL;
        uint64_t first_ns = TIME_NEVER, last_ns = 0;

        for (const struct input *input = part->inputs; input < part->inputs + part->n_inputs; input++) {
                struct time_span span = input_overlap(input, part->selection);
                struct clock_pair clock = input->clock.wall_ns > 0 ? input->clock : (struct clock_pair){ 0 };

                if (span.since_ns >= span.until_ns)
                        continue;
                *(clock.wall_ns > 0 ? &with_clock : &without_clock) = input;
                if (input->start_ns == 0)
                        continue;
                first_ns = MIN(first_ns, clock_pair_to_wall(clock, span.since_ns));
                last_ns = MAX(last_ns, clock_pair_to_wall(clock, input->end_ns == TIME_NEVER ? span.since_ns
                                                                                             : span.until_ns - 1));
        }
        if (with_clock && without_clock)
                return error_set(error, -ENODATA,
                                 "%s: has no wall clock, so it cannot share a timeline with files that have one; "
                                 "perf record stores one with -k",
                                 without_clock->path);
        return timeline_check_length(first_ns / NS_PER_S, last_ns / NS_PER_S + 1, error);
}

int timeline_build(const struct replay_part *part, const struct timeline_options *options,
                   struct symbolizer *symbolizer, struct timeline *ret, struct error *error)
{
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        _cleanup_(timeline_sums_done) struct timeline_sums sums = { 0 };
        bool names_functions = part->selection->focus.count + part->selection->ignore.count > 0;

        int r = check_extent(part, error);
        if (r < 0)
                return r;

        r = names_functions ? add_profile(part, options, symbolizer, &sums, &timeline.coverage, error)
                            : add_samples(part, options, &sums, &timeline.coverage, error);
        if (r == -E2BIG)
                return error_set(error, r, "The timeline outgrows %s of memory; select fewer samples",
                                 FORMAT_SIZE(PROFILE_MAX_BYTES));
        if (r < 0)
                return r == -ENOMEM ? error_no_memory(error) : r;

        coverage_finish(&timeline.coverage);
        r = timeline_join(&timeline, &sums, 1, error);
        if (r >= 0)
                *ret = TAKE_STRUCT(timeline);
        return r;
}

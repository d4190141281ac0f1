#include "sources.h"

#include <perfrec/parallel.h>
#include <perfrec/quantity.h>

/* Less work than this is not worth a thread. */
#define SUMMARIES_PER_WORKER 64U
#define REPLAYS_PER_WORKER 2U
/* A longer timeline has coarser vital signs. */
#define FINE_VITALS_MAX_S (6U * 3600U)

struct builder {
        const struct replay_part *part;
        const struct timeline_options *options;
        struct time_span *covered; /* by input */
        struct timeline_worker *workers;
        unsigned n_workers;
};

static void builder_done(struct builder *builder)
{
        for (unsigned i = 0; builder->workers && i < builder->n_workers; i++) {
                timeline_sums_done(&builder->workers[i].sums);
                vital_sums_done(&builder->workers[i].vital_sums);
                summary_done(&builder->workers[i].summary);
                array_done(&builder->workers[i].tasks);
        }
        free(builder->workers);
        free(builder->covered);
}

static unsigned count_workers(const struct replay_part *part)
{
        size_t n_replays = 0;

        for (size_t i = 0; i < part->n_inputs; i++)
                n_replays += !timeline_may_use_summary(&part->inputs[i], part->selection);
        /* Only a summary itself shows whether it can tell the selected threads apart. */
        if (part->selection->pids.count + part->selection->names.count > 0)
                n_replays = part->n_inputs;
        return parallel_workers(n_replays / REPLAYS_PER_WORKER + part->n_inputs / SUMMARIES_PER_WORKER);
}

static int add_vitals(void *context, size_t index, unsigned number, struct error *error)
{
        struct builder *builder = context;
        struct timeline_worker *worker = &builder->workers[number];
        const struct input *input = &builder->part->inputs[index];

        if (!builder->options->vitals)
                return 0;
        return timeline_check_cancel(builder->options, error)
                       ?: vital_sums_add(&worker->vital_sums, input, builder->part->selection, &worker->summary,
                                         TAKE_PTR(worker->summarized) == input);
}

static int add_input(void *context, size_t index, unsigned number, struct error *error)
{
        struct builder *builder = context;
        struct timeline_worker *worker = &builder->workers[number];
        const struct input *input = &builder->part->inputs[index];
        const struct selection *selection = builder->part->selection;
        /* Only the samples tell in which cgroups the selected processes are. */
        bool skips_samples = builder->options->vitals_only && input->flushed_ns > 0 &&
                             selection->pids.count + selection->names.count == 0;

        int r = timeline_check_cancel(builder->options, error) ?: skips_samples;
        if (r == 0 && timeline_may_use_summary(input, selection))
                r = timeline_add_summary(worker, input, selection, error);
        if (r == 0)
                r = timeline_add_samples(worker, input, selection, &builder->covered[index], error);
        else
                builder->covered[index] = input_overlap(input, selection);
        /* An open file has no end of its own. */
        if (skips_samples)
                builder->covered[index].until_ns = MIN(builder->covered[index].until_ns, input->flushed_ns);

        timeline_sums_close_cells(&worker->sums);
        progress_add(builder->options->progress, 1);
        if (r >= 0)
                r = add_vitals(builder, index, number, error);

        /* An open file reaches as far as its vital signs, though its samples may end sooner. */
        if (input->end_ns == TIME_NEVER)
                builder->covered[index].until_ns = MAX(builder->covered[index].until_ns, worker->vital_sums.end_ns);
        return r;
}

static int add_inputs(struct builder *builder, struct coverage *coverage, struct error *error)
{
        const struct replay_part *part = builder->part;

        builder->covered = calloc(part->n_inputs + 1, sizeof(*builder->covered));
        if (!builder->covered)
                return -ENOMEM;

        progress_begin(builder->options->progress, part->n_inputs);
        int r = parallel_run(part->n_inputs, builder->n_workers, add_input, builder, error);
        progress_end(builder->options->progress);

        for (size_t i = 0; r >= 0 && i < part->n_inputs; i++)
                r = coverage_add(coverage, &part->inputs[i], builder->covered[i]);
        coverage_finish(coverage);
        return r;
}

static int compare_times(const void *left, const void *right)
{
        const struct profile_entry *a = left, *b = right;

        return (a->wall_ns > b->wall_ns) - (a->wall_ns < b->wall_ns);
}

/* Only a profile knows the functions of a stack. */
static int add_profile(const struct replay_part *part, const struct timeline_options *options,
                       struct symbolizer *symbolizer, struct timeline_sums *sums, struct coverage *coverage,
                       struct error *error)
{
        const struct profile_options wanted = { .bucket_ns = NS_PER_S,
                                                .pids = true,
                                                .runtime_frames = options->runtime_frames,
                                                .time = PROFILE_ON_CPU,
                                                .cancel = options->cancel,
                                                .parallel = !options->one_thread,
                                                .progress = options->progress };
        _cleanup_(profile_done) struct profile profile = { 0 };

        int r = profile_build(part, 1, &wanted, symbolizer, &profile, error);
        if (r < 0)
                return r;

        /* In this order a cell gets all of its time before that is rounded. */
        array_sort(&profile.entries, compare_times);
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
static int check_extent(const struct replay_part *part, uint64_t *ret_seconds, struct error *error)
{
        const struct input *with_clock = NULL, *without_clock = NULL;
        uint64_t first_ns = TIME_NEVER, last_ns = 0;

        for (const struct input *input = part->inputs; input < part->inputs + part->n_inputs; input++) {
                struct time_span span = input_overlap(input, part->selection);

                if (span.since_ns >= span.until_ns)
                        continue;
                *(input->clock.wall_ns > 0 ? &with_clock : &without_clock) = input;
                if (input->start_ns == 0)
                        continue;
                first_ns = MIN(first_ns, summary_clock_ns(input->clock, span.since_ns));
                last_ns = MAX(last_ns,
                              summary_clock_ns(input->clock,
                                               input->end_ns == TIME_NEVER ? span.since_ns : span.until_ns - 1));
        }
        if (with_clock && without_clock)
                return error_set(error, -ENODATA,
                                 "%s: has no wall clock, so it cannot share a timeline with files that have one; "
                                 "perf record stores one with -k",
                                 without_clock->path);
        *ret_seconds = saturating_sub(last_ns, first_ns) / NS_PER_S;
        return timeline_check_length(first_ns / NS_PER_S, last_ns / NS_PER_S + 1, error);
}

int timeline_build(const struct replay_part *part, const struct timeline_options *options,
                   struct symbolizer *symbolizer, struct timeline *ret, struct error *error)
{
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        _cleanup_(builder_done) struct builder builder = { .part = part, .options = options };
        bool names_functions = selection_filters_functions(part->selection);
        struct timeline_sums *sums[PARALLEL_WORKERS_MAX];
        struct vital_sums *vital_sums[PARALLEL_WORKERS_MAX];
        atomic_size_t n_bytes = 0;
        uint64_t n_seconds = 0;

        int r = check_extent(part, &n_seconds, error);
        if (r < 0)
                return r;

        builder.n_workers = names_functions || options->one_thread ? 1 : count_workers(part);
        builder.workers = calloc(builder.n_workers, sizeof(*builder.workers));
        if (!builder.workers)
                return error_no_memory(error);
        for (unsigned i = 0; i < builder.n_workers; i++) {
                builder.workers[i] = (struct timeline_worker){
                        .options = options,
                        .sums.shared_bytes = &n_bytes,
                        .vital_sums = { .shared_bytes = &n_bytes, .is_coarse = n_seconds > FINE_VITALS_MAX_S },
                };
                vital_sums[i] = &builder.workers[i].vital_sums;
                sums[i] = &builder.workers[i].sums;
        }

        r = names_functions
                    ? add_profile(part, options, symbolizer, &builder.workers[0].sums, &timeline.coverage, error)
                    : add_inputs(&builder, &timeline.coverage, error);
        if (r >= 0 && names_functions)
                r = parallel_run(part->n_inputs, 1, add_vitals, &builder, error);
        if (r == -E2BIG)
                return error_set(error, r, "The timeline outgrows %s of memory; select fewer samples",
                                 FORMAT_SIZE(PROFILE_MAX_BYTES));
        if (r < 0)
                return r == -ENOMEM ? error_no_memory(error) : r;

        r = timeline_join(&timeline, sums, builder.n_workers, error);
        if (r >= 0 && vital_sums_join(&timeline, part->selection, vital_sums, builder.n_workers) < 0)
                return error_no_memory(error);
        if (r >= 0)
                *ret = TAKE_STRUCT(timeline);
        return r;
}

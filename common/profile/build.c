/* A replay into the parts of a profile. */
#include "entries.h"
#include "events.h"
#include "stack-copies.h"
#include "stacks.h"
#include "tasks.h"

#include <perfrec/quantity.h>

struct source_events {
        struct event_use *uses;
        uint32_t *sums; /* the index of each among the profile's events */
};

struct builder {
        const struct profile_options *options;
        struct error *error;
        struct profile profile;
        struct profile_code code;
        struct profile_stacks stacks;
        struct stack_copies copies;
        struct profile_tasks tasks;
        struct profile_entries entries;
        struct interner event_keys;
        ARRAY(struct source_events) sources; /* by the source's index, while it is read */
        struct account_row accounts;
};

static void source_events_done(struct source_events *events)
{
        free(events->uses);
        free(events->sums);
        *events = (struct source_events){ 0 };
}

static void builder_free(struct builder *builder)
{
        profile_entries_done(&builder->entries);
        profile_tasks_done(&builder->tasks);
        stack_copies_done(&builder->copies);
        profile_stacks_done(&builder->stacks);
        profile_code_done(&builder->code);
        profile_done(&builder->profile);
        interner_done(&builder->event_keys);
        ARRAY_FOREACH(events, &builder->sources)
                source_events_done(events);
        array_done(&builder->sources);
        free(builder);
}
DEFINE_CLEANUP(struct builder *, builder_free)

static int intern_event(struct builder *builder, struct profile_event event, uint32_t *ret)
{
        event.name = profile_text(&builder->profile, event.name);

        const uint64_t key[] = { (uintptr_t)event.name, event.nanoseconds };
        int r = event.name ? interner_add(&builder->event_keys, key, sizeof(key), ret) : -ENOMEM;
        return r > 0 ? array_append(&builder->profile.events, event) : r;
}

static int begin_source(void *context, const struct replay_source *source)
{
        struct builder *builder = context;

        if (profile_tasks_add_input(&builder->tasks, source->input) < 0)
                return -ENOMEM;

        while (builder->sources.count <= source->index)
                if (array_append(&builder->sources, (struct source_events){ 0 }) < 0)
                        return -ENOMEM;

        struct source_events *events = &builder->sources.items[source->index];
        size_t count = source->file->events.count;
        events->uses = calloc(count, sizeof(*events->uses));
        events->sums = calloc(count, sizeof(*events->sums));
        if (!events->uses || !events->sums)
                return -ENOMEM;

        int r = profile_plan_events(source, builder->options->time, events->uses, builder->error);
        for (size_t i = 0; r >= 0 && i < count; i++)
                r = intern_event(builder, events->uses[i].sum, &events->sums[i]);
        return r;
}

static int take_sample(void *context, const struct replay_source *source, struct reader_record *record,
                       const struct view *view)
{
        struct builder *builder = context;
        const struct source_events *events = &builder->sources.items[source->index];
        const struct event_use *use = &events->uses[record->event];
        struct profile_entries *entries = &builder->entries;
        struct profile_entry *entry = &entries->batch[entries->n_batched];

        if (builder->options->cancel && atomic_load_explicit(builder->options->cancel, memory_order_relaxed))
                return error_set(builder->error, -ECANCELED, "Interrupted");
        if (!use->counted) {
                builder->profile.hidden_sleeps += use->state != STATE_RUNNING;
                return 0;
        }

        if (record->sample.user_stack_bytes > 0 &&
            stack_copies_unwind(&builder->copies, &source->file->events.items[record->event].attr, view,
                                &record->sample) < 0)
                return -ENOMEM;

        struct chain_key key = chain_key_of(source->input, &record->sample, view);
        chain_cache_prefetch(&builder->stacks.chains, key);
        *entry = (struct profile_entry){
                .event = events->sums[record->event],
                .state = use->state,
                .samples = 1,
                .period = use->ns_each ?: record->sample.period ?: 1,
        };

        struct profile_event *event = &builder->profile.events.items[entry->event];
        event->min_period = MIN(event->min_period ?: entry->period, entry->period);
        event->max_period = MAX(event->max_period, entry->period);
        if (use->state == STATE_RUNNING)
                event->sum_of_squares += (double)entry->period * (double)entry->period;

        int r = profile_tasks_find(&builder->tasks, source->input, view, &entry->task);
        if (r >= 0)
                r = profile_entries_note_time(entries, source->input, record->time_ns, &entry->wall_ns);
        if (r >= 0)
                r = profile_stacks_find(&builder->stacks, source->input, &record->sample, use->max_frames, view,
                                        key, &entry->stack);
        return r < 0 || ++entries->n_batched < ENTRIES_BATCH_MAX ? r : profile_entries_flush(entries);
}

static void take_count(void *context, _unused_ uint32_t cpu, enum account account, uint64_t count,
                       _unused_ uint64_t time_ns)
{
        uint64_t *sum = &((struct builder *)context)->accounts.of[account];

        *sum = saturating_add(*sum, count);
}

static int end_source(void *context, const struct replay_source *source)
{
        struct builder *builder = context;

        source_events_done(&builder->sources.items[source->index]);
        return coverage_add(&builder->profile.coverage, source->input, source->covered);
}

static int hide_runtimes(struct builder *builder)
{
        struct profile *profile = &builder->profile;
        bool has_language = false;

        ARRAY_FOREACH(binary, &profile->binaries)
                has_language |= binary->runtime != RUNTIME_NONE;
        if (!has_language || builder->options->runtime_frames)
                return 0;

        _cleanup_free_ uint32_t *new_index = calloc(profile->stacks.count, sizeof(*new_index));
        int r = new_index ? profile_stacks_hide_runtimes(&builder->stacks, new_index) : -ENOMEM;
        if (r < 0)
                return r;
        ARRAY_FOREACH(entry, &profile->entries)
                entry->stack = new_index[entry->stack];
        return profile_entries_sum_anew(&builder->entries);
}

/* Sums each event up, and drops those without samples. */
static int total_events(struct profile *profile)
{
        _cleanup_free_ uint32_t *new_index = calloc(profile->events.count + 1, sizeof(*new_index));
        uint32_t count = 0;

        if (!new_index)
                return -ENOMEM;
        ARRAY_FOREACH(entry, &profile->entries) {
                struct profile_event *event = &profile->events.items[entry->event];
                const struct profile_location *leaf = profile_stack_location(profile, entry->stack, 0);

                event->samples += entry->samples;
                event->period = saturating_add(event->period, entry->period);
                event->period_by_state[entry->state] =
                        saturating_add(event->period_by_state[entry->state], entry->period);
                if (!profile->functions.items[profile_location_frame(profile, leaf, 0)->function].known)
                        event->unknown_samples += entry->samples;
        }
        ARRAY_FOREACH(event, &profile->events) {
                new_index[event - profile->events.items] = count;
                if (event->samples > 0)
                        profile->events.items[count++] = *event;
        }
        profile->events.count = count;
        ARRAY_FOREACH(entry, &profile->entries)
                entry->event = new_index[entry->event];
        return 0;
}

int profile_build(const struct replay_part *parts, size_t n_parts, const struct profile_options *options,
                  struct symbolizer *symbolizer, struct profile *ret, struct error *error)
{
        _cleanup_(builder_freep) struct builder *builder = calloc(1, sizeof(*builder));
        if (!builder)
                return error_no_memory(error);

        struct profile *profile = &builder->profile;
        const struct replay_handler handler = {
                .context = builder,
                .begin = begin_source,
                .sample = take_sample,
                .count = take_count,
                .end = end_source,
        };
        builder->options = options;
        builder->error = error;
        builder->code = (struct profile_code){ .profile = profile, .symbolizer = symbolizer };
        builder->copies.symbolizer = symbolizer;
        builder->stacks.code = &builder->code;
        builder->tasks = (struct profile_tasks){ .profile = profile, .options = options };
        builder->entries =
                (struct profile_entries){ .profile = profile, .options = options, .first_ns = TIME_NEVER };
        profile->bucket_ns = options->bucket_ns;

        int r = replay_run(parts, n_parts, &handler, &profile->problems, error);
        if (r >= 0)
                r = profile_entries_flush(&builder->entries);
        if (r >= 0)
                r = profile_code_finish(&builder->code) ?: hide_runtimes(builder) ?: total_events(profile);
        if (r == -E2BIG)
                return error_set(error, r, "The profile outgrows %s of memory; select fewer samples",
                                 FORMAT_SIZE(PROFILE_MAX_BYTES));
        if (r < 0)
                return r == -ENOMEM ? error_no_memory(error) : r;

        coverage_finish(&profile->coverage);
        profile->duration_ns = saturating_sub(builder->entries.last_ns, builder->entries.first_ns);
        profile->lost_samples = account_row_lost(&builder->accounts);
        *ret = TAKE_STRUCT(*profile);
        return 0;
}

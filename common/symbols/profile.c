#include "chain-cache.h"
#include "profile-code.h"
#include "profile-origin.h"
#include "profile-time.h"

#include <perfrec/quantity.h>

/* Every frame that a record can hold, and the sampled instruction. */
#define DEPTH_MAX (UINT16_MAX / sizeof(uint64_t) + 1)

/* Entries are summed so many at a time, which lets their cache misses overlap. */
#define BATCH_MAX 64U

struct source_events {
        struct event_use *uses;
        uint32_t *sums; /* the index of each among the profile's events */
};

struct builder {
        const struct profile_options *options;
        struct error *error;
        struct profile profile;
        struct profile_code code;
        struct chain_cache chains;
        struct interner stack_keys, task_keys, entry_keys, event_keys;
        ARRAY(struct source_events) sources; /* by the source's index, while it is read */
        struct u64map last_tasks;            /* the index plus one of the task of each thread's last sample */
        ARRAY(uint32_t) last_entries;        /* by stack: a guess at the entry of its next sample */
        struct profile_entry batch[BATCH_MAX];
        uint32_t n_batched;
        struct view last_view; /* of which only the names and numbers last */
        const struct input *last_input;
        uint32_t last_task;
        struct u64map origins;
        struct u64map input_origins; /* the index plus one, by the input */
        struct account_row accounts;
        uint64_t first_ns, last_ns;
        uint32_t stack[DEPTH_MAX], depth;
        bool has_jit_frame; /* whose name depends on the time */
};

/* The mapping of the frame before, which is most often that of the next. */
struct walk {
        const struct input *input;
        const struct space *space; /* NULL for a guest's code */
        struct mapping mapping;
        uint32_t binary;
        uint64_t time_ns;
};

void profile_done(struct profile *profile)
{
        array_done(&profile->binaries);
        array_done(&profile->functions);
        array_done(&profile->frames);
        array_done(&profile->locations);
        array_done(&profile->stack_locations);
        array_done(&profile->stacks);
        array_done(&profile->tasks);
        ARRAY_FOREACH(origin, &profile->origins)
                strings_done(origin);
        array_done(&profile->origins);
        array_done(&profile->events);
        array_done(&profile->entries);
        strings_done(&profile->problems);
        u64map_done_free(&profile->texts);
}

static void source_events_done(struct source_events *events)
{
        free(events->uses);
        free(events->sums);
        *events = (struct source_events){ 0 };
}

static void builder_free(struct builder *builder)
{
        chain_cache_done(&builder->chains);
        profile_code_done(&builder->code);
        profile_done(&builder->profile);
        interner_done(&builder->stack_keys);
        interner_done(&builder->task_keys);
        interner_done(&builder->entry_keys);
        interner_done(&builder->event_keys);
        ARRAY_FOREACH(events, &builder->sources)
                source_events_done(events);
        array_done(&builder->sources);
        u64map_done(&builder->last_tasks);
        array_done(&builder->last_entries);
        u64map_done(&builder->origins);
        u64map_done(&builder->input_origins);
        free(builder);
}
DEFINE_CLEANUP(struct builder *, builder_free)

/* Each key has about as much again in the profile, and each location a slot and a frame. */
static bool is_too_large(const struct builder *builder)
{
        size_t key_bytes = interner_bytes(&builder->stack_keys) + interner_bytes(&builder->task_keys) +
                           interner_bytes(&builder->entry_keys) + interner_bytes(&builder->code.binary_keys);

        return 2 * key_bytes + 4 * builder->profile.locations.count * sizeof(struct profile_location) >
               PROFILE_MAX_BYTES;
}

static int push_frame(struct builder *builder, struct walk *walk, uint64_t address)
{
        struct symbol_site site = {
                .input = walk->input, .mapping = &walk->mapping, .address = address, .time_ns = walk->time_ns
        };

        if (address < walk->mapping.start || address >= walk->mapping.end) {
                if (!walk->space || !space_find(walk->space, address, &walk->mapping) ||
                    mapping_is_data(&walk->mapping)) {
                        /* Such addresses are mostly what code without frame pointers left on its stack. */
                        walk->mapping.end = site.address = 0;
                        site.mapping = NULL;
                }
                if (profile_code_binary(&builder->code, walk->input, site.mapping, &walk->binary) < 0)
                        return -ENOMEM;
                builder->has_jit_frame |= profile_binary_is_jit(&builder->profile.binaries.items[walk->binary]);
        }
        return profile_code_location(&builder->code, walk->binary, &site, &builder->stack[builder->depth++]);
}

static void enter_space(struct walk *walk, const struct view *view, bool kernel, bool user)
{
        walk->space = kernel ? &view->kernel : user ? &view->user : NULL;
        walk->mapping.end = 0;
}

static int walk_stack(struct builder *builder, const struct input *input, const struct sample *sample,
                      const struct view *view)
{
        unsigned mode = sample->record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
        struct walk walk = { .input = input, .time_ns = sample->time_ns };
        bool returns = false; /* the first address in each space is where it was interrupted */

        builder->depth = 0;
        builder->has_jit_frame = false;
        enter_space(&walk, view, mode == PERF_RECORD_MISC_KERNEL, mode == PERF_RECORD_MISC_USER);
        const struct space *sampled_space = walk.space;
        int r = push_frame(builder, &walk, sample->ip);
        bool first = true;

        for (uint32_t i = 0; r >= 0 && i < sample->n_frames; i++) {
                uint64_t frame = sample->frames[i];

                if (frame >= PERF_CONTEXT_MAX) {
                        enter_space(&walk, view, frame == PERF_CONTEXT_KERNEL, frame == PERF_CONTEXT_USER);
                        returns = false;
                        continue;
                }
                /* A chain starts with the sampled instruction again or, for a precise event, one soon after. */
                if (frame != 0 && !(first && walk.space == sampled_space))
                        r = push_frame(builder, &walk, frame - returns);
                returns = true;
                first = false;
        }
        return r;
}

static int intern_stack(struct builder *builder, uint32_t *ret)
{
        struct profile *profile = &builder->profile;

        int r = interner_add(&builder->stack_keys, builder->stack, builder->depth * sizeof(uint32_t), ret);
        if (r <= 0)
                return r;

        r = array_append(&profile->stacks,
                         (struct profile_stack){ (uint32_t)profile->stack_locations.count, builder->depth });
        if (r >= 0)
                r = array_append(&builder->last_entries, UINT32_MAX);
        for (uint32_t i = 0; r >= 0 && i < builder->depth; i++)
                r = array_append(&profile->stack_locations, builder->stack[i]);
        return r;
}

static int find_stack(struct builder *builder, const struct input *input, const struct sample *sample,
                      const struct view *view, struct chain_key key, uint32_t *ret)
{

        if (chain_cache_find(&builder->chains, key, ret))
                return 0;

        int r = walk_stack(builder, input, sample, view);
        if (r >= 0)
                r = intern_stack(builder, ret);
        return r < 0 || builder->has_jit_frame ? r : chain_cache_add(&builder->chains, key, view, *ret);
}

static const char *cgroup_of(const struct view *view)
{
        return view->cgroup && view->cgroup->path ? view->cgroup->path : "";
}

static struct profile_task describe_task(const struct builder *builder, const struct input *input,
                                         const struct view *view)
{
        const char *thread = view_name(view), *process = view_leader_name(view);

        if (!*thread)
                thread = view->pid == 0 ? "swapper" : PROFILE_UNKNOWN;
        return (struct profile_task){
                .process = *process ? process : thread,
                .thread = thread,
                .cgroup = cgroup_of(view),
                .host = input->host,
                .origin = u64map_get(&builder->input_origins, (uintptr_t)input) - 1,
                .pid = builder->options->threads ? view->pid : 0,
                .tid = builder->options->threads ? view->tid : 0,
        };
}

static bool task_equal(const struct profile_task *a, const struct profile_task *b)
{
        return a->pid == b->pid && a->origin == b->origin && streq(a->thread, b->thread) &&
               streq(a->process, b->process) && streq(a->cgroup, b->cgroup) && streq(a->host, b->host);
}

static int intern_task(struct builder *builder, const struct input *input, const struct view *view, uint32_t *ret)
{
        struct profile *profile = &builder->profile;
        struct profile_task task = describe_task(builder, input, view);
        uint64_t last = u64map_get(&builder->last_tasks, view->tid);

        if (last != 0 && task_equal(&task, &profile->tasks.items[last - 1])) {
                *ret = (uint32_t)(last - 1);
                return 0;
        }

        task.process = profile_text(profile, task.process);
        task.thread = profile_text(profile, task.thread);
        task.cgroup = profile_text(profile, task.cgroup);
        task.host = profile_text(profile, task.host);
        if (!task.process || !task.thread || !task.cgroup || !task.host)
                return -ENOMEM;

        int r = interner_add(&builder->task_keys, &task, sizeof(task), ret);
        if (r > 0)
                r = array_append(&profile->tasks, task);
        return r < 0 ? r : u64map_put(&builder->last_tasks, view->tid, *ret + UINT64_C(1));
}

/* Samples of one thread come in runs. */
static int find_task(struct builder *builder, const struct input *input, const struct view *view, uint32_t *ret)
{
        struct view *last = &builder->last_view;

        if (input == builder->last_input && view->pid == last->pid && view->tid == last->tid && view->name[0] &&
            view->leader_name[0] && memcmp(view->name, last->name, COMM_BYTES) == 0 &&
            memcmp(view->leader_name, last->leader_name, COMM_BYTES) == 0 &&
            streq(cgroup_of(view), builder->profile.tasks.items[builder->last_task].cgroup)) {
                *ret = builder->last_task;
                return 0;
        }

        int r = intern_task(builder, input, view, ret);
        if (r < 0)
                return r;
        *last = *view;
        builder->last_input = input;
        builder->last_task = *ret;
        return 0;
}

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

        uint64_t origin;
        if (profile_origin(&builder->profile, &builder->origins, source->input, &origin) < 0 ||
            u64map_put(&builder->input_origins, (uintptr_t)source->input, origin + 1) < 0)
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

        int r = profile_time_plan(source, builder->options->time, events->uses, builder->error);
        for (size_t i = 0; r >= 0 && i < count; i++)
                r = intern_event(builder, events->uses[i].sum, &events->sums[i]);
        return r;
}

static bool entry_has_key(const struct profile_entry *a, const struct profile_entry *b)
{
        return a->stack == b->stack && a->task == b->task && a->event == b->event && a->state == b->state &&
               a->wall_ns == b->wall_ns;
}

static int add_entry(struct builder *builder, struct profile_entry entry)
{
        struct profile *profile = &builder->profile;
        uint32_t *index = &builder->last_entries.items[entry.stack];

        entry.wall_ns = profile->bucket_ns > 0 ? entry.wall_ns - entry.wall_ns % profile->bucket_ns : 0;
        if (*index >= profile->entries.count || !entry_has_key(&profile->entries.items[*index], &entry)) {
                const uint64_t key[] = { (uint64_t)entry.stack << 32 | entry.task,
                                         (uint64_t)entry.event << 32 | entry.state, entry.wall_ns };

                int r = interner_add(&builder->entry_keys, key, sizeof(key), index);
                if (r != 0)
                        return r < 0 ? r : is_too_large(builder) ? -E2BIG : array_append(&profile->entries, entry);
        }

        struct profile_entry *sum = &profile->entries.items[*index];
        sum->samples += entry.samples;
        sum->period = saturating_add(sum->period, entry.period);
        return 0;
}

static int fit_buckets(struct builder *builder)
{
        struct profile *profile = &builder->profile;
        uint64_t width_ns = profile->bucket_ns, limit = builder->options->max_buckets;
        size_t count = profile->entries.count;
        int r = 0;

        while (limit > 0 && width_ns > 0 && width_ns <= UINT64_MAX / 2 &&
               builder->last_ns / width_ns - builder->first_ns / width_ns >= limit)
                width_ns *= 2;
        if (width_ns == profile->bucket_ns)
                return 0;

        /* In place, since sums are never written ahead of the entry that is read. */
        profile->bucket_ns = width_ns;
        profile->entries.count = 0;
        interner_done(&builder->entry_keys);
        for (size_t i = 0; r >= 0 && i < count; i++)
                r = add_entry(builder, profile->entries.items[i]);
        return r;
}

static int note_time(struct builder *builder, const struct input *input, uint64_t sample_ns, uint64_t *ret_ns)
{
        struct profile *profile = &builder->profile;
        uint64_t time_ns = input->clock.wall_ns > 0 ? clock_pair_to_wall(input->clock, sample_ns) : sample_ns;

        if (input->clock.wall_ns > 0) {
                profile->first_wall_ns = MIN(profile->first_wall_ns ?: time_ns, time_ns);
                profile->last_wall_ns = MAX(profile->last_wall_ns, time_ns);
        }
        builder->first_ns = MIN(builder->first_ns, time_ns);
        builder->last_ns = MAX(builder->last_ns, time_ns);
        *ret_ns = time_ns;
        return fit_buckets(builder);
}

/* The entry's time is the end of the sleep. */
static int add_sleep(struct builder *builder, struct profile_entry entry)
{
        struct profile *profile = &builder->profile;
        uint64_t start_ns = saturating_sub(entry.wall_ns, entry.period);

        builder->first_ns = MIN(builder->first_ns, start_ns);
        int r = fit_buckets(builder);

        /* Only their greatest number bounds this work. */
        while (r >= 0 && builder->options->max_buckets > 0 && profile->bucket_ns > 0 &&
               start_ns / profile->bucket_ns < entry.wall_ns / profile->bucket_ns) {
                struct profile_entry part = entry;

                part.samples = 0;
                part.wall_ns = start_ns;
                part.period = profile->bucket_ns - start_ns % profile->bucket_ns;
                start_ns += part.period;
                entry.period -= part.period;
                r = add_entry(builder, part);
        }
        return r < 0 ? r : add_entry(builder, entry);
}

static int add_batch(struct builder *builder)
{
        const struct profile_entry *end = builder->batch + builder->n_batched;
        int r = 0;

        for (const struct profile_entry *entry = builder->batch; entry < end; entry++) {
                uint32_t guess = builder->last_entries.items[entry->stack];

                if (guess < builder->profile.entries.count) {
                        __builtin_prefetch(&builder->profile.entries.items[guess]);
                        __builtin_prefetch(&builder->profile.entries.items[guess].period);
                }
        }
        for (const struct profile_entry *entry = builder->batch; r >= 0 && entry < end; entry++)
                r = entry->state == STATE_RUNNING ? add_entry(builder, *entry) : add_sleep(builder, *entry);
        builder->n_batched = 0;
        return r;
}

static int take_sample(void *context, const struct replay_source *source, struct reader_record *record,
                       const struct view *view)
{
        struct builder *builder = context;
        const struct source_events *events = &builder->sources.items[source->index];
        const struct event_use *use = &events->uses[record->event];
        struct profile_entry *entry = &builder->batch[builder->n_batched];

        if (!use->counted) {
                builder->profile.hidden_sleeps += use->state != STATE_RUNNING;
                return 0;
        }

        struct chain_key key = chain_key_of(source->input, &record->sample, view);
        chain_cache_prefetch(&builder->chains, key);
        *entry = (struct profile_entry){
                .event = events->sums[record->event],
                .state = use->state,
                .samples = 1,
                .period = use->ns_each ?: record->sample.period,
        };

        int r = find_task(builder, source->input, view, &entry->task);
        if (r >= 0)
                r = note_time(builder, source->input, record->time_ns, &entry->wall_ns);
        if (r >= 0)
                r = find_stack(builder, source->input, &record->sample, view, key, &entry->stack);
        return r < 0 || ++builder->n_batched < BATCH_MAX ? r : add_batch(builder);
}

static void take_count(void *context, __attribute__((unused)) uint32_t cpu, enum account account, uint64_t count,
                       __attribute__((unused)) uint64_t time_ns)
{
        uint64_t *sum = &((struct builder *)context)->accounts.of[account];

        *sum = saturating_add(*sum, count);
}

static int end_source(void *context, const struct replay_source *source)
{
        struct builder *builder = context;
        struct profile *profile = &builder->profile;
        struct clock_pair clock = source->input->clock;

        source_events_done(&builder->sources.items[source->index]);

        if (clock.wall_ns > 0 && source->covered.since_ns < source->covered.until_ns) {
                uint64_t since_ns = clock_pair_to_wall(clock, source->covered.since_ns);

                profile->covered_since_wall_ns = MIN(profile->covered_since_wall_ns ?: since_ns, since_ns);
                profile->covered_until_wall_ns =
                        MAX(profile->covered_until_wall_ns, clock_pair_to_wall(clock, source->covered.until_ns));
        }
        return 0;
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
        builder->first_ns = TIME_NEVER;
        profile->bucket_ns = options->bucket_ns;

        int r = replay_run(parts, n_parts, &handler, &profile->problems, error);
        if (r >= 0)
                r = add_batch(builder);
        if (r >= 0)
                r = profile_code_finish(&builder->code) ?: total_events(profile);
        if (r == -E2BIG)
                return error_set(error, r, "The profile outgrows %s of memory; select fewer samples",
                                 FORMAT_SIZE(PROFILE_MAX_BYTES));
        if (r < 0)
                return r == -ENOMEM ? error_no_memory(error) : r;

        profile->duration_ns = saturating_sub(builder->last_ns, builder->first_ns);
        profile->lost_samples = account_row_lost(&builder->accounts);
        *ret = TAKE_STRUCT(*profile);
        return 0;
}

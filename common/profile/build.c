/* Tallies into the parts of a profile. */
#include "build.h"

#include "tally-queue.h"

#include <perfrec/quantity.h>

struct profile_builder *profile_builder_new(const struct selection *selection,
                                            const struct profile_options *options, struct symbolizer *symbolizer)
{
        struct profile_builder *builder = calloc(1, sizeof(*builder));
        if (!builder)
                return NULL;

        struct profile *profile = &builder->profile;
        builder->options = options;
        builder->filter.selection = selection;
        builder->code = (struct profile_code){
                .profile = profile,
                .symbolizer = symbolizer,
                .filter = selection && selection_filters_functions(selection) ? &builder->filter : NULL,
        };
        builder->tables.symbolizer = symbolizer;
        builder->stacks.code = &builder->code;
        builder->tasks.profile = profile;
        builder->entries =
                (struct profile_entries){ .profile = profile, .options = options, .first_ns = TIME_NEVER };
        builder->bucket_ns = profile->bucket_ns = options->bucket_ns;
        return builder;
}

void profile_builder_free(struct profile_builder *builder)
{
        profile_entries_done(&builder->entries);
        profile_tasks_done(&builder->tasks);
        unwind_tables_done(&builder->tables);
        profile_stacks_done(&builder->stacks);
        profile_code_done(&builder->code);
        function_filter_done(&builder->filter);
        profile_done(&builder->profile);
        interner_done(&builder->event_keys);
        free(builder);
}

static int add_event(struct profile_builder *builder, const struct profile_event *more, bool with_figures,
                     uint32_t *ret)
{
        const struct profile_event empty = { .name = profile_text(&builder->profile, more->name),
                                             .nanoseconds = more->nanoseconds,
                                             .bytes = more->bytes,
                                             .time = more->time };
        const uint64_t key[] = { (uintptr_t)empty.name, empty.nanoseconds };

        int r = empty.name ? interner_add(&builder->event_keys, key, sizeof(key), ret) : -ENOMEM;
        if (r > 0)
                r = array_append(&builder->profile.events, empty);
        if (r < 0 || !with_figures || more->min_period == 0)
                return r;

        struct profile_event *event = &builder->profile.events.items[*ret];
        event->min_period = MIN(event->min_period ?: more->min_period, more->min_period);
        event->max_period = MAX(event->max_period, more->max_period);
        event->sum_of_squares += more->sum_of_squares;
        return 0;
}

/* The tally's entries get the profile's indexes. */
static int renumber(struct profile_builder *builder, struct tally *tally)
{
        size_t n_events = tally->events.count, n_tasks = task_keys_count(&tally->tasks);
        _cleanup_free_ uint32_t *events = calloc(n_events + n_tasks + tally->chains.all.count, sizeof(*events));
        if (!events)
                return -ENOMEM;

        uint32_t *tasks = events + n_events, *stacks = tasks + n_tasks;
        for (size_t i = 0; i < n_events; i++)
                if (add_event(builder, &tally->events.items[i], tally->is_last, &events[i]) < 0)
                        return -ENOMEM;
        if (profile_tasks_add(&builder->tasks, tally->input, &tally->tasks, tasks) < 0 ||
            profile_stacks_find(&builder->stacks, &tally->chains, 0, stacks) < 0)
                return -ENOMEM;

        ARRAY_FOREACH(entry, &tally->entries) {
                entry->event = events[entry->event];
                entry->task = tasks[entry->task];
                entry->stack = stacks[entry->stack];
        }
        return 0;
}

static int add_tally(void *context, struct tally *tally)
{
        struct profile_builder *builder = context;
        struct profile *profile = &builder->profile;

        if (tally->events.count == 0)
                return 0;

        int r = renumber(builder, tally);
        if (r >= 0 && tally->entries.count > 0)
                r = profile_entries_note_times(&builder->entries, tally->input, tally->first_ns, tally->last_ns)
                            ?: profile_entries_add(&builder->entries, tally->entries.items, tally->entries.count);
        builder->bucket_ns = profile->bucket_ns;
        if (r < 0 || !tally->is_last)
                return r;

        for (enum account account = 0; account < ACCOUNT_COUNT; account++)
                builder->accounts.of[account] =
                        saturating_add(builder->accounts.of[account], tally->accounts.of[account]);
        profile->hidden_sleeps += tally->hidden_sleeps;
        profile->hidden_stalls += tally->hidden_stalls;
        profile->sleeps |= tally->sleeps;
        if (u64map_put(&profile->sleeps_by_input, tally->input->identity, tally->sleeps) < 0)
                return -ENOMEM;
        return strings_extend(&profile->problems, &tally->problems)
                       ?: coverage_add(&profile->coverage, tally->input, tally->covered);
}

static int explain_failure(int r, struct error *error)
{
        if (r == -E2BIG)
                return error_set(error, r, "The profile outgrows %s of memory; select fewer samples",
                                 FORMAT_SIZE(PROFILE_MAX_BYTES));
        return r == -ENOMEM ? error_no_memory(error) : r;
}

int profile_builder_read(struct profile_builder *builder, const struct replay_part *parts, size_t n_parts,
                         struct error *error)
{
        /* A filter sees inlined functions, which change from one address to the next. */
        const struct tally_order model = { .options = builder->options,
                                           .joins_addresses =
                                                   builder->options->ignores_addresses && !builder->code.filter,
                                           .tables = &builder->tables,
                                           .bucket_ns = &builder->bucket_ns };

        int r = tally_parts(parts, n_parts, &model, add_tally, builder, error);
        symbolizer_release_symbols(builder->code.symbolizer);
        if (r >= 0)
                r = profile_code_finish(&builder->code);
        progress_end(builder->options->progress);
        return explain_failure(r, error);
}

static bool has_frames_to_hide(const struct profile_builder *builder)
{
        bool has_language = false;

        ARRAY_FOREACH(binary, &builder->profile.binaries)
                has_language |= binary->runtime != RUNTIME_NONE;
        return has_language && !builder->options->runtime_frames;
}

/* The entries go on naming the whole stacks. */
static int hide_runtimes(struct profile_builder *builder, struct matches *matches, uint32_t *ret_indexes)
{
        const struct profile *profile = &builder->profile;
        size_t n_stacks = profile->stacks.count, n_locations = profile->locations.count;

        int r = profile_stacks_hide_runtimes(&builder->stacks, ret_indexes);
        if (r < 0 || !builder->code.filter)
                return r;

        r = function_filter_mark_shown(&builder->filter, profile, n_locations);
        for (size_t i = 0; r >= 0 && i < n_stacks; i++)
                matches[i].shown = function_filter_match(&builder->filter, profile, ret_indexes[i]).shown;
        return r;
}

static void move_entries(struct profile *profile, const uint32_t *new_index)
{
        ARRAY_FOREACH(entry, &profile->entries)
                entry->stack = new_index[entry->stack];
}

/* Leaves out samples by their whole stacks, and then what the options do not want of the stacks. */
static int narrow(struct profile_builder *builder)
{
        struct profile *profile = &builder->profile;
        const struct function_filter *filter = builder->code.filter;
        bool hides = has_frames_to_hide(builder);
        _cleanup_free_ struct matches *matches = calloc(profile->stacks.count + 1, sizeof(*matches));
        _cleanup_free_ uint32_t *new_index = calloc(profile->stacks.count + 1, sizeof(*new_index));

        if (!matches || !new_index || (filter && profile_total_events(profile) < 0))
                return -ENOMEM;
        for (uint32_t i = 0; filter && i < profile->stacks.count; i++)
                matches[i] = function_filter_match(filter, profile, i);
        if (hides && hide_runtimes(builder, matches, new_index) < 0)
                return -ENOMEM;
        if (filter)
                function_filter_apply(filter, matches, profile);
        if (hides)
                move_entries(profile, new_index);
        if (!builder->options->ignores_addresses)
                return hides ? profile_entries_sum_anew(&builder->entries) : 0;

        if (profile_stacks_ignore_addresses(&builder->stacks, new_index) < 0)
                return -ENOMEM;
        move_entries(profile, new_index);
        return profile_entries_sum_anew(&builder->entries);
}

int profile_build(const struct replay_part *parts, size_t n_parts, const struct profile_options *options,
                  struct symbolizer *symbolizer, struct profile *ret, struct error *error)
{
        _cleanup_(profile_builder_freep) struct profile_builder *builder =
                profile_builder_new(n_parts > 0 ? parts->selection : NULL, options, symbolizer);
        if (!builder)
                return error_no_memory(error);

        struct profile *profile = &builder->profile;
        int r = profile_builder_read(builder, parts, n_parts, error);
        if (r >= 0)
                r = explain_failure(narrow(builder) ?: profile_total_events(profile), error);
        if (r < 0)
                return r;

        coverage_finish(&profile->coverage);
        profile->duration_ns = saturating_sub(builder->entries.last_ns, builder->entries.first_ns);
        profile->lost_samples = account_row_lost(&builder->accounts);
        *ret = TAKE_STRUCT(*profile);
        return 0;
}

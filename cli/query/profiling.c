#include "query/profiling.h"

#include "client/store.h"
#include "query/filtered.h"
#include "query/notes.h"
#include "query/when.h"

#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/store.h>
#include <perfrec/text.h>

static int take_time(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        for (enum profile_time time = PROFILE_ON_CPU; time < PROFILE_TIME_COUNT; time++)
                if (streq(value, profile_time_names[time])) {
                        ((struct profiling *)context)->options.time = time;
                        return 0;
                }
        return error_set(error, -EINVAL, "'%s' is not on-cpu, off-cpu or wall; for a window, see --since", value);
}

const struct flag profiling_time_flags[] = {
        { "time", 0, "KIND", "weigh by time: on-cpu, off-cpu, or wall for both", take_time },
        { 0 },
};

static int take_folder(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        _cleanup_(closedirp) DIR *folder = opendir(value);

        if (!folder)
                return error_set(error, -EINVAL, "cannot read %s: %s", value, strerror(errno));
        return strings_add(&((struct profiling *)context)->symbols.folders, value) < 0 ? error_no_memory(error) : 0;
}

static int take_switch(void *context, const struct flag *flag, _unused_ const char *value,
                       _unused_ struct error *error)
{
        struct symbolizer_options *symbols = &((struct profiling *)context)->symbols;

        if (streq(flag->name, "no-demangle"))
                symbols->no_demangle = true;
        else if (streq(flag->name, "no-debuginfod"))
                symbols->sources = SYMBOLS_ON_MACHINE;
        else if (streq(flag->name, "runtime-frames"))
                ((struct profiling *)context)->options.runtime_frames = true;
        else {
                symbols->no_inline = streq(flag->name, "no-inline");
                ((struct profiling *)context)->inline_chosen = true;
        }
        return 0;
}

const struct flag profiling_symbol_flags[] = {
        { "symbols", 0, "DIR", "look here first; a store's symbols, or a cache of perf's", take_folder },
        { "inline", 0, NULL, "show inlined functions, where there is DWARF", take_switch },
        { "no-inline", 0, NULL, "count them as part of their callers", take_switch },
        { "runtime-frames", 0, NULL, "show the interpreter's frames among its language's", take_switch },
        { "no-demangle", 0, NULL, "leave C++ and Rust names as the linker has them", take_switch },
        { "no-debuginfod", 0, NULL, "do not ask the servers in $DEBUGINFOD_URLS", take_switch },
        { 0 },
};

static int take_baseline(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        struct profiling *profiling = context;
        struct selection *window = &profiling->baseline_query.selection;
        const char *dots = strstr(value, "..");

        profiling->has_baseline = true;
        if (!dots && !strchr(value, '/') && !streq(value, "-") && access(value, F_OK) < 0)
                return error_set(error, -ENOENT, "there is no file '%s'; a window is written as -2h..-1h", value);
        if (!dots || strchr(value, '/') || access(value, F_OK) >= 0)
                return strings_add(&profiling->baseline_paths, value) < 0 ? error_no_memory(error) : 0;

        uint64_t now_ns = profiling->query.now_wall_ns =
                profiling->query.now_wall_ns ?: clock_read_ns(CLOCK_REALTIME);
        int r = when_parse_window(dots > value ? PATH_FORMAT("%.*s", (int)(dots - value), value) : NULL,
                                  dots[2] ? dots + 2 : NULL, now_ns, &window->since_wall_ns, &window->until_wall_ns,
                                  error);
        if (r >= 0 && window->until_wall_ns > 0 && window->until_wall_ns <= window->since_wall_ns)
                return error_set(error, -EINVAL, "'%s' does not end after it starts", value);
        return r;
}

static int take_normalize(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_true(&((struct profiling *)context)->normalize, flag, value, error);
}

const struct flag profiling_diff_flags[] = {
        { "diff", 0, "FILE|WHEN..WHEN", "compare with this file, or this window: -2h..-1h", take_baseline },
        { "normalize", 0, NULL, "compare shares of each side's total, and not CPUs", take_normalize },
        { 0 },
};

static int take_folded(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        struct profiling *profiling = context;

        if (value && !streq(value, "single"))
                return error_set(error, -EINVAL, "'%s' is not single", value);
        profiling->query.takes_folded = FOLDED_ALWAYS;
        profiling->single_counts = value;
        return 0;
}

const struct flag profiling_folded_flags[] = {
        { "folded", 0, "[=single]", "read folded stacks, from the files or else from standard input", take_folded },
        { 0 },
};

/* A dump lies anywhere, while its symbols are still in the store. */
static int find_folders(struct profiling *profiling, const struct cli *cli, struct error *error)
{
        struct strings *folders = &profiling->symbols.folders;
        _cleanup_free_ char *store = NULL;

        if (cli->socket_path)
                (void)client_find_store(cli, &store, error);
        if (strings_extend(folders, &profiling->query.symbol_folders) < 0 ||
 strings_extend(folders, &profiling->baseline_query.symbol_folders) < 0 ||
 symbol_folders_add(folders, store ?: cli->store_path ?: DEFAULT_STORE_PATH) < 0)
                return error_no_memory(error);
        return 0;
}

static int find_baseline(struct profiling *profiling, const struct cli *cli, struct error *error)
{
        struct query *baseline = &profiling->baseline_query;
        struct selection window = baseline->selection;
        const struct strings *paths = &profiling->baseline_paths;

        /* The filters are borrowed. */
        baseline->selection = profiling->query.selection;
        baseline->selection.since_wall_ns = window.since_wall_ns;
        baseline->selection.until_wall_ns = window.until_wall_ns;
        baseline->takes_folded = profiling->query.takes_folded;
        baseline->now_wall_ns = profiling->query.now_wall_ns;
        return paths->count > 0 ? query_find_inputs(baseline, cli, paths->items, paths->count, error)
                                : query_find_inputs(baseline, cli, cli->operands, cli->n_operands, error);
}

static int build(struct query *query, const struct profile_options *options, struct symbolizer *symbolizer,
                 struct profile *profile, struct error *error)
{
        struct inputs *inputs = &query->inputs;

        int r = profile_build(&(struct replay_part){ inputs->items, inputs->count, &query->selection }, 1, options,
                              symbolizer, profile, error);
        if (r < 0)
                return r;

        ARRAY_FOREACH(problem, &profile->problems)
                log_warning(0, "Read only a part of %s", *problem);
        inputs->newest_wall_ns = MAX(inputs->newest_wall_ns, coverage_extent(&profile->coverage).until_ns);
        return 0;
}

static int refuse_empty(const struct query *query, const struct profile *profile, struct error *error)
{
        if (profile->events.count > 0)
                return 0;
        if (profile->filtered.samples > 0)
                return filtered_explain(&query->selection, profile, error);
        if (profile->hidden_sleeps > 0)
                return error_set(error, -ENODATA,
                                 "All samples that match are off the CPU; see them with --time off-cpu");
        if (profile->hidden_stalls > 0)
                return error_set(error, -ENODATA, "All samples that match are stalls; see them with perfrec waits");
        if (profile->empty_events.count == 0 || !profile_time_has_sleeps(profile->empty_events.items[0].time))
                return query_explain_nothing(query, error);
        return query_explain_missing(
                query,
                profile->sleeps & SLEEPS_STALLS
                        ? "No selected thread stalled, and the files have no shorter waits; perfrec capture "
                          "--off-cpu records every sleep"
                        : "No sample that matches is of time off the CPU; perfrec capture --off-cpu records that",
                error);
}

static bool events_match(const struct profile_event *a, const struct profile_event *b)
{
        return streq(a->name, b->name) && a->nanoseconds == b->nanoseconds;
}

/* An event that was recorded, and has no selected sample, is compared as zero: what the profile has is new. */
static int finish_baseline(struct profiling *profiling, struct error *error)
{
        struct profile *baseline = &profiling->baseline;
        bool was_recorded = baseline->coverage.recorded_ns > 0 || baseline->filtered.samples > 0;

        ARRAY_FOREACH(empty, &baseline->empty_events)
                ARRAY_FOREACH(event, &profiling->profile.events)
                        if (was_recorded && events_match(empty, event) &&
                            array_append(&baseline->events, *empty) < 0)
                                return error_no_memory(error);

        int r = refuse_empty(&profiling->baseline_query, baseline, error);
        return r < 0 ? error_prefix(error, r, "--diff") : 0;
}

static bool selects(const struct query *query)
{
        static const uint8_t nothing[sizeof(query->selection)];
        struct selection rest;

        memcpy(&rest, &query->selection, sizeof(rest));
        rest.focus = rest.ignore = (struct strings){ 0 };
        return memcmp((const uint8_t *)&rest, nothing, sizeof(nothing)) != 0;
}

static int filter_folded(struct profiling *profiling, struct error *error)
{
        const struct selection *selection = &profiling->query.selection;
        bool has_baseline = profiling->baseline.entries.count > 0;

        if (!selection_filters_functions(selection) || profiling->profile.entries.count == 0)
                return 0;
        if (profile_filter_folded(&profiling->profile, selection) < 0 ||
            (has_baseline && profile_filter_folded(&profiling->baseline, selection) < 0))
                return error_no_memory(error);
        if (profiling->profile.entries.count == 0)
                return filtered_explain(selection, &profiling->profile, error);
        return has_baseline ? finish_baseline(profiling, error) : 0;
}

static int add_baseline_notes(struct strings *notes, const struct strings *more)
{
        int r = 0;

        ARRAY_FOREACH(note, more)
                r = r ?: strings_addf(notes, "Baseline: %s", *note);
        return r;
}

static int add_filter_notes(struct profiling *profiling)
{
        const struct selection *selection = &profiling->query.selection;
        _cleanup_(strings_done) struct strings more = { 0 };

        return filtered_add_notes(&profiling->notes, selection, &profiling->profile)
                       ?: filtered_add_notes(&more, selection, &profiling->baseline)
                       ?: add_baseline_notes(&profiling->notes, &more);
}

static int read_folded(struct profiling *profiling, struct error *error)
{
        const struct query *query = &profiling->query, *baseline = &profiling->baseline_query;

        if (selects(query) || selects(baseline) ||
            (profiling->has_baseline && profiling->baseline_paths.count == 0))
                return error_set(error, -EINVAL, "Folded stacks have no times or tasks to select by");
        if (query->inputs.count + baseline->inputs.count > 0)
                return error_set(
                        error, -EINVAL,
                        "Folded stacks and recordings do not mix; convert these with export --format folded");
        if (profiling->options.time != PROFILE_EVENTS)
                return error_set(error, -EINVAL, "Folded stacks have their weights already; give --time to export");

        int r = profile_read_folded(&query->folded, &baseline->folded, !profiling->single_counts,
                                    &profiling->profile, &profiling->baseline, error);
        bool has_pairs = !profiling->has_baseline && profiling->baseline.entries.count > 0;

        if (r >= 0)
                r = filter_folded(profiling, error);
        if (r >= 0 && add_filter_notes(profiling) < 0)
                return error_no_memory(error);
        if (r < 0 || !has_pairs)
                return r;
        profiling->has_baseline = true;
        return strings_add(&profiling->notes, "Each line has two counts, so the first is taken as the baseline; "
                                              "--folded=single leaves it in the name") < 0
                       ? error_no_memory(error)
                       : 0;
}

static int add_stall_note(struct strings *notes, const struct profiling *profiling, const struct profile *profile)
{
        if (!profile_time_has_sleeps(profiling->options.time) || !(profile->sleeps & SLEEPS_STALLS))
                return 0;
        return strings_addf(notes,
                            "%s off the CPU rests on stalls only, in which a thread that had been working stayed "
                            "blocked for over a second; perfrec capture --off-cpu records every sleep",
                            profile->sleeps & SLEEPS_ALL ? "In some files, the time" : "The time");
}

/* The most telling come first. */
static int add_notes(struct profiling *profiling)
{
        _cleanup_(strings_done) struct strings on_time = { 0 }, on_names = { 0 };
        struct profile *profile = &profiling->profile, *baseline = &profiling->baseline;
        struct strings *notes = &profiling->notes;

        if (add_stall_note(notes, profiling, profile) < 0 || add_filter_notes(profiling) < 0 ||
            notes_add_coverage(notes, &profiling->query, &profile->coverage) < 0)
                return -ENOMEM;
        if (profiling->has_baseline &&
            ((baseline->sleeps != profile->sleeps && add_stall_note(&on_time, profiling, baseline) < 0) ||
             notes_add_coverage(&on_time, &profiling->baseline_query, &baseline->coverage) < 0 ||
             notes_add_names(&on_names, baseline) < 0 || add_baseline_notes(notes, &on_time) < 0 ||
             builds_match(profile, baseline, notes) < 0))
                return -ENOMEM;
        if (profiling->shows_no_functions && !selection_filters_functions(&profiling->query.selection))
                return 0;
        return notes_add_names(notes, profile) ?: add_baseline_notes(notes, &on_names);
}

int profiling_find(struct profiling *profiling, const struct cli *cli, struct error *error)
{
        int r = query_find_inputs(&profiling->query, cli, cli->operands, cli->n_operands, error);
        /* A baseline without files of its own is a window, which folded stacks do not have. */
        if (r >= 0 && profiling->has_baseline && profiling->baseline_paths.count == 0 &&
            profiling->query.folded.count > 0)
                return 0;
        if (r >= 0 && profiling->has_baseline && (r = find_baseline(profiling, cli, error)) < 0)
                return error_prefix(error, r, "--diff");
        if (r >= 0)
                r = find_folders(profiling, cli, error);
        if (r < 0)
                return r;

        profiling->progress.label = "Reading samples";
        profiling->options.progress = &profiling->progress;
        profiling->options.parallel = true;
        return symbolizer_new(&profiling->symbols, &profiling->symbolizer) < 0 ? error_no_memory(error) : 0;
}

int profiling_build(struct profiling *profiling, struct error *error)
{
        struct symbolizer *symbolizer = profiling->symbolizer;

        if (profiling->query.folded.count + profiling->baseline_query.folded.count > 0)
                return read_folded(profiling, error);

        int r = build(&profiling->query, &profiling->options, symbolizer, &profiling->profile, error)
                        ?: refuse_empty(&profiling->query, &profiling->profile, error);
        if (r >= 0 && profiling->options.time == PROFILE_EVENTS && profiling->profile.hidden_sleeps > 0)
                log_info("Time off the CPU is left out; see it with --time off-cpu or --time wall");
        if (r < 0)
                return r;
        if (profiling->has_baseline && (r = build(&profiling->baseline_query, &profiling->options, symbolizer,
                                                  &profiling->baseline, error)) < 0)
                return error_prefix(error, r, "--diff");
        if (profiling->has_baseline && (r = finish_baseline(profiling, error)) < 0)
                return r;
        return add_notes(profiling) < 0 ? error_no_memory(error) : 0;
}

int profiling_run(struct profiling *profiling, const struct cli *cli, struct error *error)
{
        int r = profiling_find(profiling, cli, error);
        return r < 0 ? r : profiling_build(profiling, error);
}

void profiling_done(struct profiling *profiling)
{
        symbolizer_free(TAKE_PTR(profiling->symbolizer));
        profile_done(&profiling->profile);
        profile_done(&profiling->baseline);
        profiling->baseline_query.selection = (struct selection){ 0 };
        query_done(&profiling->baseline_query);
        query_done(&profiling->query);
        strings_done(&profiling->baseline_paths);
        strings_done(&profiling->notes);
        strings_done(&profiling->symbols.folders);
}

int profiling_match_event(const struct profiling *profiling, uint32_t event, uint32_t *ret_baseline,
                          struct error *error)
{
        const struct profile_event *wanted = &profiling->profile.events.items[event];

        ARRAY_FOREACH(other, &profiling->baseline.events)
                if (events_match(other, wanted)) {
                        *ret_baseline = (uint32_t)(other - profiling->baseline.events.items);
                        return 0;
                }
        return error_set(error, -ENODATA,
                         "--diff: There is no sample of %s to compare with, but there are of %s; --time on-cpu "
                         "compares cycles with a clock",
                         wanted->name, profiling->baseline.events.items[0].name);
}

int profiling_choose_event(const struct profiling *profiling, uint32_t *ret, uint32_t *ret_baseline,
                           struct error *error)
{
        const struct profile *profile = &profiling->profile;

        if (profile->events.count > 1)
                log_info("Showing %s, the first of %zu events; choose another, such as %s, with --event",
                         profile->events.items[0].name, profile->events.count, profile->events.items[1].name);
        *ret = 0;
        return profiling->has_baseline && ret_baseline ? profiling_match_event(profiling, 0, ret_baseline, error)
                                                       : 0;
}

struct comparison profiling_compare(const struct profiling *profiling, uint32_t event, uint32_t baseline_event)
{
        return comparison_make(&profiling->profile, event, profiling->has_baseline ? &profiling->baseline : NULL,
                               baseline_event, profiling->normalize || !profiling->has_baseline);
}

int profiling_check_target(const struct profiling *profiling, const char *target, struct error *error)
{
        return query_check_target(&profiling->query, target, error)
                       ?: query_check_target(&profiling->baseline_query, target, error);
}

int profiling_exit_status(const struct profiling *profiling)
{
        size_t n_problems = profiling->profile.problems.count + profiling->baseline.problems.count +
                            profiling->query.inputs.problems.count +
                            profiling->baseline_query.inputs.problems.count;

        return n_problems > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

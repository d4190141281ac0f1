#include "timeline/timeline.h"
#include "query/notes.h"
#include "verbs.h"

#include <inttypes.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/symbol-name.h>
#include <perfrec/value.h>
#include <sys/ioctl.h>

#define DEFAULT_LIMIT 10U
#define SCREEN_LIMIT_MIN 3U
#define CHART_LINES 20U
#define SPIKE_LINES 6U
#define DEFAULT_JSON_LIMIT 200U
#define JSON_COLUMNS_MAX 1000U
#define COLUMNS_MIN 36U
#define COLUMNS_MAX 1000U
#define VITAL_ROWS_MAX 10U
#define VITAL_ROWS_MIN 4U
#define JSON_VITAL_ROWS_MAX 50U
#define FLAGS_MAX 32U

static void overview_done(struct overview *overview)
{
        spikes_done(&overview->spikes);
        spikes_done(&overview->vital_spikes);
        timeline_done(&overview->timeline);
        strings_done(&overview->repeated);
        profiling_done(&overview->profiling);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct overview *overview = context;

        if (streq(flag->name, "json"))
                return flag_set_true(&overview->json, flag, value, error);
        if (streq(flag->name, "limit")) {
                overview->limit = UINT64_MAX;
                return value_is_none(value) ? 0 : value_parse_number(value, 1, UINT32_MAX, &overview->limit, error);
        }

        int r = grouping_extend(&overview->grouping, value, error);
        if (r >= 0 && grouping_has(overview->grouping, GROUP_BINARY))
                return error_set(error, -EINVAL, "a timeline has tasks but no binaries; report groups by those");
        return r;
}

static const struct flag timeline_flags[] = {
        { "group-by", 0, "KEY", "process, pid, thread, unit, container, pod, cgroup or host", take_option },
        { "limit", 'n', "N|none", "so many spikes", take_option },
        { "json", 0, NULL, "print JSON", take_option },
        { 0 },
};

/* Stands in for a group of flags, and keeps their words for the spikes' commands. */
struct relay {
        const struct flag *originals;
        void *context;
        struct strings *words;
        struct flag flags[FLAGS_MAX + 1];
};

static int take_relayed(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct relay *relay = context;
        const struct flag *original = &relay->originals[flag - relay->flags];
        bool is_time = streq(flag->name, "since") || streq(flag->name, "until") || streq(flag->name, "last") ||
                       streq(flag->name, "around");

        if (!is_time &&
            (strings_addf(relay->words, "--%s", flag->name) < 0 || (value && strings_add(relay->words, value) < 0)))
                return error_no_memory(error);
        return original->take(relay->context, original, value, error);
}

static struct flag_group relay_group(struct relay *relay, const char *title)
{
        for (size_t i = 0; i < FLAGS_MAX && relay->originals[i].name; i++) {
                relay->flags[i] = relay->originals[i];
                relay->flags[i].take = take_relayed;
        }
        return (struct flag_group){ title, relay->flags, relay };
}

static int build(struct overview *overview, bool thread_names, struct timeline *ret, struct error *error)
{
        struct profiling *profiling = &overview->profiling;
        struct replay_part part = query_part(&profiling->query);
        const struct timeline_options options = { .thread_names = thread_names,
                                                  .vitals = !thread_names,
                                                  .runtime_frames = profiling->options.runtime_frames,
                                                  .progress = profiling->options.progress };

        return timeline_build(&part, &options, profiling->symbolizer, ret, error);
}

/* The files' summaries answer for whole seconds. */
static uint64_t hour_before(uint64_t wall_ns)
{
        return saturating_sub(wall_ns, NS_PER_HOUR) / NS_PER_S * NS_PER_S;
}

/* If nothing was recorded in the last hour, the hour in which the recording ended is the one of interest. */
static int build_last_hour(struct overview *overview, struct error *error)
{
        struct query *query = &overview->profiling.query;
        uint64_t *since_ns = &query->selection.since_wall_ns;

        query->now_wall_ns = clock_read_ns(CLOCK_REALTIME);
        *since_ns = hour_before(query->now_wall_ns);

        int r = profiling_find(&overview->profiling, overview->cli, error);
        if (r < 0 || (r = build(overview, false, &overview->timeline, error)) < 0 ||
            overview->timeline.coverage.spans.count > 0 || query->inputs.newest_wall_ns == 0)
                return r;

        *since_ns = hour_before(MIN(query->inputs.newest_wall_ns, *since_ns));
        timeline_done(&overview->timeline);
        inputs_done(&query->inputs);
        r = query_find_inputs(query, overview->cli, NULL, 0, error);
        return r < 0 ? r : build(overview, false, &overview->timeline, error);
}

static int add_notes(struct overview *overview, bool is_last_hour)
{
        struct query query = overview->profiling.query;
        const struct timeline *timeline = &overview->timeline;
        struct strings *notes = &overview->profiling.notes;
        uint64_t oldest_ns = query.inputs.oldest_wall_ns;
        uint64_t n_hours = saturating_sub(query.now_wall_ns, oldest_ns) / NS_PER_HOUR + 1;
        int r = 0;

        if (is_last_hour && oldest_ns > 0 && oldest_ns < query.selection.since_wall_ns)
                r = strings_addf(notes, "The store goes back further; --last %" PRIu64 "%s shows all",
                                 n_hours > 48 ? (n_hours + 23) / 24 : n_hours, n_hours > 48 ? "d" : "h");
        /* Nobody asked for the time before the recording began. */
        else if (is_last_hour)
                query.selection.since_wall_ns = coverage_extent(&timeline->coverage).since_ns;
        if (r >= 0 && timeline->coverage.lacks_wall_clock)
                r = strings_add(notes, "A file has no wall clock, so a spike's command cannot select its time");
        ARRAY_FOREACH(machine, &timeline->coverage.machines)
                if (r >= 0 && machine->repeated.count > 0)
                        r = strings_addf(notes,
                                         "The clock of %s was set back to %s; the seconds that came twice are "
                                         "added up, and not searched for spikes",
                                         machine->host, FORMAT_WHEN(machine->repeated.items[0].since_ns));
        if (r >= 0 && timeline->lost_samples > 0)
                r = strings_addf(notes, "Samples were lost, and their CPU time is missing: %" PRIu64,
                                 timeline->lost_samples);
        return r ?: notes_add_coverage(notes, &query, &timeline->coverage);
}

static int add_note_on_names(struct overview *overview)
{
        for (size_t i = 0; i < overview->n_shown; i++) {
                const struct strings *stack = &overview->spikes.items[i].stack;

                if (stack->count > 0 && (*stack->items[0] == '[' || symbol_name_is_bounds(stack->items[0])))
                        return strings_addf(&overview->profiling.notes,
                                            "Names are missing in spike %zu; its command says why", i + 1);
        }
        return 0;
}

/* A stuck machine has vital signs but no samples. The machine's own do not answer a filter that matches nothing. */
static bool has_answer(const struct timeline *timeline, const struct selection *selection)
{
        bool wants_process = selection->names.count > 0 || selection->pids.count > 0;
        bool wants_cgroup = selection->units.count > 0 || selection->cgroups.count > 0;

        if (timeline->cells.count > 0)
                return true;
        if (selection->focus.count > 0 || selection->events.count > 0)
                return false;
        ARRAY_FOREACH(series, &timeline->vitals)
                if ((!wants_process || series->pid > 0) && (!wants_cgroup || *series->cgroup))
                        return true;
        return false;
}

static int investigate(struct overview *overview, struct error *error)
{
        struct profiling *profiling = &overview->profiling;
        struct query *query = &profiling->query;
        const struct timeline *timeline = &overview->timeline;
        bool is_last_hour = overview->cli->n_operands == 0 && query->selection.since_wall_ns == 0 &&
                            query->selection.until_wall_ns == 0;

        int r = is_last_hour ? build_last_hour(overview, error) : profiling_find(profiling, overview->cli, error);
        if (r < 0 || (!is_last_hour && (r = build(overview, false, &overview->timeline, error)) < 0))
                return r;
        ARRAY_FOREACH(problem, &timeline->problems)
                log_warning(0, "Read only a part of %s", *problem);
        query->inputs.newest_wall_ns =
                MAX(query->inputs.newest_wall_ns, coverage_extent(&timeline->coverage).until_ns);
        if (!has_answer(timeline, &query->selection))
                return query_explain_nothing(query, error);
        if (spikes_find(timeline, &overview->spikes) < 0 ||
            spikes_add_vitals(timeline, overview->json ? &overview->vital_spikes : &overview->spikes) < 0 ||
            add_notes(overview, is_last_hour) < 0)
                return error_no_memory(error);

        struct replay_part part = query_part(query);
        overview->n_shown = MIN(overview->spikes.count, overview->limit);
        r = spikes_explain(overview->spikes.items, overview->n_shown, timeline, &part, &profiling->options,
                           profiling->symbolizer, error);
        return r >= 0 && add_note_on_names(overview) < 0 ? error_no_memory(error) : r;
}

static struct terminal find_terminal(void)
{
        const char *type = getenv("TERM") ?: "dumb";
        struct winsize size = { 0 };
        uint64_t n_columns = 80;

        if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) >= 0 && size.ws_col > 0)
                n_columns = size.ws_col;
        else
                (void)parse_u64(getenv("COLUMNS") ?: "", 10, &n_columns);
        return (struct terminal){ (uint32_t)MIN(MAX(n_columns, COLUMNS_MIN), COLUMNS_MAX), size.ws_row,
                                  isatty(STDOUT_FILENO) && !streq(type, "dumb") && !*(getenv("NO_COLOR") ?: "") };
}

/* A terminal shows the end of a long text, and the largest spike comes first. */
static uint64_t default_limit(struct terminal terminal)
{
        uint64_t n_fitting = saturating_sub(terminal.n_lines, CHART_LINES) / SPIKE_LINES;

        return terminal.n_lines == 0 ? DEFAULT_LIMIT : MIN(MAX(n_fitting, SCREEN_LIMIT_MIN), DEFAULT_LIMIT);
}

static size_t vital_rows_max(const struct overview *overview, struct terminal terminal)
{
        if (overview->json)
                return JSON_VITAL_ROWS_MAX;
        return terminal.n_lines == 0 ? VITAL_ROWS_MAX
                                     : MIN(MAX(terminal.n_lines / 5, VITAL_ROWS_MIN), VITAL_ROWS_MAX);
}

static int show(struct overview *overview, struct terminal terminal, struct error *error)
{
        _cleanup_(timeline_done) struct timeline threads = { 0 };
        _cleanup_(chart_done) struct chart chart = { 0 };

        /* Spikes are those of processes, however the chart is divided. */
        int r = grouping_has(overview->grouping, GROUP_THREAD) ? build(overview, true, &threads, error) : 0;
        if (r < 0)
                return r;
        if (chart_build(overview, threads.cells.count > 0 ? &threads : &overview->timeline,
                        overview->json ? JSON_COLUMNS_MAX : terminal.n_columns - CHART_MARGIN, &chart) < 0 ||
            chart_add_vitals(&overview->timeline, vital_rows_max(overview, terminal), &chart) < 0 ||
            (overview->json ? overview_print_json(overview, &chart) : overview_print(overview, &chart, terminal)) <
                    0)
                return error_no_memory(error);
        return overview->timeline.problems.count > 0 ? EXIT_FAILURE : profiling_exit_status(&overview->profiling);
}

int verb_timeline(struct cli *cli, struct error *error)
{
        /* As in the report that a spike's command opens. */
        _cleanup_(overview_done) struct overview overview = { .cli = cli, .profiling.symbols.no_inline = true };
        struct relay selection = { query_flags, &overview.profiling.query, .words = &overview.repeated };
        struct relay symbols = { profiling_symbol_flags, &overview.profiling, .words = &overview.repeated };
        const struct verb_usage usage = {
                .synopsis = "perfrec timeline [OPTION]... [FILE|FOLDER]...",
                .summary = "Draws CPU use and vital signs of the store's last hour, or of these files, and lists "
                           "their spikes.",
                .groups = (const struct flag_group[]){ relay_group(&selection, "Selection"),
                                                       relay_group(&symbols, "Symbols"),
                                                       { "Output", timeline_flags, &overview },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        struct terminal terminal = find_terminal();
        overview.limit = overview.limit ?: overview.json ? DEFAULT_JSON_LIMIT : default_limit(terminal);
        overview.grouping.keys[0] = overview.grouping.keys[0] ?: GROUP_PROCESS;
        tzset();

        r = investigate(&overview, error);
        return r < 0 ? r : show(&overview, terminal, error);
}

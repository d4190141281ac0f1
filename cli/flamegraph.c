#include "files/draft.h"
#include "flame/flame.h"
#include "query/notes.h"
#include "query/profiling.h"
#include "verbs.h"

#include <perfrec/log.h>

#define DEFAULT_OUTPUT "flamegraph.html"
/* Doubled as needed, it reaches whole seconds. */
#define SLICE_NS (125 * NS_PER_MS)
#define SLICES_MAX 400
#define SPIKES_MAX 20U

struct flamegraph {
        struct profiling profiling;
        struct flame flame;
        const char *output;
        struct spikes spikes; /* the flame borrows the first */
        uint64_t cuts_ns[2 * SPIKES_MAX];
};

static void flamegraph_done(struct flamegraph *graph)
{
        flame_done(&graph->flame);
        spikes_done(&graph->spikes);
        profiling_done(&graph->profiling);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct flamegraph *graph = context;

        return flag_set_text(streq(flag->name, "title") ? &graph->flame.title : &graph->output, flag, value, error);
}

static int take_count_name(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct flamegraph *)context)->flame.unit, flag, streq(value, "us") ? "µs" : value,
                             error);
}

static const struct flag flamegraph_flags[] = {
        { "output", 'o', "FILE", "where to write, or - for standard output (" DEFAULT_OUTPUT ")", take_option },
        { "title", 0, "TEXT", "the page's heading", take_option },
        { "countname", 0, "TEXT", "what folded stacks count, such as samples, bytes or us", take_count_name },
        { 0 },
};

/* A few stalls, or a unit that grows while it is idle, would have a timeline of their samples' seconds alone. */
static uint64_t least_slice_ns(const struct flame *flame, enum profile_time time)
{
        struct time_span extent = flame->timeline.coverage.extent;
        bool needs_all = time == PROFILE_OFF_CPU && flame->timeline.vitals.count > 0;
        uint64_t slice_ns = SLICE_NS;

        ARRAY_FOREACH(spike, &flame->spikes)
                needs_all |= spike->symptoms.count > 0;
        while (needs_all && (extent.until_ns - extent.since_ns) / slice_ns > FLAME_SLICES_WITH_MARGINS_MAX)
                slice_ns *= 2;
        return slice_ns;
}

/* Buckets are cut at the spikes' ends, so that the page can pick a spike that is shorter than a slice. */
static int find_spikes(struct flamegraph *graph, struct error *error)
{
        struct profiling *profiling = &graph->profiling;
        struct profile_options *options = &profiling->options;
        struct flame *flame = &graph->flame;
        const struct replay_part part = query_part(&profiling->query);
        const struct timeline_options wanted = { .vitals = true,
                                                 .runtime_frames = options->runtime_frames,
                                                 .progress = options->progress };

        int r = timeline_build(&part, &wanted, profiling->symbolizer, &flame->timeline, error);
        if (r < 0)
                return r;
        if ((options->time != PROFILE_OFF_CPU && spikes_find(&flame->timeline, &graph->spikes) < 0) ||
            spikes_add_vitals(&flame->timeline, &graph->spikes) < 0)
                return error_no_memory(error);

        size_t n_found = graph->spikes.count;
        flame->spikes = (struct spikes){ .items = graph->spikes.items, .count = MIN(n_found, SPIKES_MAX) };
        r = spikes_explain(flame->spikes.items, flame->spikes.count, &flame->timeline, &part, options,
                           profiling->symbolizer, error);
        ARRAY_FOREACH(spike, &flame->spikes) {
                graph->cuts_ns[options->n_cuts++] = spike->span.since_ns;
                graph->cuts_ns[options->n_cuts++] = spike->span.until_ns;
        }
        qsort(graph->cuts_ns, options->n_cuts, sizeof(*graph->cuts_ns), flame_compare_times);
        options->cuts_ns = graph->cuts_ns;
        options->bucket_ns = least_slice_ns(flame, options->time);
        array_done(&flame->timeline.cells);
        if (n_found > SPIKES_MAX &&
            strings_addf(&flame->summary, "the %u largest of %zu spikes are marked", SPIKES_MAX, n_found) < 0)
                return error_no_memory(error);
        return r;
}

static int build_profile(struct flamegraph *graph, const struct cli *cli, struct error *error)
{
        struct profiling *profiling = &graph->profiling;
        struct error spikes_error = { 0 };

        profiling->options.bucket_ns = SLICE_NS;
        profiling->options.max_buckets = SLICES_MAX;
        profiling->options.ignores_addresses = true;
        int r = profiling_find(profiling, cli, error);
        if (r < 0)
                return r;

        bool is_folded = profiling->query.folded.count > 0;
        if (graph->flame.unit && !is_folded)
                return error_set(error, -EINVAL, "--countname is for folded stacks; a recording has its own unit");

        bool lacks_spikes = !is_folded && find_spikes(graph, &spikes_error) < 0;
        r = profiling_build(profiling, error);
        if (r < 0 || !lacks_spikes)
                return r;

        /* Nobody expects spikes of CPU use on a page of other events. */
        const struct profile_event *event = profiling->profile.events.items;
        if (event->nanoseconds && !profile_time_has_sleeps(event->time) &&
            strings_addf(&profiling->notes, "Spikes may be missing: %s", spikes_error.text) < 0)
                return error_no_memory(error);
        return 0;
}

static int read_profile(struct flamegraph *graph, const struct cli *cli, struct error *error)
{
        struct profiling *profiling = &graph->profiling;
        uint32_t event = 0, baseline_event = 0;

        int r = build_profile(graph, cli, error);
        if (r >= 0)
                r = profiling_choose_event(profiling, &event, profiling->has_baseline ? &baseline_event : NULL,
                                           error);
        if (r < 0)
                return r;

        graph->flame.notes = &profiling->notes;
        graph->flame.comparison = profiling_compare(profiling, event, baseline_event);
        r = flame_read_profile(&graph->flame, &profiling->profile, event,
                               profiling->has_baseline ? &profiling->baseline : NULL, baseline_event);
        return r < 0 ? error_set(error, r, "Cannot hold so large a profile; select less: %m") : 0;
}

static int write_page(struct flamegraph *graph, struct error *error)
{
        _cleanup_(draft_done) struct draft draft = { .fd = -1 };

        int r = profiling_check_target(&graph->profiling, graph->output, error);
        if (r >= 0)
                r = flame_finish(&graph->flame) < 0 ? error_no_memory(error)
                                                    : draft_open_text(&draft, graph->output, error);
        if (r < 0)
                return r;

        flame_write_page(&graph->flame, draft.text);
        r = draft_publish(&draft, graph->output, error);
        if (r >= 0 && !streq(graph->output, "-"))
                log_info("Wrote %s: %s %s", graph->output,
                         FORMAT_COUNT(&graph->flame, graph->flame.total[SIDE_PROFILE]),
                         *graph->flame.unit ? graph->flame.unit : "in all");
        if (r >= 0)
                notes_log(&graph->profiling.notes);
        return r;
}

int verb_flamegraph(struct cli *cli, struct error *error)
{
        _cleanup_(flamegraph_done) struct flamegraph graph = {
                .profiling.query.takes_folded = FOLDED_IF_TEXT,
                .flame.title = "Flame graph",
                .output = DEFAULT_OUTPUT,
        };
        const struct verb_usage usage = {
                .synopsis = "perfrec flamegraph [OPTION]... [FILE|FOLDER]...",
                .summary = "Draws the selected samples, or folded stacks, as one page that needs no network.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &graph.profiling.query },
                                                       { NULL, profiling_folded_flags, &graph.profiling },
                                                       { "Weight", profiling_time_flags, &graph.profiling },
                                                       { "Comparison", profiling_diff_flags, &graph.profiling },
                                                       { "Symbols", profiling_symbol_flags, &graph.profiling },
                                                       { "Page", flamegraph_flags, &graph },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if (flame_init(&graph.flame) < 0)
                return error_no_memory(error);

        r = read_profile(&graph, cli, error);
        if (r >= 0)
                r = write_page(&graph, error);
        return r < 0 ? r : profiling_exit_status(&graph.profiling);
}

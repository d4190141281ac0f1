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

struct flamegraph {
        struct profiling profiling;
        struct flame flame;
        const char *output;
};

static void flamegraph_done(struct flamegraph *graph)
{
        flame_done(&graph->flame);
        profiling_done(&graph->profiling);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct flamegraph *graph = context;

        return flag_set_text(streq(flag->name, "title") ? &graph->flame.title : &graph->output, flag, value, error);
}

static const struct flag flamegraph_flags[] = {
        { "output", 'o', "FILE", "where to write, or - for standard output (" DEFAULT_OUTPUT ")", take_option },
        { "title", 0, "TEXT", "the page's heading", take_option },
        { 0 },
};

static int read_profile(struct flamegraph *graph, const struct cli *cli, struct error *error)
{
        struct profiling *profiling = &graph->profiling;
        uint32_t event = 0, baseline_event = 0;

        profiling->options.bucket_ns = SLICE_NS;
        profiling->options.max_buckets = SLICES_MAX;
        int r = profiling_run(profiling, cli, error);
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
                         FORMAT_COUNT(&graph->flame, graph->flame.total[SIDE_PROFILE]), graph->flame.unit);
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

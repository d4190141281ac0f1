#include "files/draft.h"
#include "flame/flame.h"
#include "query/profiling.h"
#include "verbs.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>

#define DEFAULT_OUTPUT "flamegraph.html"
/* Doubled as needed, it reaches whole seconds. */
#define SLICE_NS (125 * NS_PER_MS)
#define SLICES_MAX 400

struct flamegraph {
        struct profiling profiling;
        struct flame flame;
        const char *output;
        bool folded;
};

static void flamegraph_done(struct flamegraph *graph)
{
        flame_done(&graph->flame);
        profiling_done(&graph->profiling);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct flamegraph *graph = context;

        if (streq(flag->name, "folded"))
                return flag_set_true(&graph->folded, flag, value, error);
        return flag_set_text(streq(flag->name, "title") ? &graph->flame.title : &graph->output, flag, value, error);
}

static const struct flag flamegraph_flags[] = {
        { "output", 'o', "FILE", "where to write, or - for standard output (" DEFAULT_OUTPUT ")", take_option },
        { "title", 0, "TEXT", "the page's heading", take_option },
        { "folded", 0, NULL, "read folded stacks, from the files or else from standard input", take_option },
        { 0 },
};

/* Recordings have a NUL in their first bytes. */
static bool is_text_file(const char *path)
{
        struct stat status;
        char start[16];

        if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
                return false;
        _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);
        ssize_t n = fd < 0 ? -1 : read(fd, start, sizeof(start));
        return n >= 4 && !memchr(start, 0, (size_t)n) && !bundle_detect(fd);
}

static int read_folded_side(struct flamegraph *graph, char **paths, size_t n_paths, enum flame_side side,
                            struct error *error)
{
        struct stat input, output;
        int r = n_paths == 0 ? flame_read_folded(&graph->flame, "-", side, error) : 0;

        for (size_t i = 0; r >= 0 && i < n_paths; i++) {
                if (stat(paths[i], &input) >= 0 && stat(graph->output, &output) >= 0 &&
                    file_identity_of(&input) == file_identity_of(&output))
                        return error_set(error, -EINVAL, "%s is an input; name another file with -o",
                                         graph->output);
                r = flame_read_folded(&graph->flame, paths[i], side, error);
        }
        if (r >= 0 && graph->flame.total[side] == 0)
                return error_set(error, -ENODATA, "The %s has no samples",
                                 side == FLAME_AFTER ? "input" : "baseline");
        return r;
}

static bool selects(const struct query *query)
{
        static const uint8_t nothing[sizeof(query->selection)];

        return memcmp((const uint8_t *)&query->selection, nothing, sizeof(nothing)) != 0;
}

static int read_folded(struct flamegraph *graph, const struct cli *cli, struct error *error)
{
        const struct profiling *profiling = &graph->profiling;
        const struct strings *baseline = &profiling->baseline_paths;

        if (selects(&profiling->query) || selects(&profiling->baseline_query) ||
            (profiling->has_baseline && baseline->count == 0))
                return error_set(error, -EINVAL, "Folded stacks have no times or tasks to select by");
        if (profiling->options.time != PROFILE_EVENTS)
                return error_set(error, -EINVAL, "Folded stacks have their weights already; give --time to export");
        if (cli->n_operands == 0 && isatty(STDIN_FILENO))
                return error_set(error, -EINVAL, "Name a file of folded stacks, or pipe them in");

        int r = read_folded_side(graph, cli->operands, cli->n_operands, FLAME_AFTER, error);
        if (r >= 0 && baseline->count > 0)
                r = read_folded_side(graph, baseline->items, baseline->count, FLAME_BEFORE, error);
        return r;
}

static int read_recordings(struct flamegraph *graph, const struct cli *cli, struct error *error)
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
                log_info("Wrote %s: %" PRIu64 " %s", graph->output, graph->flame.total[FLAME_AFTER],
                         graph->flame.unit);
        return r;
}

int verb_flamegraph(struct cli *cli, struct error *error)
{
        _cleanup_(flamegraph_done) struct flamegraph graph = {
                .flame = { .title = "Flame graph", .unit = "samples" },
                .output = DEFAULT_OUTPUT,
        };
        const struct verb_usage usage = {
                .synopsis = "perfrec flamegraph [OPTION]... [FILE|FOLDER]...",
                .summary = "Draws the selected samples, or folded stacks, as one page that needs no network.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &graph.profiling.query },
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

        r = graph.folded || (cli->n_operands > 0 && is_text_file(cli->operands[0]))
                    ? read_folded(&graph, cli, error)
                    : read_recordings(&graph, cli, error);
        if (r >= 0)
                r = write_page(&graph, error);
        return r < 0 ? r : profiling_exit_status(&graph.profiling);
}

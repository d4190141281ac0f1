#include "waits/waits.h"
#include "query/paragraph.h"
#include "verbs.h"

#include <sys/stat.h>

#define DEFAULT_LIMIT 5U
/* Enough to tell what a thread did after a wait from what it did at its start. */
#define BUCKETS_MAX 16U
#define BUCKET_MIN_NS (100 * NS_PER_MS)
/* CPU samples only help to judge waits. In a long window, all of them by thread would outgrow the memory. */
#define WHOLE_INPUTS_MAX 15U

static void waits_done(struct waits *waits)
{
        array_done(&waits->rows);
        sites_done(&waits->sites);
        for (enum side side = 0; side < SIDE_COUNT; side++)
                wait_vitals_done(&waits->vitals[side]);
        profile_done(&waits->earlier);
        waits->earlier_query.selection = (struct selection){ 0 };
        query_done(&waits->earlier_query);
        profiling_done(&waits->report.profiling);
}

static int take_json(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_true(&((struct report *)context)->json, flag, value, error);
}

static const struct flag waits_flags[] = {
        { "limit", 'n', "N|none", "so many rows under each, and of those set apart", report_take_limit },
        { "json", 0, NULL, "print JSON", take_json },
        { 0 },
};

/* Causes go by the names of functions, so the flags that change those are left out. */
static struct flag symbol_flag(const char *name)
{
        const struct flag *flag = profiling_symbol_flags;

        while (!streq(flag->name, name))
                flag++;
        return *flag;
}

static bool reads_only_folders(const struct cli *cli)
{
        struct stat status;

        for (size_t i = 0; i < cli->n_operands; i++)
                if (streq(cli->operands[i], "-") || stat(cli->operands[i], &status) < 0 || !S_ISDIR(status.st_mode))
                        return false;
        return true;
}

/* The store or a bucket may show that a wait was there before the window. The answer does not need that, so nothing
 * fails. */
static int read_earlier(struct waits *waits, const struct cli *cli)
{
        const struct profiling *profiling = &waits->report.profiling;
        struct query *query = &waits->earlier_query;
        uint64_t since_ns = profiling->query.selection.since_wall_ns;
        struct error error;

        if (!reads_only_folders(cli) || since_ns <= USUAL_NS || !sites_have_doubts(&waits->sites))
                return 0;

        /* The filters are borrowed. */
        query->selection = profiling->query.selection;
        query->selection.since_wall_ns = since_ns - USUAL_NS;
        query->selection.until_wall_ns = since_ns;
        if (query_find_inputs(query, cli, cli->operands, cli->n_operands, &error) < 0)
                return 0;

        const struct replay_part part = query_part(query);
        if (profile_build(&part, 1, &profiling->options, profiling->symbolizer, &waits->earlier, &error) < 0)
                return 0;
        return sites_add(&waits->sites, SIDE_BASELINE, &waits->earlier);
}

static int read_side(struct waits *waits, enum side side, const struct query *query, struct profile *profile,
                     struct error *error)
{
        return sites_add(&waits->sites, side, profile)
                       ?: wait_vitals_read(&waits->vitals[side], query, profile, error);
}

static int explain(struct waits *waits, const struct cli *cli, struct error *error)
{
        struct profiling *profiling = &waits->report.profiling;

        int r = read_side(waits, SIDE_PROFILE, &profiling->query, &profiling->profile, error);
        if (r >= 0)
                r = profiling->has_baseline ? read_side(waits, SIDE_BASELINE, &profiling->baseline_query,
                                                        &profiling->baseline, error)
                                            : read_earlier(waits, cli);
        r = r ?: sites_judge(&waits->sites) ?: waits_make_rows(waits) ?: waits_add_notes(waits);
        return r == -ENOMEM ? error_no_memory(error) : r;
}

int verb_waits(struct cli *cli, struct error *error)
{
        _cleanup_(waits_done) struct waits waits = { 0 };
        struct report *report = &waits.report;
        struct profiling *profiling = &report->profiling;
        const struct flag symbol_flags[] = { symbol_flag("symbols"), symbol_flag("no-debuginfod"), { 0 } };
        const struct verb_usage usage = {
                .synopsis = "perfrec waits [OPTION]... [FILE|FOLDER]...",
                .summary = "Says what the selected threads waited for, by cause, in the store or in these files.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &profiling->query },
                                                       { "Comparison", profiling_diff_flags, profiling },
                                                       { "Symbols", symbol_flags, profiling },
                                                       { "Output", waits_flags, report },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        report->limit = report->limit ?: report->json ? UINT64_MAX : DEFAULT_LIMIT;
        report->n_columns = terminal_columns();
        profiling->symbols.no_inline = true;
        profiling->shows_no_functions = true; /* of the CPU samples; see waits_add_notes() */
        profiling->options = (struct profile_options){ .bucket_ns = BUCKET_MIN_NS,
                                                       .max_buckets = BUCKETS_MAX,
                                                       .threads = true,
                                                       .ignores_addresses = true,
                                                       .time = PROFILE_WALL,
                                                       .cuts_sleeps = true,
                                                       .allows_missing_time = true };
        r = profiling_find(profiling, cli, error);
        profiling->options.skips_running = profiling->query.inputs.count > WHOLE_INPUTS_MAX;
        if (r >= 0)
                r = profiling_build(profiling, error);
        if (r < 0 || (r = explain(&waits, cli, error)) < 0)
                return r;

        if (report->json)
                waits_print_json(&waits);
        else
                waits_print(&waits);
        return profiling_exit_status(profiling);
}

#include "report/report.h"
#include "query/paragraph.h"
#include "report/call-tree.h"
#include "verbs.h"

#include <perfrec/log.h>
#include <perfrec/value.h>

#define DEFAULT_LIMIT 30U
#define DEFAULT_LIMIT_IN_GROUPS 10U

static void report_done(struct report *report)
{
        profiling_done(&report->profiling);
        strings_done(&report->callers_of);
}

static int take_switch(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct report *report = context;

        return flag_set_true(streq(flag->name, "json")    ? &report->json
                             : streq(flag->name, "tree")  ? &report->tree
                             : streq(flag->name, "lines") ? &report->lines
                                                          : &report->no_functions,
                             flag, value, error);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct report *report = context;

        if (streq(flag->name, "group-by"))
                return grouping_extend(&report->grouping, value, error);
        if (streq(flag->name, "callers") && !*value)
                return error_set(error, -EINVAL, "the name is empty");
        if (streq(flag->name, "callers"))
                return strings_add(&report->callers_of, value) < 0 ? error_no_memory(error) : 0;
        if (!streq(value, "self") && !streq(value, "total"))
                return error_set(error, -EINVAL, "'%s' is neither self nor total", value);
        report->sort_chosen = true;
        report->by_total = streq(value, "total");
        return 0;
}

int report_take_limit(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        struct report *report = context;

        report->limit = UINT64_MAX;
        report->unlimited = value_is_none(value);
        return report->unlimited ? 0 : value_parse_number(value, 1, UINT32_MAX, &report->limit, error);
}

static const struct flag report_flags[] = {
        { "group-by", 0, "KEY[,KEY]", GROUP_KEYS_HELP, take_option },
        { "no-functions", 0, NULL, "list the groups alone", take_switch },
        { "callers", 0, "FUNCTION", "who calls it, and who calls those; a name or a pattern", take_option },
        { "tree", 0, NULL, "the call tree, from the outermost functions down", take_switch },
        { "lines", 0, NULL, "divide functions by file and line", take_switch },
        { "sort", 0, "self|total", "by a function's own samples, or with its callees'", take_option },
        { "limit", 'n', "N|none", "so many groups, and functions or branches in each", report_take_limit },
        { "json", 0, NULL, "print JSON", take_switch },
        { 0 },
};

static void section_done(struct report_section *section)
{
        ranking_done(&section->ranking);
}

static int rank_event(const struct report *report, uint32_t index, uint32_t baseline,
                      struct report_section *section)
{
        const struct profiling *profiling = &report->profiling;
        struct ranking *ranking = &section->ranking;

        section->event = &profiling->profile.events.items[index];
        section->baseline = profiling->has_baseline ? &profiling->baseline.events.items[baseline] : NULL;
        section->comparison = profiling_compare(profiling, index, baseline);
        section->rates = comparison_make(&profiling->profile, index,
                                         section->baseline ? &profiling->baseline : NULL, baseline, false);
        *ranking = (struct ranking){ .grouping = report->grouping,
                                     .ranked = report->no_functions ? RANKED_GROUPS : RANKED_FUNCTIONS,
                                     .lines = report->lines,
                                     .no_inline = report->no_inline };
        section->by_total = report->sort_chosen
                                    ? report->by_total
                                    : report_has_tree(report) || profile_time_has_sleeps(section->event->time);
        if (report_has_tree(report)) {
                const struct call_tree_options options = {
                        .profiles = { &profiling->profile, section->baseline ? &profiling->baseline : NULL },
                        .events = { index, baseline },
                        .comparison = &section->comparison,
                        .callers_of = &report->callers_of,
                        .limit = report->limit,
                        .by_total = section->by_total,
                        .keeps_small = report->unlimited,
                };

                return call_tree_build(ranking, &options, &section->n_hidden);
        }
        if (ranking_add(ranking, SIDE_PROFILE, &profiling->profile, index) < 0 ||
            (section->baseline && ranking_add(ranking, SIDE_BASELINE, &profiling->baseline, baseline) < 0))
                return -ENOMEM;
        ranking_sort(ranking, &section->comparison, section->by_total);
        section->n_hidden = ranking_limit(ranking, report->limit);
        return 0;
}

static int show(const struct report *report, struct error *error)
{
        _cleanup_json_ json_object *root = report->json ? report_json_new(report) : NULL;
        const struct profiling *profiling = &report->profiling;
        /* Those of a capture of memory say how far to trust the table. */
        bool notes_lead =
                !report->json && profiling->profile.events.count > 0 && profiling->profile.events.items[0].bytes;
        size_t n_shown = 0;

        if (notes_lead)
                report_print_leading_notes(report);
        for (uint32_t i = 0, baseline = 0; i < profiling->profile.events.count; i++) {
                _cleanup_(section_done) struct report_section section = { 0 };

                if (profiling->has_baseline && profiling_match_event(profiling, i, &baseline, error) < 0) {
                        if (n_shown == 0 && i + 1 == profiling->profile.events.count)
                                return -ENODATA;
                        log_warning(0, "%s", error->text);
                        continue;
                }
                if (rank_event(report, i, baseline, &section) < 0)
                        return error_no_memory(error);
                if (report->json) {
                        report_json_add_section(root, report, &section);
                } else {
                        report_print_heading(report, &section);
                        report_print_table(report, &section);
                }
                n_shown++;
        }
        if (report->json)
                json_print(root);
        else if (!notes_lead)
                report_print_notes(report);
        return profiling_exit_status(profiling);
}

static int check_flags(const struct report *report, struct error *error)
{
        const char *view = report->tree                   ? "--tree"
                           : report->callers_of.count > 0 ? "--callers"
                           : report->lines                ? "--lines"
                                                          : NULL;

        if (report->tree && report->callers_of.count > 0)
                return error_set(
                        error, -EINVAL,
                        "--tree goes down and --callers up; for the tree through a function, give --tree --focus");
        if (report->no_functions && view)
                return error_set(error, -EINVAL, "%s shows functions, which --no-functions leaves out", view);
        if (report_has_tree(report) && grouping_has(report->grouping, GROUP_BINARY))
                return error_set(error, -EINVAL,
                                 "%s follows stacks through all their binaries, so it cannot group by binary",
                                 view);
        return 0;
}

static bool needs_cgroups(struct grouping grouping)
{
        return grouping_has(grouping, GROUP_CGROUP) || grouping_has(grouping, GROUP_UNIT) ||
               grouping_has(grouping, GROUP_CONTAINER) || grouping_has(grouping, GROUP_POD);
}

static void choose_defaults(struct report *report)
{
        struct profiling *profiling = &report->profiling;

        if (report->no_functions && grouping_count(report->grouping) == 0)
                report->grouping.keys[0] = GROUP_PROCESS;
        if (report->limit == 0)
                report->limit = report->json ? UINT64_MAX
                                : grouping_count(report->grouping) > 0 && !report->no_functions
                                        ? DEFAULT_LIMIT_IN_GROUPS
                                        : DEFAULT_LIMIT;
        profiling->shows_no_functions = report->no_functions;
        profiling->options.pids = grouping_has(report->grouping, GROUP_PID);
        profiling->options.ignores_thread_names = !grouping_has(report->grouping, GROUP_THREAD);
        profiling->options.ignores_cgroups = !needs_cgroups(report->grouping);
        profiling->options.ignores_addresses = !report->lines;

        /* A line belongs to the function that it is written in, even if that was inlined. */
        report->no_inline = profiling->symbols.no_inline && (profiling->inline_chosen || !report->lines);
        if (report->lines)
                profiling->symbols.no_inline = false;
        report->n_columns = terminal_columns();
}

int verb_report(struct cli *cli, struct error *error)
{
        /* As in perf report, a sample counts for the function that was really called. */
        _cleanup_(report_done) struct report report = { .profiling = { .symbols.no_inline = true,
                                                                       .query.takes_folded = FOLDED_IF_TEXT } };
        struct profiling *profiling = &report.profiling;
        const struct verb_usage usage = {
                .synopsis = "perfrec report [OPTION]... [FILE|FOLDER]...",
                .summary =
                        "Lists the functions that the selected samples of the store, or of these files, fell in.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &profiling->query },
                                                       { NULL, profiling_folded_flags, profiling },
                                                       { "Weight", profiling_time_flags, profiling },
                                                       { "Comparison", profiling_diff_flags, profiling },
                                                       { "Symbols", profiling_symbol_flags, profiling },
                                                       { "Output", report_flags, &report },
                                                       { 0 } },
        };

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if ((r = check_flags(&report, error)) < 0)
                return r;
        choose_defaults(&report);
        r = profiling_run(profiling, cli, error);
        if (r >= 0)
                r = report_check_profiles(&report, error);
        return r < 0 ? r : show(&report, error);
}

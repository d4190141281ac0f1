#include "report/report.h"
#include "verbs.h"

#include <perfrec/log.h>
#include <perfrec/value.h>

#define DEFAULT_LIMIT 30U
#define DEFAULT_LIMIT_IN_GROUPS 10U

static void report_done(struct report *report)
{
        profiling_done(&report->profiling);
}

static int take_grouping(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        return grouping_parse(value, &((struct report *)context)->grouping, error);
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct report *report = context;

        if (streq(flag->name, "json"))
                return flag_set_true(&report->json, flag, value, error);
        if (streq(flag->name, "limit")) {
                report->limit = UINT64_MAX;
                return value_is_none(value) ? 0 : value_parse_number(value, 1, UINT32_MAX, &report->limit, error);
        }
        if (!streq(value, "self") && !streq(value, "total"))
                return error_set(error, -EINVAL, "'%s' is neither self nor total", value);
        report->sort_chosen = true;
        report->by_total = streq(value, "total");
        return 0;
}

static const struct flag report_flags[] = {
        { "group-by", 0, "KEY", "process, thread, unit, container, pod, cgroup, host or binary", take_grouping },
        { "sort", 0, "self|total", "by a function's own samples, or with its callees'", take_option },
        { "limit", 'n', "N|none", "so many groups, and functions in each", take_option },
        { "json", 0, NULL, "print JSON", take_option },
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
        ranking->grouping = report->grouping;
        if (ranking_add(ranking, SIDE_PROFILE, &profiling->profile, index) < 0 ||
            (section->baseline && ranking_add(ranking, SIDE_BASELINE, &profiling->baseline, baseline) < 0))
                return -ENOMEM;
        ranking_sort(ranking, &section->comparison,
                     report->sort_chosen ? report->by_total : profile_time_has_sleeps(section->event->time));
        section->n_hidden = ranking_limit(ranking, report->limit);
        return 0;
}

static int show(const struct report *report, struct error *error)
{
        _cleanup_json_ json_object *root = report->json ? report_json_new(report) : NULL;
        const struct profiling *profiling = &report->profiling;
        size_t n_shown = 0;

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
                if (report->json)
                        report_json_add_section(root, report, &section);
                else
                        report_print_section(report, &section);
                n_shown++;
        }
        if (report->json)
                json_print(root);
        else
                report_print_notes(report);
        return profiling_exit_status(profiling);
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
        if (report.limit == 0)
                report.limit = report.json                             ? UINT64_MAX
                               : report.grouping.keys[0] != GROUP_NONE ? DEFAULT_LIMIT_IN_GROUPS
                                                                       : DEFAULT_LIMIT;

        r = profiling_run(profiling, cli, error);
        if (r >= 0 && profiling->profile.folded_scale > 0 && report.grouping.keys[0] != GROUP_NONE)
                return error_set(error, -EINVAL, "Folded stacks have no tasks or binaries to group by");
        return r < 0 ? r : show(&report, error);
}

#include "profiling.h"
#include "ranking.h"
#include "verbs.h"
#include "when.h"

#include <inttypes.h>
#include <perfrec/json.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

#define DEFAULT_LIMIT 30U
#define DEFAULT_LIMIT_IN_GROUPS 10U

static const char *const grouping_names[GROUP_COUNT] = {
        [GROUP_NONE] = "none",     [GROUP_PROCESS] = "process",     [GROUP_THREAD] = "thread",
        [GROUP_UNIT] = "unit",     [GROUP_CONTAINER] = "container", [GROUP_POD] = "pod",
        [GROUP_CGROUP] = "cgroup", [GROUP_HOST] = "host",           [GROUP_BINARY] = "binary",
};

struct report {
        struct profiling profiling;
        enum grouping grouping;
        uint64_t limit; /* of groups, and of functions in each; 0 until it is chosen */
        bool sort_chosen, by_total, json;
};

static void report_done(struct report *report)
{
        profiling_done(&report->profiling);
}

static int take_grouping(void *context, const struct flag *flag, const char *value, struct error *error)
{
        for (enum grouping grouping = 0; grouping < GROUP_COUNT; grouping++)
                if (streq(value, grouping_names[grouping])) {
                        ((struct report *)context)->grouping = grouping;
                        return 0;
                }
        return error_set(error, -EINVAL, "'%s' is not one of %s", value, flag->help);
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

static double seconds(uint64_t ns)
{
        return (double)ns / (double)NS_PER_S;
}

static bool shows_state(enum profile_time time, enum profile_state state)
{
        return state == STATE_RUNNING ? time == PROFILE_ON_CPU || time == PROFILE_WALL
                                      : profile_time_has_sleeps(time);
}

static void print_event(const char *title, const struct profile *profile, uint32_t index)
{
        const struct profile_event *event = &profile->events.items[index];

        printf("%s%s%s: ", title, TEXT_ESCAPED(event->name), profile_event_suffix(event));
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(event->time, state))
                        printf("%.3fs %s, ", seconds(event->period_by_state[state]), profile_state_names[state]);
        printf("%" PRIu64 " samples", event->samples);
        if (event->nanoseconds && event->time == PROFILE_EVENTS)
                printf(" (%s)", FORMAT_DURATION(event->period -
                                                (event->period > NS_PER_MS ? event->period % NS_PER_MS : 0)));
        printf(", %" PRIu64 " in unknown code, %" PRIu64 " lost%s", event->unknown_samples, profile->lost_samples,
               profile->events.count > 1 ? " of all events" : "");
        if (profile->first_wall_ns > 0)
                printf("; %s to %s", FORMAT_WHEN(profile->first_wall_ns), FORMAT_WHEN(profile->last_wall_ns));
        putchar('\n');
}

static void print_share(const struct weight sides[static SIDE_COUNT], bool with_change)
{
        printf("%6.2f%% ", sides[SIDE_PROFILE].percent);
        if (with_change)
                printf("%+7.2f ", sides[SIDE_PROFILE].percent - sides[SIDE_BASELINE].percent);
}

static void print_columns(enum profile_time time, bool compared)
{
        static const char *const titles[STATE_COUNT] = { "RUNNING", "BLOCKED", "PREEMPTED" };

        printf(compared ? "\n   SELF  CHANGE   TOTAL  CHANGE " : "\n   SELF   TOTAL ");
        if (time == PROFILE_EVENTS)
                printf(compared ? "  SAMPLES  BASELINE " : "  SAMPLES ");
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        printf("%11s ", titles[state]);
        if (time != PROFILE_EVENTS && compared)
                printf("%11s ", "BASELINE");
        puts(" FUNCTION");
}

/* Samples are a function's own. Time includes its callees', since every sleep is in the scheduler. */
static void print_amounts(const struct rank *rank, enum profile_time time, bool compared)
{
        if (time == PROFILE_EVENTS) {
                printf("%9" PRIu64 " ", rank->self[SIDE_PROFILE].samples);
                if (compared)
                        printf("%9" PRIu64 " ", rank->self[SIDE_BASELINE].samples);
                return;
        }
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        printf("%10.3fs ", seconds(rank->total[SIDE_PROFILE].period_by_state[state]));
        if (compared)
                printf("%10.3fs ", seconds(rank->total[SIDE_BASELINE].period));
}

static void print_rank(const struct report *report, enum profile_time time, const struct rank *rank)
{
        bool compared = report->profiling.has_baseline, grouped = report->grouping != GROUP_NONE;

        if (!rank->function && !grouped)
                return;
        if (!rank->function)
                putchar('\n');
        print_share(rank->self, compared);
        print_share(rank->total, compared);
        print_amounts(rank, time, compared);

        if (!rank->function)
                printf(" %s %s\n", grouping_names[report->grouping],
                       *rank->group ? TEXT_ESCAPED(rank->group) : "(none)");
        else if (!rank->known || report->grouping == GROUP_BINARY)
                printf(" %s%s\n", grouped ? "  " : "", TEXT_ESCAPED(rank->function));
        else
                printf(" %s%-40s  %s\n", grouped ? "  " : "", TEXT_ESCAPED(rank->function),
                       TEXT_ESCAPED(rank->binary));
}

static void set_states(json_object *object, enum profile_time time, const uint64_t ns[static STATE_COUNT])
{
        static const char *const keys[STATE_COUNT] = { "running_ns", "blocked_ns", "preempted_ns" };

        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        json_set_u64(object, keys[state], ns[state]);
}

static void set_weight(json_object *parent, const char *key, enum profile_time time, const struct weight *weight)
{
        json_object *object = json_set(parent, key, json_object_new_object());

        json_set_u64(object, "samples", weight->samples);
        json_set_u64(object, "period", weight->period);
        json_set_decimal(object, "percent", weight->percent);
        set_states(object, time, weight->period_by_state);
}

static void set_name(json_object *object, const char *key, const char *name)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        text_append_distinct(&text, name);
        buffer_append_zeroes(&text, 1);
        json_set_text(object, key, *name && !text.failed ? (const char *)text.data : NULL);
}

static json_object *describe_rank(const struct report *report, enum profile_time time, const struct rank *rank)
{
        json_object *object = json_object_new_object();

        set_name(object, "name", rank->function ?: rank->group);
        if (rank->function) {
                set_name(object, "binary", rank->binary);
                json_set_bool(object, "known", rank->known);
        }
        set_weight(object, "self", time, &rank->self[SIDE_PROFILE]);
        set_weight(object, "total", time, &rank->total[SIDE_PROFILE]);
        if (report->profiling.has_baseline) {
                json_object *baseline = json_set(object, "baseline", json_object_new_object());

                set_weight(baseline, "self", time, &rank->self[SIDE_BASELINE]);
                set_weight(baseline, "total", time, &rank->total[SIDE_BASELINE]);
        }
        return object;
}

static void describe_event(json_object *object, const struct profile_event *event)
{
        json_set_u64(object, "samples", event->samples);
        json_set_u64(object, "period", event->period);
        json_set_u64(object, "unknown_samples", event->unknown_samples);
        set_states(object, event->time, event->period_by_state);
}

static void describe_window(json_object *object, const struct profile *profile)
{
        json_set_time(object, "first_sample", profile->first_wall_ns);
        json_set_time(object, "last_sample", profile->last_wall_ns);
        json_set_u64(object, "lost_samples", profile->lost_samples);
}

/* Prints the ranks within the limit or, for JSON, adds them to the event's object. */
static void show_ranks(const struct report *report, enum profile_time time, const struct ranking *ranking,
                       json_object *event)
{
        json_object *list =
                json_set(event, report->grouping != GROUP_NONE ? "groups" : "functions", json_object_new_array());
        json_object *functions = list;
        uint64_t n_groups = 0, n_functions = 0, n_hidden = 0;

        ARRAY_FOREACH(rank, &ranking->ranks) {
                n_groups += !rank->function;
                n_functions = rank->function ? n_functions + 1 : 0;
                if (n_groups > report->limit || n_functions > report->limit)
                        n_hidden += rank->function != NULL;
                else if (!report->json)
                        print_rank(report, time, rank);
                else if (rank->function)
                        json_append(functions, describe_rank(report, time, rank));
                else if (report->grouping != GROUP_NONE)
                        functions = json_set(json_append(list, describe_rank(report, time, rank)), "functions",
                                             json_object_new_array());
        }
        if (n_hidden > 0 && !report->json)
                printf("\n%" PRIu64 " more with --limit none\n", n_hidden);
}

static int show_event(const struct report *report, uint32_t index, uint32_t baseline, json_object *events)
{
        _cleanup_(ranking_done) struct ranking ranking = { .grouping = report->grouping };
        const struct profiling *profiling = &report->profiling;
        const struct profile_event *event = &profiling->profile.events.items[index];
        bool compared = profiling->has_baseline;

        if (ranking_add(&ranking, SIDE_PROFILE, &profiling->profile, index) < 0 ||
            (compared && ranking_add(&ranking, SIDE_BASELINE, &profiling->baseline, baseline) < 0))
                return -ENOMEM;
        ranking_sort(&ranking, report->sort_chosen ? report->by_total : profile_time_has_sleeps(event->time));

        json_object *object = json_append(events, json_object_new_object());
        json_set_text(object, "name", event->name);
        json_set_text(object, "unit", event->nanoseconds ? "nanoseconds" : "count");
        describe_event(object, event);
        if (compared)
                describe_event(json_set(object, "baseline", json_object_new_object()),
                               &profiling->baseline.events.items[baseline]);

        if (!report->json) {
                print_event(index > 0 ? "\n" : "", &profiling->profile, index);
                if (compared)
                        print_event("Compared with ", &profiling->baseline, baseline);
                print_columns(event->time, compared);
        }
        show_ranks(report, event->time, &ranking, object);
        return 0;
}

static int show(const struct report *report, struct error *error)
{
        _cleanup_json_ json_object *root = json_object_new_object();
        const struct profiling *profiling = &report->profiling;
        size_t n_shown = 0;

        describe_window(root, &profiling->profile);
        if (profiling->has_baseline)
                describe_window(json_set(root, "baseline", json_object_new_object()), &profiling->baseline);

        json_object *events = json_set(root, "events", json_object_new_array());
        for (uint32_t i = 0, baseline = 0; i < profiling->profile.events.count; i++) {
                if (profiling->has_baseline && profiling_match_event(profiling, i, &baseline, error) < 0) {
                        if (n_shown == 0 && i + 1 == profiling->profile.events.count)
                                return -ENODATA;
                        log_warning(0, "%s", error->text);
                } else if (show_event(report, i, baseline, events) < 0) {
                        return error_no_memory(error);
                } else {
                        n_shown++;
                }
        }
        if (report->json)
                json_print(root);
        return profiling_exit_status(profiling);
}

int verb_report(struct cli *cli, int argc, char **argv, struct error *error)
{
        /* As in perf report, a sample counts for the function that was really called. */
        _cleanup_(report_done) struct report report = { .profiling.symbols.no_inline = true };
        struct profiling *profiling = &report.profiling;
        const struct usage usage = {
                .synopsis = "perfrec report [OPTION]... [FILE|FOLDER]...",
                .summary =
                        "Lists the functions that the selected samples of the store, or of these files, fell in.",
                .groups = (const struct flag_group[]){ { "Selection", query_flags, &profiling->query },
                                                       { "Weight", profiling_time_flags, profiling },
                                                       { "Comparison", profiling_diff_flags, profiling },
                                                       { "Symbols", profiling_symbol_flags, profiling },
                                                       { "Output", report_flags, &report },
                                                       { NULL, cli_flags, cli },
                                                       { 0 } },
        };

        int first = flags_parse(&usage, argc, argv, error);
        if (first <= 0)
                return first;
        if (report.limit == 0)
                report.limit = report.json                     ? UINT64_MAX
                               : report.grouping != GROUP_NONE ? DEFAULT_LIMIT_IN_GROUPS
                                                               : DEFAULT_LIMIT;

        int r = profiling_run(profiling, cli, argv + first, (size_t)(argc - first), error);
        return r < 0 ? r : show(&report, error);
}

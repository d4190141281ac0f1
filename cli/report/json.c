#include "report/report.h"

#include <perfrec/file.h>
#include <perfrec/text.h>

static void set_states(json_object *object, enum profile_time time, const uint64_t ns[static STATE_COUNT])
{
        static const char *const keys[STATE_COUNT] = { "running_ns", "blocked_ns", "preempted_ns" };

        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        json_set_u64(object, keys[state], ns[state]);
}

static void set_count(json_object *object, const char *key, const struct profile *profile, uint64_t count)
{
        if (profile->folded_scale > 1)
                json_set(object, key,
                         json_object_new_double_s((double)count / (double)profile->folded_scale,
                                                  FORMAT_COUNT(profile, count)));
        else
                json_set_u64(object, key, count);
}

/* A rate over a long window may be tiny, so it has significant digits and not decimal places. */
static void set_rate(json_object *object, const char *key, double value)
{
        json_set(object, key, json_object_new_double_s(value, PATH_FORMAT("%.6g", value)));
}

/* The rank is NULL for the whole event. */
static void set_rate_of(json_object *object, const struct report_section *section, const struct rank *rank,
                        enum side side, uint64_t period)
{
        const char *key = !section->event->nanoseconds                    ? "per_second"
                          : profile_time_has_sleeps(section->event->time) ? "threads"
                                                                          : "cpus";

        if (section_has_rates(section))
                set_rate(object, key, section_rate(section, rank, side, period));
}

static void set_weights(json_object *parent, const struct report *report, const struct report_section *section,
                        const struct rank *rank, enum side side)
{
        static const char *const keys[] = { "self", "total" };
        const struct weight *weights[] = { &rank->self[side], &rank->total[side] };

        for (size_t i = 0; i < ELEMENTSOF(keys); i++) {
                json_object *object = json_set(parent, keys[i], json_object_new_object());

                set_count(object, "samples", &report->profiling.profile, weights[i]->samples);
                set_count(object, "period", &report->profiling.profile, weights[i]->period);
                json_set_decimal(object, "percent", weights[i]->percent);
                set_rate_of(object, section, rank, side, weights[i]->period);
                set_states(object, section->event->time, weights[i]->period_by_state);
        }
}

void report_json_set_change(json_object *parent, const char *key, struct change change)
{
        json_object *object = json_set(parent, key, json_object_new_object());
        double after = change.value[SIDE_PROFILE], before = change.value[SIDE_BASELINE];

        set_rate(object, "before", before);
        set_rate(object, "after", after);
        set_rate(object, "difference", after - before);
        if (before > 0)
                set_rate(object, "ratio", after / before);
        else
                json_set_text(object, "ratio", NULL);
        json_set_bool(object, "within_noise", change.within_noise);
}

void report_json_set_name(json_object *object, const char *key, const char *name)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        text_append_distinct(&text, name);
        buffer_append_zeroes(&text, 1);
        json_set_text(object, key, *name && !text.failed ? (const char *)text.data : NULL);
}

static void name_group(json_object *object, struct grouping grouping, const struct rank *group)
{
        const enum group_key *keys = grouping.keys;

        report_json_set_name(object, "name",
                             grouping_count(grouping) == 1
                                     ? RANK_GROUP(group, keys[0])
                                     : PATH_FORMAT("%s, %s", group_or_none(RANK_GROUP(group, keys[0])),
                                                   group_or_none(RANK_GROUP(group, keys[1]))));
        for (size_t i = 0; i < grouping_count(grouping); i++)
                if (keys[i] == GROUP_PID) {
                        json_set_u64(object, "pid", group->task->pid);
                        report_json_set_name(object, "process", group->task->process);
                        report_json_set_name(object, "host", group->task->host);
                } else {
                        report_json_set_name(object, group_key_names[keys[i]], RANK_GROUP(group, keys[i]));
                }
}

static void name_function(json_object *object, const struct report *report, const struct rank *rank)
{
        report_json_set_name(object, "name", rank->function);
        report_json_set_name(object, "binary", rank->binary);
        json_set_bool(object, "known", rank->known);
        if (report->lines) {
                report_json_set_name(object, "file", rank->file ?: "");
                json_set(object, "line", rank->file ? json_object_new_int64(rank->line) : NULL);
        }
        if (report_has_tree(report))
                json_set_u64(object, "depth", rank->depth);
        if (rank->n_summed > 0)
                json_set_u64(object, "branches", rank->n_summed);
}

static json_object *describe_rank(const struct report *report, const struct report_section *section,
                                  const struct rank *rank)
{
        json_object *object = json_object_new_object();

        if (rank->function)
                name_function(object, report, rank);
        else
                name_group(object, report->grouping, rank);
        set_weights(object, report, section, rank, SIDE_PROFILE);
        if (report->profiling.has_baseline) {
                struct comparison comparison = rank_comparison(rank, &section->comparison);

                set_weights(json_set(object, "baseline", json_object_new_object()), report, section, rank,
                            SIDE_BASELINE);

                json_object *change = json_set(object, "change", json_object_new_object());
                report_json_set_change(change, "self", weights_change(&comparison, rank->self));
                report_json_set_change(change, "total", weights_change(&comparison, rank->total));
        }
        return object;
}

static void describe_event(json_object *object, const struct profile *profile, const struct profile_event *event)
{
        set_count(object, "samples", profile, event->samples);
        set_count(object, "period", profile, event->period);
        set_count(object, "unknown_samples", profile, event->unknown_samples);
        set_states(object, event->time, event->period_by_state);
        if (profile->filtered.samples > 0) {
                set_count(object, "selected_samples", profile, event->selected_samples);
                set_count(object, "selected_period", profile, event->selected_period);
        }
}

static void describe_window(json_object *object, const struct profile *profile)
{
        json_set_time(object, "first_sample", profile->first_wall_ns);
        json_set_time(object, "last_sample", profile->last_wall_ns);
        json_set_u64(object, "recorded_ns", profile->coverage.recorded_ns);
        json_set_u64(object, "lost_samples", profile->lost_samples);
}

json_object *report_json_new(const struct report *report)
{
        json_object *root = json_object_new_object();

        describe_window(root, &report->profiling.profile);
        if (report->profiling.has_baseline)
                describe_window(json_set(root, "baseline", json_object_new_object()), &report->profiling.baseline);

        json_object *notes = json_set(root, "notes", json_object_new_array());
        ARRAY_FOREACH(note, &report->profiling.notes)
                json_append(notes, json_text(*note));
        json_set(root, "events", json_object_new_array());
        return root;
}

void report_json_add_section(json_object *root, const struct report *report, const struct report_section *section)
{
        static const char *const measures[] = {
                [MEASURE_PERCENT] = "percent", [MEASURE_CPUS] = "cpus", [MEASURE_PER_SECOND] = "per_second"
        };
        const struct profile_event *event = section->event;
        const char *key = report->tree ? "tree" : report->callers_of.count > 0 ? "callers" : "functions";
        bool grouped = grouping_count(report->grouping) > 0;

        json_object *object = json_append(json_object_object_get(root, "events"), json_object_new_object());
        json_set_text(object, "name", event->name);
        json_set_text(object, "unit", event->nanoseconds ? "nanoseconds" : event->bytes ? "bytes" : "count");
        describe_event(object, &report->profiling.profile, event);
        set_rate_of(object, section, NULL, SIDE_PROFILE, event->period);
        if (section->baseline) {
                json_object *baseline = json_set(object, "baseline", json_object_new_object());

                describe_event(baseline, &report->profiling.baseline, section->baseline);
                set_rate_of(baseline, section, NULL, SIDE_BASELINE, section->baseline->period);
                json_set_text(object, "compared_by", measures[section->comparison.measure]);
                report_json_set_change(
                        object, "change",
                        comparison_judge(&section->comparison, event->period, section->baseline->period));
        }

        json_object *list = json_set(object, grouped ? "groups" : key, json_object_new_array());
        json_object *functions = list;
        ARRAY_FOREACH(rank, &section->ranking.ranks)
                if (rank->function)
                        json_append(functions, describe_rank(report, section, rank));
                else if (report->no_functions)
                        json_append(list, describe_rank(report, section, rank));
                else if (grouped)
                        functions = json_set(json_append(list, describe_rank(report, section, rank)), key,
                                             json_object_new_array());
}

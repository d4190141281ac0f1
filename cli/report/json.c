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

static void set_weight(json_object *parent, const char *key, const struct profile *profile, enum profile_time time,
                       const struct weight *weight)
{
        json_object *object = json_set(parent, key, json_object_new_object());

        set_count(object, "samples", profile, weight->samples);
        set_count(object, "period", profile, weight->period);
        json_set_decimal(object, "percent", weight->percent);
        set_states(object, time, weight->period_by_state);
}

static void set_change(json_object *parent, const char *key, struct change change)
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

static void set_name(json_object *object, const char *key, const char *name)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        text_append_distinct(&text, name);
        buffer_append_zeroes(&text, 1);
        json_set_text(object, key, *name && !text.failed ? (const char *)text.data : NULL);
}

static json_object *describe_rank(const struct report *report, const struct report_section *section,
                                  const struct rank *rank)
{
        const struct profile *profile = &report->profiling.profile;
        enum profile_time time = section->event->time;
        json_object *object = json_object_new_object();

        set_name(object, "name", rank->function ?: RANK_GROUP(rank, report->grouping.keys[0]));
        if (rank->function) {
                set_name(object, "binary", rank->binary);
                json_set_bool(object, "known", rank->known);
        }
        set_weight(object, "self", profile, time, &rank->self[SIDE_PROFILE]);
        set_weight(object, "total", profile, time, &rank->total[SIDE_PROFILE]);
        if (report->profiling.has_baseline) {
                json_object *baseline = json_set(object, "baseline", json_object_new_object());

                set_weight(baseline, "self", profile, time, &rank->self[SIDE_BASELINE]);
                set_weight(baseline, "total", profile, time, &rank->total[SIDE_BASELINE]);

                json_object *change = json_set(object, "change", json_object_new_object());
                set_change(change, "self", weights_change(&section->comparison, rank->self));
                set_change(change, "total", weights_change(&section->comparison, rank->total));
        }
        return object;
}

static void describe_event(json_object *object, const struct profile *profile, const struct profile_event *event)
{
        set_count(object, "samples", profile, event->samples);
        set_count(object, "period", profile, event->period);
        set_count(object, "unknown_samples", profile, event->unknown_samples);
        set_states(object, event->time, event->period_by_state);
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
        bool grouped = report->grouping.keys[0] != GROUP_NONE;

        json_object *object = json_append(json_object_object_get(root, "events"), json_object_new_object());
        json_set_text(object, "name", event->name);
        json_set_text(object, "unit", event->nanoseconds ? "nanoseconds" : "count");
        describe_event(object, &report->profiling.profile, event);
        if (section->baseline) {
                describe_event(json_set(object, "baseline", json_object_new_object()), &report->profiling.baseline,
                               section->baseline);
                json_set_text(object, "compared_by", measures[section->comparison.measure]);
                set_change(object, "change",
                           comparison_judge(&section->comparison, event->period, section->baseline->period));
        }

        json_object *list = json_set(object, grouped ? "groups" : "functions", json_object_new_array());
        json_object *functions = list;
        ARRAY_FOREACH(rank, &section->ranking.ranks)
                if (rank->function)
                        json_append(functions, describe_rank(report, section, rank));
                else if (grouped)
                        functions = json_set(json_append(list, describe_rank(report, section, rank)), "functions",
                                             json_object_new_array());
}

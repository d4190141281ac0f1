#include "report/report.h"

#include <perfrec/text.h>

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

json_object *report_json_new(const struct report *report)
{
        json_object *root = json_object_new_object();

        describe_window(root, &report->profiling.profile);
        if (report->profiling.has_baseline)
                describe_window(json_set(root, "baseline", json_object_new_object()), &report->profiling.baseline);
        json_set(root, "events", json_object_new_array());
        return root;
}

void report_json_add_section(json_object *root, const struct report *report, const struct report_section *section)
{
        const struct profile_event *event = section->event;
        bool grouped = report->grouping != GROUP_NONE;

        json_object *object = json_append(json_object_object_get(root, "events"), json_object_new_object());
        json_set_text(object, "name", event->name);
        json_set_text(object, "unit", event->nanoseconds ? "nanoseconds" : "count");
        describe_event(object, event);
        if (section->baseline)
                describe_event(json_set(object, "baseline", json_object_new_object()), section->baseline);

        json_object *list = json_set(object, grouped ? "groups" : "functions", json_object_new_array());
        json_object *functions = list;
        ARRAY_FOREACH(rank, &section->ranking.ranks)
                if (rank->function)
                        json_append(functions, describe_rank(report, event->time, rank));
                else if (grouped)
                        functions = json_set(json_append(list, describe_rank(report, event->time, rank)),
                                             "functions", json_object_new_array());
}

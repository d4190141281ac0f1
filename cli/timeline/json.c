#include "timeline/timeline.h"

#include <math.h>
#include <perfrec/json.h>
#include <perfrec/workload.h>

static void set_time(json_object *object, const char *key, const struct timeline *timeline, uint64_t time_ns)
{
        json_set_time(object, key, timeline->coverage.lacks_wall_clock ? 0 : time_ns);
}

static void set_texts(json_object *object, const char *key, const struct strings *texts)
{
        json_object *array = json_set(object, key, json_object_new_array());

        ARRAY_FOREACH(text, texts)
                json_append(array, json_text(*text));
}

/* 0 gives null. */
static void set_known(json_object *object, const char *key, uint64_t value)
{
        if (value > 0)
                json_set_u64(object, key, value);
        else
                json_set_text(object, key, NULL);
}

static void set_span(json_object *object, const struct timeline *timeline, const struct spike *spike)
{
        set_time(object, "start", timeline, spike->span.since_ns);
        set_time(object, "end", timeline, spike->span.until_ns);
        json_set_u64(object, "offset_ns", saturating_sub(spike->span.since_ns, timeline->coverage.extent.since_ns));
        json_set_u64(object, "duration_ns", spike->span.until_ns - spike->span.since_ns);
        json_set_bool(object, "step", spike->is_step);
}

static int add_spike(json_object *array, const struct overview *overview, const struct spike *spike)
{
        const struct timeline *timeline = &overview->timeline;
        const struct profile_task *task = &timeline->tasks.items[spike->task];
        struct workload workload = workload_from_cgroup(task->cgroup);
        json_object *object = json_append(array, json_object_new_object());
        _cleanup_(strings_done) struct strings commands = { 0 };

        if (!object || spike_commands(overview, spike, &commands) < 0)
                return -ENOMEM;
        set_span(object, timeline, spike);
        json_set_decimal(object, "cpus", spike->cpus);
        json_set_u64(object, "excess_ns", spike->excess_ns);
        json_set_text(object, "process", task->process);
        json_set_u64(object, "pid", task->pid);
        json_set_u64(object, "processes", spike->n_processes);
        json_set_decimal(object, "process_cpus", spike->process_cpus);
        json_set_text(object, "unit", *workload.unit ? workload.unit : NULL);
        json_set_text(object, "cgroup", *task->cgroup ? task->cgroup : NULL);
        json_set_text(object, "host", *task->host ? task->host : NULL);
        json_set_text(object, "function", spike->stack.count > 0 ? spike->stack.items[0] : NULL);
        json_set_decimal(object, "function_cpus", spike->function_cpus);
        json_set_text(object, "caller", spike->caller);
        set_texts(object, "stack", &spike->stack);
        json_set_text(object, "build_change", spike->build_change);
        json_set_text(object, "command", commands.items[0]);
        return 0;
}

static json_object *add_subject(json_object *array, enum symptom_kind kind, const struct subject *subject)
{
        json_object *object = json_append(array, json_object_new_object());
        struct workload workload = workload_from_cgroup(subject->cgroup);

        json_set_text(object, "kind", symptom_kind_name(kind));
        json_set_text(object, "host", *subject->host ? subject->host : NULL);
        json_set_text(object, "cgroup", *subject->cgroup ? subject->cgroup : NULL);
        json_set_text(object, "unit", *workload.unit ? workload.unit : NULL);
        json_set_text(object, "process", subject->pid > 0 ? subject->process : NULL);
        set_known(object, "pid", subject->pid);
        return object;
}

static void add_symptom(json_object *array, const struct timeline *timeline, const struct symptom *symptom)
{
        json_object *object = add_subject(array, symptom->kind, &symptom->subject);

        set_time(object, "start", timeline, symptom->span.since_ns);
        set_time(object, "end", timeline, symptom->span.until_ns);
        if (isnan(symptom->before))
                json_set_text(object, "before", NULL);
        else
                json_set_decimal(object, "before", symptom->before);
        json_set_decimal(object, "value", symptom->value);
        set_known(object, "periods", symptom->n_periods);
        set_known(object, "throttled_periods", symptom->n_throttled);
        set_known(object, "limit_bytes", symptom->limit_bytes);
}

static int add_vital_spike(json_object *array, const struct overview *overview, const struct spike *spike)
{
        json_object *object = json_append(array, json_object_new_object());
        _cleanup_(strings_done) struct strings commands = { 0 };

        if (!object || spike_commands(overview, spike, &commands) < 0)
                return -ENOMEM;
        json_set_text(object, "kind", symptom_kind_name(spike->symptoms.items->kind));
        set_span(object, &overview->timeline, spike);
        json_set_text(object, "text", SPIKE_TEXT(spike, &overview->timeline));

        json_object *suffered = json_set(object, "suffered", json_object_new_array());
        json_object *grew = json_set(object, "grew", json_object_new_array());
        ARRAY_FOREACH(symptom, &spike->symptoms)
                add_symptom(symptom_is_growth(symptom) ? grew : suffered, &overview->timeline, symptom);
        set_texts(object, "commands", &commands);
        return 0;
}

/* NAN gives null. */
static void append_value(json_object *values, double value)
{
        char text[64];

        snprintf(text, sizeof(text), "%.3f", value);
        if (!isnan(value))
                json_append(values, json_object_new_double_s(value, text));
        else if (values)
                json_object_array_add(values, NULL);
}

static int add_vitals(json_object *root, const struct overview *overview, const struct chart *chart)
{
        json_set_u64(root, "vital_spikes_found", overview->vital_spikes.count);

        json_object *spikes = json_set(root, "vital_spikes", json_object_new_array());
        for (size_t i = 0; i < MIN(overview->vital_spikes.count, overview->limit); i++)
                if (add_vital_spike(spikes, overview, &overview->vital_spikes.items[i]) < 0)
                        return -ENOMEM;

        json_object *rows = json_set(root, "vitals", json_object_new_array());
        ARRAY_FOREACH(row, &chart->vitals) {
                json_object *values =
                        json_set(add_subject(rows, row->kind, &row->subject), "values", json_object_new_array());

                for (uint32_t column = 0; column < chart->n_columns; column++)
                        append_value(values, row->values[column]);
        }
        return 0;
}

static void add_group(json_object *array, const struct chart *chart, const struct chart_group *group)
{
        json_object *object = json_append(array, json_object_new_object());

        json_set_text(object, "name", group->name);
        json_set_decimal(object, "cpus", group->cpus);

        json_object *values = json_set(object, "values", json_object_new_array());
        for (uint32_t column = 0; column < chart->n_columns; column++)
                append_value(values, chart->recorded[column] > 0 ? group->load[column] : (double)NAN);
}

int overview_print_json(const struct overview *overview, const struct chart *chart)
{
        _cleanup_json_ json_object *root = json_object_new_object();
        const struct timeline *timeline = &overview->timeline;

        set_time(root, "start", timeline, timeline->coverage.extent.since_ns);
        set_time(root, "end", timeline, timeline->coverage.extent.until_ns);
        json_set_u64(root, "recorded_ns", timeline->coverage.recorded_ns);
        json_set_u64(root, "lost_samples", timeline->lost_samples);
        json_set_decimal(root, "cpus", chart->cpus);
        set_texts(root, "notes", &overview->profiling.notes);
        json_set_u64(root, "spikes_found", overview->spikes.count);

        json_object *spikes = json_set(root, "spikes", json_object_new_array());
        for (size_t i = 0; i < overview->n_shown; i++)
                if (add_spike(spikes, overview, &overview->spikes.items[i]) < 0)
                        return -ENOMEM;

        set_time(root, "series_start", timeline, chart->start_ns);
        json_set_u64(root, "interval_ns", chart->step_s * NS_PER_S);
        json_object *series = json_set(root, "series", json_object_new_array());
        for (size_t i = 0; i < chart->n_groups; i++)
                add_group(series, chart, &chart->groups[i]);
        if (add_vitals(root, overview, chart) < 0)
                return -ENOMEM;
        json_print(root);
        return 0;
}

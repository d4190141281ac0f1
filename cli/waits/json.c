#include "waits/waits.h"

#include <perfrec/workload.h>

static void set_time(json_object *object, const struct waits *waits, const uint64_t ns[static SIDE_COUNT])
{
        json_set_u64(object, "waited_ns", ns[SIDE_PROFILE]);
        if (!waits->report.profiling.has_baseline)
                return;
        json_set_u64(json_object_object_get(object, "baseline")
                             ?: json_set(object, "baseline", json_object_new_object()),
                     "waited_ns", ns[SIDE_BASELINE]);
        report_json_set_change(object, "change", waits_change(waits, ns));
}

static void set_figures(json_object *object, const struct waits *waits, const struct wait_row *row)
{
        set_time(object, waits, row->ns);
        if (!row->is_set_apart)
                json_set_decimal(object, "percent",
                                 100 * (double)row->ns[SIDE_PROFILE] /
                                         (double)MAX(waits->waited_ns[SIDE_PROFILE], 1U));
        json_set_u64(object, "n_threads", row->n_threads);
}

static json_object *describe_wait(const struct waits *waits, const struct wait_row *row)
{
        json_object *object = json_object_new_object();

        if (row->is_set_apart) {
                json_set_text(object, "cause", cause_wordings[row->cause].name);
                json_set_text(object, "reason", reason_wordings[row->reason].name);
        }
        set_figures(object, waits, row);
        json_set_time(object, "since", row->when.since_ns);
        json_set_time(object, "until", row->when.until_ns);
        json_set_text(object, "source", row->process ? "samples" : "vital-signs");
        report_json_set_name(object, "host", row->host);
        report_json_set_name(object, "process", row->process ?: "");
        report_json_set_name(object, "unit", workload_from_cgroup(row->cgroup).unit);
        report_json_set_name(object, "cgroup", row->process ? "" : row->cgroup);
        report_json_set_name(object, "call", row->call ?: "");

        json_object *functions = json_set(object, "functions", json_object_new_array());
        for (uint32_t i = 0; i < row->n_functions; i++)
                json_append(functions, json_text(row->functions[i]));
        if (row->queue_ns > 0) {
                json_object *queue = json_set(object, "queue", json_object_new_object());

                report_json_set_name(queue, "call", row->queue->call ?: "");
                json_set_u64(queue, "waited_ns", row->queue_ns);
        }
        return object;
}

static void add_quotas(json_object *root, const struct wait_vitals *vitals)
{
        json_object *quotas = json_set(root, "quotas", json_object_new_array());

        ARRAY_FOREACH(cgroup, &vitals->cgroups) {
                if (cgroup->throttled_ns == 0)
                        continue;

                json_object *object = json_append(quotas, json_object_new_object());
                report_json_set_name(object, "host", cgroup->host);
                report_json_set_name(object, "cgroup", cgroup->cgroup);
                json_set_u64(object, "throttled_ns", cgroup->throttled_ns);
                json_set_u64(object, "periods", cgroup->periods);
                json_set_u64(object, "throttled_periods", cgroup->throttled_periods);
        }
}

void waits_print_json(const struct waits *waits)
{
        const struct profiling *profiling = &waits->report.profiling;
        _cleanup_json_ json_object *root = report_json_new(&waits->report);

        if (root)
                json_object_object_del(root, "events");
        json_set_text(root, "rests_on", sleeps_wording(profiling->profile.sleeps).name);
        if (profiling->has_baseline) {
                json_set_text(json_object_object_get(root, "baseline"), "rests_on",
                              sleeps_wording(profiling->baseline.sleeps).name);
                json_set_text(root, "compared_by",
                              waits->comparison.measure == MEASURE_PERCENT ? "percent" : "threads");
        }
        set_time(root, waits, waits->waited_ns);

        json_object *causes = json_set(root, "causes", json_object_new_array()), *list = NULL;
        add_quotas(root, &waits->vitals[SIDE_PROFILE]);
        json_object *apart = json_set(root, "set_apart", json_object_new_object());
        set_time(apart, waits, waits->set_apart_ns);
        json_object *apart_list = json_set(apart, "waits", json_object_new_array());

        ARRAY_FOREACH(row, &waits->rows) {
                json_object *target = row->is_set_apart ? apart_list : list;

                if (row->level == ROW_CAUSE) {
                        json_object *cause = json_append(causes, json_object_new_object());

                        json_set_text(cause, "name", cause_wordings[row->cause].name);
                        set_figures(cause, waits, row);
                        list = json_set(cause, "waits", json_object_new_array());
                } else if (row_is_leaf(row) && target && json_object_array_length(target) < waits->report.limit) {
                        json_append(target, describe_wait(waits, row));
                }
        }
        json_print(root);
}

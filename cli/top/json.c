#include "top/top.h"

#include <math.h>
#include <perfrec/json.h>

static void set_share(json_object *object, const char *key, double value)
{
        if (isnan(value))
                json_set_text(object, key, NULL);
        else
                json_set_decimal(object, key, value);
}

static void set_count(json_object *object, const char *key, double value)
{
        if (isnan(value))
                json_set_text(object, key, NULL);
        else
                json_set_u64(object, key, (uint64_t)fmin(value, 1e19));
}

/* A counter that stood still is not recorded. */
static void set_signs(json_object *object, const struct signs *signs)
{
        bool is_machine = subject_is_machine(&signs->subject);
        const double *of = signs->of;

        if (!is_machine) {
                set_count(object, "memory_bytes", signs->memory_bytes);
                set_count(object, "growth_bytes", of[SYMPTOM_MEMORY_GROWTH]);
        }
        if (signs->subject.pid > 0)
                return;
        set_count(object, "memory_limit_bytes", signs->limit_bytes);
        set_count(object, vital_name(VITAL_OOM_KILLS), fmax(of[SYMPTOM_OOM_KILL], 0));
        for (enum vital vital = VITAL_CPU_PRESSURE; vital <= VITAL_IO_PRESSURE; vital++)
                set_share(object, vital_name(vital), of[symptom_kind_of(vital)]);
        if (!is_machine)
                return set_share(object, vital_name(VITAL_THROTTLED), fmax(of[SYMPTOM_THROTTLING], 0));
        set_count(object, "memory_available_bytes", of[SYMPTOM_AVAILABLE_MEMORY]);
        set_share(object, "steal_cpus", fmax(of[SYMPTOM_STEAL], 0));
        set_count(object, "swapped_bytes_per_s", fmax(of[SYMPTOM_SWAPPING], 0));
}

static void add_machines(json_object *root, const struct top *top)
{
        bool dated = !top->files.lacks_wall_clock && top->signs.machines.count > 0;
        json_object *machines = json_set(root, "machines", json_object_new_array());

        json_set_time(root, "vitals_start", dated ? top->signs.span.since_ns : 0);
        json_set_time(root, "vitals_end", dated ? top->signs.span.until_ns : 0);
        ARRAY_FOREACH(machine, &top->signs.machines) {
                json_object *object = json_append(machines, json_object_new_object());

                json_set_text(object, "host", machine->subject.host);
                set_signs(object, machine);
        }
}

static void add_units(json_object *root, const struct top *top)
{
        json_object *units = json_set(root, "units", json_object_new_array()), *cgroups = NULL, *processes = NULL;

        ARRAY_FOREACH(row, &top->rows) {
                if (row->kind == ROW_ALL)
                        continue;

                const struct signs *signs = top_signs_of(&top->signs, row);
                json_object *object = json_append(row->kind == ROW_UNIT     ? units
                                                  : row->kind == ROW_CGROUP ? cgroups
                                                                            : processes,
                                                  json_object_new_object());
                json_set_text(object, "name", row->kind != ROW_UNIT ? row->name : *row->unit ? row->unit : NULL);
                if (row->kind != ROW_CGROUP)
                        json_set_decimal(object, "cpus", top_cpus(top, row->total_ns));
                if (row->kind == ROW_PROCESS)
                        json_set_u64(object, "pid", row->pid);
                if (row->kind != ROW_UNIT)
                        json_set_text(object, "host", row->host);
                if (signs)
                        set_signs(json_set(object, "vitals", json_object_new_object()), signs);
                if (row->kind == ROW_UNIT) {
                        cgroups = json_set(object, "cgroups", json_object_new_array());
                        processes = json_set(object, "processes", json_object_new_array());
                }
        }
}

void top_print_json(struct top *top)
{
        _cleanup_json_ json_object *root = json_object_new_object();
        bool dated = !top->files.lacks_wall_clock;

        json_set_time(root, "start", dated ? top->window.since_ns : 0);
        json_set_time(root, "end", dated ? top->window.until_ns : 0);
        json_set_u64(root, "recorded_ns", top->recorded_ns);
        json_set_u64(root, "lost_samples", top->lost_samples);
        if (top->recorded_ns > 0)
                json_set_decimal(root, "cpus", top_cpus(top, top->scope_ns));
        else
                json_set_text(root, "cpus", NULL);

        json_object *notes = json_set(root, "notes", json_object_new_array());
        if (top->live && !top->files.recording)
                json_append(notes, json_text("Nothing is being recorded"));
        ARRAY_FOREACH(note, &top->notes)
                json_append(notes, json_text(*note));

        add_machines(root, top);
        add_units(root, top);
        json_print(root);
}

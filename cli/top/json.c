#include "top/top.h"

#include <perfrec/json.h>

void top_print_json(struct top *top)
{
        _cleanup_json_ json_object *root = json_object_new_object();
        bool dated = !top->files.lacks_wall_clock;
        json_object *processes = NULL;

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

        json_object *units = json_set(root, "units", json_object_new_array());
        ARRAY_FOREACH(row, &top->rows) {
                if (row->kind == ROW_ALL)
                        continue;

                json_object *object =
                        json_append(row->kind == ROW_UNIT ? units : processes, json_object_new_object());
                json_set_text(object, "name", row->kind == ROW_PROCESS ? row->name : *row->unit ? row->unit : NULL);
                json_set_decimal(object, "cpus", top_cpus(top, row->total_ns));
                if (row->kind == ROW_UNIT) {
                        processes = json_set(object, "processes", json_object_new_array());
                } else {
                        json_set_u64(object, "pid", row->pid);
                        json_set_text(object, "host", row->host);
                }
        }
        json_print(root);
}

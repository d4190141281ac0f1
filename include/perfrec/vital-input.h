/* Reads and selects the vital signs of an input. */
#pragma once

#include <perfrec/inputs.h>
#include <perfrec/vital-entry.h>

/* Shows the entries in the selection's window, cut to it, and states the levels that hold at its start. That reads
 * the file's summary, or else all of its records. The summary is the caller's, who says if it is this file's
 * already. What is damaged is left out, since a replay reports that. Entries last for the call. */
int input_visit_vitals(const struct input *input, const struct selection *selection, struct summary *summary,
                       bool has_summary, vital_visitor visit, void *context);

/* Whose vital signs belong to a selection. All zeroes but for the first field is a new one. */
struct vital_scope {
        const struct selection *selection;
        struct u64map cgroups; /* hashes of the paths in and below which something is selected */
};

/* Tells of the cgroup of a selected task. */
int vital_scope_add(struct vital_scope *scope, const char *cgroup);
/* Tells of a subject, which may show where a selected unit or process is. */
int vital_scope_learn(struct vital_scope *scope, const struct vital_subject *subject);
/* The machine; selected processes and cgroups, and the units and containers of selected tasks; and the throttling
 * of any cgroup above those. */
bool vital_scope_has(const struct vital_scope *scope, const struct vital_subject *subject, enum vital vital);
/* False if it will not have it, whatever it is told. */
bool vital_scope_may_have(const struct selection *selection, const struct vital_subject *subject, enum vital vital);
void vital_scope_done(struct vital_scope *scope);

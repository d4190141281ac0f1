/* Which samples are wanted. */
#pragma once

#include <perfrec/cpuset.h>
#include <perfrec/strings.h>
#include <perfrec/view.h>

/* All zeroes selects everything. A sample must meet every field that is set, and any one entry of a list. */
struct selection {
        /* A window holds its start but not its end, and 0 leaves that side open. */
        uint64_t since_wall_ns, until_wall_ns;
        uint64_t since_ns, until_ns; /* on the sample clock, for an exact instant of this boot */

        struct strings cgroups; /* paths from the root, with no slash at the end; each with all below it */
        struct strings units;   /* patterns for a full unit name, anywhere in the cgroup's path */
        struct strings names;   /* patterns for the name of the thread or of its process */
        ARRAY(uint32_t) pids;   /* of a process or a thread */
        struct cpuset cpus;
        struct strings events; /* patterns; a name also matches without its modifiers, or its kind of core */

        /* Patterns for functions. A stack must have one of the first, and none of the second. These take names, so
         * a replay leaves them to its user. */
        struct strings focus, ignore;

        /* These select whole files. */
        struct strings hosts;  /* patterns for the host name, or machine ids */
        struct strings labels; /* KEY=VALUE; a file must have all */
        const char *recording; /* borrowed; a file that names no recording passes */
};

void selection_done(struct selection *selection);

/* Whether it leaves out samples for their task. */
bool selection_filters_tasks(const struct selection *selection);
bool selection_has_event(const struct selection *selection, const char *name);
/* The path is NULL if it is unknown. */
bool selection_has_cgroup(const struct selection *selection, const char *path);
/* Looks at the pids and the names. */
bool selection_has_task(const struct selection *selection, const struct view *view);

/* A hybrid CPU has a PMU for each kind of core. This makes "cycles:u" of "cpu_atom/cycles/u", and returns NULL for
 * a name of another form. */
#define EVENT_NAME_BYTES 256
char *event_name_on_any_core(const char *name, char ret[static EVENT_NAME_BYTES]);

/* Whether the text is one of these, or matches one as a shell pattern. */
bool patterns_match(const struct strings *patterns, const char *text);

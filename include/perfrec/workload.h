/* What a cgroup's path says about the processes in it. Whoever may make cgroups chooses their names, so this is
 * a description and no proof. */
#pragma once

#include <perfrec/macro.h>

/* Each text is empty if the path has no such part. */
struct workload {
        /* As systemctl takes it, so with any \x2d. Below a user's manager, the user's unit. Never a slice. */
        char unit[256];
        char container[65]; /* the whole id; of nested containers, the innermost */
        char pod[37];       /* as Kubernetes shows the uid */
        bool is_unit;       /* the cgroup is the unit's own, and not one in it */
};

struct workload workload_from_cgroup(const char *path);
/* Of one part of a path. A slice does not count. */
bool cgroup_name_is_unit(const char *name);

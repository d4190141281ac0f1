/* The cgroup that a recording is limited to. */
#pragma once

#include <perfrec/error.h>
#include <perfrec/u64map.h>

/* True with cgroup v1, where systemd does not put its units into the hierarchy that events can be limited by. */
bool cgroup_units_are_apart(int root_fd);
/* The name is a path in the hierarchy, or one that starts with its mount point. The result is relative to the root.
 */
int cgroup_locate(int root_fd, const char *name, char **ret_path, struct error *error);
/* Takes that path. -EOPNOTSUPP for a unit that will never be in that hierarchy. */
int cgroup_check_reach(int root_fd, const char *name, const char *path, struct error *error);
/* The same in the hierarchy at this mount point. NULL without memory. */
char *cgroup_path_in(const char *mount, const char *name);
/* Tells apart the cgroups that have had one path. 0 if there is none now. */
uint64_t cgroup_identify(int root_fd, const char *path);
/* Adds the pids of the processes in it and below it. */
int cgroup_list_processes(int dir_fd, const char *path, struct u64map *pids);
/* Has the descriptor wake when a cgroup is made at this path, or beside it. Asking again costs no second watch. */
int cgroup_watch_parent(int inotify_fd, const char *path);

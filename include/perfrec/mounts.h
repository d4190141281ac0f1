/* Where the kernel's own file systems are mounted. The root is a descriptor of "/", or of a tree shaped like it. */
#pragma once

#include <perfrec/macro.h>

/* All return -ENOENT if it is not mounted. The path is relative to the root. */
int mounts_find_tracefs(int root_fd, char ret_path[static PATH_MAX]);
/* The hierarchy that has the perf_event controller: a version 1 mount of it, or else cgroup2. */
int mounts_find_perf_cgroups(int root_fd, char ret_path[static PATH_MAX]);
/* The hierarchy that has systemd's units: name=systemd where perf_event is on version 1, or else the one above. */
int mounts_find_unit_cgroups(int root_fd, char ret_path[static PATH_MAX]);
int mounts_find_cgroup2(int root_fd, char ret_path[static PATH_MAX]);
/* The version 1 hierarchy that has this controller. */
int mounts_find_controller(int root_fd, const char *controller, char ret_path[static PATH_MAX]);

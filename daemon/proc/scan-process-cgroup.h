/* Reads /proc/PID/cgroup, for kernels whose samples have no cgroup id and for hosts with cgroup v1. */
#pragma once

#include <limits.h>
#include <perfrec/snapshot.h>

/* Whether a sample's cgroup id would be one of another hierarchy than that of systemd's units. */
bool scan_units_are_apart(int root_fd);
/* Adds the cgroup of snapshot->pid, unless the process is gone. Its id is a hash of its path. */
int scan_process_cgroup(int proc_fd, struct snapshot *snapshot);
/* The path of a thread's cgroup, in the hierarchy that perf events see. */
int process_read_perf_cgroup(uint32_t tid, char ret_path[static PATH_MAX]);
/* That path, or the one that scan_process_cgroup() gives. Empty if it is unknown, and NULL without memory. */
char *process_read_cgroup(uint32_t pid, bool of_units);
/* Whether a cgroup is the other one, or below it. */
bool perf_cgroup_is_within(const char *path, const char *other);

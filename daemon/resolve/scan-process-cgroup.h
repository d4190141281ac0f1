/* Reads /proc/PID/cgroup, for kernels whose samples have no cgroup id and for hosts with cgroup v1. */
#pragma once

#include <perfrec/snapshot.h>

/* Whether a sample's cgroup id would be one of another hierarchy than that of systemd's units. */
bool scan_units_are_apart(int root_fd);
/* Adds the cgroup of snapshot->pid, unless the process is gone. Its id is a hash of its path. */
int scan_process_cgroup(int proc_fd, struct snapshot *snapshot);

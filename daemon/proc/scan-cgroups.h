/* Reads the cgroup hierarchy that perf events see. */
#pragma once

#include <perfrec/snapshot.h>

/* Ids are those of PERF_SAMPLE_CGROUP, and paths those of CGROUP records. Adds nothing if none is mounted. */
int scan_cgroups(int root_fd, struct snapshot *snapshot);

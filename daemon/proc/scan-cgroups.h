/* Reads the cgroup hierarchy that perf events see. */
#pragma once

#include <perfrec/snapshot.h>

/* Ids are those of PERF_SAMPLE_CGROUP, and paths those of CGROUP records. Adds nothing if none is mounted. */
int scan_cgroups(int root_fd, struct snapshot *snapshot);
/* A container may have only its own branch mounted, while the kernel's records give whole paths. This gives the
 * path of that branch, which is empty for the root. */
int scan_mounted_cgroup(int root_fd, const char *mount_path, char ret_top[static PATH_MAX]);

/* The kernel's counters of pressure and of CPU use.
 *
 * They are read, because asking the kernel to watch a cgroup's pressure takes write access to that cgroup, which
 * the service does not have. The recording holds the past, so firing a tick later loses nothing. */
#pragma once

#include "config/trigger-config.h"

/* The folder is a cgroup's, relative to the root, or NULL for the whole machine. */
int gauge_read(int root_fd, const char *folder, enum gauge gauge, bool full, uint64_t *ret_total_us);

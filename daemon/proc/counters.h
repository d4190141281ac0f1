/* The kernel's counters of the machine and of cgroups. None of these reads waits for a disk or a process. */
#pragma once

#include <perfrec/macro.h>

struct counter {
        const char *key;     /* the first word of its line */
        uint64_t *ret_value; /* left alone if there is no such line */
};

/* Of a file with a key and a number in each line, such as cpu.stat. Returns how many it has found. */
int counters_read(int dir_fd, const char *path, const struct counter *counters, size_t n_counters);
/* One of those. -ENODATA if the file lacks it. */
int counter_read(int dir_fd, const char *path, const char *key, uint64_t *ret);

/* The time in which some task, or with `full` every task, was stalled. The resource is "cpu", "memory" or "io". The
 * folder is a cgroup's, or NULL for the machine. */
int pressure_read(int root_fd, const char *folder, const char *resource, bool full, uint64_t *ret_us);

/* Summed over all CPUs. Time that a hypervisor took away is nobody's use. */
struct cpu_times {
        uint64_t busy_us, steal_us;
};

int cpu_times_read(int root_fd, struct cpu_times *ret);

/* These take a cgroup's folder in the hierarchy that has the memory controller. */

/* All that is charged to it, which is cheap to read. */
int cgroup_charge_read(int dir_fd, const char *folder, bool is_v1, uint64_t *ret_bytes);
/* The charge without the file cache that is easy to drop. */
int cgroup_memory_read(int dir_fd, const char *folder, bool is_v1, uint64_t *ret_bytes);
/* The lower of memory.high and memory.max, or 0 if it has no limit of its own. */
int cgroup_memory_limit_read(int dir_fd, const char *folder, bool is_v1, uint64_t *ret_bytes);

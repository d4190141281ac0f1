/* A model of perf_event_open(), for tests that are linked with --wrap=syscall. */
#pragma once

#include <linux/perf_event.h>
#include <perfrec/cpuset.h>

/* All zeroes is a new kernel that grants everything. */
struct fake_perf {
        bool lacks_cgroups, lacks_lost, lacks_pmu_in_config;
        bool cannot_exclude_guests, cannot_record_branches, cannot_copy_stacks;
        uint32_t missing_precision; /* how many of the highest levels are refused */
        uint32_t counters;          /* in a group; 0 for any number */
        int errno_for_all, errno_for_hardware;
        struct cpuset offline;

        /* What it has seen. */
        uint32_t n_tracepoint_opens, group_counters;
        struct perf_event_attr attr;
        int pid, cpu, leader_fd;
        unsigned long flags;
};

/* A descriptor that reads once as an event with this format would, and then as a pinned one that lost its counter.
 * Each event of the group has lost so many samples. */
int fake_perf_reading(uint64_t read_format, uint32_t n_events, uint64_t enabled_ns, uint64_t running_ns,
                      uint64_t n_lost);

extern struct fake_perf fake_perf;

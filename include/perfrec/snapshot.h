/* What /proc and /sys showed during an interval. It tells the task table what no side-band record did. */
#pragma once

#include <perfrec/mapping.h>
#include <perfrec/record.h>

enum snapshot_kind {
        SNAPSHOT_PROCESS, /* without threads if the process was gone */
        SNAPSHOT_KERNEL,  /* the kernel's text, modules and generated code; empty if addresses are hidden from us */
        SNAPSHOT_PROCESS_CGROUP, /* the cgroup that a process is in, unless it was gone */
        SNAPSHOT_CGROUPS,        /* every cgroup */
};

struct snapshot_thread {
        uint32_t tid;
        char name[COMM_BYTES];
};

struct snapshot_cgroup {
        uint64_t id;
        char *path;
};

/* Kernel code that tells what the idle task is doing when it is on the stack. */
struct idle_range {
        uint64_t start, end;
        bool is_interrupt; /* an entry to interrupts or softirqs; else a part of the idle loop */
};

struct idle_ranges {
        struct idle_range *items;
        size_t count, capacity;
};

struct snapshot {
        enum snapshot_kind kind;
        uint64_t begin_ns, end_ns;
        uint32_t pid, parent_pid;
        uint64_t forked_ns; /* the process began then, or somewhat later */
        bool randomized;    /* its last exec put the vdso at a random address */
        ARRAY(struct snapshot_thread) threads;
        ARRAY(struct mapping) mappings; /* the executable ones; each holds a reference to its binary */
        ARRAY(struct snapshot_cgroup) cgroups;
        struct idle_ranges idle_ranges; /* of the kernel, if all of kallsyms was read */
};

struct snapshot *snapshot_new(enum snapshot_kind kind, uint64_t begin_ns);
void snapshot_free(struct snapshot *snapshot);
DEFINE_CLEANUP(struct snapshot *, snapshot_free)

/* The fields that we use of /proc/PID/stat. */
#pragma once

#include <perfrec/record.h>

struct process_stat {
        char name[COMM_BYTES];
        uint32_t parent_pid, n_threads;
        uint32_t cpu;                /* on which it ran last */
        uint64_t start_boot_ns;      /* on CLOCK_BOOTTIME, rounded down to a hundredth of a second */
        bool exited;                 /* this thread has; others of its process may live on */
        bool exiting;                /* it has begun to exit, or has exited */
        bool is_running, is_stopped; /* the first also while it waits for a CPU */
        bool kernel_thread;
        bool randomized;  /* its last exec chose addresses at random */
        bool forked_only; /* has not called exec, so its mappings may be older than it is */
};

int process_stat_read(int dir_fd, const char *path, struct process_stat *ret);
int process_stat_read_thread(uint32_t pid, uint32_t tid, struct process_stat *ret);

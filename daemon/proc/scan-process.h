/* Reads processes from /proc, or from a tree like it. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/snapshot.h>

struct pid_list {
        uint32_t *items;
        size_t count, capacity;
};

/* Appends the names in a folder that are numbers. */
int scan_pids(int dir_fd, const char *path, struct pid_list *pids);

/* The processes read through one of these share a binary where they map the same file. It must not live long, since
 * a file can be replaced under the same inode number. Zeroes, except for the descriptor. */
struct process_scan {
        int proc_fd;
        struct u64map shared_binaries;
        struct buffer text;
};

void process_scan_done(struct process_scan *scan);

/* Fills in the snapshot of snapshot->pid, which stays empty if the process is gone. After a failure, such as
 * -EACCES for the mappings, the snapshot holds what could be read. */
int scan_process(struct process_scan *scan, struct snapshot *snapshot);

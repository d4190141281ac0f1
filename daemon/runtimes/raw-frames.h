/* What the BPF program shares with the daemon and with perfrecd-frames. */
#pragma once

#include <linux/types.h>

#define RUNTIME_PROCESSES_MAX 1024
#define LAYOUT_MAX_BYTES 248
#define RAW_FRAMES_MAX_BYTES 16384

/* Where one process has what the program reads. Its runtime's reader makes the data, and the daemon passes it on.
 */
struct process_layout {
        __u32 runtime;
        __u32 checksum; /* of the data */
        __u64 data[LAYOUT_MAX_BYTES / 8];
};

/* As the thread was in user space, also if the sample is in the kernel. */
struct user_thread {
        __u64 pc, sp, fp;
        __u64 thread_pointer;   /* fs or tpidr_el0 */
        __u64 tid, tid_address; /* in the host's namespace, and where libc has it in the thread's */
        __u64 registers[31];    /* by their DWARF numbers */
};

/* What the program's iterator says of a thread. If that is blocked, its call chain follows. */
struct sleeper_head {
        __u32 pid; /* 0 if it has no user memory */
        __u32 is_blocked;
        __u64 stack_end; /* of the mapping; 0 if that is being changed */
        struct user_thread thread;
};

/* What the program writes into the ring just before a sample, as the raw data of a record of its own. The kernel
 * puts the length in front. */
struct raw_frames_head {
        __u32 checksum; /* of the layout that was used, which after a fork or an exec need not be the right one */
};

#define RAW_FRAMES_RECORD_MAX_BYTES (sizeof(__u32) + sizeof(struct raw_frames_head) + RAW_FRAMES_MAX_BYTES)

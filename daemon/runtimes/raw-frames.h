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

/* What the program writes into the ring just before a sample, as the raw data of a record of its own. The kernel
 * puts the length in front. */
struct raw_frames_head {
        __u32 checksum; /* of the layout that was used, which after a fork or an exec need not be the right one */
};

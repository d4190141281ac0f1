/* The processes that a capture of memory has seen: their pages, their sizes, and their ends.
 */
#pragma once

#include "memory/pages.h"

struct followed_process {
        uint32_t pid;
        int pagemap_fd;
        struct pages pages;
        uint64_t first_ns, ended_ns;            /* when that was noticed; the second is 0 while it lives */
        uint64_t initial_bytes, resident_bytes; /* with what is swapped */
        bool predates_capture, is_unreadable, has_final_size;
        bool is_killed; /* it ended as the OOM killer struck */

        /* For the weighing. */
        uint64_t n_faults[FOLIO_ORDERS];
        struct page_samples kept;
};

/* All zeroes, but for the first three, is empty. */
struct followed_processes {
        int root_fd;
        uint64_t start_ns, end_ns; /* of the time that counts; the second is TIME_NEVER until it is known */

        ARRAY(struct followed_process *) all;
        struct u64map by_pid;        /* the latest with each */
        struct u64map initial_bytes; /* by pid, until a process is followed */
        uint64_t n_oom_kills, oom_kill_ns;
        uint64_t n_short_lived, n_unreadable;
        bool is_full;
};

/* Reads the sizes that growth counts from, so it comes before the events are on. It waits for no process. */
void followed_processes_begin(struct followed_processes *processes);
void followed_processes_done(struct followed_processes *processes);

/* These two may block. */
void followed_processes_add(struct followed_processes *processes, const struct accesses *accesses);
/* Reads what is resident now. A process that has ended stays as it was last seen, if it is one that counts. */
void followed_processes_read(struct followed_processes *processes, uint64_t now_ns);

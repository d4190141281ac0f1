/* Whether a thread has run, and where it is blocked. Reading these interrupts neither it nor its CPU. */
#pragma once

#include <perfrec/u64map.h>

struct thread_times {
        uint64_t run_ns, wait_ns; /* on a CPU, and waiting for one */
        uint64_t n_runs;
};

struct thread_place {
        uint32_t hash; /* of the system call, its first argument and the pointers; 0 while the thread is runnable */
        bool is_futex;
        uint64_t sp, pc; /* 0 if we may not see them */
};

/* Both give -ESRCH if the thread is gone. The second gives -ENOEXEC if it runs no user code. */
int thread_read_times(uint32_t pid, uint32_t tid, struct thread_times *ret);
int thread_read_place(uint32_t pid, uint32_t tid, struct thread_place *ret);

/* Finds, by CPU, our threads whose names are this prefix and the CPU's number. */
int thread_find_own(const char *prefix, struct u64map *tids_by_cpu);
/* How long ago, at least, a thread last ran on this CPU, or 0 if that is unknown. Each CPU has a clock of its own
 * for this, which only a thread of ours that has just run there can tell. */
uint64_t thread_read_idle_ns(uint32_t pid, uint32_t tid, uint32_t cpu, const struct u64map *own_tids_by_cpu);

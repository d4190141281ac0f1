/* Reads the samples of threads that are already blocked, on the pool. */
#pragma once

#include "proc/process-stat.h"
#include "proc/thread-state.h"
#include "work/pool.h"
#include <perfrec/clock.h>
#include <perfrec/cpuset.h>
#include <perfrec/view.h>
#include <stdatomic.h>

/* A job that takes longer is not waited for, and its threads count as dropped if it never ends. */
#define SLEEPERS_PATIENCE_NS (5 * NS_PER_S)

/* Whose stacks a recording may read, and how. Only the atomics change once it is shared. */
struct sleeper_scope {
        atomic_uint references;
        struct pool *pool;
        struct runtimes *runtimes;
        struct merge_queue *queue;
        struct perf_event_attr attr;
        bool reads_memory;
        struct cpuset cpus;       /* a thread must have left one of these */
        char *cgroup_mount;       /* relative to the root; NULL if there is none */
        char *cgroup_path;        /* the same; NULL for all processes */
        struct u64map drain_tids; /* by CPU */

        /* What the merge tells the manager. */
        atomic_bool is_reading;      /* sleeps that began earlier */
        _Atomic(uint64_t) missed_ns; /* when a limit last cost stalls, or 0 */
};

struct sleeper_scope *sleeper_scope_ref(struct sleeper_scope *scope);
void sleeper_scope_unref(struct sleeper_scope *scope);
DEFINE_CLEANUP(struct sleeper_scope *, sleeper_scope_unref)

/* These three read /proc. The id may be NULL, and is 0 if it is unknown. */
bool sleeper_scope_has_cgroup(const struct sleeper_scope *scope, uint32_t tid, uint64_t *ret_id);
bool sleeper_scope_has_thread(const struct sleeper_scope *scope, uint32_t pid, uint32_t tid,
                              struct process_stat *ret_stat);
/* A time since which the thread has not run. The CPU is the one that it left. */
uint64_t sleeper_scope_last_run_ns(const struct sleeper_scope *scope, uint32_t pid, uint32_t tid, uint32_t cpu);

struct sleeper {
        uint32_t tid;
        uint32_t place_hash; /* where it must be, or 0 for anywhere */
        uint64_t start_ns;   /* of its sleep, by which the owner knows that */
        /* When a stall that is not yet a second old will be, if the thread has had no more runs by then; or 0. */
        uint64_t due_ns, n_runs;

        /* The job's. -ESRCH if it is gone, out of scope or no stall after all, and -EAGAIN if it has moved on. */
        int result;
        struct perf_event_header *record; /* NULL after a failure */
        uint32_t cpu;
        uint64_t since_ns, read_ns; /* the first is 0 for a stall */
};

/* For threads of one process that are due together. The owner leaves it alone from its start until it is done. */
struct sleeper_job {
        struct job job;
        atomic_uint references;
        atomic_bool is_done;
        struct sleeper_scope *scope;
        uint32_t pid;
        uint32_t stack_limit_bytes;
        ARRAY(struct sleeper) sleepers;

        bool only_selects; /* it reads no thread, and just sets the next two */
        bool is_selected;
        uint64_t cgroup_id;
        uint64_t done_ns;
};

/* NULL without memory. */
struct sleeper_job *sleeper_job_new(struct sleeper_scope *scope, uint32_t pid);
/* At any time. A job that has lost its owner stops early. */
void sleeper_job_unref(struct sleeper_job *job);
/* May be called again once it is done. */
void sleeper_job_start(struct sleeper_job *job);

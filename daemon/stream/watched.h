/* The processes and threads that are watched for stalls. */
#pragma once

#include "stream/stall-watch.h"
#include "stream/stall.h"

struct watched_thread {
        uint32_t tid;
        uint32_t round, ran_round; /* the last that looked at it, and the last that found it had run; or 0 */
        bool is_new, is_gone;
        bool is_runnable;       /* or its place was not read */
        uint64_t least_work_ns; /* for its first look to count as work; TIME_NEVER unless we saw it begin */
        uint64_t run_ns, stack_read_ns;
        struct stall stall;
};

/* Each has a list of processes, which take turns. */
enum pace {
        PACE_ACTIVE,
        PACE_IDLE,
        PACE_CROWD,   /* idle, and a crowd */
        PACE_OUTSIDE, /* of the recording's cgroup */
        PACES,
};

/* Which threads are read. */
enum sweep {
        SWEEP_RUNNING, /* those that had run in the last round, until the clock is explained */
        SWEEP_RECENT,  /* likewise, those that ran lately */
        SWEEP_REST,    /* likewise, the others */
        SWEEP_WORKED,  /* those that have worked, and may have blocked since */
        SWEEPS,
};

struct watched_process {
        TAILQ_ENTRY(watched_process) link;
        enum pace pace;
        uint32_t pid, parent_pid;
        clockid_t clock;
        uint32_t round, active_until_round;
        uint32_t explained_round; /* the last in which its threads accounted for its clock */
        uint32_t selected_round;  /* the last that read its cgroup, or 0 if that is due */
        bool is_selected, has_new_threads, has_gone_threads, has_waiting_threads;
        uint64_t clock_ns;
        uint64_t quiet_ns; /* no thread had run by then, since it was last looked at */
        /* What the clock has gained, less what the threads have; and the least of that in this SWEEP_REST. */
        int64_t unexplained_ns, least_unexplained_ns;
        size_t next[SWEEPS]; /* where each goes on */
        ARRAY(struct watched_thread) threads;
};

TAILQ_HEAD(watched_list, watched_process);

struct watched {
        struct watched_list lists[PACES];
        struct u64map by_pid, n_children, thread_numbers; /* the last by pid and tid, counting from 1 */
};

void watched_init(struct watched *watched);
void watched_done(struct watched *watched);

/* Both find what is there, or add it. NULL without memory, or if the process is gone. */
struct watched_process *watched_add_process(struct watched *watched, uint32_t pid, uint32_t parent_pid);
struct watched_thread *watched_add_thread(struct watched *watched, struct watched_process *process, uint32_t tid);
void watched_remove_process(struct watched *watched, struct watched_process *process);
/* Others take their places. */
void watched_remove_gone_threads(struct watched *watched, struct watched_process *process);

/* It is one of very many siblings, or has very many threads. */
bool watched_is_crowd(const struct watched *watched, const struct watched_process *process);
/* Puts the process at the end of the list where it belongs in this round. */
void watched_requeue(struct watched *watched, struct watched_process *process, uint32_t round);

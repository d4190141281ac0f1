/* What the job of stall-watch.h does with one process. */
#pragma once

#include "rings/merge-queue.h"
#include "stream/watched.h"

#define ROUNDS(duration_ns) ((uint32_t)((duration_ns) / TICK_NS))
/* For so long, a stall is followed closely. */
#define YOUNG_STALL_NS (10 * NS_PER_S)
#define STALLS_CREDIT_MAX_NS ((int64_t)(400 * NS_PER_MS))

/* What CPU time is spent on. Each has a budget. */
enum purpose {
        FOR_WORKING,   /* threads that run */
        FOR_STALLS,    /* threads that have stopped running */
        FOR_IDLE,      /* clocks at PACE_IDLE */
        FOR_CROWDS,    /* clocks at PACE_CROWD */
        FOR_OUTSIDERS, /* clocks and cgroups at PACE_OUTSIDE */
        FOR_NEWCOMERS, /* the first look at each thread, which has no limit */
        PURPOSES,
};

struct stall_watch {
        struct job job;
        atomic_uint references;
        atomic_bool is_running;
        struct sleeper_scope *scope;
        struct stall_round exchange;

        struct watched watched;
        uint32_t round, scope_round; /* the second is the first of this scope */
        int64_t credit_ns[PURPOSES];
        uint64_t charged_ns; /* on the worker's CPU clock */
        size_t n_uncharged;  /* threads whose processes' clocks have been read since */
        size_t n_stalls;
        struct u64map n_births; /* in the last round, by the pid that forked */
};

/* Takes the worker's CPU time since the last call from a budget. */
void looks_charge(struct stall_watch *watch, enum purpose purpose);
/* Reads its clock, and those of its threads that need it. It goes to the end of a list, or is removed. */
void looks_take_turn(struct stall_watch *watch, struct watched_process *process, enum purpose purpose);

/* These tell the merge of the stalls that end. */
void looks_end_stall(struct stall_watch *watch, uint32_t pid, struct watched_thread *thread,
                     enum stall_state state);
void looks_remove_process(struct stall_watch *watch, struct watched_process *process);

/* Looks for stalls once a tick, as a job of the pool, within a budget of CPU time.
 *
 * A process's CPU clock is the sum of its threads' times, and costs far less than any file in /proc. So threads are
 * read only until they explain what the clock has gained, and all the others are known not to have run. */
#pragma once

#include "stream/sleeper-job.h"

/* Stalls that are followed at once, and those of them that may last longer than a minute. */
#define STALLS_MAX 1024U
#define OLD_STALLS_MAX 256U

enum thread_news_kind {
        NEWS_EXISTS,
        NEWS_RUNS, /* it was sampled, or has called exec */
        NEWS_BORN,
};

struct thread_news {
        uint32_t pid, tid, parent_pid;
        enum thread_news_kind kind;
        uint64_t time_ns; /* what it has done since then counts */
};

struct stall_finding {
        uint32_t pid, tid, place_hash;
        bool is_over, needs_new_stack;
        uint64_t since_ns, blocked_ns; /* the second is under a second if the next look could come too late */
        uint64_t seen_ns, n_runs;      /* of the last look */
};

/* What passes between the merge and the job. */
struct stall_round {
        ARRAY(struct thread_news) news;
        ARRAY(struct stall_finding) findings; /* in order; a stall that goes on has one in most rounds */
};

struct stall_watch;

/* NULL without memory. */
struct stall_watch *stall_watch_new(void);
/* At any time. */
void stall_watch_unref(struct stall_watch *watch);
/* NULL while the job runs. */
struct stall_round *stall_watch_round(struct stall_watch *watch);
/* The job takes the news, and wakes the merge if it has findings that cannot wait for the next tick. */
void stall_watch_start(struct stall_watch *watch, struct sleeper_scope *scope);

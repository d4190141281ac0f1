/* The threads for all work that may block. Any thread may call, and only pool_stop() waits.
 *
 * One job runs at a time, which keeps wakeups few and one perfrecd-elf enough. When a job is slow, the next one
 * starts beside it on another worker. Jobs with one key get only a few workers, so a file system that does not
 * answer holds up nothing but its own. */
#pragma once

#include <perfrec/error.h>
#include <sys/queue.h>

enum job_priority {
        JOB_URGENT, /* samples are waiting, or a file is about to go */
        JOB_NORMAL,
        JOB_IDLE, /* can be put off */
        JOB_PRIORITIES,
};

#define POOL_WORKERS_MAX 256U
#define JOB_SUBJECT_BYTES 256U

/* How many jobs with one key and this priority run at most. */
static inline unsigned job_key_limit(enum job_priority priority)
{
        return priority == JOB_URGENT ? 4 : priority == JOB_NORMAL ? 2 : 1;
}

/* Its owner embeds it, and leaves it alone while it is queued. */
struct job {
        void (*run)(struct job *job); /* may free the job, or submit it again */
        uint64_t key;                 /* equal for jobs that would stall in the same place */
        enum job_priority priority;
        bool is_large;       /* it takes so much that it runs beside no other with its key */
        uint64_t timeout_ns; /* after running so long it counts as stuck; 0 for never */
        const char *subject; /* the file that it may be stuck on, or NULL */

        /* The pool's. */
        TAILQ_ENTRY(job) link;
        struct job_list *list;
        uint64_t due_ns, asked_ns;
};

#define JOB_OWNER(job, type, member) ((type *)((char *)(job)-offsetof(type, member)))

struct pool;

/* The eventfd is written when pool_has_caught_up() may have a new answer. */
int pool_start(int notify_fd, struct pool **ret, struct error *error);
/* Runs what is queued, due or not, and frees the pool. False if jobs are stuck or the deadline comes first: then
 * neither the pool nor anything that a job uses may be freed. */
bool pool_stop(struct pool *pool, uint64_t deadline_ns);

/* Queues a job to start once it is due, and never beside itself. If it is queued already, the earlier times hold
 * and false is returned. The second time is for pool_has_caught_up(), or TIME_NEVER. */
bool pool_submit(struct pool *pool, struct job *job, uint64_t due_ns, uint64_t asked_ns);

/* Hurries the jobs that were asked for up to this time, and says whether all are done that are not stuck, or behind
 * one that is. A job becomes stuck without a signal, so the caller also asks at each tick. */
bool pool_has_caught_up(struct pool *pool, uint64_t time_ns);
/* While this is on, idle jobs run only when they are hurried. */
void pool_put_off_idle_jobs(struct pool *pool, bool put_off);

/* For a running job: gives it this long from now on. */
void pool_set_timeout(struct pool *pool, uint64_t timeout_ns);
/* Gives the subject of the job that got stuck last, and returns when that was, or 0 if none is stuck. */
uint64_t pool_find_stuck(struct pool *pool, char ret_subject[static JOB_SUBJECT_BYTES]);
/* What the workers have used so far. */
uint64_t pool_cpu_ns(struct pool *pool);

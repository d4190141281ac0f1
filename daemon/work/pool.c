#include "work/pool.h"
#include "work/thread.h"
#include <perfrec/text.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

/* A job that has run for this long no longer keeps the next from starting. */
#define SLOW_NS (5 * NS_PER_MS)

TAILQ_HEAD(job_list, job);

struct worker {
        struct pool *pool;
        pthread_t thread;

        /* Of the job that it runs. They are copies, since a job may free itself. */
        uintptr_t job; /* 0 while it has none */
        uint64_t key, started_ns, stuck_ns, asked_ns;
        enum job_priority priority;
        char subject[JOB_SUBJECT_BYTES];
};

struct pool {
        int notify_fd;
        /* Workers without a job wait for either of these. Unlike a condition, the timer is set without waking
         * anyone. */
        int epoll_fd, wake_fd, timer_fd;

        pthread_mutex_t lock;
        pthread_cond_t progress;
        struct job_list ready[JOB_PRIORITIES], put_off, delayed; /* the last is in the order of due times */
        uint64_t timer_ns, hurried_ns;
        bool is_waking, is_growing, is_awaited, puts_off_idle_jobs, stopping, stopped;
        size_t n_workers, n_running;
        struct worker workers[]; /* POOL_WORKERS_MAX */
};

/* The last worker may run a job before its creator has counted it. */
#define RUNNING_FOREACH(each, pool)                                                                                \
        for (const struct worker *each = (pool)->workers;                                                          \
             each < (pool)->workers + (pool)->n_workers + (pool)->is_growing; each++)                              \
                if ((each)->job != 0)

static void dequeue(struct job *job)
{
        TAILQ_REMOVE(job->list, job, link);
        job->list = NULL;
}

static void enqueue(struct pool *pool, struct job *job, uint64_t now_ns)
{
        bool may_wait = job->asked_ns > pool->hurried_ns && !pool->stopping,
             delayed = may_wait && job->due_ns > now_ns;
        struct job *before = TAILQ_LAST(&pool->delayed, job_list);

        job->list = delayed ? &pool->delayed
                    : may_wait && job->priority == JOB_IDLE && pool->puts_off_idle_jobs
                            ? &pool->put_off
                            : &pool->ready[job->priority];
        while (delayed && before && before->due_ns > job->due_ns)
                before = TAILQ_PREV(before, job_list, link);
        if (!delayed)
                TAILQ_INSERT_TAIL(job->list, job, link);
        else if (before)
                TAILQ_INSERT_AFTER(job->list, before, job, link);
        else
                TAILQ_INSERT_HEAD(job->list, job, link);
}

static void sort_again(struct pool *pool, struct job_list *list, uint64_t now_ns)
{
        struct job_list jobs = TAILQ_HEAD_INITIALIZER(jobs);

        TAILQ_CONCAT(&jobs, list, link);
        for (struct job *job; (job = TAILQ_FIRST(&jobs));) {
                TAILQ_REMOVE(&jobs, job, link);
                enqueue(pool, job, now_ns);
        }
}

static void hurry(struct pool *pool, uint64_t now_ns)
{
        sort_again(pool, &pool->put_off, now_ns);
        sort_again(pool, &pool->delayed, now_ns);
}

static bool may_start(const struct pool *pool, const struct job *job)
{
        unsigned n_alike = 0;

        RUNNING_FOREACH(worker, pool)
                if (worker->job == (uintptr_t)job ||
                    (worker->key == job->key && worker->priority == job->priority &&
                     ++n_alike == (job->is_large ? 1 : job_key_limit(job->priority))))
                        return false;
        return true;
}

/* The job that is next, if any, and the time from which one can start. */
static struct job *find_next(struct pool *pool, uint64_t now_ns, uint64_t *ret_start_ns)
{
        struct job *job = NULL, *delayed;

        while ((delayed = TAILQ_FIRST(&pool->delayed)) && delayed->due_ns <= now_ns) {
                dequeue(delayed);
                enqueue(pool, delayed, now_ns);
        }
        for (size_t i = 0; !job && i < JOB_PRIORITIES; i++)
                TAILQ_FOREACH(job, &pool->ready[i], link)
                        if (may_start(pool, job))
                                break;

        *ret_start_ns = job ? 0 : delayed ? delayed->due_ns : TIME_NEVER;
        RUNNING_FOREACH(worker, pool)
                *ret_start_ns = MAX(*ret_start_ns, worker->started_ns + SLOW_NS);
        return job;
}

static void arrange_next_start(struct pool *pool, uint64_t now_ns)
{
        uint64_t start_ns;

        if (pool->is_waking)
                return;

        (void)find_next(pool, now_ns, &start_ns);
        if (start_ns <= now_ns) {
                pool->is_waking = true;
                eventfd_write(pool->wake_fd, 1);
        } else if (start_ns != pool->timer_ns) {
                struct itimerspec timer = { 0 };

                if (start_ns != TIME_NEVER)
                        timer.it_value = timespec_from_ns(clock_to_local_ns(start_ns));
                pool->timer_ns = start_ns;
                (void)timerfd_settime(pool->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
        }
}

static void *worker_run(void *argument);

/* Not for a submitter, whose CPU affinity the thread would inherit. The lock is released meanwhile. */
static int add_worker(struct pool *pool)
{
        struct worker *worker = &pool->workers[pool->n_workers];

        worker->pool = pool;
        pool->is_growing = true;
        pthread_mutex_unlock(&pool->lock);
        int r = thread_start(&worker->thread, "worker", worker_run, worker);
        pthread_mutex_lock(&pool->lock);
        pool->is_growing = false;
        pool->n_workers += r >= 0;
        return r;
}

/* The lock is released while the job runs. */
static void run_job(struct worker *worker, struct job *job, uint64_t now_ns)
{
        struct pool *pool = worker->pool;
        void (*run)(struct job *) = job->run;

        dequeue(job);
        worker->job = (uintptr_t)job;
        worker->key = job->key;
        worker->priority = job->priority;
        worker->asked_ns = job->asked_ns;
        worker->started_ns = now_ns;
        worker->stuck_ns = job->timeout_ns > 0 ? now_ns + job->timeout_ns : TIME_NEVER;
        text_copy(worker->subject, sizeof(worker->subject), job->subject ?: "");
        pool->n_running++;
        arrange_next_start(pool, now_ns);
        /* One always stands by. If this fails, the next job tries again. */
        while (pool->n_running >= pool->n_workers && !pool->is_growing && pool->n_workers < POOL_WORKERS_MAX)
                if (add_worker(pool) < 0)
                        break;

        pthread_mutex_unlock(&pool->lock);
        run(job);
        pthread_mutex_lock(&pool->lock);

        worker->job = 0;
        pool->n_running--;
        if (worker->asked_ns <= pool->hurried_ns && TAKE_STRUCT(pool->is_awaited))
                eventfd_write(pool->notify_fd, 1);
        pthread_cond_signal(&pool->progress);
}

static void *worker_run(void *argument)
{
        struct worker *worker = argument;
        struct pool *pool = worker->pool;
        LOCK_SCOPE(&pool->lock);

        while (!pool->stopped) {
                uint64_t now_ns = clock_now_ns(), start_ns;
                struct job *job = find_next(pool, now_ns, &start_ns);

                pool->is_waking = false;
                if (job && start_ns <= now_ns) {
                        run_job(worker, job, now_ns);
                        continue;
                }

                arrange_next_start(pool, now_ns);
                pthread_mutex_unlock(&pool->lock);
                (void)epoll_wait(pool->epoll_fd, &(struct epoll_event){ 0 }, 1, -1);
                pthread_mutex_lock(&pool->lock);
        }
        eventfd_write(pool->wake_fd, 1);
        return NULL;
}

static void pool_free(struct pool *pool)
{
        closep(&pool->epoll_fd);
        closep(&pool->wake_fd);
        closep(&pool->timer_fd);
        free(pool);
}
DEFINE_CLEANUP(struct pool *, pool_free)

static int watch(const struct pool *pool, int fd)
{
        /* On the edge, so that each event wakes one worker, and nothing has to be read. */
        struct epoll_event event = { .events = EPOLLIN | EPOLLET };

        return fd < 0 || epoll_ctl(pool->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

static int add_first_worker(struct pool *pool)
{
        LOCK_SCOPE(&pool->lock);

        return add_worker(pool);
}

int pool_start(int notify_fd, struct pool **ret, struct error *error)
{
        _cleanup_(pool_freep) struct pool *pool =
                calloc(1, sizeof(*pool) + POOL_WORKERS_MAX * sizeof(struct worker));
        if (!pool)
                return error_no_memory(error);

        *pool = (struct pool){ .notify_fd = notify_fd,
                               .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
                               .wake_fd = -1,
                               .timer_fd = -1,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .progress = PTHREAD_COND_INITIALIZER,
                               .timer_ns = TIME_NEVER };
        TAILQ_INIT(&pool->put_off);
        TAILQ_INIT(&pool->delayed);
        for (size_t i = 0; i < JOB_PRIORITIES; i++)
                TAILQ_INIT(&pool->ready[i]);

        int r = pool->epoll_fd < 0 ? -errno : watch(pool, pool->wake_fd = eventfd(0, EFD_CLOEXEC));
        if (r >= 0)
                r = watch(pool, pool->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
        if (r >= 0)
                r = add_first_worker(pool);
        if (r < 0)
                return error_set(error, r, "Cannot start a worker thread: %m");
        *ret = TAKE_PTR(pool);
        return 0;
}

static bool is_behind_stuck_job(const struct pool *pool, uint64_t key, uint64_t now_ns)
{
        RUNNING_FOREACH(worker, pool)
                if (worker->key == key && worker->stuck_ns <= now_ns)
                        return true;
        return false;
}

static bool has_caught_up(const struct pool *pool, uint64_t time_ns, uint64_t now_ns)
{
        const struct job *job;

        RUNNING_FOREACH(worker, pool)
                if (worker->asked_ns <= time_ns && !is_behind_stuck_job(pool, worker->key, now_ns))
                        return false;
        for (size_t i = 0; i < JOB_PRIORITIES; i++)
                TAILQ_FOREACH(job, &pool->ready[i], link)
                        if (job->asked_ns <= time_ns && !is_behind_stuck_job(pool, job->key, now_ns))
                                return false;
        return true;
}

static bool finish_jobs(struct pool *pool, uint64_t deadline_ns)
{
        uint64_t now_ns = clock_now_ns();
        LOCK_SCOPE(&pool->lock);

        pool->stopping = true;
        hurry(pool, now_ns);
        arrange_next_start(pool, now_ns);
        for (; now_ns < deadline_ns && !has_caught_up(pool, TIME_NEVER, now_ns); now_ns = clock_now_ns()) {
                uint64_t until_ns = deadline_ns;

                RUNNING_FOREACH(worker, pool)
                        if (worker->stuck_ns > now_ns)
                                until_ns = MIN(until_ns, worker->stuck_ns);
                (void)condition_wait_until(&pool->progress, &pool->lock, until_ns);
        }
        pool->stopped = true;
        pool->is_awaited = false;
        eventfd_write(pool->wake_fd, 1);
        return pool->n_running == 0;
}

bool pool_stop(struct pool *pool, uint64_t deadline_ns)
{
        if (!pool)
                return true;
        if (!finish_jobs(pool, deadline_ns))
                return false;

        for (size_t i = 0; i < pool->n_workers; i++)
                pthread_join(pool->workers[i].thread, NULL);
        pool_free(pool);
        return true;
}

bool pool_submit(struct pool *pool, struct job *job, uint64_t due_ns, uint64_t asked_ns)
{
        uint64_t now_ns = clock_now_ns();
        LOCK_SCOPE(&pool->lock);
        bool is_new = !job->list;

        job->due_ns = is_new ? due_ns : MIN(job->due_ns, due_ns);
        job->asked_ns = is_new ? asked_ns : MIN(job->asked_ns, asked_ns);
        if (job->list == &pool->delayed || job->list == &pool->put_off)
                dequeue(job);
        if (!job->list) {
                enqueue(pool, job, now_ns);
                arrange_next_start(pool, now_ns);
        }
        return is_new;
}

bool pool_has_caught_up(struct pool *pool, uint64_t time_ns)
{
        uint64_t now_ns = clock_now_ns();
        LOCK_SCOPE(&pool->lock);

        if (time_ns > pool->hurried_ns) {
                pool->hurried_ns = time_ns;
                hurry(pool, now_ns);
                arrange_next_start(pool, now_ns);
        }
        bool done = has_caught_up(pool, time_ns, now_ns);
        pool->is_awaited |= !done;
        return done;
}

void pool_put_off_idle_jobs(struct pool *pool, bool put_off)
{
        LOCK_SCOPE(&pool->lock);

        if (pool->puts_off_idle_jobs == put_off)
                return;
        pool->puts_off_idle_jobs = put_off;
        sort_again(pool, put_off ? &pool->ready[JOB_IDLE] : &pool->put_off, clock_now_ns());
        arrange_next_start(pool, clock_now_ns());
}

void pool_set_timeout(struct pool *pool, uint64_t timeout_ns)
{
        LOCK_SCOPE(&pool->lock);

        for (struct worker *worker = pool->workers; worker < pool->workers + pool->n_workers; worker++)
                if (pthread_equal(worker->thread, pthread_self()))
                        worker->stuck_ns = clock_now_ns() + timeout_ns;
}

uint64_t pool_find_stuck(struct pool *pool, char ret_subject[static JOB_SUBJECT_BYTES])
{
        uint64_t now_ns = clock_now_ns(), latest_ns = 0;
        LOCK_SCOPE(&pool->lock);

        RUNNING_FOREACH(worker, pool)
                if (*worker->subject && worker->stuck_ns <= now_ns && worker->stuck_ns > latest_ns) {
                        latest_ns = worker->stuck_ns;
                        memcpy(ret_subject, worker->subject, JOB_SUBJECT_BYTES);
                }
        return latest_ns;
}

uint64_t pool_cpu_ns(struct pool *pool)
{
        uint64_t used_ns = 0;
        LOCK_SCOPE(&pool->lock);

        for (size_t i = 0; i < pool->n_workers; i++)
                used_ns += thread_cpu_ns(pool->workers[i].thread);
        return used_ns;
}

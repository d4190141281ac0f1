#include "unwind/workers.h"
#include "thread.h"
#include <stdatomic.h>

#define THREADS_MAX 7U
/* Waking a thread costs more than doing fewer jobs than this. */
#define JOBS_PER_THREAD 48U
#define JOBS_PER_TURN 8U

struct workers {
        size_t n_threads, max_threads;
        pthread_t threads[THREADS_MAX];

        void (*function)(void *context, size_t index);
        void *context;
        size_t count;
        atomic_size_t next;

        pthread_mutex_t lock;
        pthread_cond_t wanted, done;
        size_t n_wanted, n_busy;
        bool stopping;
};

struct workers *workers_new(size_t max_threads)
{
        struct workers *workers = malloc(sizeof(*workers));
        if (workers)
                *workers = (struct workers){ .max_threads = MIN(max_threads, THREADS_MAX),
                                             .lock = PTHREAD_MUTEX_INITIALIZER,
                                             .wanted = PTHREAD_COND_INITIALIZER,
                                             .done = PTHREAD_COND_INITIALIZER };
        return workers;
}

void workers_free(struct workers *workers)
{
        if (!workers)
                return;

        pthread_mutex_lock(&workers->lock);
        workers->stopping = true;
        pthread_cond_broadcast(&workers->wanted);
        pthread_mutex_unlock(&workers->lock);
        for (size_t i = 0; i < workers->n_threads; i++)
                pthread_join(workers->threads[i], NULL);
        free(workers);
}

static void take_turns(struct workers *workers)
{
        for (size_t first; (first = atomic_fetch_add(&workers->next, JOBS_PER_TURN)) < workers->count;)
                for (size_t i = first; i < MIN(first + JOBS_PER_TURN, workers->count); i++)
                        workers->function(workers->context, i);
}

static void *run(void *argument)
{
        struct workers *workers = argument;
        LOCK_SCOPE(&workers->lock);

        while (!workers->stopping) {
                if (workers->n_wanted == 0) {
                        pthread_cond_wait(&workers->wanted, &workers->lock);
                        continue;
                }
                workers->n_wanted--;
                workers->n_busy++;
                pthread_mutex_unlock(&workers->lock);
                take_turns(workers);
                pthread_mutex_lock(&workers->lock);
                if (--workers->n_busy == 0)
                        pthread_cond_signal(&workers->done);
        }
        return NULL;
}

static void call_threads(struct workers *workers, size_t n_wanted)
{
        while (workers->n_threads < n_wanted &&
               thread_start(&workers->threads[workers->n_threads], "unwinder", run, workers) >= 0)
                workers->n_threads++;

        LOCK_SCOPE(&workers->lock);
        workers->n_wanted = n_wanted;
        for (size_t i = 0; i < n_wanted; i++)
                pthread_cond_signal(&workers->wanted);
}

void workers_run(struct workers *workers, size_t count, void (*function)(void *context, size_t index),
                 void *context)
{
        workers->function = function;
        workers->context = context;
        workers->count = count;
        workers->next = 0;
        call_threads(workers, MIN(workers->max_threads, saturating_sub(count / JOBS_PER_THREAD, 1)));
        take_turns(workers);

        /* A thread that has not got its CPU by now is not waited for. */
        LOCK_SCOPE(&workers->lock);
        workers->n_wanted = 0;
        while (workers->n_busy > 0)
                pthread_cond_wait(&workers->done, &workers->lock);
}

#include "tally-queue.h"

#include <pthread.h>

/* Less than this is read sooner than a thread is of help. */
#define WORKER_MIN_BYTES (64U << 10)

struct job {
        struct queue *queue;
        const struct input *input;
        const struct selection *selection;
        uint64_t since_ns, n_bytes;
        size_t number;              /* as the inputs were given */
        struct tally *first, *last; /* of those that wait */
};

struct queue {
        const struct tally_order *model;
        tally_handler *handle;
        void *context;
        ARRAY(struct job) jobs;

        pthread_mutex_t lock; /* for the rest, and for the jobs' lists */
        pthread_cond_t changed;
        struct job *front; /* whose turn it is */
        size_t waiting_bytes;
        bool is_handling;
        const struct job *failed; /* the earliest that did */
        int result;
        struct error *error;
};

static void queue_done(struct queue *queue)
{
        ARRAY_FOREACH(job, &queue->jobs)
                for (struct tally *next; job->first; job->first = next) {
                        next = job->first->next;
                        tally_free(job->first);
                }
        array_done(&queue->jobs);
}

/* Those before the one that failed go on, since one of them may fail too. */
static bool goes_on(const struct job *job)
{
        return !job->queue->failed || job < job->queue->failed;
}

static void fail(const struct job *job, int result)
{
        job->queue->failed = job;
        job->queue->result = result;
        pthread_cond_broadcast(&job->queue->changed);
}

/* No thread is set aside for this: whoever finds a tally due, and nobody at it, does it. */
static void handle_due(struct queue *queue)
{
        const struct job *end = queue->jobs.items + queue->jobs.count;

        queue->is_handling = true;
        for (struct job *job; (job = queue->front) < end && job->first && goes_on(job);) {
                struct tally *tally = job->first;
                size_t n_bytes = tally_bytes(tally);
                bool is_last = tally->is_last;

                job->first = tally->next;
                pthread_mutex_unlock(&queue->lock);
                int r = queue->handle(queue->context, tally);
                tally_free(tally);
                pthread_mutex_lock(&queue->lock);

                if (r < 0)
                        fail(job, r);
                else
                        queue->front += is_last;
                if (queue->waiting_bytes > TALLIES_WAITING_MAX_BYTES)
                        pthread_cond_broadcast(&queue->changed);
                queue->waiting_bytes -= n_bytes;
        }
        queue->is_handling = false;
}

static bool must_wait(const struct job *job)
{
        const struct queue *queue = job->queue;

        return queue->waiting_bytes > TALLIES_WAITING_MAX_BYTES && (job > queue->front || job->first) &&
               goes_on(job);
}

static int take_tally(void *context, struct tally *tally)
{
        struct job *job = context;
        struct queue *queue = job->queue;

        pthread_mutex_lock(&queue->lock);
        *(job->first ? &job->last->next : &job->first) = tally;
        job->last = tally;
        queue->waiting_bytes += tally_bytes(tally);
        if (!queue->is_handling)
                handle_due(queue);
        while (must_wait(job))
                pthread_cond_wait(&queue->changed, &queue->lock);

        int r = goes_on(job) ? 0 : -ECANCELED;
        pthread_mutex_unlock(&queue->lock);
        return r;
}

static int run_job(void *context, size_t index, _unused_ unsigned worker, struct error *error)
{
        struct queue *queue = context;
        struct job *job = &queue->jobs.items[index];
        struct tally_order order = *queue->model;

        order.input = job->input;
        order.selection = job->selection;
        order.n_bytes = job->n_bytes;
        order.take = take_tally;
        order.context = job;
        int r = tally_input(&order, error);
        if (r >= 0)
                return 0;

        pthread_mutex_lock(&queue->lock);
        if (goes_on(job)) {
                fail(job, r);
                *queue->error = *error;
        }
        pthread_mutex_unlock(&queue->lock);
        return r;
}

static int compare_jobs(const void *left, const void *right)
{
        const struct job *a = left, *b = right;

        if (a->input->boot != b->input->boot)
                return a->input->boot < b->input->boot ? -1 : 1;
        if (a->since_ns != b->since_ns)
                return a->since_ns < b->since_ns ? -1 : 1;
        return (a->number > b->number) - (a->number < b->number);
}

static uint64_t size_of(const struct input *input)
{
        struct stat status;
        int r = input->fd >= 0 ? fstat(input->fd, &status) : stat(input->path, &status);

        return r < 0 ? 0 : (uint64_t)status.st_size;
}

static int list_jobs(struct queue *queue, const struct replay_part *parts, size_t n_parts)
{
        const struct profile_options *options = queue->model->options;

        for (const struct replay_part *part = parts; part < parts + n_parts; part++)
                for (size_t i = 0; i < part->n_inputs; i++) {
                        const struct input *input = &part->inputs[i];
                        struct time_span overlap = input_overlap(input, part->selection);
                        struct job job = { .queue = queue,
                                           .input = input,
                                           .selection = part->selection,
                                           .since_ns = overlap.since_ns,
                                           .number = queue->jobs.count };

                        if (overlap.since_ns > overlap.until_ns)
                                continue;
                        job.n_bytes = options->parallel || options->progress ? size_of(input) : 0;
                        if (array_append(&queue->jobs, job) < 0)
                                return -ENOMEM;
                }
        array_sort(&queue->jobs, compare_jobs);
        return 0;
}

int tally_parts(const struct replay_part *parts, size_t n_parts, const struct tally_order *model,
                tally_handler *handle, void *context, struct error *error)
{
        _cleanup_(queue_done) struct queue queue = { .model = model,
                                                     .handle = handle,
                                                     .context = context,
                                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                                     .changed = PTHREAD_COND_INITIALIZER,
                                                     .error = error };
        uint64_t n_bytes = 0;

        if (list_jobs(&queue, parts, n_parts) < 0)
                return -ENOMEM;
        ARRAY_FOREACH(job, &queue.jobs)
                n_bytes += job->n_bytes;
        queue.front = queue.jobs.items;
        progress_begin(model->options->progress, n_bytes);

        /* A job may also meet the failure of another's tally, so the queue keeps the result. */
        (void)parallel_run(queue.jobs.count,
                           parallel_workers(model->options->parallel ? n_bytes / WORKER_MIN_BYTES : 1), run_job,
                           &queue, &(struct error){ 0 });
        return queue.result;
}

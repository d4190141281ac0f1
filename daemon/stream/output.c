#include "stream/output.h"

#include "store/rotation.h"
#include "work/thread.h"
#include <perfrec/file.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

/* How long a start waits to hear whether the folder can be used. */
#define START_PATIENCE_NS NS_PER_S
/* As many blocks as the merge makes of one backlog. */
#define SPARES_MAX 8U
#define SPARE_SMALL_BYTES ((size_t)128 * 1024)

enum job_kind {
        JOB_BEGIN,
        JOB_WRITE,
        JOB_END,
};

struct job {
        STAILQ_ENTRY(job) link;
        enum job_kind kind;
        uint64_t file_number;
        size_t memory_bytes;

        struct description *description;
        struct clock_pair start;
        struct buffer records;
        struct file_summary summary;
};

struct output {
        atomic_uint references; /* the feeder's and the thread's */
        atomic_size_t queued_bytes;
        _Atomic(uint64_t) n_samples_unwritten, n_jobs_queued, n_jobs_served;
        atomic_bool finished;
        pthread_t thread;
        struct rotation rotation; /* the thread's own */

        pthread_mutex_t mutex; /* for all that follows; never held while waiting for the disk */
        pthread_cond_t wakeup;
        STAILQ_HEAD(, job) jobs; /* the first stays here while it is being done */
        size_t n_jobs;
        int notify_fd;
        uint64_t awaited_ticket;
        struct buffer spares[SPARES_MAX];
        size_t n_spares;
        struct accounts unwritten;
        uint64_t last_begun, last_given_up; /* file numbers, from 1 */
        int last_file_error;
        bool stopping, abandoned;
        pthread_cond_t checked;
        bool folder_checked;
        int folder_result;
        struct error folder_error;
};

static void job_done(struct job *job)
{
        description_unref(job->description);
        buffer_done(&job->records);
        build_id_list_done(&job->summary.build_ids);
}

static void job_free(struct job *job)
{
        job_done(job);
        free(job);
}

static struct job *output_pop(struct output *output)
{
        struct job *job = STAILQ_FIRST(&output->jobs);

        if (job) {
                STAILQ_REMOVE_HEAD(&output->jobs, link);
                output->n_jobs--;
                atomic_fetch_sub_explicit(&output->queued_bytes, job->memory_bytes, memory_order_relaxed);
        }
        return job;
}

static void output_unref(struct output *output)
{
        if (atomic_fetch_sub_explicit(&output->references, 1, memory_order_acq_rel) > 1)
                return;

        for (struct job *job; (job = output_pop(output));)
                job_free(job);
        for (size_t i = 0; i < output->n_spares; i++)
                buffer_done(&output->spares[i]);
        accounts_done(&output->unwritten);
        rotation_done(&output->rotation);
        free(output);
}

DEFINE_CLEANUP(struct output *, output_unref)

static void output_count_failure(struct output *output, const struct job *job, int code)
{
        /* It fails only without memory for a row of counters, and then there is nowhere to count. */
        (void)accounts_add_unwritten(&output->unwritten, &job->records);
        RECORD_FOREACH(record, job->records.data, job->records.size)
                if (record->type == PERF_RECORD_SAMPLE)
                        output->n_samples_unwritten++;

        if (job->file_number > output->last_given_up) {
                output->last_given_up = job->file_number;
                output->last_file_error = code;
        }
}

static int job_run(const struct job *job, struct rotation *rotation)
{
        if (job->kind == JOB_BEGIN)
                return rotation_begin(rotation, job->description, job->start);
        if (job->kind == JOB_WRITE)
                return rotation_write(rotation, &job->records);
        return rotation_end(rotation, &job->summary);
}

/* A buffer that a flood has stretched is let go once the flood is over. */
static bool buffer_worth_keeping(const struct buffer *buffer)
{
        return buffer->data && buffer->capacity <= MAX(SPARE_SMALL_BYTES, 4 * buffer->size);
}

/* Needs the mutex. */
static void output_notify(const struct output *output)
{
        if (output->notify_fd >= 0 && !output->abandoned)
                eventfd_write(output->notify_fd, 1);
}

static void output_finish_job(struct output *output, int result)
{
        pthread_mutex_lock(&output->mutex);
        struct job *job = output_pop(output);

        if (result < 0)
                output_count_failure(output, job, result);
        if (++output->n_jobs_served == output->awaited_ticket)
                output_notify(output);
        if (output->n_spares < SPARES_MAX && buffer_worth_keeping(&job->records)) {
                buffer_clear(&job->records);
                output->spares[output->n_spares++] = TAKE_STRUCT(job->records);
        }
        pthread_mutex_unlock(&output->mutex);
        job_free(job);
}

static const struct job *output_wait_for_job(struct output *output)
{
        LOCK_SCOPE(&output->mutex);

        while (output->n_jobs == 0 && !output->stopping)
                pthread_cond_wait(&output->wakeup, &output->mutex);
        return output->abandoned ? NULL : STAILQ_FIRST(&output->jobs);
}

static void output_check_folder(struct output *output)
{
        int r = rotation_check_folder(&output->rotation, &output->folder_error);
        LOCK_SCOPE(&output->mutex);

        output->folder_result = r;
        output->folder_checked = true;
        pthread_cond_signal(&output->checked);
}

/* On a stalled disk it hopes for the best: if the folder proves unusable, the first file fails and says why. */
static int output_wait_for_folder(struct output *output, uint64_t deadline_ns, struct error *error)
{
        LOCK_SCOPE(&output->mutex);

        while (!output->folder_checked)
                if (condition_wait_until(&output->checked, &output->mutex, deadline_ns) < 0)
                        return 0;
        if (output->folder_result < 0)
                *error = output->folder_error;
        return output->folder_result;
}

static void *output_run(void *argument)
{
        struct output *output = argument;

        output_check_folder(output);
        rotation_clear_up(&output->rotation);
        for (const struct job *job; (job = output_wait_for_job(output));)
                output_finish_job(output, job_run(job, &output->rotation));
        rotation_give_up(&output->rotation);
        pthread_mutex_lock(&output->mutex);
        output->finished = true;
        output_notify(output);
        pthread_mutex_unlock(&output->mutex);
        output_unref(output);
        return NULL;
}

int output_start(struct store *store, const char *recording, struct output **ret, struct error *error)
{
        _cleanup_(output_unrefp) struct output *output = malloc(sizeof(*output));
        if (!output)
                return error_no_memory(error);

        *output = (struct output){
                .references = 1,
                .notify_fd = -1,
                .mutex = PTHREAD_MUTEX_INITIALIZER,
                .wakeup = PTHREAD_COND_INITIALIZER,
                .checked = PTHREAD_COND_INITIALIZER,
                .jobs = STAILQ_HEAD_INITIALIZER(output->jobs),
        };
        if (rotation_init(&output->rotation, store, recording) < 0)
                return error_no_memory(error);

        /* Outputs that start during one stall share one wait. */
        uint64_t now_ns = clock_now_ns(), since_ns = store_waiting_since_ns(store), n_unwritten;
        uint64_t deadline_ns = MIN(now_ns, since_ns) + START_PATIENCE_NS;

        int r = thread_start(&output->thread, PATH_FORMAT("write/%s", recording), output_run, output);
        if (r < 0)
                return error_set(error, r, "cannot start a thread: %m");

        /* The thread's reference, which it keeps at least until output_stop(). */
        atomic_fetch_add_explicit(&output->references, 1, memory_order_relaxed);
        r = output_wait_for_folder(output, deadline_ns, error);
        if (r < 0) {
                (void)output_stop(TAKE_PTR(output), deadline_ns, &n_unwritten);
                return r;
        }
        *ret = TAKE_PTR(output);
        return 0;
}

void output_set_notify_fd(struct output *output, int fd)
{
        LOCK_SCOPE(&output->mutex);

        output->notify_fd = fd;
}

void output_finish(struct output *output)
{
        LOCK_SCOPE(&output->mutex);

        output->stopping = true;
        pthread_cond_signal(&output->wakeup);
}

bool output_is_finished(const struct output *output)
{
        return output->finished;
}

int output_stop(struct output *output, uint64_t deadline_ns, uint64_t *n_unwritten)
{
        const struct job *job;

        output_finish(output);

        /* Jobs are left only past the deadline. The one that the thread is stuck in may yet succeed, but nobody
         * will know. */
        (void)thread_join_until(output->thread, deadline_ns);
        pthread_mutex_lock(&output->mutex);
        output->abandoned = true;
        STAILQ_FOREACH(job, &output->jobs, link)
                output_count_failure(output, job, -ETIMEDOUT);

        *n_unwritten = output->n_samples_unwritten;
        int r = output->last_given_up == output->last_begun ? output->last_file_error : 0;
        pthread_mutex_unlock(&output->mutex);

        output_unref(output);
        return r;
}

/* Once a job is refused, the rest of its file must be too: later records build on the missing ones. */
static int output_admit(const struct output *output, const struct job *job)
{
        if (job->file_number == output->last_given_up)
                return -ECANCELED;
        return output->n_jobs < OUTPUT_JOBS_MAX ? 0 : -ENOBUFS;
}

/* Takes what the job holds. A job that is refused gives its file up, as a failure on the disk does. */
static void output_queue(struct output *output, struct job job, struct buffer *ret_spare)
{
        _cleanup_free_ struct job *queued = malloc(sizeof(*queued));

        job.memory_bytes = sizeof(job) + job.records.capacity +
                           job.summary.build_ids.entries.capacity * sizeof(struct build_id_entry);

        pthread_mutex_lock(&output->mutex);
        output->last_begun += job.kind == JOB_BEGIN;
        job.file_number = output->last_begun;

        int r = queued ? output_admit(output, &job) : -ENOMEM;
        if (r >= 0) {
                *queued = job;
                STAILQ_INSERT_TAIL(&output->jobs, queued, link);
                TAKE_PTR(queued);
                output->n_jobs++;
                output->n_jobs_queued++;
                atomic_fetch_add_explicit(&output->queued_bytes, job.memory_bytes, memory_order_relaxed);
        } else {
                output_count_failure(output, &job, r);
        }
        if (ret_spare && output->n_spares > 0)
                *ret_spare = output->spares[--output->n_spares];
        pthread_mutex_unlock(&output->mutex);

        if (r >= 0)
                pthread_cond_signal(&output->wakeup);
        else
                job_done(&job);
}

int output_begin_file(struct output *output, struct description *description, struct clock_pair start)
{
        output_queue(output,
                     (struct job){ .kind = JOB_BEGIN, .description = description_ref(description), .start = start },
                     NULL);
        return 0;
}

int output_write(struct output *output, struct buffer *records)
{
        /* Its last record may be cut short. */
        if (records->failed)
                return -ENOMEM;

        if (records->size > 0)
                output_queue(output, (struct job){ .kind = JOB_WRITE, .records = TAKE_STRUCT(*records) }, records);
        return 0;
}

int output_end_file(struct output *output, struct file_summary *summary)
{
        struct job job = { .kind = JOB_END, .summary = *summary };

        summary->build_ids = (struct build_id_list){ 0 };
        output_queue(output, job, NULL);
        return 0;
}

uint64_t output_ticket(const struct output *output)
{
        return output->n_jobs_queued;
}

bool output_has_served(const struct output *output, uint64_t ticket)
{
        return output->n_jobs_served >= ticket;
}

void output_notify_when_served(struct output *output)
{
        LOCK_SCOPE(&output->mutex);

        output->awaited_ticket = output->n_jobs_queued;
        if (output->n_jobs == 0)
                output_notify(output);
}

size_t output_queued_bytes(const struct output *output)
{
        return atomic_load_explicit(&output->queued_bytes, memory_order_relaxed);
}

bool output_take_back(struct output *output, struct accounts *accounts)
{
        LOCK_SCOPE(&output->mutex);

        if (accounts_add_all(accounts, &output->unwritten) >= 0)
                accounts_clear(&output->unwritten);
        return output->last_begun > 0 && output->last_given_up == output->last_begun;
}

int output_error(const struct output *output)
{
        return atomic_load(&output->rotation.error);
}

uint64_t output_samples_unwritten(const struct output *output)
{
        return output->n_samples_unwritten;
}

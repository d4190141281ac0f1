#include "made-file.h"
#include "sim.h"
#include <perfrec/writer.h>
#include <sys/mman.h>

#define SECTOR_BYTES 512U

struct output_job {
        enum {
                JOB_BEGIN,
                JOB_WRITE,
                JOB_END
        } kind;
        uint64_t file_number;
        struct description *description;
        struct clock_pair start;
        struct buffer records;
        struct file_summary summary;
};

struct output {
        struct sim *sim;
        struct course *course;
        ARRAY(struct output_job) jobs;
        size_t n_done, queued_bytes;
        uint64_t next_ns, last_begun, last_given_up;
        struct accounts unwritten;
        uint64_t n_unwritten;

        struct writer *writer;
        int fd;
        bool valid; /* the file has been begun, and a crash would leave it behind */
        uint64_t n_committed, n_committing;
};

/* The hook has no context. */
static struct output *writing;

/* The file as it stands between two writes is what a crash would leave. A commit is all or nothing. */
static void judge_crash(struct output *output)
{
        uint64_t n_samples = judge_file(output->sim, output->course, output->fd, FILE_CRASHED);

        if (n_samples != output->n_committed)
                assert_int_equal(n_samples, output->n_committed + output->n_committing);
}

static ssize_t before_write(UNUSED int fd, size_t n_bytes, uint64_t offset)
{
        struct sim *sim = writing->sim;

        if (writing->valid && one_in(sim, 20))
                judge_crash(writing);
        if (!sim->troubles.bad_disk || sim->disk_mended)
                return (ssize_t)n_bytes;
        if (one_in(sim, 25))
                return one_in(sim, 3) ? -EINTR : -ENOSPC;
        if (!one_in(sim, 3))
                return (ssize_t)n_bytes;

        uint64_t short_bytes = (1 + roll(sim, 8)) * SECTOR_BYTES - offset % SECTOR_BYTES;
        return (ssize_t)MIN(n_bytes, short_bytes);
}

static void close_file(struct output *output, enum ending ending)
{
        /* A valid file stays open, for dumps. */
        if (output->valid)
                assert_int_equal(judge_file(output->sim, output->course, TAKE_FD(output->fd), ending),
                                 output->n_committed);
        closep(&output->fd);
        output->valid = false;
        output->n_committed = 0;
}

static int begin_file(struct output *output, const struct output_job *job)
{
        struct error error;

        assert_int_equal(output->fd, -1);
        output->fd = memfd_create("perf.data", MFD_CLOEXEC);
        assert_ok(output->fd);

        int r = writer_begin(output->writer, output->fd, job->description, job->start, &error);
        output->valid = r >= 0;
        if (output->valid)
                assert_ok(array_append(&output->course->files, output->fd));
        return r;
}

static struct truth *truth_of(struct sim *sim, const struct perf_event_header *sample)
{
        uint64_t index = *(const uint64_t *)((const struct sample_head *)sample + 1);

        assert_true(index < sim->truths.count);
        return &sim->truths.items[index];
}

#define SAMPLE_FOREACH(record, records)                                                                            \
        RECORD_FOREACH(record, (records)->data, (records)->size)                                                   \
                if ((record)->type == PERF_RECORD_SAMPLE)

static int commit(struct output *output, const struct buffer *records)
{
        SAMPLE_FOREACH(record, records)
        output->n_committing++;

        int r = writer_commit(output->writer, records->data, records->size);
        if (r >= 0) {
                output->n_committed += output->n_committing;
                SAMPLE_FOREACH(record, records)
                truth_of(output->sim, record)->committed_ns = output->sim->now_ns;
        }
        output->n_committing = 0;
        return r;
}

static int try_job(struct output *output, const struct output_job *job)
{
        struct error error;

        if (job->file_number == output->last_given_up)
                return -ECANCELED;
        if (job->kind == JOB_BEGIN)
                return begin_file(output, job);
        if (job->kind == JOB_WRITE)
                return commit(output, &job->records);
        return writer_end(output->writer, &job->summary, &error);
}

static void run_job(struct output *output, struct output_job *job)
{
        writing = output;
        disk_set_hook(before_write);
        int r = try_job(output, job);
        disk_set_hook(NULL);

        if (r < 0) {
                assert_true(r == -ENOSPC || r == -ECANCELED);
                assert_ok(accounts_add_unwritten(&output->unwritten, &job->records));
                SAMPLE_FOREACH(record, &job->records)
                output->n_unwritten++;
                output->last_given_up = job->file_number;
                close_file(output, FILE_GIVEN_UP);
        } else if (job->kind == JOB_END)
                close_file(output, FILE_CLOSED);

        output->queued_bytes -= job->records.size;
        description_unref(job->description);
        buffer_done(&job->records);
        build_id_list_done(&job->summary.build_ids);
}

static void run_jobs(struct output *output)
{
        while (output->n_done < output->jobs.count)
                run_job(output, &output->jobs.items[output->n_done++]);
}

void disk_step(struct output *output)
{
        if (output->sim->now_ns < output->next_ns)
                return;
        run_jobs(output);
        output->next_ns = within_ms(output->sim, output->sim->troubles.slow_disk ? 700 : 10);
}

bool disk_has_open_file(const struct output *output)
{
        return output->valid;
}

int output_start(UNUSED struct store *store, UNUSED const char *recording, struct output **ret,
                 UNUSED struct error *error)
{
        struct sim *sim = the_sim;
        struct course *course = &sim->courses[sim->recordings.last_number];

        course->number = sim->recordings.last_number;
        course->output = *ret = malloc(sizeof(**ret));
        assert_non_null(*ret);
        **ret = (struct output){ .sim = sim, .course = course, .writer = writer_new(), .fd = -1 };
        return 0;
}

/* The model's manager looks every few milliseconds. */
void output_set_notify_fd(UNUSED struct output *output, UNUSED int fd)
{
}

void output_notify_when_served(UNUSED struct output *output)
{
}

void output_finish(UNUSED struct output *output)
{
}

bool output_is_finished(const struct output *output)
{
        return output->n_done == output->jobs.count;
}

int output_stop(struct output *output, UNUSED uint64_t deadline_ns, uint64_t *n_unwritten)
{
        assert_true(output_is_finished(output));
        assert_int_equal(output->fd, -1);
        *n_unwritten = output->n_unwritten;
        output->course->output = NULL;
        output->course->ended_on_bad_disk =
                output->last_given_up > 0 &&
                (output->unwritten.cpus.count > 0 || output->last_given_up == output->last_begun);
        writer_free(output->writer);
        accounts_done(&output->unwritten);
        array_done(&output->jobs);
        free(output);
        return 0;
}

static int queue(struct output *output, struct output_job job)
{
        output->last_begun += job.kind == JOB_BEGIN;
        output->queued_bytes += job.records.size;
        job.file_number = output->last_begun;
        return array_append(&output->jobs, job);
}

int output_begin_file(struct output *output, struct description *description, struct clock_pair start)
{
        return queue(output, (struct output_job){ .kind = JOB_BEGIN,
                                                  .description = description_ref(description),
                                                  .start = start });
}

int output_write(struct output *output, struct buffer *records)
{
        SAMPLE_FOREACH(record, records)
        judge_delay(output->sim, truth_of(output->sim, record));
        return queue(output, (struct output_job){ .kind = JOB_WRITE, .records = TAKE_STRUCT(*records) });
}

int output_end_file(struct output *output, struct file_summary *summary)
{
        return queue(output, (struct output_job){ .kind = JOB_END, .summary = TAKE_STRUCT(*summary) });
}

uint64_t output_ticket(const struct output *output)
{
        return output->jobs.count;
}

bool output_has_served(const struct output *output, uint64_t ticket)
{
        return output->n_done >= ticket;
}

uint64_t output_samples_unwritten(const struct output *output)
{
        return output->n_unwritten;
}

size_t output_queued_bytes(const struct output *output)
{
        return output->queued_bytes;
}

bool output_take_back(struct output *output, struct accounts *accounts)
{
        assert_ok(accounts_add_all(accounts, &output->unwritten));
        accounts_done(&output->unwritten);
        return output->last_begun > 0 && output->last_given_up == output->last_begun;
}

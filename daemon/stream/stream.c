#include "stream/stream.h"
#include "runtimes/runtimes.h"
#include "stream/merge.h"
#include "stream/pipeline.h"
#include "work/thread.h"
#include <sys/eventfd.h>

/* Samples whose waits end within this time of each other go on together. */
#define DEADLINE_SPACING_NS (20 * NS_PER_MS)

struct commands {
        struct command *items;
        size_t count, capacity;
};

struct stream {
        struct merge_queue *queue;
        struct scanner *scanner;
        struct pipeline_client client;
        void (*look)(void *context);
        void *look_context;
        int notify_fd;
        pthread_t thread;
        atomic_bool stopping, primed;
        _Atomic(uint64_t) time_ns, next_cut_ns, n_other_records;
        struct sampled_pids sampled;

        pthread_mutex_t mutex;
        struct commands posted; /* in time order */
        uint64_t urgent_until_ns, posted_until_ns;
        bool wakes_for_any; /* a sample waits, and the merge knows of no command that it has yet to reach */
        _Atomic(uint64_t) gap_until_ns; /* it began at a time unknown, so it does not queue behind the others */

        /* The thread's. */
        struct pipeline *pipeline;
        struct merge merge;
        struct batch *unmerged; /* left over for want of memory */
        struct commands due;
        size_t n_due_done;
};

int stream_new(struct merge_queue *queue, int notify_fd, struct stream **ret)
{
        struct stream *stream = malloc(sizeof(*stream));
        if (!stream)
                return -ENOMEM;

        *stream = (struct stream){ .queue = queue, .notify_fd = notify_fd, .mutex = PTHREAD_MUTEX_INITIALIZER };
        *ret = stream;
        return 0;
}

/* Returns 1 if the merge is to be woken. */
static int enqueue(struct stream *stream, struct command *command, bool urgent)
{
        LOCK_SCOPE(&stream->mutex);

        /* The merge reads the watermarks before it takes this lock, so it cannot have passed a time read under it.
         */
        command->time_ns = clock_now_ns();
        if (command->kind == COMMAND_GAP) {
                stream->gap_until_ns = command->time_ns;
                return 1;
        }

        int r = array_append(&stream->posted, *command);
        if (r < 0)
                return r;
        stream->posted_until_ns = command->time_ns;
        if (urgent)
                stream->urgent_until_ns = command->time_ns;
        return TAKE_STRUCT(stream->wakes_for_any) || urgent;
}

int stream_post_timed(struct stream *stream, struct command command, uint64_t *ret_ns)
{
        bool urgent = command.kind == COMMAND_PLAN || command.kind == COMMAND_CUT ||
                      command.kind == COMMAND_FLUSH || command.kind == COMMAND_RESUME ||
                      command.kind == COMMAND_END;
        int r = enqueue(stream, &command, urgent);

        if (r < 0)
                command_done(&command);
        else if (r > 0)
                merge_queue_wake(stream->queue);
        if (r >= 0)
                *ret_ns = command.time_ns;
        return MIN(r, 0);
}

int stream_post(struct stream *stream, struct command command)
{
        uint64_t time_ns;

        return stream_post_timed(stream, command, &time_ns);
}

static void post_loss(void *context, struct ring *ring, uint64_t n_lost)
{
        (void)stream_post(context,
                          (struct command){ .kind = COMMAND_LOST, .ring = ring_ref(ring), .n_lost = n_lost });
}

void stream_post_losses(struct stream *stream, const struct event_set *set, bool all)
{
        event_set_read_losses(set, all, post_loss, stream);
}

static void notify_manager(void *context)
{
        eventfd_write(((struct stream *)context)->notify_fd, 1);
}

static void deliver_snapshot(void *context, struct snapshot *snapshot)
{
        (void)stream_post(context, (struct command){ .kind = COMMAND_SNAPSHOT, .snapshot = snapshot });
}

static void scan_ended(void *context)
{
        if (!atomic_exchange(&((struct stream *)context)->primed, true))
                notify_manager(context);
}

struct scanner_client stream_scanner_client(struct stream *stream)
{
        return (struct scanner_client){ .deliver = deliver_snapshot,
                                        .scanned = scan_ended,
                                        .context = stream,
                                        .wants_process_cgroups = stream->client.asks_for_cgroups };
}

struct sampled_pids *stream_sampled_pids(struct stream *stream)
{
        return stream->client.sampled = &stream->sampled;
}

void stream_deliver_vitals(void *context, struct vital_news *news)
{
        (void)stream_post(context, (struct command){ .kind = COMMAND_VITALS, .news = news });
}

static void request_snapshot(void *context, enum snapshot_kind kind, uint32_t pid)
{
        struct scanner *scanner = ((struct stream *)context)->scanner;

        if (kind == SNAPSHOT_PROCESS)
                scanner_request_process(scanner, pid);
        else if (kind == SNAPSHOT_PROCESS_CGROUP)
                scanner_request_process_cgroup(scanner, pid);
        else if (kind == SNAPSHOT_KERNEL)
                scanner_request_kernel(scanner);
        else
                scanner_request_cgroups(scanner);
}

static void request_rescan(void *context)
{
        scanner_request_all(((struct stream *)context)->scanner);
}

/* Returns false if some had to be left for later. */
static bool take_batches(struct stream *stream, bool *ret_backlog)
{
        bool fresh = !stream->unmerged;

        *ret_backlog = false;
        if (fresh)
                stream->unmerged = merge_queue_take(stream->queue, ret_backlog);
        while (stream->unmerged) {
                struct batch *next = stream->unmerged->next;
                if (merge_add(&stream->merge, stream->unmerged) < 0)
                        return false;
                stream->unmerged = next;
        }
        return fresh;
}

static bool take_commands(struct stream *stream)
{
        LOCK_SCOPE(&stream->mutex);

        array_done(&stream->due);
        stream->due = TAKE_STRUCT(stream->posted);
        stream->n_due_done = 0;
        return stream->due.count > 0;
}

static void run_until(struct stream *stream, uint64_t watermark_ns)
{
        struct command gap = { .kind = COMMAND_GAP, .time_ns = atomic_exchange(&stream->gap_until_ns, 0) };

        if (gap.time_ns > 0)
                pipeline_command(stream->pipeline, &gap);
        while (stream->n_due_done < stream->due.count || take_commands(stream)) {
                struct command *command = &stream->due.items[stream->n_due_done];

                if (command->time_ns > watermark_ns)
                        break;
                merge_run(&stream->merge, command->time_ns, pipeline_records, stream->pipeline);
                pipeline_command(stream->pipeline, command);
                command_done(command);
                stream->n_due_done++;
        }
        merge_run(&stream->merge, watermark_ns, pipeline_records, stream->pipeline);
}

static uint64_t tick_watermark_after(uint64_t watermark_ns)
{
        return tick_after(watermark_ns + SLACK_NS) - SLACK_NS;
}

/* The next time that is worth waking for. */
static uint64_t choose_due_ns(struct stream *stream, uint64_t backlog_until_ns, bool is_waiting)
{
        LOCK_SCOPE(&stream->mutex);
        uint64_t reached_ns = stream->time_ns, due_ns = tick_watermark_after(reached_ns);
        /* A sample that waits may be waiting for a snapshot. */
        uint64_t command_ns = is_waiting ? stream->posted_until_ns : stream->urgent_until_ns;

        stream->wakes_for_any = is_waiting && command_ns <= reached_ns;
        if (command_ns > reached_ns)
                due_ns = MIN(due_ns, command_ns);
        if (backlog_until_ns > reached_ns + SLACK_NS)
                due_ns = MIN(due_ns, backlog_until_ns);
        if (stream->client.unwinder.runtimes)
                due_ns = MIN(due_ns, runtimes_due_ns(stream->client.unwinder.runtimes, reached_ns));
        return due_ns;
}

static void *run(void *argument)
{
        struct stream *stream = argument;
        uint64_t backlog_until_ns = 0;

        while (!stream->stopping) {
                struct watermarks watermarks = merge_queue_watermarks(stream->queue);
                uint64_t before_ns = stream->time_ns, until_ns = MAX(before_ns, watermarks.lowest_ns);
                bool backlog;

                if (stream->look && until_ns > before_ns)
                        stream->look(stream->look_context);
                if (!take_batches(stream, &backlog))
                        until_ns = before_ns;
                if (backlog && backlog_until_ns <= until_ns + SLACK_NS)
                        backlog_until_ns = watermarks.highest_ns;

                uint64_t now_ns = clock_now_ns();
                pipeline_set_now(stream->pipeline, now_ns, merge_queue_continued_ns(stream->queue));
                run_until(stream, until_ns);
                pipeline_advance(stream->pipeline, until_ns, until_ns >= tick_watermark_after(before_ns));
                stream->time_ns = until_ns;
                stream->next_cut_ns = pipeline_next_cut_ns(stream->pipeline);
                stream->n_other_records = pipeline_n_other_records(stream->pipeline);

                now_ns = clock_now_ns();
                uint64_t deadline_ns = pipeline_deadline_ns(stream->pipeline);
                uint64_t due_ns = choose_due_ns(stream, backlog_until_ns, deadline_ns != TIME_NEVER);
                if (pipeline_awaits_sleepers(stream->pipeline))
                        due_ns = MIN(due_ns, until_ns + DEADLINE_SPACING_NS);
                if (now_ns >= due_ns + OVERDUE_NS)
                        notify_manager(stream);
                merge_queue_wait(
                        stream->queue, due_ns,
                        MIN(MAX(deadline_ns, now_ns + DEADLINE_SPACING_NS), MAX(now_ns, due_ns) + OVERDUE_NS));
        }
        return NULL;
}

void stream_set_binaries(struct stream *stream, struct id_client ids, struct jit *jit, struct unwinder unwinder)
{
        stream->client.ids = ids;
        stream->client.jit = jit;
        stream->client.unwinder = unwinder;
}

void stream_ask_for_cgroups(struct stream *stream)
{
        stream->client.asks_for_cgroups = true;
}

void stream_set_lookout(struct stream *stream, void (*look)(void *context), void *context)
{
        stream->look = look;
        stream->look_context = context;
}

int stream_start(struct stream *stream, struct scanner *scanner)
{
        uint64_t now_ns = clock_now_ns();

        stream->scanner = scanner;
        stream->client.snapshots = (struct task_table_client){ request_snapshot, stream };
        stream->client.request_rescan = request_rescan;
        stream->client.notify = notify_manager;
        stream->time_ns = now_ns - SLACK_NS;
        stream->pipeline = pipeline_new(&stream->client, now_ns);
        if (!stream->pipeline)
                return -ENOMEM;

        pipeline_set_clock(stream->pipeline, clock_pair_now());
        int r = thread_start(&stream->thread, "merge", run, stream);
        if (r < 0) {
                pipeline_free(TAKE_PTR(stream->pipeline));
                return r;
        }
        scanner_request_all(scanner);
        return 0;
}

void stream_stop(struct stream *stream)
{
        if (!stream || !stream->pipeline)
                return;
        stream->stopping = true;
        merge_queue_wake(stream->queue);
        pthread_join(stream->thread, NULL);
        pipeline_free(TAKE_PTR(stream->pipeline));
}

void stream_free(struct stream *stream)
{
        if (!stream)
                return;
        while (stream->n_due_done < stream->due.count || take_commands(stream))
                command_done(&stream->due.items[stream->n_due_done++]);
        while (stream->unmerged)
                stream->unmerged = batch_free(stream->unmerged);
        merge_done(&stream->merge);
        free(stream);
}

uint64_t stream_time_ns(const struct stream *stream)
{
        return stream->time_ns;
}

uint64_t stream_next_cut_ns(const struct stream *stream)
{
        return stream->next_cut_ns;
}

uint64_t stream_n_other_records(const struct stream *stream)
{
        return stream->n_other_records;
}

bool stream_is_primed(const struct stream *stream)
{
        return stream->primed;
}

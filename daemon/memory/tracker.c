#include "memory/tracker.h"
#include "memory/rewrite.h"
#include <stdatomic.h>
#include <sys/eventfd.h>

#define ROUND_NS (100 * NS_PER_MS)
/* Reading many pages takes long, so it may have one part in so many of the time. */
#define READING_SHARE 20U
#define ROUND_TIMEOUT_NS (10 * NS_PER_S)
#define REWRITE_TIMEOUT_NS NS_PER_MINUTE

struct memory_tracker {
        struct job job;
        struct pool *pool;
        int notify_fd;
        struct fault_log *log;

        /* The job's. */
        struct followed_processes processes;
        uint64_t read_due_ns;

        atomic_uint references; /* the manager's and the job's */
        _Atomic(uint64_t) end_ns;
        atomic_bool is_full, files_are_closed;
        atomic_int result;
        char folder_path[];
};

void memory_tracker_release(struct memory_tracker *tracker)
{
        if (!tracker || --tracker->references > 0)
                return;
        fault_log_free(tracker->log);
        free(tracker);
}

static void follow_pages(struct memory_tracker *tracker, bool is_last_round)
{
        struct followed_processes *processes = &tracker->processes;
        struct accesses accesses = fault_log_take(tracker->log);
        uint64_t now_ns = clock_now_ns();

        if (processes->end_ns != tracker->end_ns)
                tracker->read_due_ns = 0;
        processes->end_ns = tracker->end_ns;
        followed_processes_add(processes, &accesses);
        array_done(&accesses);

        if (is_last_round || now_ns >= tracker->read_due_ns) {
                uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

                followed_processes_read(processes, now_ns);
                tracker->read_due_ns = now_ns + READING_SHARE * (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
        }
        tracker->is_full = processes->is_full;
}

static void run_round(struct job *job)
{
        struct memory_tracker *tracker = JOB_OWNER(job, struct memory_tracker, job);
        bool is_last_round = tracker->files_are_closed;

        if (tracker->references > 1) {
                follow_pages(tracker, is_last_round);
                if (!is_last_round) {
                        pool_submit(tracker->pool, job, clock_now_ns() + ROUND_NS, TIME_NEVER);
                        return;
                }
                pool_set_timeout(tracker->pool, REWRITE_TIMEOUT_NS);
                int r = memory_rewrite(tracker->folder_path, &tracker->processes);
                tracker->result = r < 0 ? r : 1;
                eventfd_write(tracker->notify_fd, 1);
        }
        followed_processes_done(&tracker->processes);
        memory_tracker_release(tracker);
}

struct memory_tracker *memory_tracker_start(struct pool *pool, int root_fd, int notify_fd, const char *folder_path)
{
        size_t path_bytes = strlen(folder_path) + 1;
        _cleanup_free_ struct memory_tracker *tracker = malloc(sizeof(*tracker) + path_bytes);
        struct fault_log *log = tracker ? fault_log_new() : NULL;
        if (!log)
                return NULL;

        *tracker = (struct memory_tracker){
                .job = { .run = run_round,
                         .key = (uintptr_t)tracker,
                         .priority = JOB_URGENT,
                         .timeout_ns = ROUND_TIMEOUT_NS,
                         .subject = "/proc/PID/pagemap" },
                .pool = pool,
                .notify_fd = notify_fd,
                .log = log,
                .processes = { .root_fd = root_fd, .start_ns = clock_now_ns(), .end_ns = TIME_NEVER },
                .references = 2,
                .end_ns = TIME_NEVER,
        };
        memcpy(tracker->folder_path, folder_path, path_bytes);
        followed_processes_begin(&tracker->processes);
        pool_submit(pool, &tracker->job, 0, TIME_NEVER);
        return TAKE_PTR(tracker);
}

struct fault_log *memory_tracker_log(const struct memory_tracker *tracker)
{
        return tracker->log;
}

bool memory_tracker_is_full(const struct memory_tracker *tracker)
{
        return tracker->is_full;
}

void memory_tracker_end(struct memory_tracker *tracker, uint64_t end_ns)
{
        tracker->end_ns = end_ns;
}

int memory_tracker_finish(struct memory_tracker *tracker)
{
        tracker->files_are_closed = true;
        return tracker->result;
}

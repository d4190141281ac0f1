#include "stream/sleeper-job.h"
#include "events/cgroup.h"
#include "proc/scan-process-cgroup.h"
#include "runtimes/sleeper.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>

/* Reading a process waits for its mmap lock, which a file system can keep. That holds up the others of its key. */
#define TIMEOUT_NS NS_PER_S
#define KEYS 4U
/* A thread that rechecks something is soon back. */
#define TRIES_MAX 3U

struct sleeper_scope *sleeper_scope_ref(struct sleeper_scope *scope)
{
        scope->references++;
        return scope;
}

void sleeper_scope_unref(struct sleeper_scope *scope)
{
        if (!scope || --scope->references > 0)
                return;
        free(scope->cgroup_mount);
        free(scope->cgroup_path);
        u64map_done(&scope->drain_tids);
        free(scope);
}

bool sleeper_scope_has_cgroup(const struct sleeper_scope *scope, uint32_t tid, uint64_t *ret_id)
{
        char path[PATH_MAX];
        bool wants_id = ret_id && (scope->attr.sample_type & PERF_SAMPLE_CGROUP);

        if (ret_id)
                *ret_id = 0;
        if ((!wants_id && !scope->cgroup_path) || !scope->cgroup_mount || process_read_perf_cgroup(tid, path) < 0)
                return !scope->cgroup_path;

        /* From inside a cgroup namespace, the way to a cgroup outside it begins with steps up. */
        const char *whole_path = PATH_FORMAT("/%s%s", scope->cgroup_mount, path);
        if (wants_id && !startswith(path, "/../"))
                *ret_id = cgroup_identify(AT_FDCWD, whole_path);
        return !scope->cgroup_path || perf_cgroup_is_within(whole_path + 1, scope->cgroup_path);
}

bool sleeper_scope_has_thread(const struct sleeper_scope *scope, uint32_t pid, uint32_t tid,
                              struct process_stat *ret_stat)
{
        return process_stat_read_thread(pid, tid, ret_stat) >= 0 && !ret_stat->kernel_thread &&
               !ret_stat->exiting && cpuset_has(&scope->cpus, ret_stat->cpu);
}

uint64_t sleeper_scope_last_run_ns(const struct sleeper_scope *scope, uint32_t pid, uint32_t tid, uint32_t cpu)
{
        uint64_t idle_ns = thread_read_idle_ns(pid, tid, cpu, &scope->drain_tids);

        return saturating_sub(clock_now_ns(), idle_ns);
}

/* Whether a thread has ended its wait before it could become a stall. */
static bool is_too_short(uint32_t pid, const struct sleeper *sleeper)
{
        struct thread_times times;

        return sleeper->due_ns > 0 &&
               (clock_now_ns() < sleeper->due_ns || thread_read_times(pid, sleeper->tid, &times) < 0 ||
                times.n_runs != sleeper->n_runs);
}

static int read_sleeper(const struct sleeper_job *job, struct sleeper *sleeper)
{
        const struct sleeper_scope *scope = job->scope;
        uint64_t room[RECORD_MAX_BYTES / sizeof(uint64_t)];
        struct perf_event_header *record = (void *)room;
        struct perf_event_attr attr = scope->attr;
        struct thread_place place;
        struct process_stat stat;
        int r = -EAGAIN;

        if (!sleeper_scope_has_thread(scope, job->pid, sleeper->tid, &stat))
                return -ESRCH;
        sleeper->cpu = stat.cpu;
        if (!sleeper->place_hash)
                sleeper->since_ns = sleeper_scope_last_run_ns(scope, job->pid, sleeper->tid, stat.cpu);

        attr.sample_stack_user = MIN(attr.sample_stack_user, job->stack_limit_bytes);
        for (uint32_t i = 0; r == -EAGAIN && i < (sleeper->place_hash ? TRIES_MAX : 1); i++)
                r = sleeper_read(scope->runtimes, job->pid, sleeper->tid, &attr, scope->reads_memory, record);
        sleeper->read_ns = clock_now_ns();
        if (sleeper->place_hash &&
            (thread_read_place(job->pid, sleeper->tid, &place) < 0 || place.hash != sleeper->place_hash))
                return -EAGAIN;
        if (r < 0)
                return r;

        sleeper->record = malloc(record->size);
        if (!sleeper->record)
                return -ENOMEM;
        memcpy(sleeper->record, record, record->size);
        return 0;
}

static void run(struct job *pool_job)
{
        struct sleeper_job *job = JOB_OWNER(pool_job, struct sleeper_job, job);
        bool knows_cgroup = false;

        ARRAY_FOREACH(sleeper, &job->sleepers) {
                sleeper->result = -ESRCH;
                if (job->references == 1 || is_too_short(job->pid, sleeper))
                        continue;
                if (!knows_cgroup)
                        job->is_selected = sleeper_scope_has_cgroup(job->scope, job->pid, &job->cgroup_id);
                knows_cgroup = true;
                if (job->is_selected && !job->only_selects)
                        sleeper->result = read_sleeper(job, sleeper);
        }
        job->done_ns = clock_now_ns();
        job->is_done = true;
        sleeper_job_unref(job);
}

struct sleeper_job *sleeper_job_new(struct sleeper_scope *scope, uint32_t pid)
{
        struct sleeper_job *job = malloc(sizeof(*job));

        if (job)
                *job = (struct sleeper_job){ .job = { .run = run,
                                                      .key = (uintptr_t)run + pid % KEYS,
                                                      .priority = JOB_NORMAL,
                                                      .timeout_ns = TIMEOUT_NS },
                                             .references = 1,
                                             .scope = sleeper_scope_ref(scope),
                                             .pid = pid };
        return job;
}

void sleeper_job_unref(struct sleeper_job *job)
{
        if (!job || --job->references > 0)
                return;
        ARRAY_FOREACH(sleeper, &job->sleepers)
                free(sleeper->record);
        array_done(&job->sleepers);
        sleeper_scope_unref(job->scope);
        free(job);
}

void sleeper_job_start(struct sleeper_job *job)
{
        job->references++;
        job->is_done = false;
        pool_submit(job->scope->pool, &job->job, job->sleepers.count > 0 ? job->sleepers.items[0].due_ns : 0,
                    TIME_NEVER);
}

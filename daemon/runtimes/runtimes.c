#include "runtimes/process.h"
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

#define REQUESTS_MAX_BYTES (32 * MIB)
/* An address of a set of mappings may come again. */
#define PLAIN_FOR_NS NS_PER_S
/* Samples are held back for less than this. */
#define ENDED_KEEP_NS (2 * NS_PER_S)
/* After so long without a sample, a process makes room for another; and its failure is forgotten. */
#define IDLE_NS (10 * NS_PER_S)
#define LATELY_NS (5 * NS_PER_MINUTE)
#define START_PATIENCE_NS (5 * NS_PER_S)
#define FIRST_STEP_NS (15 * NS_PER_MS)

struct runtimes *runtimes_new(const struct runtimes_setup *setup)
{
        struct runtimes *runtimes = calloc(1, sizeof(*runtimes));
        if (!runtimes)
                return NULL;

        runtimes->setup = *setup;
        runtimes->job = (struct job){ .run = read_job_run, .key = (uintptr_t)runtimes, .priority = JOB_URGENT };
        runtimes->helper.setup = &runtimes->setup;
        pthread_mutex_init(&runtimes->lock, NULL);
        pthread_mutex_init(&runtimes->turn_lock, NULL);
        pthread_mutex_init(&runtimes->sleeper_lock, NULL);
        TAILQ_INIT(&runtimes->by_use);
        TAILQ_INIT(&runtimes->work);
        return runtimes;
}

/* Needs the lock, as does the next. */
static void add_work(struct runtime_process *process)
{
        if (!process->has_work)
                TAILQ_INSERT_TAIL(&process->runtimes->work, process, work_link);
        process->has_work = process->runtimes->has_new_work = true;
}

static void drop(struct runtime_process *process)
{
        struct runtimes *runtimes = process->runtimes;

        u64map_remove(&runtimes->by_serial, process->serial);
        if (u64map_get_pointer(&runtimes->newest, process->pid) == process)
                u64map_remove(&runtimes->newest, process->pid);
        TAILQ_REMOVE(&runtimes->by_use, process, use_link);
        process->is_dropped = true;
        add_work(process);
}

static void sweep(struct runtimes *runtimes, uint64_t now_ns)
{
        LOCK_SCOPE(&runtimes->lock);

        runtimes->swept_ns = now_ns;
        for (struct runtime_process *process = TAILQ_FIRST(&runtimes->by_use), *next; process; process = next) {
                next = TAILQ_NEXT(process, use_link);
                if (!runtimes->is_enabled ||
                    (process->ended_ns > 0 && now_ns >= process->ended_ns + ENDED_KEEP_NS) ||
                    (process->failure.problem != RUNTIME_PROBLEM_NONE && now_ns >= process->sampled_ns + LATELY_NS))
                        drop(process);
        }
}

void runtimes_advance(struct runtimes *runtimes, uint64_t now_ns)
{
        if (runtimes->by_serial.count > 0 &&
            (!runtimes->is_enabled || now_ns >= runtimes->swept_ns + ENDED_KEEP_NS))
                sweep(runtimes, now_ns);
        if (TAKE_STRUCT(runtimes->has_new_work))
                pool_submit(runtimes->setup.pool, &runtimes->job, 0, TIME_NEVER);
}

void runtimes_stop(struct runtimes *runtimes)
{
        if (!runtimes)
                return;
        runtimes_set_enabled(runtimes, false);
        runtimes_advance(runtimes, clock_now_ns());
}

void runtimes_free(struct runtimes *runtimes)
{
        if (!runtimes)
                return;
        frames_helper_done(&runtimes->helper);
        runtime_bpf_free(runtimes->bpf);
        if (runtimes->sleeper_program_fd > 0)
                close(runtimes->sleeper_program_fd);
        u64map_done(&runtimes->by_serial);
        u64map_done(&runtimes->newest);
        u64map_done(&runtimes->layout_owners);
        free(runtimes);
}

void runtimes_set_enabled(struct runtimes *runtimes, bool enabled)
{
        /* The job then ends the helper. */
        if (atomic_exchange(&runtimes->is_enabled, enabled) && !enabled)
                pool_submit(runtimes->setup.pool, &runtimes->job, 0, TIME_NEVER);
}

struct runtime_bpf *runtimes_bpf(struct runtimes *runtimes)
{
        struct runtime_bpf *bpf = NULL;

        if (!runtimes->is_enabled)
                return NULL;
        if (!runtimes->bpf && runtimes->bpf_error == 0) {
                runtimes->bpf_error = runtime_bpf_load(runtimes->setup.n_cpus, &bpf);
                runtimes->bpf = bpf;
                if (runtimes->bpf_error == -EOPNOTSUPP)
                        log_warning(0, "The kernel refuses the BPF program, so stacks get no frames of Python or "
                                       "JavaScript. With LIBBPF_LOG_LEVEL=warn, perfrecd says why.");
        }
        /* The events are new, and may meet processes that have not been sampled yet. */
        if (runtimes->bpf)
                binaries_note_runtime(runtimes->setup.binaries);
        return runtimes->bpf;
}

void runtimes_note_bpf_error(struct runtimes *runtimes, int code)
{
        if (runtimes->bpf)
                runtimes->bpf_error = code;
}

uint64_t runtimes_helpers_cpu_ns(const struct runtimes *runtimes)
{
        return runtimes->helper.cpu_ns;
}

uint64_t runtimes_steady_cpu_ns(const struct runtimes *runtimes)
{
        return runtimes->helper.steady_cpu_ns;
}

static void add_failure(struct runtimes_health *health, const struct runtime_failure *failure)
{
        if (health->n_failed < RUNTIME_FAILURES_MAX)
                health->failures[health->n_failed] = *failure;
        health->n_failed++;
}

void runtimes_health(struct runtimes *runtimes, struct runtimes_health *ret)
{
        const struct runtime_process *process;
        uint64_t now_ns = clock_now_ns();
        LOCK_SCOPE(&runtimes->lock);

        *ret = (struct runtimes_health){ 0 };
        if (!runtimes->is_enabled)
                return;

        ret->bpf_error = runtimes->bpf_error;
        ret->store_error = runtimes->helper.store_error;
        if (runtimes->refused_ns > 0 && now_ns < runtimes->refused_ns + LATELY_NS)
                add_failure(ret, &runtimes->refused);
        TAILQ_FOREACH(process, &runtimes->by_use, use_link) {
                struct runtime_failure failure = process->failure;

                if (failure.problem == RUNTIME_PROBLEM_NONE && process->needs_raw_frames && ret->bpf_error < 0) {
                        failure.problem = RUNTIME_PROBLEM_NO_BPF;
                        failure.code = ret->bpf_error;
                }
                if (process->ended_ns > 0 || now_ns >= process->sampled_ns + LATELY_NS)
                        continue;
                if (failure.problem == RUNTIME_PROBLEM_NONE)
                        ret->n_read[process->runtime]++;
                else if (failure.problem != RUNTIME_PROBLEM_NOT_STARTED ||
                         process->sampled_ns >= process->first_sample_ns + START_PATIENCE_NS)
                        add_failure(ret, &failure);
        }
}

/* Where the file's first page is. Its code may share a page of the file with another segment. */
static uint64_t load_address(const struct mapping *mapping)
{
        const struct segments *segments = &mapping->binary->segments;

        for (const struct segment *segment = segments->items; segment < segments->items + segments->count;
             segment++)
                if (segment->executable && mapping->file_offset - segment->file_offset < segment->n_bytes)
                        return mapping->start - (mapping->file_offset - segment->file_offset) -
                               segment->distance_bytes;
        return 0;
}

static bool starts_a_segment(const struct mapping *mapping)
{
        const struct segments *segments = &mapping->binary->segments;

        for (size_t i = 0; i < segments->count; i++)
                if (segments->items[i].file_offset == mapping->file_offset)
                        return true;
        return false;
}

/* Of several, the lowest, which is most often the program's own. But V8 maps its builtins a second time, from the
 * middle of the text. */
static bool find_runtime(const struct view *view, struct mapping *ret)
{
        *ret = (struct mapping){ 0 };
        for (struct mapping next = { 0 }; space_next(&view->user, next.end, &next);)
                if (binary_state(next.binary) == BINARY_IDENTIFIED && next.binary->runtime != RUNTIME_NONE &&
                    !mapping_is_data(&next) && load_address(&next) != 0 &&
                    (!ret->binary || (!starts_a_segment(ret) && starts_a_segment(&next))))
                        *ret = next;
        return ret->binary;
}

static struct runtime_process *add_process(struct runtimes *runtimes, const struct view *view,
                                           const struct mapping *mapping, uint64_t sample_ns, uint64_t now_ns)
{
        struct runtime_failure identity = { .pid = view->pid, .runtime = mapping->binary->runtime };
        LOCK_SCOPE(&runtimes->lock);

        text_copy(identity.name, sizeof(identity.name), view_leader_name(view));
        if (runtimes->by_serial.count >= RUNTIME_PROCESSES_MAX) {
                struct runtime_process *oldest = TAILQ_LAST(&runtimes->by_use, runtime_processes);

                if (oldest->ended_ns == 0 && now_ns < oldest->sampled_ns + IDLE_NS) {
                        identity.problem = RUNTIME_PROBLEM_TOO_MANY;
                        runtimes->refused = identity;
                        runtimes->refused_ns = now_ns;
                        return NULL;
                }
                drop(oldest);
        }

        _cleanup_free_ struct runtime_process *process = malloc(sizeof(*process));
        if (!process || u64map_put_pointer(&runtimes->by_serial, view->image_serial, process) < 0)
                return NULL;
        *process = (struct runtime_process){ .runtimes = runtimes,
                                             .serial = view->image_serial,
                                             .loaded_at = load_address(mapping),
                                             .first_sample_ns = sample_ns,
                                             .pid = view->pid,
                                             .runtime = identity.runtime,
                                             .tid = view->tid,
                                             .requests = STAILQ_HEAD_INITIALIZER(process->requests),
                                             .needs_stack = true,
                                             .failure = identity };

        /* A fork may be gone before it can be read. */
        const struct runtime_process *parent = u64map_get_pointer(&runtimes->newest, view_parent_pid(view));
        if (parent && parent->ended_ns == 0 && parent->needs_raw_frames && parent->runtime == process->runtime &&
            parent->loaded_at == process->loaded_at)
                process->parent_pid = parent->pid;

        /* After a loss of records, the same process has a new serial. */
        struct runtime_process *other = u64map_get_pointer(&runtimes->newest, view->pid);
        struct runtime_process *earlier = other && other->serial > process->serial ? process : other;
        if (earlier)
                earlier->ended_ns = earlier->ended_ns ?: now_ns;
        if (earlier != process)
                (void)u64map_put_pointer(&runtimes->newest, view->pid, process);
        TAILQ_INSERT_HEAD(&runtimes->by_use, process, use_link);
        add_work(process);
        return TAKE_PTR(process);
}

static struct runtime_process *look_at(struct runtimes *runtimes, const struct view *view, uint64_t sample_ns,
                                       uint64_t now_ns)
{
        struct plain_process *plain = &runtimes->plain[view->pid % PLAIN_PROCESS_SLOTS];
        struct mapping mapping;

        if (plain->serial == view->image_serial && plain->maps == view->user.maps && now_ns < plain->until_ns)
                return NULL;

        struct runtime_process *process =
                find_runtime(view, &mapping) ? add_process(runtimes, view, &mapping, sample_ns, now_ns) : NULL;
        if (process)
                binaries_note_runtime(runtimes->setup.binaries);
        else
                *plain = (struct plain_process){ view->image_serial, now_ns + PLAIN_FOR_NS, view->user.maps };
        return process;
}

struct runtime_process *runtimes_follow(struct runtimes *runtimes, const struct view *view, uint64_t sample_ns,
                                        uint64_t now_ns)
{
        /* A process that was attached to while the BPF program is being loaded would never get its layout. */
        if (!runtimes->is_enabled || (!runtimes->bpf && runtimes->bpf_error == 0))
                return NULL;

        struct runtime_process *process = u64map_get_pointer(&runtimes->by_serial, view->image_serial)
                                                  ?: look_at(runtimes, view, sample_ns, now_ns);
        if (!process)
                return NULL;

        LOCK_SCOPE(&runtimes->lock);
        process->sampled_ns = now_ns;
        process->tid = view->tid;
        TAILQ_REMOVE(&runtimes->by_use, process, use_link);
        TAILQ_INSERT_HEAD(&runtimes->by_use, process, use_link);
        if (now_ns < process->retry_ns)
                return NULL;
        if (process->retry_ns > 0)
                add_work(process);
        return process;
}

static struct chain_request *chain_request_new(struct runtimes *runtimes, const struct frames_sample *head,
                                               uint32_t stack_bytes)
{
        size_t n_bytes = frames_sample_bytes(head) - head->stack_bytes + stack_bytes;
        struct chain_request *request = runtimes->n_request_bytes + n_bytes <= REQUESTS_MAX_BYTES
                                                ? malloc(sizeof(*request) + n_bytes)
                                                : NULL;
        if (!request)
                return NULL;

        *request = (struct chain_request){ .runtimes = runtimes, .references = 2, .sample = (void *)(request + 1) };
        *request->sample = *head;
        request->sample->stack_bytes = stack_bytes;
        runtimes->n_request_bytes += n_bytes;
        return request;
}

struct chain_request *runtimes_read(struct runtime_process *process, const struct frames_sample *head,
                                    const struct unwind_frame *frames, const void *raw_frames, const void *stack)
{
        LOCK_SCOPE(&process->runtimes->lock);

        if (process->needs_raw_frames && head->raw_frames_bytes == 0)
                return NULL;

        struct chain_request *request =
                chain_request_new(process->runtimes, head, process->needs_stack ? head->stack_bytes : 0);
        if (!request)
                return NULL;

        struct frames_sample *sample = request->sample;
        memcpy(mempcpy(mempcpy(sample->frames, frames, sample->n_frames * sizeof(*frames)), raw_frames,
                       sample->raw_frames_bytes),
               stack, sample->stack_bytes);
        STAILQ_INSERT_TAIL(&process->requests, request, link);
        add_work(process);
        return request;
}

void chain_request_unref(struct chain_request *request)
{
        if (!request || --request->references > 0)
                return;
        request->runtimes->n_request_bytes -= frames_sample_bytes(request->sample);
        binary_unref(request->functions);
        free(request->chain);
        free(request);
}

void runtimes_witness(struct runtimes *runtimes, const struct perf_event_header *record, uint64_t now_ns)
{
        const struct record_task *task = (const void *)record;
        bool execs = record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC);

        /* It may be a runtime's, and a set of mappings can change in place. */
        if (record->type == PERF_RECORD_MMAP2)
                runtimes->plain[((const struct record_mmap2 *)record)->pid % PLAIN_PROCESS_SLOTS].until_ns = 0;
        if (!execs && (record->type != PERF_RECORD_EXIT || task->pid != task->tid))
                return;

        struct runtime_process *process = u64map_get_pointer(
                &runtimes->newest, execs ? ((const struct record_comm *)record)->pid : task->pid);
        if (process) {
                LOCK_SCOPE(&runtimes->lock);
                process->ended_ns = process->ended_ns ?: now_ns;
        }
}

/* Raw frames start only after a process's first sample has been merged, and names end with the process. A tick is
 * too long for either if it is a short one, so the steps grow with its age. */
uint64_t runtimes_due_ns(const struct runtimes *runtimes, uint64_t reached_ns)
{
        uint64_t noted_ns = runtimes->is_enabled ? binaries_runtime_noted_ns(runtimes->setup.binaries) : 0;

        if (noted_ns == 0)
                return TIME_NEVER;
        return MAX(reached_ns, noted_ns) + MAX(FIRST_STEP_NS, saturating_sub(reached_ns, noted_ns) / 3);
}

/* Takes the processes that have work in turns, so that none waits for more than one batch of each other. Nothing
 * that perfrecd-frames says is trusted. */
#include "binaries/mapped-file.h"
#include "proc/process-stat.h"
#include "runtimes/process.h"
#include <perfrec/file.h>
#include <perfrec/text.h>

#define BATCH_SAMPLES_MAX 128U
/* The pause after a failure doubles with each. A runtime that is starting is soon ready. */
#define PAUSE_STARTING_NS (10 * NS_PER_MS)
#define PAUSE_MIN_NS (2 * NS_PER_S)
#define PAUSE_MAX_NS (10 * NS_PER_MINUTE)
/* The merge hears of what is done at least so often. */
#define WAKE_EVERY_NS (50 * NS_PER_MS)

/* One process's turn. */
struct turn {
        struct runtime_process *process;
        struct chain_requests requests;
        uint32_t tid;
        bool is_dropped, is_paused, has_ended;
        uint64_t batch_ns;
};

static void finish_first(struct chain_requests *requests)
{
        struct chain_request *request = STAILQ_FIRST(requests);

        STAILQ_REMOVE_HEAD(requests, link);
        request->is_done = true;
        chain_request_unref(request);
}

static void finish_all(struct chain_requests *requests)
{
        while (!STAILQ_EMPTY(requests))
                finish_first(requests);
}

static void note_failure(struct runtime_process *process, enum runtime_problem problem, int code)
{
        uint64_t now_ns = clock_now_ns();
        bool is_starting = problem == RUNTIME_PROBLEM_NOT_STARTED;
        LOCK_SCOPE(&process->runtimes->lock);

        if (now_ns >= process->failed_ns + 2 * PAUSE_MAX_NS)
                process->pause_ns = 0;
        process->failed_ns = now_ns;
        process->pause_ns = MIN(MAX(2 * process->pause_ns, is_starting ? PAUSE_STARTING_NS : PAUSE_MIN_NS),
                                is_starting ? PAUSE_MIN_NS : PAUSE_MAX_NS);
        process->retry_ns = now_ns + process->pause_ns;
        process->failure.problem = problem;
        process->failure.code = code;
        if (code == -ESRCH)
                process->ended_ns = process->ended_ns ?: now_ns;
}

static int ask(struct turn *turn, struct frames_request request, int fd, struct frames_reply *ret)
{
        struct runtime_process *process = turn->process;

        request.process = process->serial;
        request.batch_ns = turn->batch_ns;
        request.batch_local_ns = clock_to_local_ns(turn->batch_ns);
        return frames_helper_ask(&process->runtimes->helper, &request, fd, ret);
}

static void note_helper_failure(struct runtime_process *process, int code)
{
        note_failure(process, code == -ETIMEDOUT ? RUNTIME_PROBLEM_STALLED : RUNTIME_PROBLEM_HELPER, code);
}

static void take_layout_away(struct runtime_process *process)
{
        struct runtimes *runtimes = process->runtimes;

        if (u64map_get(&runtimes->layout_owners, process->pid) == process->serial) {
                u64map_remove(&runtimes->layout_owners, process->pid);
                (void)runtime_bpf_set_layout(runtimes->bpf, process->pid, NULL);
        }
}

static int give_layout(struct runtime_process *process, struct process_layout layout)
{
        struct runtimes *runtimes = process->runtimes;

        layout.runtime = process->runtime;
        if (!runtimes->bpf || u64map_get(&runtimes->layout_owners, process->pid) > process->serial)
                return 0;
        return u64map_put(&runtimes->layout_owners, process->pid, process->serial)
                       ?: runtime_bpf_set_layout(runtimes->bpf, process->pid, &layout);
}

static void take_attachment(struct runtime_process *process, struct frames_reply *reply)
{
        LOCK_SCOPE(&process->runtimes->lock);

        reply->runtime_version[RUNTIME_VERSION_BYTES - 1] = '\0';
        text_copy(process->failure.version, sizeof(process->failure.version), reply->runtime_version);
        if (reply->status < 0)
                return;
        process->helper_serial = process->runtimes->helper.serial;
        process->needs_raw_frames = reply->has_layout;
        process->needs_stack = reply->needs_stack;
}

/* By now its pid may be that of a younger process, which no recording has selected. */
static int open_memory(const struct runtime_process *process, uint32_t pid, uint32_t tid)
{
        struct process_stat stat;

        int r = process_stat_read(AT_FDCWD, PATH_FORMAT("/proc/%u/stat", pid), &stat);
        if (r < 0)
                return r == -ENOENT ? -ESRCH : r;

        uint64_t sample_age_ns = saturating_sub(clock_now_ns(), process->first_sample_ns);
        return stat.start_boot_ns + sample_age_ns > clock_read_ns(CLOCK_BOOTTIME) ? -ESRCH
                                                                                  : process_memory_open(pid, tid);
}

static bool attach(struct turn *turn)
{
        struct runtime_process *process = turn->process;
        struct frames_reply reply = { 0 };

        uint32_t parent_pid = TAKE_STRUCT(process->parent_pid);
        _cleanup_close_ int fd = open_memory(process, process->pid, turn->tid);

        /* Its raw frames are from before any exec, and a reader checks their code against what it finds. */
        turn->has_ended = fd == -ESRCH;
        if (turn->has_ended && parent_pid > 0)
                fd = open_memory(process, parent_pid, parent_pid);
        if (fd < 0) {
                note_failure(process, RUNTIME_PROBLEM_UNREADABLE, fd);
                return false;
        }

        int r = frames_helper_start(&process->runtimes->helper)
                        ?: ask(turn,
                               (struct frames_request){ .kind = FRAMES_REQUEST_ATTACH,
                                                        .runtime = process->runtime,
                                                        .loaded_at = process->loaded_at },
                               fd, &reply);
        if (r < 0) {
                note_helper_failure(process, r);
                return false;
        }

        take_attachment(process, &reply);
        if (reply.status == -EAGAIN)
                note_failure(process, RUNTIME_PROBLEM_NOT_STARTED, reply.status);
        else if (reply.status == -ENOEXEC) /* another program has the pid by now */
                note_failure(process, RUNTIME_PROBLEM_UNREADABLE, -ESRCH);
        else if (reply.status == -EPROTONOSUPPORT)
                note_failure(process, RUNTIME_PROBLEM_UNKNOWN_VERSION, reply.status);
        else if (reply.status < 0)
                note_failure(process, RUNTIME_PROBLEM_UNREADABLE, reply.status);
        else if (reply.has_layout && !turn->has_ended && (r = give_layout(process, reply.layout)) < 0)
                note_failure(process, RUNTIME_PROBLEM_NO_BPF, r);
        return reply.status >= 0 && r >= 0;
}

static bool is_attached(const struct runtime_process *process)
{
        return process->helper_serial != 0 && process->helper_serial == process->runtimes->helper.serial;
}

static void detach(struct turn *turn)
{
        struct frames_reply reply;

        take_layout_away(turn->process);
        if (is_attached(turn->process) && turn->process->runtimes->is_enabled)
                (void)ask(turn, (struct frames_request){ .kind = FRAMES_REQUEST_DETACH }, -1, &reply);
        turn->process->helper_serial = 0;
}

static uint32_t share_samples(struct chain_requests *requests, struct frames_memory *memory)
{
        const struct chain_request *request;
        uint32_t count = 0;
        size_t offset = 0;

        STAILQ_FOREACH(request, requests, link) {
                size_t n_bytes = frames_sample_bytes(request->sample);

                if (count == BATCH_SAMPLES_MAX || n_bytes > sizeof(memory->samples) - offset)
                        break;
                memcpy(memory->samples + offset, request->sample, n_bytes);
                offset += n_bytes;
                count++;
        }
        return count;
}

/* A copy, since the helper could go on writing after the check. NULL if it is not a chain for the sample. */
static struct frames_chain *copy_chain(const uint8_t *shared, size_t room_bytes, uint32_t max_frames)
{
        if (room_bytes < frames_chain_bytes(max_frames))
                return NULL;

        uint32_t n_frames = *(const volatile uint32_t *)&((const struct frames_chain *)shared)->n_frames;
        _cleanup_free_ struct frames_chain *chain =
                n_frames <= max_frames ? malloc(frames_chain_bytes(n_frames)) : NULL;
        if (!chain)
                return NULL;

        memcpy(chain, shared, frames_chain_bytes(n_frames));
        chain->n_frames = n_frames;
        for (uint32_t i = 0; i < n_frames; i++)
                if (chain->frames[i] >= LANGUAGE_FRAMES_END && (i == 0 || chain->frames[i] != PERF_CONTEXT_USER))
                        return NULL;
        return TAKE_PTR(chain);
}

static int take_chains(struct turn *turn, uint32_t count)
{
        const struct frames_helper *helper = &turn->process->runtimes->helper;
        size_t offset = 0;

        for (uint32_t i = 0; i < count; i++) {
                struct chain_request *request = STAILQ_FIRST(&turn->requests);

                request->chain = copy_chain(helper->memory->chains + offset,
                                            sizeof(helper->memory->chains) - offset, request->sample->max_frames);
                if (!request->chain)
                        return -EPROTO;
                offset += frames_chain_bytes(request->chain->n_frames);
                request->functions = binary_ref(function_store_binary(helper->functions, turn->process->runtime));
                finish_first(&turn->requests);
        }
        return 0;
}

static bool read_batch(struct turn *turn)
{
        struct frames_helper *helper = &turn->process->runtimes->helper;
        uint32_t count = share_samples(&turn->requests, helper->memory);
        struct frames_reply reply = { 0 };

        uint64_t before_ns = helper->cpu_ns;
        int r = ask(turn, (struct frames_request){ .kind = FRAMES_REQUEST_READ, .n_samples = count }, -1, &reply)
                        ?: reply.status;
        if (r >= 0 && (reply.n_samples == 0 || reply.n_samples > count))
                r = -EPROTO;
        if (r >= 0) {
                if (!function_store_update(helper->functions, reply.n_functions, reply.table_bytes))
                        helper->steady_cpu_ns += helper->cpu_ns - before_ns;
                r = take_chains(turn, reply.n_samples);
        }
        if (r < 0)
                note_helper_failure(turn->process, r);
        /* The next one starts with an empty table. */
        if (r < 0 || reply.is_table_full)
                frames_helper_end(helper);
        return r >= 0;
}

static bool begin_turn(struct runtimes *runtimes, struct turn *turn)
{
        LOCK_SCOPE(&runtimes->lock);

        struct runtime_process *process = TAILQ_FIRST(&runtimes->work);
        if (!process)
                return false;

        TAILQ_REMOVE(&runtimes->work, process, work_link);
        process->has_work = false;
        *turn = (struct turn){ .process = process,
                               .requests = STAILQ_HEAD_INITIALIZER(turn->requests),
                               .tid = process->tid,
                               .is_dropped = process->is_dropped,
                               .batch_ns = clock_now_ns() };
        turn->is_paused = turn->batch_ns < process->retry_ns;
        STAILQ_CONCAT(&turn->requests, &process->requests);
        return true;
}

/* What is left waits for the next turn. */
static void end_good_turn(struct turn *turn)
{
        struct runtime_process *process = turn->process;
        LOCK_SCOPE(&process->runtimes->lock);

        process->failure.problem = RUNTIME_PROBLEM_NONE;
        process->retry_ns = 0;
        if (turn->has_ended)
                process->ended_ns = process->ended_ns ?: turn->batch_ns;
        if (STAILQ_EMPTY(&turn->requests))
                return;

        STAILQ_CONCAT(&turn->requests, &process->requests);
        STAILQ_CONCAT(&process->requests, &turn->requests);
        if (process->has_work)
                TAILQ_REMOVE(&process->runtimes->work, process, work_link);
        TAILQ_INSERT_TAIL(&process->runtimes->work, process, work_link);
        process->has_work = true;
}

static void take_turn(struct turn *turn)
{
        struct runtime_process *process = turn->process;
        LOCK_SCOPE(&process->runtimes->turn_lock);

        /* Their samples have gone on without them. */
        while (!STAILQ_EMPTY(&turn->requests) && STAILQ_FIRST(&turn->requests)->references == 1)
                finish_first(&turn->requests);

        frames_helper_check(&process->runtimes->helper);
        if (!turn->is_dropped && !turn->is_paused && process->runtimes->is_enabled &&
            (is_attached(process) || attach(turn)) && (STAILQ_EMPTY(&turn->requests) || read_batch(turn))) {
                end_good_turn(turn);
                return;
        }

        finish_all(&turn->requests);
        if (turn->is_dropped || is_attached(process))
                detach(turn);
        if (turn->is_dropped)
                free(process);
}

void read_job_run(struct job *job)
{
        struct runtimes *runtimes = JOB_OWNER(job, struct runtimes, job);
        uint64_t woken_ns = clock_now_ns();
        bool has_news = false;

        for (struct turn turn; begin_turn(runtimes, &turn);) {
                if (has_news && turn.batch_ns >= woken_ns + WAKE_EVERY_NS) {
                        woken_ns = turn.batch_ns;
                        runtimes->setup.wake(runtimes->setup.context);
                }
                has_news = has_news || !STAILQ_EMPTY(&turn.requests);
                take_turn(&turn);
        }
        if (has_news)
                runtimes->setup.wake(runtimes->setup.context);

        LOCK_SCOPE(&runtimes->turn_lock);
        if (!runtimes->is_enabled)
                frames_helper_end(&runtimes->helper);
}

/* It is not freed before the turn ends. */
static struct runtime_process *find_readable(struct runtimes *runtimes, uint32_t pid, uint64_t now_ns)
{
        struct runtime_process *process;
        LOCK_SCOPE(&runtimes->lock);

        TAILQ_FOREACH(process, &runtimes->by_use, use_link)
                if (process->pid == pid && process->ended_ns == 0)
                        return now_ns >= process->retry_ns ? process : NULL;
        return NULL;
}

uint32_t read_raw_frames(struct runtimes *runtimes, uint32_t pid, uint32_t tid, const struct user_thread *thread,
                         void *ret, size_t room_bytes)
{
        LOCK_SCOPE(&runtimes->turn_lock);
        struct turn turn = { .tid = tid, .batch_ns = clock_now_ns() };
        struct runtime_process *process = turn.process = find_readable(runtimes, pid, turn.batch_ns);
        struct frames_reply reply = { 0 };

        if (!process || !runtimes->is_enabled)
                return 0;
        frames_helper_check(&runtimes->helper);
        if (!(is_attached(process) || attach(&turn)) || !process->needs_raw_frames)
                return 0;

        int r = ask(&turn,
                    (struct frames_request){
                            .kind = FRAMES_REQUEST_COPY, .runtime = process->runtime, .thread = *thread },
                    -1, &reply)
                        ?: reply.status;
        if (r < 0)
                note_helper_failure(process, r);
        if (r < 0 || reply.raw_frames_bytes % 8 != 0 ||
            reply.raw_frames_bytes > MIN(room_bytes, RAW_FRAMES_RECORD_MAX_BYTES))
                return 0;
        memcpy(ret, runtimes->helper.memory->chains, reply.raw_frames_bytes);
        return reply.raw_frames_bytes;
}

#include "stream/pipeline.h"
#include "runtimes/runtimes.h"
#include "stream/intake.h"
#include "vitals/filter.h"

/* So many scans of everything may come ahead of their interval. */
#define RESCANS_AHEAD 2U
/* No answer can come while the daemon is stopped, so for a moment afterwards every wait is this much longer. */
#define STOP_ALLOWANCE_NS (3 * NS_PER_S)

struct pipeline {
        struct pipeline_client client;
        struct task_table *tasks;
        struct wait_context waits;
        uint64_t time_ns; /* of the last record, cut or command; nothing may come before it any more */
        uint64_t cut_ns;  /* no intake cuts earlier */
        struct clock_pair clock;
        uint64_t n_other_records;
        bool owes_rescan;
        uint64_t next_rescan_ns;
        struct u64map modules; /* a hash of each one's name, place and build-id */
        bool knows_modules;
        struct idle_ranges idle_ranges;
        struct intake intakes[PIPELINE_RECORDINGS_MAX]; /* as many as there are wait queues */
};

#define INTAKE_FOREACH(intake, pipeline)                                                                           \
        for (struct intake *intake = (pipeline)->intakes;                                                          \
             intake < (pipeline)->intakes + (pipeline)->waits.n_queues; intake++)
#define RUNNING_INTAKE_FOREACH(intake, pipeline)                                                                   \
        INTAKE_FOREACH(intake, pipeline)                                                                           \
                if ((intake)->plan)

struct pipeline *pipeline_new(const struct pipeline_client *client, uint64_t trusted_from_ns)
{
        _cleanup_free_ struct pipeline *pipeline = calloc(1, sizeof(*pipeline));
        if (!pipeline)
                return NULL;

        pipeline->client = *client;
        pipeline->waits = (struct wait_context){ .ids = client->ids, .unwinder = client->unwinder };
        pipeline->cut_ns = TIME_NEVER;
        pipeline->tasks = task_table_new(&pipeline->client.snapshots, trusted_from_ns);
        if (pipeline->tasks && client->asks_for_cgroups)
                task_table_ask_for_cgroups(pipeline->tasks);
        return pipeline->tasks ? TAKE_PTR(pipeline) : NULL;
}

void pipeline_free(struct pipeline *pipeline)
{
        if (!pipeline)
                return;
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                intake_end(intake, pipeline->time_ns);
        INTAKE_FOREACH(intake, pipeline)
                wait_queue_flush(&intake->wait_queue);
        task_table_free(pipeline->tasks);
        u64map_done(&pipeline->modules);
        array_done(&pipeline->idle_ranges);
        free(pipeline);
}

void pipeline_set_clock(struct pipeline *pipeline, struct clock_pair clock)
{
        pipeline->clock = clock;
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                intake_force_cut(intake, pipeline->time_ns);
}

void pipeline_set_now(struct pipeline *pipeline, uint64_t now_ns, uint64_t continued_ns)
{
        bool was_stopped = continued_ns > 0 && now_ns < continued_ns + HELD_MIN_NS;

        pipeline->waits.now_ns = now_ns;
        pipeline->waits.expired_ns = saturating_sub(now_ns, was_stopped ? STOP_ALLOWANCE_NS : 0);
        if (pipeline->client.unwinder.tables)
                unwind_tables_collect(pipeline->client.unwinder.tables, now_ns);
        task_table_set_now(pipeline->tasks, now_ns);
}

uint64_t pipeline_deadline_ns(struct pipeline *pipeline)
{
        uint64_t deadline_ns = TIME_NEVER;

        INTAKE_FOREACH(intake, pipeline) {
                const struct wait_queue *queue = &intake->wait_queue;

                deadline_ns = MIN(deadline_ns, MIN(intake->flush_due_ns, wait_queue_deadline_ns(queue)));
                deadline_ns = MIN(deadline_ns, queue->retry_ns ?: TIME_NEVER);
        }
        return deadline_ns;
}

bool pipeline_awaits_sleepers(struct pipeline *pipeline)
{
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                if (sleepers_are_awaited(intake))
                        return true;
        return false;
}

static inline struct intake *find_intake(struct pipeline *pipeline, uint32_t recording)
{
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                if (intake->recording == recording)
                        return intake;
        return NULL;
}

static void cut_until(struct pipeline *pipeline, uint64_t time_ns)
{
        pipeline->cut_ns = TIME_NEVER;
        RUNNING_INTAKE_FOREACH(intake, pipeline) {
                while (intake->cut_ns <= time_ns) {
                        pipeline->time_ns = MAX(pipeline->time_ns, intake->cut_ns);
                        intake_cut(intake, intake->cut_ns);
                }
                pipeline->cut_ns = MIN(pipeline->cut_ns, intake->cut_ns);
        }
}

/* Returns the time that something stamped so is to have. */
static inline uint64_t move_to(struct pipeline *pipeline, uint64_t time_ns)
{
        if (time_ns >= pipeline->cut_ns)
                cut_until(pipeline, time_ns);
        pipeline->time_ns = MAX(pipeline->time_ns, time_ns);
        return pipeline->time_ns;
}

static void count(struct pipeline *pipeline, const struct ring *ring, enum account account, uint64_t n)
{
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                if (ring->recording == SIDE_BAND || ring->recording == intake->recording)
                        intake_count(intake, ring->cpu,
                                     ring->recording == SIDE_BAND ? ACCOUNT_SIDE_BAND_LOST : account, n,
                                     pipeline->time_ns);
}

/* LOST records and the events' counters tell of the same losses, and either may be ahead. */
static void raise_lost(struct pipeline *pipeline, struct ring *ring, uint64_t n_lost_so_far)
{
        count(pipeline, ring, ACCOUNT_LOST_IN_KERNEL, saturating_sub(n_lost_so_far, ring->lost_counted));
        ring->lost_counted = MAX(ring->lost_counted, n_lost_so_far);
}

static void lose_side_band(struct pipeline *pipeline, uint64_t until_ns)
{
        task_table_lose(pipeline->tasks, until_ns);
        pipeline->owes_rescan = true;
}

/* Processes that are sampled are read at each tick. A scan of everything costs far more, so after the first few it
 * waits for its interval. */
static void repair_losses(struct pipeline *pipeline, uint64_t time_ns)
{
        task_table_ask_for_doubted(pipeline->tasks);
        if (!pipeline->owes_rescan || time_ns < pipeline->next_rescan_ns)
                return;

        pipeline->owes_rescan = false;
        pipeline->next_rescan_ns =
                MAX(pipeline->next_rescan_ns, saturating_sub(time_ns, RESCANS_AHEAD * RESCAN_INTERVAL_NS)) +
                RESCAN_INTERVAL_NS;
        pipeline->client.request_rescan(pipeline->client.snapshots.context);
}

static void take_shortfall(struct pipeline *pipeline, struct ring *ring, const struct record_shortfall *shortfall)
{
        count(pipeline, ring, ACCOUNT_DROPPED_QUEUE, shortfall->n_dropped);
        count(pipeline, ring, ACCOUNT_LOST_IN_KERNEL, shortfall->n_lost_by_pmu);
        count(pipeline, ring, ACCOUNT_THROTTLED, shortfall->n_throttled);
        raise_lost(pipeline, ring, ring->lost_by_records += shortfall->n_lost);
        if (shortfall->gap_until_ns == 0)
                return;

        struct intake *intake = find_intake(pipeline, ring->recording);
        if (ring->recording == SIDE_BAND)
                lose_side_band(pipeline, shortfall->gap_until_ns);
        else if (intake)
                intake_lose_switches(intake, pipeline->time_ns, shortfall->gap_until_ns);
}

static void take_side_band(struct pipeline *pipeline, const struct ring *ring, struct perf_event_header *record)
{
        if (record_trailer(record)->id != ring->id) {
                RUNNING_INTAKE_FOREACH(intake, pipeline)
                        intake_witness(intake, record);
                return;
        }

        if (pipeline->client.jit)
                jit_witness(pipeline->client.jit, record, pipeline->time_ns);
        if (pipeline->client.unwinder.runtimes)
                runtimes_witness(pipeline->client.unwinder.runtimes, record, pipeline->waits.now_ns);

        /* A limit concerns one entry, and no scan would lift it. */
        int r = task_table_apply(pipeline->tasks, record, pipeline->time_ns, batch_record_binary(record));
        if (r < 0 && r != -ENOSPC)
                lose_side_band(pipeline, pipeline->time_ns);

        RUNNING_INTAKE_FOREACH(intake, pipeline) {
                intake_side_band(intake, record);
                pipeline->cut_ns = MIN(pipeline->cut_ns, intake->cut_ns);
        }
}

/* For a CPU that idles, the manager's next tick is soon enough. */
static void take_throttle(struct pipeline *pipeline, struct intake *intake, struct ring *ring,
                          struct perf_event_header *record)
{
        bool has_work = intake_throttle(intake, record);

        if (record->type != PERF_RECORD_THROTTLE || record_trailer(record)->pid != 0)
                return;
        ring->was_throttled = true;
        if (has_work)
                pipeline->client.notify(pipeline->client.snapshots.context);
}

static void take_other_record(struct pipeline *pipeline, struct ring *ring, struct perf_event_header *record)
{
        struct intake *intake = find_intake(pipeline, ring->recording);

        record_trailer(record)->time_ns = move_to(pipeline, record_trailer(record)->time_ns);
        switch (record->type) {
        case RECORD_SHORTFALL:
                take_shortfall(pipeline, ring, (const void *)record);
                break;
        case PERF_RECORD_LOST:
                raise_lost(pipeline, ring, ring->lost_by_records += ((const struct record_lost *)record)->count);
                break;
        case PERF_RECORD_LOST_SAMPLES: /* by the PMU, before any ring */
                count(pipeline, ring, ACCOUNT_LOST_IN_KERNEL, ((const struct record_lost_samples *)record)->count);
                break;
        case PERF_RECORD_THROTTLE:
        case PERF_RECORD_UNTHROTTLE:
                if (intake)
                        take_throttle(pipeline, intake, ring, record);
                break;
        case PERF_RECORD_SWITCH_CPU_WIDE:
                if (intake)
                        intake_switch(intake, record);
                break;
        case PERF_RECORD_FORK:
        case PERF_RECORD_EXIT:
        case PERF_RECORD_COMM:
        case PERF_RECORD_MMAP2:
        case PERF_RECORD_KSYMBOL:
        case PERF_RECORD_CGROUP:
                take_side_band(pipeline, ring, record);
                break;
        default:
                break;
        }
}

void pipeline_records(void *context, const struct pick *picks, size_t n_picks)
{
        struct pipeline *pipeline = context;
        struct intake *intake = NULL;

        for (const struct pick *pick = picks; pick < picks + n_picks; pick++) {
                if (pick->record->type != PERF_RECORD_SAMPLE) {
                        pipeline->n_other_records++;
                        take_other_record(pipeline, pick->ring, pick->record);
                        continue;
                }

                uint64_t time_ns = move_to(pipeline, ((const struct sample_head *)pick->record)->time_ns);
                if (pipeline->client.sampled)
                        sampled_pids_note(pipeline->client.sampled,
                                          ((const struct sample_head *)pick->record)->pid);
                if (!intake || intake->recording != pick->ring->recording)
                        intake = find_intake(pipeline, pick->ring->recording);
                if (intake) {
                        intake_sample(intake, pick->record, time_ns);
                        pipeline->cut_ns = MIN(pipeline->cut_ns, intake->cut_ns);
                }
        }
}

uint64_t pipeline_n_other_records(const struct pipeline *pipeline)
{
        return pipeline->n_other_records;
}

uint64_t pipeline_next_cut_ns(const struct pipeline *pipeline)
{
        return pipeline->cut_ns;
}

static void take_vitals(struct pipeline *pipeline, const struct vital_news *news)
{
        RUNNING_INTAKE_FOREACH(intake, pipeline) {
                const struct plan *plan = intake->plan;
                struct item item = { .kind = ITEM_VITALS, .sample.time_ns = pipeline->time_ns };

                item.news =
                        plan->vital_filter ? vital_filter_apply(plan->vital_filter, &plan->members, news) : NULL;
                if (item.news)
                        wait_queue_push(&intake->wait_queue, &item);
        }
}

static uint64_t module_key(const struct mapping *mapping)
{
        const struct binary *binary = mapping->binary;

        return hash_bytes(hash_text(mapping->start, binary->path), &binary->id, sizeof(binary->id));
}

/* Says whether they differ from those of the last snapshot of the kernel. */
static bool update_modules(struct pipeline *pipeline, const struct snapshot *snapshot)
{
        _cleanup_(u64map_done) struct u64map before = TAKE_STRUCT(pipeline->modules);
        size_t n_before = before.count;
        bool knew_modules = pipeline->knows_modules;

        pipeline->knows_modules = true;
        ARRAY_FOREACH(mapping, &snapshot->mappings)
                if (mapping->binary->kind == BINARY_MODULE) {
                        uint64_t key = module_key(mapping);
                        (void)u64map_put(&pipeline->modules, key, true);
                        u64map_remove(&before, key);
                }
        return knew_modules && (before.count > 0 || pipeline->modules.count != n_before);
}

static void take_snapshot(struct pipeline *pipeline, struct snapshot *snapshot)
{
        /* What did not fit stays unknown, and is asked for again. */
        (void)task_table_apply_snapshot(pipeline->tasks, snapshot);
        if (pipeline->idle_ranges.count == 0 && snapshot->idle_ranges.count > 0)
                pipeline->idle_ranges = TAKE_STRUCT(snapshot->idle_ranges);

        /* A file has no way to say that a module is gone, and perf takes no symbols from kallsyms for one that
         * comes. */
        bool cut = snapshot->kind == SNAPSHOT_KERNEL && update_modules(pipeline, snapshot);
        RUNNING_INTAKE_FOREACH(intake, pipeline) {
                if (cut)
                        intake_force_cut(intake, pipeline->time_ns);
                if (snapshot->kind == SNAPSHOT_PROCESS)
                        intake_process_found(intake, snapshot->pid, pipeline->time_ns);
        }
}

static struct intake *add_intake(struct pipeline *pipeline, const struct command *command)
{
        struct intake *intake = &pipeline->intakes[pipeline->waits.n_queues++];

        *intake = (struct intake){
                .recording = command->recording,
                .recorder = command->recorder,
                .tasks = pipeline->tasks,
                .wait_queue = { .context = &pipeline->waits, .recorder = command->recorder },
                .flush_due_ns = TIME_NEVER,
                .clock = &pipeline->clock,
                .idle_ranges = &pipeline->idle_ranges,
        };
        if (pipeline->client.jit)
                recorder_set_jit(intake->recorder, jit_sink_client(pipeline->client.jit));
        return intake;
}

void pipeline_command(struct pipeline *pipeline, struct command *command)
{
        if (command->kind == COMMAND_GAP) {
                lose_side_band(pipeline, command->time_ns);
                return;
        }

        uint64_t time_ns = move_to(pipeline, command->time_ns);
        struct intake *intake = find_intake(pipeline, command->recording);

        if (command->kind == COMMAND_PLAN)
                intake_set_plan(intake ? intake : add_intake(pipeline, command), TAKE_PTR(command->plan), time_ns);
        else if (command->kind == COMMAND_CUT && intake)
                (command->forced ? intake_force_cut : intake_cut)(intake, time_ns);
        else if (command->kind == COMMAND_FLUSH && intake)
                intake_flush(intake, time_ns);
        else if ((command->kind == COMMAND_PAUSE || command->kind == COMMAND_RESUME) && intake)
                intake_set_paused(intake, command->kind == COMMAND_PAUSE, time_ns);
        else if (command->kind == COMMAND_END && intake)
                intake_end(intake, time_ns);
        else if (command->kind == COMMAND_LOST)
                raise_lost(pipeline, command->ring, command->n_lost);
        else if (command->kind == COMMAND_SNAPSHOT)
                take_snapshot(pipeline, command->snapshot);
        else if (command->kind == COMMAND_VITALS)
                take_vitals(pipeline, command->news);
        else if (command->kind == COMMAND_CLOCK)
                pipeline_set_clock(pipeline, command->clock);
        cut_until(pipeline, time_ns);
}

static void hand_back_ended(struct pipeline *pipeline)
{
        for (size_t i = pipeline->waits.n_queues; i-- > 0;) {
                struct recorder *recorder = pipeline->intakes[i].recorder;
                if (!recorder_has_ended(recorder))
                        continue;
                pipeline->intakes[i] = pipeline->intakes[--pipeline->waits.n_queues];
                recorder_hand_back(recorder);
                pipeline->client.notify(pipeline->client.snapshots.context);
        }
}

/* What a flush finds held back cannot wait for the next tick. It is written once all of it has been released, or
 * when the oldest of it is due. */
static void release(struct pipeline *pipeline, struct intake *intake, bool flush)
{
        wait_queue_release(&intake->wait_queue);

        uint64_t deadline_ns = wait_queue_deadline_ns(&intake->wait_queue);
        if (!flush && (intake->flush_due_ns == TIME_NEVER ||
                       (deadline_ns != TIME_NEVER && pipeline->waits.now_ns < intake->flush_due_ns)))
                return;

        intake->flush_due_ns = deadline_ns;
        recorder_flush(intake->recorder);
        if (intake->plan && recorder_wants_cut(intake->recorder)) {
                intake_cut(intake, pipeline->time_ns);
                pipeline->cut_ns = MIN(pipeline->cut_ns, intake->cut_ns);
        }
}

void pipeline_advance(struct pipeline *pipeline, uint64_t time_ns, bool flush)
{
        cut_until(pipeline, time_ns);
        if (flush)
                repair_losses(pipeline, time_ns);
        RUNNING_INTAKE_FOREACH(intake, pipeline) {
                if (intake_has_sleeps(intake))
                        intake_advance_sleeps(intake, move_to(pipeline, time_ns));
                if (flush)
                        sleepers_tick(intake);
        }
        INTAKE_FOREACH(intake, pipeline)
                release(pipeline, intake, flush);
        if (pipeline->client.jit)
                jit_advance(pipeline->client.jit, time_ns);
        if (pipeline->client.unwinder.runtimes)
                runtimes_advance(pipeline->client.unwinder.runtimes, pipeline->waits.now_ns);
        hand_back_ended(pipeline);
        task_table_expire(pipeline->tasks, time_ns);
}

#include "stream/pipeline.h"
#include "stream/intake.h"
#include "stream/modules.h"

struct pipeline {
        struct pipeline_client client;
        struct task_table *tasks;
        struct jit_follower *jit; /* may be NULL */
        struct annotate annotate;
        uint64_t time_ns; /* of the last record, cut or command; nothing may come before it any more */
        uint64_t cut_ns;  /* no intake cuts earlier */
        struct clock_pair clock;
        bool was_waiting;
        struct precedents precedents;
        struct modules modules;
        struct idle_ranges idle_ranges;
        size_t n_intakes;
        struct intake intakes[PIPELINE_RECORDINGS_MAX];
};

#define RUNNING_INTAKE_FOREACH(intake, pipeline)                                                                   \
        for (struct intake *intake = (pipeline)->intakes; intake < (pipeline)->intakes + (pipeline)->n_intakes;    \
             intake++)                                                                                             \
                if ((intake)->plan)

struct pipeline *pipeline_new(const struct pipeline_client *client, uint64_t trusted_from_ns)
{
        _cleanup_free_ struct pipeline *pipeline = calloc(1, sizeof(*pipeline));
        if (!pipeline)
                return NULL;

        pipeline->client = *client;
        pipeline->annotate.deliver = recorder_deliver;
        pipeline->cut_ns = TIME_NEVER;
        pipeline->tasks = task_table_new(&pipeline->client.snapshots, trusted_from_ns);
        return pipeline->tasks ? TAKE_PTR(pipeline) : NULL;
}

void pipeline_free(struct pipeline *pipeline)
{
        if (!pipeline)
                return;
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                intake_end(intake, pipeline->time_ns);
        annotate_flush(&pipeline->annotate);
        task_table_free(pipeline->tasks);
        precedents_done(&pipeline->precedents);
        modules_done(&pipeline->modules);
        array_done(&pipeline->idle_ranges);
        free(pipeline);
}

void pipeline_set_jit(struct pipeline *pipeline, struct jit_follower *jit)
{
        pipeline->jit = jit;
}

void pipeline_set_unwinder(struct pipeline *pipeline, struct unwinder *unwinder)
{
        pipeline->annotate.unwinder = unwinder;
        pipeline->annotate.count_stack = recorder_count_stack;
}

void pipeline_set_clock(struct pipeline *pipeline, struct clock_pair clock)
{
        pipeline->clock = clock;
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                intake_force_cut(intake, pipeline->time_ns);
}

void pipeline_ask_for_cgroups(struct pipeline *pipeline)
{
        task_table_ask_for_cgroups(pipeline->tasks);
}

void pipeline_set_now(struct pipeline *pipeline, uint64_t now_ns)
{
        pipeline->annotate.now_ns = now_ns;
        task_table_set_now(pipeline->tasks, now_ns);
}

bool pipeline_is_waiting(const struct pipeline *pipeline)
{
        return annotate_is_waiting(&pipeline->annotate);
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

static void count(struct pipeline *pipeline, const struct tap *tap, enum account account, uint64_t n)
{
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                if (tap->recording == SIDE_BAND || tap->recording == intake->recording)
                        intake_count(intake, tap->cpu,
                                     tap->recording == SIDE_BAND ? ACCOUNT_SIDE_BAND_LOST : account, n,
                                     pipeline->time_ns);
}

/* LOST records and the events' counters tell of the same losses, and either may be ahead. */
static void raise_lost(struct pipeline *pipeline, struct tap *tap, uint64_t n_lost_so_far)
{
        count(pipeline, tap, ACCOUNT_LOST_IN_KERNEL, saturating_sub(n_lost_so_far, tap->lost_counted));
        tap->lost_counted = MAX(tap->lost_counted, n_lost_so_far);
}

static void lose_side_band(struct pipeline *pipeline, uint64_t until_ns)
{
        task_table_lose(pipeline->tasks, until_ns);
        pipeline->client.request_rescan(pipeline->client.snapshots.context);
}

static void take_shortfall(struct pipeline *pipeline, struct tap *tap, const struct record_shortfall *shortfall)
{
        count(pipeline, tap, ACCOUNT_DROPPED_QUEUE, shortfall->n_dropped);
        count(pipeline, tap, ACCOUNT_LOST_IN_KERNEL, shortfall->n_lost_by_pmu);
        count(pipeline, tap, ACCOUNT_THROTTLED, shortfall->n_throttled);
        raise_lost(pipeline, tap, tap->lost_by_records += shortfall->n_lost);
        if (shortfall->gap_until_ns == 0)
                return;

        struct intake *intake = find_intake(pipeline, tap->recording);
        if (tap->recording == SIDE_BAND)
                lose_side_band(pipeline, shortfall->gap_until_ns);
        else if (intake)
                intake_lose_switches(intake, pipeline->time_ns, shortfall->gap_until_ns);
}

static void take_side_band(struct pipeline *pipeline, const struct tap *tap, struct perf_event_header *record)
{
        if (record_trailer(record)->id != tap->id) {
                RUNNING_INTAKE_FOREACH(intake, pipeline)
                        intake_witness(intake, record);
                return;
        }

        if (pipeline->jit)
                jit_follower_witness(pipeline->jit, record, pipeline->time_ns);

        /* Without memory the table has already noted a loss. A limit concerns one entry, and no scan would lift it.
         */
        int r = task_table_apply(pipeline->tasks, record, pipeline->time_ns, batch_record_binary(record));
        if (r == -ENOMEM)
                pipeline->client.request_rescan(pipeline->client.snapshots.context);
        else if (r < 0 && r != -ENOSPC)
                lose_side_band(pipeline, pipeline->time_ns);

        RUNNING_INTAKE_FOREACH(intake, pipeline) {
                intake_side_band(intake, record);
                pipeline->cut_ns = MIN(pipeline->cut_ns, intake->cut_ns);
        }
}

/* For a CPU that idles, the manager's next tick is soon enough. */
static void take_throttle(struct pipeline *pipeline, struct intake *intake, struct tap *tap,
                          struct perf_event_header *record)
{
        bool has_work = intake_throttle(intake, record);

        if (record->type != PERF_RECORD_THROTTLE || record_trailer(record)->pid != 0)
                return;
        tap->was_throttled = true;
        if (has_work)
                pipeline->client.notify(pipeline->client.snapshots.context);
}

/* This and the next stay out of line, so that following a precedent saves no registers for them. */
__attribute__((noinline)) static void take_other_record(struct pipeline *pipeline, struct tap *tap,
                                                        struct perf_event_header *record)
{
        struct intake *intake = find_intake(pipeline, tap->recording);

        precedents_void(&pipeline->precedents);

        record_trailer(record)->time_ns = move_to(pipeline, record_trailer(record)->time_ns);
        switch (record->type) {
        case RECORD_SHORTFALL:
                take_shortfall(pipeline, tap, (const void *)record);
                break;
        case PERF_RECORD_LOST:
                raise_lost(pipeline, tap, tap->lost_by_records += ((const struct record_lost *)record)->count);
                break;
        case PERF_RECORD_LOST_SAMPLES: /* by the PMU, before any ring */
                count(pipeline, tap, ACCOUNT_LOST_IN_KERNEL, ((const struct record_lost_samples *)record)->count);
                break;
        case PERF_RECORD_THROTTLE:
        case PERF_RECORD_UNTHROTTLE:
                if (intake)
                        take_throttle(pipeline, intake, tap, record);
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
                take_side_band(pipeline, tap, record);
                break;
        default:
                break;
        }
}

__attribute__((noinline)) static void take_sample(struct pipeline *pipeline, const struct tap *tap,
                                                  struct perf_event_header *record)
{
        uint64_t time_ns = move_to(pipeline, ((const struct sample_head *)record)->time_ns);
        struct intake *intake = find_intake(pipeline, tap->recording);

        if (intake) {
                intake_sample(intake, record, time_ns);
                pipeline->cut_ns = MIN(pipeline->cut_ns, intake->cut_ns);
        }
}

static inline bool follow_precedent(struct pipeline *pipeline, const struct tap *tap,
                                    const struct sample_head *head)
{
        const struct precedent *precedent = precedents_find(&pipeline->precedents, tap->recording, head);

        if (!precedent || head->time_ns < pipeline->time_ns || head->time_ns >= pipeline->cut_ns)
                return false;
        pipeline->time_ns = head->time_ns;
        return recorder_repeat(precedent->recorder, &precedent->mold, head);
}

void pipeline_record(void *context, struct tap *tap, struct perf_event_header *record)
{
        if (record->type != PERF_RECORD_SAMPLE)
                take_other_record(context, tap, record);
        else if (!follow_precedent(context, tap, (const void *)record))
                take_sample(context, tap, record);
}

static void take_snapshot(struct pipeline *pipeline, struct snapshot *snapshot)
{
        /* What did not fit stays unknown, and is asked for again. */
        (void)task_table_apply_snapshot(pipeline->tasks, snapshot);
        if (pipeline->idle_ranges.count == 0 && snapshot->idle_ranges.count > 0)
                pipeline->idle_ranges = TAKE_STRUCT(snapshot->idle_ranges);

        /* A file has no way to say that a module is gone, and perf takes no symbols from kallsyms for one that
         * comes. */
        bool cut = snapshot->kind == SNAPSHOT_KERNEL && modules_update(&pipeline->modules, snapshot);
        RUNNING_INTAKE_FOREACH(intake, pipeline) {
                if (cut)
                        intake_force_cut(intake, pipeline->time_ns);
                if (snapshot->kind == SNAPSHOT_PROCESS)
                        intake_process_found(intake, snapshot->pid, pipeline->time_ns);
        }
}

static struct intake *add_intake(struct pipeline *pipeline, const struct command *command)
{
        struct intake *intake = &pipeline->intakes[pipeline->n_intakes++];

        *intake = (struct intake){
                .recording = command->recording,
                .recorder = command->recorder,
                .tasks = pipeline->tasks,
                .annotate = &pipeline->annotate,
                .precedents = &pipeline->precedents,
                .clock = &pipeline->clock,
                .idle_ranges = &pipeline->idle_ranges,
        };
        if (pipeline->jit)
                recorder_set_jit(intake->recorder, jit_follower_client(pipeline->jit));
        return intake;
}

void pipeline_command(struct pipeline *pipeline, struct command *command)
{
        precedents_void(&pipeline->precedents);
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
                raise_lost(pipeline, command->tap, command->n_lost);
        else if (command->kind == COMMAND_SNAPSHOT)
                take_snapshot(pipeline, command->snapshot);
        else if (command->kind == COMMAND_CLOCK)
                pipeline_set_clock(pipeline, command->clock);
        cut_until(pipeline, time_ns);
}

static void hand_back_ended(struct pipeline *pipeline)
{
        for (size_t i = pipeline->n_intakes; i-- > 0;) {
                struct recorder *recorder = pipeline->intakes[i].recorder;
                if (!recorder_has_ended(recorder))
                        continue;
                pipeline->intakes[i] = pipeline->intakes[--pipeline->n_intakes];
                recorder_hand_back(recorder);
                pipeline->client.notify(pipeline->client.snapshots.context);
        }
}

static void flush_recorders(struct pipeline *pipeline)
{
        for (size_t i = 0; i < pipeline->n_intakes; i++) {
                struct intake *intake = &pipeline->intakes[i];
                recorder_flush(intake->recorder);
                if (intake->plan && recorder_wants_cut(intake->recorder)) {
                        intake_cut(intake, pipeline->time_ns);
                        pipeline->cut_ns = MIN(pipeline->cut_ns, intake->cut_ns);
                }
        }
}

void pipeline_advance(struct pipeline *pipeline, uint64_t time_ns, bool flush)
{
        precedents_void(&pipeline->precedents);
        cut_until(pipeline, time_ns);
        RUNNING_INTAKE_FOREACH(intake, pipeline)
                if (intake->sleeps.by_tid.count > 0)
                        intake_settle_long_sleeps(intake, move_to(pipeline, time_ns));
        annotate_release(&pipeline->annotate);
        if (flush || (pipeline->was_waiting && !pipeline_is_waiting(pipeline)))
                flush_recorders(pipeline);
        pipeline->was_waiting = pipeline_is_waiting(pipeline);
        if (pipeline->jit)
                jit_follower_advance(pipeline->jit, time_ns);
        hand_back_ended(pipeline);
        task_table_expire(pipeline->tasks, time_ns);
}

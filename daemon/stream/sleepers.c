#include "runtimes/sleeper.h"
#include "stream/intake.h"
#include <perfrec/off-cpu.h>
#include <perfrec/quantity.h>

#define NEWS_MAX 65536U
/* For the stacks of all threads that are ordered together. */
#define STACKS_MAX_BYTES (32 * MIB)
#define STACK_MIN_BYTES KIB
/* After a loss, all threads are read anew. The time between that doubles while losses go on. */
#define LIST_SPACING_MIN_NS (20 * NS_PER_MS)
#define LIST_SPACING_MAX_NS (5 * NS_PER_S)

struct sleeper_order {
        struct sleeper_job *job;
        struct view view; /* of one of its threads */
        uint64_t ordered_ns;
        bool is_running;
};

/* Threads that are to be read, as they are gathered. Those of one process follow each other. */
struct gathering {
        struct intake *intake;
        uint64_t time_ns;
        size_t first_order, n_threads;
};

static bool is_on(const struct intake *intake)
{
        return intake->plan->off_cpu.scope && !intake->plan->off_cpu.paused;
}

static bool finds_stalls(const struct intake *intake)
{
        return is_on(intake) && intake->sleepers.watch;
}

static void order_done(struct sleeper_order *order)
{
        sleeper_job_unref(order->job);
        view_release(&order->view);
}

static struct gathering begin_gathering(struct intake *intake, uint64_t time_ns)
{
        return (struct gathering){ intake, time_ns, intake->sleepers.orders.count, 0 };
}

static int gather(struct gathering *gathering, const struct view *view, struct sleeper sleeper)
{
        struct sleepers *sleepers = &gathering->intake->sleepers;
        struct sleeper_scope *scope = gathering->intake->plan->off_cpu.scope;
        const struct sleeper_job *last = sleepers->orders.count > gathering->first_order
                                                 ? sleepers->orders.items[sleepers->orders.count - 1].job
                                                 : NULL;

        if (!last || last->pid != view->pid || last->sleepers.count == 0 ||
            last->sleepers.items[0].due_ns != sleeper.due_ns) {
                struct sleeper_order order = { sleeper_job_new(scope, view->pid), *view, gathering->time_ns,
                                               false };

                if (!order.job || array_append(&sleepers->orders, order) < 0) {
                        sleeper_job_unref(order.job);
                        return -ENOMEM;
                }
                view_hold(&sleepers->orders.items[sleepers->orders.count - 1].view);
                /* No other process may have its binaries or its runtime read. The watch has seen to that. */
                order.job->only_selects = scope->cgroup_path && !sleepers->watch;
        }
        gathering->n_threads++;
        return array_append(&sleepers->orders.items[sleepers->orders.count - 1].job->sleepers, sleeper);
}

static void end_gathering(const struct gathering *gathering)
{
        const struct sleepers *sleepers = &gathering->intake->sleepers;

        for (size_t i = gathering->first_order; i < sleepers->orders.count; i++)
                sleepers->orders.items[i].job->stack_limit_bytes =
                        (uint32_t)MAX(STACKS_MAX_BYTES / MAX(gathering->n_threads, 1) / 8 * 8, STACK_MIN_BYTES);
}

static void gather_earlier_sleep(void *context, const struct view *view)
{
        struct gathering *gathering = context;
        struct intake *intake = gathering->intake;
        const struct sleep_span span = { gathering->time_ns, gathering->time_ns, TIME_NEVER };

        if ((!intake->plan->descendants_only || u64map_get(&intake->plan->members, view->pid)) &&
            sleeps_expect(&intake->sleeps, view->tid, span) > 0 &&
            gather(gathering, view, (struct sleeper){ .tid = view->tid, .start_ns = span.start_ns }) < 0)
                sleeps_cancel(&intake->sleeps, view->tid, span.start_ns);
}

static void note(struct sleepers *sleepers, struct thread_news fresh)
{
        struct thread_news *news = u64map_get_pointer(&sleepers->news, fresh.tid);

        if (!news && sleepers->news.count < NEWS_MAX)
                news = u64map_ensure(&sleepers->news, fresh.tid, sizeof(*news));
        if (news && (news->pid != fresh.pid || fresh.kind > news->kind))
                *news = fresh;
}

static void note_existence(void *context, const struct view *view)
{
        struct sleepers *sleepers = context;

        note(sleepers,
             (struct thread_news){ view->pid, view->tid, view_parent_pid(view), NEWS_EXISTS, sleepers->from_ns });
}

void sleepers_note_sample(struct sleepers *sleepers, const struct view *view, uint64_t time_ns)
{
        if (view->pid != 0 && view->tid != UINT32_MAX)
                note(sleepers,
                     (struct thread_news){ view->pid, view->tid, view_parent_pid(view), NEWS_RUNS, time_ns });
}

void sleepers_side_band(struct intake *intake, struct perf_event_header *record)
{
        struct sleepers *sleepers = &intake->sleepers;
        const struct record_task *task = (const void *)record;
        const struct record_comm *comm = (const void *)record;
        uint64_t time_ns = record_trailer(record)->time_ns;

        if (!finds_stalls(intake))
                return;
        if (record->type == PERF_RECORD_FORK && task->pid != 0)
                note(sleepers, (struct thread_news){ task->pid, task->tid, task->parent_pid, NEWS_BORN, time_ns });
        else if (record->type == PERF_RECORD_EXIT)
                free(u64map_pointer(u64map_remove(&sleepers->news, task->tid)));
        else if (record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC) && comm->pid != 0)
                note(sleepers, (struct thread_news){ comm->pid, comm->tid, 0, NEWS_RUNS, time_ns });
}

void sleepers_process_found(struct intake *intake, uint32_t pid, uint64_t time_ns)
{
        struct gathering gathering = begin_gathering(intake, time_ns);

        if (finds_stalls(intake))
                task_table_visit_process(intake->tasks, pid, note_existence, &intake->sleepers);
        else if (is_on(intake) && intake->sleepers.list_due_ns == 0)
                task_table_visit_process(intake->tasks, pid, gather_earlier_sleep, &gathering);
        end_gathering(&gathering);
}

static void stop_watch(struct sleepers *sleepers)
{
        stall_watch_unref(TAKE_PTR(sleepers->watch));
        u64map_done_free(&sleepers->news);
}

/* The watch outlasts a pause and a change of the plan, so that an old stall is still known afterwards. */
void sleepers_restart(struct intake *intake, uint64_t time_ns)
{
        struct sleepers *sleepers = &intake->sleepers;
        struct gathering gathering = begin_gathering(intake, time_ns);

        if (!intake->plan->off_cpu.finds_stalls)
                stop_watch(sleepers);
        else if (!sleepers->watch)
                sleepers->watch = stall_watch_new();
        sleepers->from_ns = sleepers->listed_ns = time_ns;
        sleepers->list_due_ns = 0;

        if (finds_stalls(intake))
                task_table_visit(intake->tasks, note_existence, sleepers);
        else if (is_on(intake) && !intake->plan->off_cpu.finds_stalls)
                task_table_visit(intake->tasks, gather_earlier_sleep, &gathering);
        end_gathering(&gathering);
        sleeps_forget_loss(&intake->sleeps);
}

void sleepers_restart_later(struct intake *intake, uint64_t time_ns)
{
        struct sleepers *sleepers = &intake->sleepers;

        if (time_ns > sleepers->listed_ns + 2 * LIST_SPACING_MAX_NS)
                sleepers->list_spacing_ns = 0;
        if (sleepers->list_due_ns == 0)
                sleepers->list_spacing_ns =
                        MIN(MAX(2 * sleepers->list_spacing_ns, LIST_SPACING_MIN_NS), LIST_SPACING_MAX_NS);
        sleepers->list_due_ns = MAX(time_ns, sleepers->listed_ns + sleepers->list_spacing_ns);
        if (is_on(intake) && sleepers_are_awaited(intake))
                intake->plan->off_cpu.scope->is_reading = true;
}

static void take_sleeper(struct intake *intake, const struct sleeper_order *order, const struct sleeper *sleeper,
                         uint64_t time_ns)
{
        const struct sleeper_job *job = order->job;
        struct sleep_reading reading = { .tid = sleeper->tid,
                                         .start_ns = sleeper->start_ns,
                                         .since_ns = sleeper->since_ns,
                                         .read_ns = sleeper->read_ns,
                                         .attr = &job->scope->attr,
                                         .record = sleeper->record,
                                         .cpu = sleeper->cpu,
                                         .was_awake = sleeper->result == -EAGAIN,
                                         .until_ns = sleeper->due_ns > 0 ? sleeper->start_ns + STALL_MIN_NS : 0 };

        if (sleeper->result != -ESRCH)
                task_table_view(intake->tasks, job->pid, sleeper->tid, job->cgroup_id, time_ns, &reading.view);
        if (sleeper->result == -ESRCH || reading.view.image_serial != order->view.image_serial)
                sleeps_cancel(&intake->sleeps, sleeper->tid, sleeper->start_ns);
        else if (sleeps_fill(&intake->sleeps, &reading, time_ns, intake_sleep_listener(intake)) < 0)
                intake_count(intake, sleeper->cpu, ACCOUNT_DROPPED_QUEUE, 1, time_ns);
}

/* Returns false once it is over. */
static bool advance_order(struct intake *intake, struct sleeper_order *order, uint64_t time_ns)
{
        const struct wait_context *context = intake->wait_queue.context;
        struct sleeper_job *job = order->job;

        if (order->is_running && job->is_done && job->only_selects && job->is_selected)
                order->is_running = job->only_selects = false;
        if (!order->is_running && (job->only_selects || sleeper_prepare(job->scope->runtimes, context->ids,
                                                                        &order->view, context->now_ns))) {
                order->is_running = true;
                sleeper_job_start(job);
                return true;
        }
        /* Whether a thread woke before it was read, only the stream up to that time can tell. */
        if (!order->is_running || !job->is_done || (job->is_selected && job->done_ns > time_ns) ||
            (job->is_selected && job->only_selects))
                return true;

        ARRAY_FOREACH(sleeper, &job->sleepers)
                take_sleeper(intake, order, sleeper, time_ns);
        return false;
}

static void advance_orders(struct intake *intake, uint64_t time_ns)
{
        struct sleepers *sleepers = &intake->sleepers;
        size_t n_left = 0;

        ARRAY_FOREACH(order, &sleepers->orders)
                if (advance_order(intake, order, time_ns))
                        sleepers->orders.items[n_left++] = *order;
                else
                        order_done(order);
        sleepers->orders.count = n_left;
}

static void take_finding(struct gathering *gathering, const struct stall_finding *finding)
{
        struct intake *intake = gathering->intake;
        uint64_t time_ns = gathering->time_ns, until_ns = finding->since_ns + finding->blocked_ns;
        uint64_t new_ns = MIN(finding->blocked_ns, saturating_sub(time_ns, intake->sleepers.from_ns));
        const struct sleep_span span = { finding->since_ns, until_ns - new_ns, until_ns };
        bool is_new = !finding->is_over && sleeps_expect(&intake->sleeps, finding->tid, span) > 0;
        struct view view;

        /* The time so far belongs to the old stack. */
        if (finding->needs_new_stack)
                sleeps_settle_one(&intake->sleeps, finding->tid, time_ns, intake_sleep_listener(intake));
        sleeps_extend(&intake->sleeps, finding->tid, span, finding->is_over, time_ns,
                      intake_sleep_listener(intake));
        if (!is_new && !finding->needs_new_stack)
                return;

        struct sleeper sleeper = { .tid = finding->tid,
                                   .place_hash = finding->place_hash,
                                   .start_ns = span.start_ns,
                                   .n_runs = finding->n_runs };
        if (finding->blocked_ns < STALL_MIN_NS)
                sleeper.due_ns = finding->seen_ns + STALL_MIN_NS - finding->blocked_ns;
        task_table_view(intake->tasks, finding->pid, finding->tid, 0, time_ns, &view);
        if (gather(gathering, &view, sleeper) < 0)
                sleeps_cancel(&intake->sleeps, finding->tid, span.start_ns);
}

static void take_findings(struct intake *intake, uint64_t time_ns)
{
        struct stall_round *round = intake->sleepers.watch ? stall_watch_round(intake->sleepers.watch) : NULL;
        struct gathering gathering = begin_gathering(intake, time_ns);

        if (!round || round->findings.count == 0)
                return;
        if (is_on(intake))
                ARRAY_FOREACH(finding, &round->findings)
                        take_finding(&gathering, finding);
        round->findings.count = 0;
        end_gathering(&gathering);
}

bool sleepers_are_due(const struct intake *intake)
{
        const struct sleepers *sleepers = &intake->sleepers;
        const struct stall_round *round = sleepers->watch ? stall_watch_round(sleepers->watch) : NULL;
        const struct sleeper_scope *scope = intake->plan->off_cpu.scope;

        return (scope && scope->is_reading) || sleepers->orders.count > 0 || sleepers->list_due_ns > 0 ||
               (round && round->findings.count > 0);
}

void sleepers_advance(struct intake *intake, uint64_t time_ns)
{
        if (intake->sleepers.list_due_ns > 0 && intake->sleepers.list_due_ns <= time_ns)
                sleepers_restart(intake, time_ns);
        take_findings(intake, time_ns);
        advance_orders(intake, time_ns);
        if (intake->plan->off_cpu.scope && !sleepers_are_awaited(intake))
                intake->plan->off_cpu.scope->is_reading = false;
}

void sleepers_tick(struct intake *intake)
{
        struct sleepers *sleepers = &intake->sleepers;
        struct stall_round *round = finds_stalls(intake) ? stall_watch_round(sleepers->watch) : NULL;

        if (!round)
                return;
        U64MAP_FOREACH(slot, &sleepers->news)
                (void)array_append(&round->news, *(const struct thread_news *)u64map_pointer(slot->value));
        u64map_done_free(&sleepers->news);
        stall_watch_start(sleepers->watch, intake->plan->off_cpu.scope);
}

bool sleepers_are_awaited(const struct intake *intake)
{
        uint64_t now_ns = intake->wait_queue.context->now_ns;

        if (intake->sleepers.list_due_ns > 0 && intake->sleepers.list_spacing_ns < TICK_NS)
                return true;
        /* A stall's sample can wait for the next tick. */
        ARRAY_FOREACH(order, &intake->sleepers.orders)
                if ((!order->is_running || !intake->sleepers.watch) &&
                    now_ns < order->ordered_ns + SLEEPERS_PATIENCE_NS)
                        return true;
        return false;
}

static void drop_orders(struct sleepers *sleepers)
{
        ARRAY_FOREACH(order, &sleepers->orders)
                order_done(order);
        array_done(&sleepers->orders);
}

void sleepers_interrupt(struct intake *intake, uint64_t time_ns)
{
        take_findings(intake, time_ns);
        advance_orders(intake, time_ns);
        ARRAY_FOREACH(order, &intake->sleepers.orders)
                if (time_ns >= order->ordered_ns + SLEEPERS_PATIENCE_NS)
                        intake_count(intake, 0, ACCOUNT_DROPPED_QUEUE, order->job->sleepers.count, time_ns);
        drop_orders(&intake->sleepers);
}

void sleepers_done(struct sleepers *sleepers)
{
        drop_orders(sleepers);
        stop_watch(sleepers);
}

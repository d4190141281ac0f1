#include "stream/intake.h"
#include "proc/idle-loop.h"
#include <perfrec/unwind.h>

/* How soon a cut is tried again when the disk was too far behind. */
#define CUT_RETRY_NS (100 * NS_PER_MS)
/* A CPU that was sampled in an interrupt this lately is taken to have work. */
#define INTERRUPT_RECENT_NS (100 * NS_PER_MS)
#define NEWS_SPACING_NS NS_PER_S
/* Reused pids can make a cycle of parents. */
#define GENERATIONS_MAX 64U

static struct item item_at(enum item_kind kind, uint64_t time_ns)
{
        return (struct item){ .kind = kind, .stack = STACK_OUTCOMES, .sample.time_ns = time_ns };
}

static void push(struct intake *intake, struct item *item)
{
        wait_queue_push(&intake->wait_queue, item);
}

static bool is_member(const struct intake *intake, uint32_t pid)
{
        return !intake->plan->members_only || u64map_get(&intake->plan->members, pid);
}

struct synthesizing {
        struct intake *intake;
        uint64_t time_ns;
};

static void synthesize(void *context, const struct view *view)
{
        const struct synthesizing *synthesizing = context;
        struct item item = item_at(ITEM_SYNTHESIZE, synthesizing->time_ns);

        item.view = *view;
        if (is_member(synthesizing->intake, view->pid))
                push(synthesizing->intake, &item);
}

static void synthesize_process(struct intake *intake, uint32_t pid, uint64_t time_ns)
{
        if (intake->plan->all_side_band)
                task_table_visit_process(intake->tasks, pid, synthesize, &(struct synthesizing){ intake, time_ns });
}

void intake_process_found(struct intake *intake, uint32_t pid, uint64_t time_ns)
{
        synthesize_process(intake, pid, time_ns);
        sleepers_process_found(intake, pid, time_ns);
}

/* The set is bounded by the pids that there are. */
static void admit_member(struct intake *intake, uint32_t pid, uint64_t time_ns)
{
        if (!is_member(intake, pid) && u64map_put(&intake->plan->members, pid, true) >= 0)
                synthesize_process(intake, pid, time_ns);
}

/* A sample brings the kernel's mapping with it. Of a file that ends without one, perf would blame kptr_restrict. */
static void synthesize_kernel(struct intake *intake, uint64_t time_ns)
{
        struct item item = item_at(ITEM_SYNTHESIZE, time_ns);

        task_table_view(intake->tasks, KERNEL_PID, KERNEL_PID, 0, time_ns, &item.view);
        push(intake, &item);
}

static void push_sleep_part(void *context, const struct sleep_part *part)
{
        struct intake *intake = context;
        const struct plan_off_cpu *off_cpu = &intake->plan->off_cpu;
        struct item item = item_at(ITEM_SAMPLE, part->end_ns);

        /* Unwinding rewrites the record, which a long sleep needs again. */
        uint64_t room[(UINT16_MAX + 1) / sizeof(uint64_t)];
        struct perf_event_header *copy = memcpy(room, part->record, part->record->size);

        /* The sleep may have begun under a plan that differed in this alone. */
        struct perf_event_attr attr = intake->plan->events.items[off_cpu->event].attr;
        if (part->is_to_be_unwound != attr_is_unwound(&attr)) {
                attr.sample_type ^= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
                attr.sample_regs_user = unwind_register_mask(UNWIND_ARCH_NATIVE);
        }

        item.event = part->preempted ? off_cpu->preempted_event : off_cpu->event;
        item.view = *part->view;
        if (sample_parse(&attr, copy, &item.sample) >= 0)
                push(intake, &item);
}

struct sleep_listener intake_sleep_listener(struct intake *intake)
{
        return (struct sleep_listener){ push_sleep_part, intake };
}

/* The instant of a cut belongs to the next file. */
static void settle_sleeps_before(struct intake *intake, uint64_t time_ns)
{
        sleeps_settle(&intake->sleeps, saturating_sub(time_ns, 1), intake_sleep_listener(intake));
}

static void end_sleeps(struct intake *intake, uint64_t time_ns)
{
        sleepers_interrupt(intake, saturating_sub(time_ns, 1));
        settle_sleeps_before(intake, time_ns);
        sleeps_forget(&intake->sleeps);
}

void intake_switch(struct intake *intake, struct perf_event_header *record)
{
        sleeps_switch(&intake->sleeps, record, intake_sleep_listener(intake));
}

void intake_set_paused(struct intake *intake, bool paused, uint64_t time_ns)
{
        end_sleeps(intake, time_ns);
        intake->plan->off_cpu.paused = paused;
        sleepers_restart(intake, time_ns);
}

void intake_lose_switches(struct intake *intake, uint64_t time_ns, uint64_t until_ns)
{
        if (intake->plan->off_cpu.threshold_ns == 0)
                return;
        sleepers_interrupt(intake, time_ns);
        sleeps_settle(&intake->sleeps, time_ns, intake_sleep_listener(intake));
        sleeps_lose(&intake->sleeps, time_ns);
        intake->sleeps.blind_until_ns = MAX(intake->sleeps.blind_until_ns, until_ns);
        sleepers_restart_later(intake, intake->sleeps.blind_until_ns);
}

bool intake_has_sleeps(const struct intake *intake)
{
        return sleepers_are_due(intake) || (intake->sleeps.by_tid.count > 0 && !intake->plan->off_cpu.finds_stalls);
}

void intake_advance_sleeps(struct intake *intake, uint64_t time_ns)
{
        sleepers_advance(intake, time_ns);
        if (!intake->plan->off_cpu.finds_stalls)
                sleeps_settle_long(&intake->sleeps, time_ns, intake_sleep_listener(intake));
}

/* While the old plan holds, whose events the open file has. Returns whether the sleeps go on. */
static bool hand_over_sleeps(struct intake *intake, const struct plan *next, uint64_t time_ns)
{
        const struct plan_off_cpu *before = &intake->plan->off_cpu, *after = &next->off_cpu;

        /* A CPU that came online has been running threads unseen. */
        if (before->key == after->key && before->cpus_key != after->cpus_key)
                sleeps_forget(&intake->sleeps);
        if (before->key != after->key || before->cpus_key != after->cpus_key) {
                end_sleeps(intake, time_ns);
                return false;
        }
        if (intake->plan->description != next->description)
                settle_sleeps_before(intake, time_ns);
        return true;
}

static void cut(struct intake *intake, uint64_t time_ns, bool forced)
{
        if (!recorder_admit_cut(intake->recorder, forced)) {
                intake->cut_ns = time_ns + CUT_RETRY_NS;
                return;
        }

        settle_sleeps_before(intake, time_ns);
        synthesize_kernel(intake, time_ns);

        struct item item = item_at(ITEM_CUT, time_ns);
        item.description = intake->plan->description;
        item.file_limit_bytes = intake->plan->rotate_bytes;
        item.wall_ns = clock_pair_to_wall(*intake->clock, time_ns);
        push(intake, &item);

        intake->file_start_ns = time_ns;
        intake->cut_ns = plan_next_cut_ns(intake->plan, time_ns);
        if (intake->plan->all_side_band)
                task_table_visit(intake->tasks, synthesize, &(struct synthesizing){ intake, time_ns });
}

void intake_cut(struct intake *intake, uint64_t time_ns)
{
        cut(intake, time_ns, false);
}

void intake_force_cut(struct intake *intake, uint64_t time_ns)
{
        cut(intake, time_ns, true);
}

static void note_parent(void *context, const struct view *view)
{
        uint32_t parent_pid = view->pid == view->tid ? view_parent_pid(view) : 0;

        if (parent_pid > 0)
                (void)u64map_put(context, view->pid, parent_pid);
}

/* Without memory, some are missing. */
static void add_descendants(struct task_table *tasks, struct u64map *pids)
{
        _cleanup_(u64map_done) struct u64map parents = { 0 };

        task_table_visit(tasks, note_parent, &parents);
        U64MAP_FOREACH(child, &parents) {
                uint64_t ancestor = child->value;

                for (uint32_t i = 0; i < GENERATIONS_MAX && ancestor > 0 && !u64map_get(pids, ancestor); i++)
                        ancestor = u64map_get(&parents, ancestor);
                if (u64map_get(pids, ancestor))
                        (void)u64map_put(pids, child->key, true);
        }
}

void intake_set_plan(struct intake *intake, struct plan *plan, uint64_t time_ns)
{
        _cleanup_(plan_freep) struct plan *previous = intake->plan;
        bool sleeps_go_on = previous && hand_over_sleeps(intake, plan, time_ns);

        if (previous)
                intake->replanned_ns = time_ns;
        intake->plan = plan;
        memset(intake->samples, 0, sizeof(intake->samples));
        if (plan->descendants_only && previous) {
                u64map_done(&plan->members);
                plan->members = TAKE_STRUCT(previous->members);
        } else if (plan->descendants_only)
                add_descendants(intake->tasks, &plan->members);
        if (!previous || previous->description != plan->description)
                cut(intake, time_ns, true);
        else
                intake->cut_ns = MAX(time_ns, plan_next_cut_ns(plan, intake->file_start_ns));
        /* After the cut, or a lower one would let sleeps into the old file under the new plan's events. */
        intake->sleeps.threshold_ns = plan->off_cpu.threshold_ns;
        intake->sleeps.sums_short = plan->off_cpu.sums_short_sleeps;
        if (!sleeps_go_on)
                sleepers_restart(intake, time_ns);
}

void intake_flush(struct intake *intake, uint64_t time_ns)
{
        struct item item = item_at(ITEM_FLUSH, time_ns);

        if (intake->plan->off_cpu.finds_stalls)
                sleeps_settle_most(&intake->sleeps, time_ns, intake_sleep_listener(intake));
        push(intake, &item);
}

void intake_end(struct intake *intake, uint64_t time_ns)
{
        struct item item = item_at(ITEM_END, time_ns);

        end_sleeps(intake, time_ns);

        synthesize_kernel(intake, time_ns);

        push(intake, &item);
        sleepers_done(&intake->sleepers);
        plan_free(TAKE_PTR(intake->plan));
        u64map_done(&intake->interrupt_ns);
        u64map_done(&intake->idle_throttles);
        intake->cut_ns = TIME_NEVER;
}

__attribute__((noinline)) void intake_count(struct intake *intake, uint32_t cpu, enum account account,
                                            uint64_t count, uint64_t time_ns)
{
        struct item item = item_at(ITEM_COUNT, time_ns);

        item.sample.cpu = cpu;
        item.account = account;
        item.count = count;
        if (count > 0)
                push(intake, &item);
}

/* Its counter values must be seen, or the next sample would be charged with them. */
static void skip_sample(struct intake *intake, uint32_t event, struct perf_event_header *record, uint64_t time_ns)
{
        const struct perf_event_attr *attr = &intake->plan->events.items[event].attr;
        struct item item = { .kind = ITEM_SKIP, .event = event };

        if (!(attr->sample_type & PERF_SAMPLE_READ) || sample_parse(attr, record, &item.sample) < 0)
                return;
        item.sample.time_ns = time_ns;
        push(intake, &item);
}

static void begin_sleep(struct intake *intake, const struct item *item)
{
        const struct sample *sample = &item->sample;

        if (intake->plan->off_cpu.paused)
                return;
        if (sleeps_fill_overdue(&intake->sleeps, &intake->plan->events.items[item->event].attr, sample, &item->view,
                                intake_sleep_listener(intake)) < 0)
                intake_count(intake, sample->cpu, ACCOUNT_DROPPED_QUEUE, 1, sample->time_ns);
        if (sleeps_begin(&intake->sleeps, sample, &item->view) < 0)
                intake_count(intake, sample->cpu, ACCOUNT_DROPPED_QUEUE, 1, sample->time_ns);
}

static bool is_filtered_as_idle(const struct intake *intake, const struct plan_event *event,
                                struct perf_event_header *record)
{
        struct sample sample;

        if (event->idle_filter == IDLE_FILTER_NONE || !record_in_kernel(record))
                return false;
        return event->idle_filter == IDLE_FILTER_TASK ||
               (sample_parse(&event->attr, record, &sample) >= 0 && sample_is_idling(intake->idle_ranges, &sample));
}

/* Finds the item's event, and applies the filters. Out of line, so that other samples save no registers for it. */
__attribute__((noinline)) static bool admit_sample(struct intake *intake, struct item *item,
                                                   struct perf_event_header *record, uint64_t time_ns)
{
        const struct sample_head *head = (const void *)record;
        uint64_t route = u64map_get(&intake->plan->routes, head->id);
        if (route == 0) {
                /* It was due under an earlier plan, but came too late for the files that have its event. */
                if (head->time_ns < intake->replanned_ns)
                        intake_count(intake, head->cpu, ACCOUNT_DROPPED_QUEUE, 1, time_ns);
                return false;
        }
        item->sample.id = head->id;
        item->event = (uint32_t)(route - 1);

        const struct plan_event *event = &intake->plan->events.items[item->event];
        if ((head->pid == 0 && is_filtered_as_idle(intake, event, record)) ||
            (intake->plan->descendants_only && !is_member(intake, head->pid))) {
                skip_sample(intake, item->event, record, time_ns);
                return false;
        }
        if (head->pid == 0 && event->idle_filter == IDLE_FILTER_LOOP)
                (void)u64map_put(&intake->interrupt_ns, head->cpu, time_ns);
        if (recorder_wants_cut(intake->recorder))
                intake_cut(intake, time_ns);
        if (intake->plan->members_only)
                admit_member(intake, head->pid, time_ns);
        return true;
}

/* Returns whether it was the address of a page fault. Such a sample starts like others only up to its time. */
static bool take_fault(struct intake *intake, const struct sample_head *head, uint64_t time_ns)
{
        if (u64map_get(&intake->plan->routes, head->id) != MEMORY_EVENT_FAULTS + 1)
                return false;
        if (head->pid != 0 && (!intake->plan->descendants_only || is_member(intake, head->pid)) &&
            fault_log_add_fault(intake->plan->fault_log, &head->header) < 0)
                intake_count(intake, 0, ACCOUNT_DROPPED_QUEUE, 1, time_ns);
        return true;
}

static void take_memory_sample(struct intake *intake, struct item item)
{
        int r = fault_log_add_sample(intake->plan->fault_log, &item.sample, item.event == MEMORY_EVENT_CLOCK);

        item.event = MEMORY_EVENT_STACKS;
        if (r > 0)
                push(intake, &item);
        else if (r < 0)
                intake_count(intake, item.sample.cpu, ACCOUNT_DROPPED_QUEUE, 1, item.sample.time_ns);
}

void intake_sample(struct intake *intake, struct perf_event_header *record, uint64_t time_ns)
{
        const struct sample_head *head = (const void *)record;
        struct item *item = &intake->samples[head->cpu % VIEW_SLOTS];

        if (intake->plan->fault_log && take_fault(intake, head, time_ns))
                return;
        if ((item->sample.id != head->id || head->pid == 0 || intake->plan->members_only ||
             recorder_wants_cut(intake->recorder)) &&
            !admit_sample(intake, item, record, time_ns))
                return;

        /* A thread that keeps its CPU is no news. */
        bool is_news = item->view.tid != head->tid || time_ns > item->sample.time_ns + NEWS_SPACING_NS;
        if (sample_parse(&intake->plan->events.items[item->event].attr, record, &item->sample) < 0) {
                intake_count(intake, head->cpu, ACCOUNT_DROPPED_QUEUE, 1, time_ns);
                return;
        }
        if (head->time_ns != time_ns)
                intake_count(intake, head->cpu, ACCOUNT_LATE, 1, time_ns);

        item->kind = ITEM_SAMPLE;
        item->stack = STACK_OUTCOMES;
        item->lacks_table = NULL;
        item->language_frames = NULL;
        item->sample.time_ns = time_ns;
        task_table_renew_view(intake->tasks, head->pid, head->tid, item->sample.cgroup_id, time_ns, &item->view);
        if (is_news && intake->sleepers.watch)
                sleepers_note_sample(&intake->sleepers, &item->view, time_ns);

        if (intake->plan->off_cpu.threshold_ns > 0 && item->event == intake->plan->off_cpu.event)
                begin_sleep(intake, item);
        else if (intake->plan->fault_log)
                take_memory_sample(intake, *item);
        else
                push(intake, item);
}

static struct item item_of_record(enum item_kind kind, struct perf_event_header *record)
{
        struct item item = item_at(kind, record_trailer(record)->time_ns);

        item.sample.record = record;
        item.sample.cpu = record_trailer(record)->cpu;
        return item;
}

static bool is_idle_throttle(struct intake *intake, uint32_t event, struct perf_event_header *record)
{
        const struct record_trailer *trailer = record_trailer(record);
        uint64_t key = (uint64_t)trailer->cpu << 32 | event;

        if (u64map_remove(&intake->idle_throttles, key) && record->type == PERF_RECORD_UNTHROTTLE)
                return true;
        return record->type == PERF_RECORD_THROTTLE && trailer->pid == 0 &&
               intake->plan->events.items[event].idle_filter == IDLE_FILTER_LOOP &&
               trailer->time_ns > u64map_get(&intake->interrupt_ns, trailer->cpu) + INTERRUPT_RECENT_NS &&
               u64map_put(&intake->idle_throttles, key, true) >= 0;
}

bool intake_throttle(struct intake *intake, struct perf_event_header *record)
{
        uint64_t route = u64map_get(&intake->plan->routes, record_trailer(record)->id);
        struct item item = item_of_record(ITEM_THROTTLE, record);

        item.event = (uint32_t)(route - 1);
        if (route == 0 || route == ROUTE_WITNESS || is_idle_throttle(intake, item.event, record))
                return false;
        push(intake, &item);
        return true;
}

/* The task that a record is about, which for KSYMBOL and CGROUP is none. */
static void find_subject(const struct perf_event_header *record, struct sample *sample)
{
        const struct record_task *task = (const void *)record;
        const struct record_comm *comm = (const void *)record;
        const struct record_mmap2 *mmap = (const void *)record;

        switch (record->type) {
        case PERF_RECORD_FORK:
        case PERF_RECORD_EXIT:
                sample->pid = task->pid;
                sample->tid = task->tid;
                break;
        case PERF_RECORD_COMM:
                sample->pid = comm->pid;
                sample->tid = comm->tid;
                break;
        case PERF_RECORD_MMAP2:
                sample->pid = mmap->pid;
                sample->tid = mmap->tid;
                /* Like a sample there, it waits for the build-id. */
                sample->ip = mmap->start;
                break;
        default:
                sample->pid = sample->tid = KERNEL_PID;
        }
}

/* A new process is a member if its parent is, whoever had its pid before. */
static void inherit_membership(struct intake *intake, const struct record_task *fork)
{
        if (is_member(intake, fork->parent_pid))
                (void)u64map_put(&intake->plan->members, fork->pid, true);
        else if (fork->pid == fork->tid)
                u64map_remove(&intake->plan->members, fork->pid);
}

void intake_side_band(struct intake *intake, struct perf_event_header *record)
{
        sleepers_side_band(intake, record);
        if (record->type == PERF_RECORD_FORK && intake->plan->members_only)
                inherit_membership(intake, (const void *)record);
        if (!intake->plan->all_side_band)
                return;

        struct item item = item_of_record(ITEM_SIDE_BAND, record);
        find_subject(record, &item.sample);
        if (item.sample.pid != KERNEL_PID && !is_member(intake, item.sample.pid))
                return;

        task_table_view(intake->tasks, item.sample.pid, item.sample.tid, 0, item.sample.time_ns, &item.view);
        push(intake, &item);

        /* Afterwards, since the next file opens with a table that has taken the record in. */
        if (recorder_wants_cut(intake->recorder))
                intake_cut(intake, item.sample.time_ns);
}

void intake_witness(struct intake *intake, struct perf_event_header *record)
{
        const struct record_trailer *trailer = record_trailer(record);

        if (u64map_get(&intake->plan->routes, trailer->id) == ROUTE_WITNESS && !intake->plan->descendants_only)
                admit_member(intake, trailer->pid, trailer->time_ns);
}

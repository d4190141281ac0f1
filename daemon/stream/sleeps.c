#include "stream/sleeps.h"
#include "rings/trim.h"
#include <perfrec/clock.h>
#include <perfrec/off-cpu.h>
#include <perfrec/quantity.h>

#define HELD_MAX_BYTES (32 * MIB)
/* A long sleep is reported this often, or less where so many threads sleep that they would crowd the files. */
#define PART_NS NS_PER_S
#define PARTS_PER_S_MAX 1000U
/* Most stalls are idle threads, and readers cut a stall's parts to their window. So those grow with its age. */
#define STALL_PARTS_PER_S_MAX 50U
#define SWEEP_SPACING_NS (PART_NS / 4)

struct timed_sample {
        struct sample_head head;
        uint64_t period;
};

struct sleep {
        uint64_t start_ns, reported_until_ns;
        uint64_t part_ns;         /* the time of its last part, or 0 */
        uint64_t until_ns;        /* it is known to have lasted so long; TIME_NEVER until a switch says otherwise */
        uint64_t earliest_ns;     /* up to which a reading may move its start back */
        uint64_t asleep_since_ns; /* if that is before the start; else 0 */
        size_t n_bytes;
        bool preempted, is_to_be_unwound;
        bool is_stall, is_over; /* the second only while it is expected */
        struct view view;
        struct timed_sample sample; /* the rest of the record follows */
};

static void sleep_free(struct sleeps *sleeps, struct sleep *sleep)
{
        if (!sleep)
                return;
        sleeps->held_bytes -= sleep->n_bytes;
        view_release(&sleep->view);
        free(sleep);
}

static struct sleep *take_sleep(struct sleeps *sleeps, uint32_t tid)
{
        return u64map_pointer(u64map_remove(&sleeps->by_tid, tid));
}

/* Kernel threads have none. Neither has a thread at its last switch, from which it never comes back. */
static bool has_user_memory(const struct sample *sample)
{
        if (sample->user_stack_bytes > 0)
                return true;
        for (uint32_t i = 0; i < sample->n_frames; i++)
                if (sample->frames[i] == PERF_CONTEXT_USER)
                        return true;
        return false;
}

/* Keeps a sleep that is like the model, with this sample. NULL if there is no room. */
static struct sleep *hold(struct sleeps *sleeps, const struct sleep *model, const struct sample *sample,
                          const struct view *view)
{
        /* A sleep is worth more than the depth of its stack. */
        size_t stack_limit_bytes = trim_stack_limit_bytes(sleeps->held_bytes, HELD_MAX_BYTES);
        size_t n_cut_bytes =
                sample->unwind_offset > 0 ? saturating_sub(sample->user_stack_bytes, stack_limit_bytes) : 0;
        size_t n_bytes = offsetof(struct sleep, sample) + sample->record->size - n_cut_bytes;

        struct sleep *sleep = sleeps->held_bytes + n_bytes <= HELD_MAX_BYTES ? malloc(n_bytes) : NULL;
        if (!sleep)
                return NULL;

        memcpy(sleep, model, offsetof(struct sleep, view));
        sleep->n_bytes = n_bytes;
        sleep->is_to_be_unwound = sample->unwind_offset > 0;
        sleep->view = *view;
        view_hold(&sleep->view);
        trim_sample(sample, stack_limit_bytes, (uint8_t *)sleep + offsetof(struct sleep, sample));
        sleeps->held_bytes += n_bytes;
        return sleep;
}

/* Takes the sleep, which may be NULL. */
static int keep(struct sleeps *sleeps, uint32_t tid, struct sleep *sleep)
{
        if (sleep && u64map_put_pointer(&sleeps->by_tid, tid, sleep) >= 0)
                return 0;
        sleep_free(sleeps, sleep);
        return -ENOBUFS;
}

int sleeps_begin(struct sleeps *sleeps, const struct sample *sample, const struct view *view)
{
        const struct sleep model = { .start_ns = sample->time_ns,
                                     .reported_until_ns = sample->time_ns,
                                     .until_ns = TIME_NEVER };

        /* If it was thought to be asleep, nobody knows when it woke. */
        sleep_free(sleeps, take_sleep(sleeps, sample->tid));

        /* All tasks outside our pid namespace have tid 0, and all that have been reaped have -1. */
        if (sample->tid == 0 || sample->tid == UINT32_MAX || sample->time_ns < sleeps->blind_until_ns ||
            !has_user_memory(sample))
                return 0;
        return keep(sleeps, sample->tid, hold(sleeps, &model, sample, view));
}

static void send_part(struct sleep *sleep, uint64_t time_ns, uint64_t period_ns, struct sleep_listener listener)
{
        sleep->sample.head.time_ns = time_ns;
        sleep->sample.period = period_ns;
        if (sleep->asleep_since_ns > 0)
                sample_set_asleep_s(&sleep->sample.head,
                                    saturating_sub(sleep->reported_until_ns, sleep->asleep_since_ns) / NS_PER_S);
        listener.report(listener.context, &(struct sleep_part){ &sleep->sample.head.header, &sleep->view, time_ns,
                                                                sleep->preempted, sleep->is_to_be_unwound });
}

static bool is_short(const struct sleeps *sleeps, const struct sleep *sleep, uint64_t time_ns)
{
        if (sleep->is_stall)
                return time_ns - sleep->start_ns < STALL_MIN_NS;
        return sleep->reported_until_ns == sleep->start_ns && time_ns - sleep->start_ns <= sleeps->threshold_ns;
}

static void report(const struct sleeps *sleeps, struct sleep *sleep, uint64_t time_ns,
                   struct sleep_listener listener)
{
        /* A stall is known only up to the last look, so a part may come late. The next must not overlap it. */
        uint64_t until_ns = MIN(MIN(time_ns, sleep->until_ns),
                                sleep->reported_until_ns + saturating_sub(time_ns, sleep->part_ns));

        if (until_ns <= sleep->reported_until_ns || is_short(sleeps, sleep, until_ns))
                return;
        send_part(sleep, time_ns, until_ns - sleep->reported_until_ns, listener);
        sleep->reported_until_ns = until_ns;
        sleep->part_ns = time_ns;
}

/* The short sleeps of all threads add up, and the one that fills a threshold stands for all of it. Its chance is in
 * proportion to its length, so each stack gets its share, however soon its thread exits. */
static void report_end(struct sleeps *sleeps, struct sleep *sleep, uint64_t time_ns, struct sleep_listener listener)
{
        if (!sleeps->sums_short || !is_short(sleeps, sleep, time_ns)) {
                report(sleeps, sleep, time_ns, listener);
                return;
        }
        sleeps->short_ns += time_ns - sleep->start_ns;
        if (sleeps->short_ns >= sleeps->threshold_ns) {
                sleeps->short_ns -= sleeps->threshold_ns;
                send_part(sleep, time_ns, sleeps->threshold_ns, listener);
        }
}

/* A thread's first switch tells whether it was asleep at all. */
static void switch_expected(struct sleeps *sleeps, uint32_t tid, bool leaves, uint64_t time_ns)
{
        struct sleep *sleep = u64map_get_pointer(&sleeps->expected, tid);

        if (sleep && !sleep->is_over) {
                sleep->is_over = true;
                sleep->until_ns = leaves ? sleep->start_ns : time_ns;
        }
}

void sleeps_switch(struct sleeps *sleeps, struct perf_event_header *record, struct sleep_listener listener)
{
        const struct record_trailer *trailer = record_trailer(record);

        switch_expected(sleeps, trailer->tid, record->misc & PERF_RECORD_MISC_SWITCH_OUT, trailer->time_ns);
        if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT)) {
                struct sleep *sleep = take_sleep(sleeps, trailer->tid);
                if (sleep)
                        report_end(sleeps, sleep, trailer->time_ns, listener);
                sleep_free(sleeps, sleep);
        } else if (record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) {
                /* It comes right behind the sample, in the same ring. */
                struct sleep *sleep = u64map_get_pointer(&sleeps->by_tid, trailer->tid);
                if (sleep)
                        sleep->preempted = true;
        }
}

static void report_all(struct sleeps *sleeps, uint64_t time_ns, uint64_t least_ns, struct sleep_listener listener)
{
        U64MAP_FOREACH(slot, &sleeps->by_tid) {
                struct sleep *sleep = u64map_pointer(slot->value);
                if (sleep->reported_until_ns + least_ns <= MIN(time_ns, sleep->until_ns))
                        report(sleeps, sleep, time_ns, listener);
        }
}

void sleeps_settle(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener)
{
        report_all(sleeps, time_ns, 0, listener);
}

void sleeps_settle_most(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener)
{
        report_all(sleeps, time_ns, PART_NS, listener);
}

void sleeps_settle_long(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener)
{
        if (time_ns < sleeps->swept_ns + SWEEP_SPACING_NS)
                return;
        sleeps->swept_ns = time_ns;
        report_all(sleeps, time_ns, MAX(PART_NS, sleeps->by_tid.count * (NS_PER_S / PARTS_PER_S_MAX)), listener);
}

static struct sleep *find(const struct u64map *map, uint32_t tid, uint64_t start_ns)
{
        struct sleep *sleep = u64map_get_pointer(map, tid);

        return sleep && sleep->start_ns == start_ns ? sleep : NULL;
}

int sleeps_expect(struct sleeps *sleeps, uint32_t tid, struct sleep_span span)
{
        bool is_stall = span.until_ns != TIME_NEVER;

        if (is_stall ? find(&sleeps->by_tid, tid, span.start_ns) || find(&sleeps->expected, tid, span.start_ns)
                     : u64map_get(&sleeps->by_tid, tid) || u64map_get(&sleeps->expected, tid))
                return 0;

        struct sleep *sleep = u64map_ensure(&sleeps->expected, tid, sizeof(*sleep));
        if (!sleep)
                return -ENOMEM;
        sleep_free(sleeps, take_sleep(sleeps, tid));
        *sleep = (struct sleep){ .start_ns = span.start_ns,
                                 .reported_until_ns = span.from_ns,
                                 .until_ns = span.until_ns,
                                 .earliest_ns = u64map_get(&sleeps->reported_ns, tid) ?: sleeps->lost_ns ?: span.from_ns,
                                 .asleep_since_ns = is_stall ? span.start_ns : 0,
                                 .is_stall = is_stall };
        return 1;
}

void sleeps_cancel(struct sleeps *sleeps, uint32_t tid, uint64_t start_ns)
{
        if (find(&sleeps->expected, tid, start_ns))
                free(u64map_pointer(u64map_remove(&sleeps->expected, tid)));
}

/* Without a record, the sample has no frames: every field behind the head may be 0. */
static struct sleep *hold_reading(struct sleeps *sleeps, const struct sleep *model,
                                  const struct sleep_reading *reading, struct perf_event_header *record)
{
        struct {
                struct sample_head head;
                uint64_t words[8];
        } blank = { .head = { .header = { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, sizeof(blank) },
                              .pid = reading->view.pid,
                              .tid = reading->tid } };
        size_t cgroup_bytes = reading->attr->sample_type & PERF_SAMPLE_CGROUP ? sizeof(uint64_t) : 0;
        uint64_t cgroup_id = reading->view.cgroup ? reading->view.cgroup->id : 0;
        struct sample sample;

        if (sample_parse(reading->attr, record ?: &blank.head.header, &sample) < 0)
                return NULL;
        blank.head.header.size = (uint16_t)(sample.cgroup_offset + cgroup_bytes);
        ((struct sample_head *)sample.record)->cpu = reading->cpu;
        memcpy((uint8_t *)sample.record + sample.cgroup_offset, &cgroup_id, cgroup_bytes);
        return hold(sleeps, model, &sample, &reading->view);
}

static void replace_sample(struct sleeps *sleeps, const struct sleep_reading *reading)
{
        struct sleep *old = find(&sleeps->by_tid, reading->tid, reading->start_ns);
        struct sleep *sleep = old && reading->record ? hold_reading(sleeps, old, reading, reading->record) : NULL;

        if (!sleep)
                return;
        u64map_probe(&sleeps->by_tid, reading->tid)->value = (uintptr_t)sleep;
        sleep_free(sleeps, old);
}

int sleeps_fill(struct sleeps *sleeps, const struct sleep_reading *reading, uint64_t time_ns,
                struct sleep_listener listener)
{
        if (!find(&sleeps->expected, reading->tid, reading->start_ns)) {
                replace_sample(sleeps, reading);
                return 0;
        }

        /* A thread that is awake may have been running all along, unless a switch has said otherwise. */
        _cleanup_free_ struct sleep *model = u64map_pointer(u64map_remove(&sleeps->expected, reading->tid));
        if (reading->was_awake && (model->is_stall || !model->is_over))
                return 0;

        bool is_in_time = model->is_stall || reading->read_ns <= model->until_ns;
        model->until_ns = MAX(model->until_ns, reading->until_ns);
        if (is_in_time && !model->is_stall) {
                model->asleep_since_ns = MIN(reading->since_ns, model->start_ns);
                model->start_ns = model->reported_until_ns = MAX(model->asleep_since_ns, model->earliest_ns);
        }

        struct sleep *sleep = hold_reading(sleeps, model, reading, is_in_time ? reading->record : NULL);
        if (sleep && model->is_over)
                report(sleeps, sleep, time_ns, listener);
        if (!sleep || !model->is_over)
                return keep(sleeps, reading->tid, sleep);
        sleep_free(sleeps, sleep);
        return 0;
}

int sleeps_fill_overdue(struct sleeps *sleeps, const struct perf_event_attr *attr, const struct sample *sample,
                        const struct view *view, struct sleep_listener listener)
{
        const struct sleep *sleep = u64map_get_pointer(&sleeps->expected, sample->tid);

        if (!sleep || !sleep->is_over || !has_user_memory(sample))
                return 0;

        const struct sleep_reading none = { .tid = sample->tid,
                                            .cpu = sample->cpu,
                                            .start_ns = sleep->start_ns,
                                            .read_ns = TIME_NEVER,
                                            .attr = attr,
                                            .view = *view };
        return sleeps_fill(sleeps, &none, sample->time_ns, listener);
}

void sleeps_extend(struct sleeps *sleeps, uint32_t tid, struct sleep_span span, bool is_over, uint64_t time_ns,
                   struct sleep_listener listener)
{
        struct sleep *sleep = find(&sleeps->expected, tid, span.start_ns);

        if (sleep) {
                sleep->until_ns = span.until_ns;
                sleep->is_over = is_over;
        } else if ((sleep = find(&sleeps->by_tid, tid, span.start_ns))) {
                uint64_t least_ns = MAX((sleep->reported_until_ns - sleep->start_ns) / 2,
                                        MAX(PART_NS, sleeps->by_tid.count * (NS_PER_S / STALL_PARTS_PER_S_MAX)));

                sleep->until_ns = MAX(sleep->until_ns, span.until_ns);
                if (is_over || span.until_ns >= sleep->reported_until_ns + MIN(least_ns, STALL_PART_MAX_NS))
                        report(sleeps, sleep, time_ns, listener);
                if (is_over)
                        sleep_free(sleeps, take_sleep(sleeps, tid));
        }
}

void sleeps_settle_one(struct sleeps *sleeps, uint32_t tid, uint64_t time_ns, struct sleep_listener listener)
{
        struct sleep *sleep = u64map_get_pointer(&sleeps->by_tid, tid);

        if (sleep)
                report(sleeps, sleep, time_ns, listener);
}

static void drop_all(struct sleeps *sleeps)
{
        U64MAP_FOREACH(slot, &sleeps->by_tid)
                sleep_free(sleeps, u64map_pointer(slot->value));
        u64map_done(&sleeps->by_tid);
        u64map_done_free(&sleeps->expected);
}

void sleeps_lose(struct sleeps *sleeps, uint64_t time_ns)
{
        int r = 0;

        U64MAP_FOREACH(slot, &sleeps->expected) {
                const struct sleep *sleep = u64map_pointer(slot->value);
                r = r ?: u64map_put(&sleeps->reported_ns, slot->key, sleep->earliest_ns);
        }
        U64MAP_FOREACH(slot, &sleeps->by_tid) {
                const struct sleep *sleep = u64map_pointer(slot->value);
                r = r ?: u64map_put(&sleeps->reported_ns, slot->key, sleep->reported_until_ns);
        }
        /* Without memory, only the time from this loss on is sure to be unreported. */
        if (r < 0)
                sleeps_forget_loss(sleeps);
        sleeps->lost_ns = sleeps->lost_ns ?: time_ns;
        drop_all(sleeps);
}

void sleeps_forget_loss(struct sleeps *sleeps)
{
        u64map_done(&sleeps->reported_ns);
        sleeps->lost_ns = 0;
}

void sleeps_forget(struct sleeps *sleeps)
{
        drop_all(sleeps);
        sleeps_forget_loss(sleeps);
}

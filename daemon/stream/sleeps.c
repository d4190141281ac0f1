#include "stream/sleeps.h"
#include "rings/trim.h"
#include <perfrec/clock.h>
#include <perfrec/quantity.h>

#define HELD_MAX_BYTES (32 * MIB)
/* A long sleep is reported this often, or less where so many threads sleep that they would crowd the files. */
#define PART_NS NS_PER_S
#define PARTS_PER_S_MAX 1000U
#define SWEEP_SPACING_NS (PART_NS / 4)

struct timed_sample {
        struct sample_head head;
        uint64_t period;
};

struct sleep {
        uint64_t start_ns, reported_until_ns;
        size_t n_bytes;
        bool preempted, is_to_be_unwound;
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

int sleeps_begin(struct sleeps *sleeps, const struct sample *sample, const struct view *view)
{
        /* A sleep is worth more than the depth of its stack. */
        size_t stack_limit_bytes = trim_stack_limit_bytes(sleeps->held_bytes, HELD_MAX_BYTES);
        size_t n_cut_bytes =
                sample->unwind_offset > 0 ? saturating_sub(sample->user_stack_bytes, stack_limit_bytes) : 0;
        size_t n_bytes = offsetof(struct sleep, sample) + sample->record->size - n_cut_bytes;

        /* If it was thought to be asleep, nobody knows when it woke. */
        sleep_free(sleeps, take_sleep(sleeps, sample->tid));

        /* All tasks outside our pid namespace have tid 0, and all that have been reaped have -1. */
        if (sample->tid == 0 || sample->tid == UINT32_MAX || sample->time_ns < sleeps->blind_until_ns ||
            !has_user_memory(sample))
                return 0;

        struct sleep *sleep = sleeps->held_bytes + n_bytes <= HELD_MAX_BYTES ? malloc(n_bytes) : NULL;
        if (!sleep || u64map_put_pointer(&sleeps->by_tid, sample->tid, sleep) < 0) {
                free(sleep);
                return -ENOBUFS;
        }
        sleep->start_ns = sleep->reported_until_ns = sample->time_ns;
        sleep->n_bytes = n_bytes;
        sleep->preempted = false;
        sleep->is_to_be_unwound = sample->unwind_offset > 0;
        sleep->view = *view;
        view_hold(&sleep->view);
        trim_sample(sample, stack_limit_bytes, (uint8_t *)sleep + offsetof(struct sleep, sample));
        sleeps->held_bytes += n_bytes;
        return 0;
}

static void send_part(struct sleep *sleep, uint64_t time_ns, uint64_t period_ns, struct sleep_listener listener)
{
        sleep->sample.head.time_ns = time_ns;
        sleep->sample.period = period_ns;
        listener.report(listener.context, &(struct sleep_part){ &sleep->sample.head.header, &sleep->view, time_ns,
                                                                sleep->preempted, sleep->is_to_be_unwound });
}

static bool is_short(const struct sleeps *sleeps, const struct sleep *sleep, uint64_t time_ns)
{
        return sleep->reported_until_ns == sleep->start_ns && time_ns - sleep->start_ns <= sleeps->threshold_ns;
}

static void report(const struct sleeps *sleeps, struct sleep *sleep, uint64_t time_ns,
                   struct sleep_listener listener)
{
        if (time_ns <= sleep->reported_until_ns || is_short(sleeps, sleep, time_ns))
                return;
        send_part(sleep, time_ns, time_ns - sleep->reported_until_ns, listener);
        sleep->reported_until_ns = time_ns;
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

void sleeps_switch(struct sleeps *sleeps, struct perf_event_header *record, struct sleep_listener listener)
{
        const struct record_trailer *trailer = record_trailer(record);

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
                if (sleep->reported_until_ns + least_ns <= time_ns)
                        report(sleeps, sleep, time_ns, listener);
        }
}

void sleeps_settle(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener)
{
        report_all(sleeps, time_ns, 0, listener);
}

void sleeps_settle_long(struct sleeps *sleeps, uint64_t time_ns, struct sleep_listener listener)
{
        if (time_ns < sleeps->swept_ns + SWEEP_SPACING_NS)
                return;
        sleeps->swept_ns = time_ns;
        report_all(sleeps, time_ns, MAX(PART_NS, sleeps->by_tid.count * (NS_PER_S / PARTS_PER_S_MAX)), listener);
}

void sleeps_forget(struct sleeps *sleeps)
{
        U64MAP_FOREACH(slot, &sleeps->by_tid)
                sleep_free(sleeps, u64map_pointer(slot->value));
        u64map_done(&sleeps->by_tid);
}

#include "fixture.h"
#include "stream/sleeps.h"
#include <perfrec/clock.h>
#include <perfrec/unwind.h>

#define TID 7U
#define THRESHOLD_NS 100U

struct tally {
        uint64_t n_parts, blocked_ns, preempted_ns;
        uint64_t unread_ns, overlap_ns, end_ns;
};

struct switch_sample {
        struct sample_head head;
        uint64_t period, frames[2];
};

static void add_part(void *context, const struct sleep_part *part)
{
        const struct switch_sample *sample = (const void *)part->record;
        struct tally *tally = context;

        assert_int_equal(sample->head.time_ns, part->end_ns);
        tally->n_parts++;
        tally->unread_ns += sample->frames[0] == 0 ? sample->period : 0;
        tally->overlap_ns += saturating_sub(tally->end_ns, part->end_ns - sample->period);
        tally->end_ns = part->end_ns;
        *(part->preempted ? &tally->preempted_ns : &tally->blocked_ns) += sample->period;
}

static const struct perf_event_attr attr = { .sample_type = SAMPLE_HEAD_FIELDS | PERF_SAMPLE_PERIOD |
                                                            PERF_SAMPLE_CALLCHAIN };

static int leave(struct sleeps *sleeps, uint32_t tid, uint64_t time_ns, uint64_t context, struct tally *tally)
{
        struct switch_sample record = { .head.header.size = sizeof(record), .frames = { context, 0x1000 } };
        const struct sample sample = { .record = &record.head.header,
                                       .tid = tid,
                                       .time_ns = time_ns,
                                       .n_frames = 2,
                                       .frames = record.frames };

        assert_ok(sleeps_fill_overdue(sleeps, &attr, &sample, &(struct view){ 0 },
                                      (struct sleep_listener){ add_part, tally }));
        return sleeps_begin(sleeps, &sample, &(struct view){ 0 });
}

static void send_switch(struct sleeps *sleeps, uint16_t misc, uint64_t time_ns, struct tally *tally)
{
        struct {
                struct perf_event_header header;
                uint32_t other_pid, other_tid;
                struct record_trailer trailer;
        } record = { .header = { PERF_RECORD_SWITCH_CPU_WIDE, misc, sizeof(record) },
                     .trailer = { .tid = TID, .time_ns = time_ns } };

        sleeps_switch(sleeps, &record.header, (struct sleep_listener){ add_part, tally });
}

TEST(the_threshold_is_for_the_whole_sleep)
{
        _cleanup_(sleeps_forget) struct sleeps sleeps = { .threshold_ns = THRESHOLD_NS };
        struct tally tally = { 0 };

        leave(&sleeps, TID, 1000, PERF_CONTEXT_USER, &tally);
        send_switch(&sleeps, 0, 1100, &tally);
        leave(&sleeps, TID, 2000, PERF_CONTEXT_USER, &tally);
        sleeps_settle(&sleeps, 2050, (struct sleep_listener){ add_part, &tally });
        assert_int_equal(tally.n_parts, 0);

        sleeps_settle(&sleeps, 2101, (struct sleep_listener){ add_part, &tally });
        send_switch(&sleeps, 0, 2103, &tally);
        assert_int_equal(tally.n_parts, 2);
        assert_int_equal(tally.blocked_ns, 103);
        assert_int_equal(sleeps.held_bytes, 0);
}

TEST(short_sleeps_keep_their_shares)
{
        _cleanup_(sleeps_forget) struct sleeps sleeps = { .threshold_ns = THRESHOLD_NS, .sums_short = true };
        struct tally of_short = { 0 }, of_longer = { 0 };

        for (uint64_t time_ns = 1000; time_ns <= 1000 * 1000; time_ns += 1000) {
                leave(&sleeps, TID, time_ns, PERF_CONTEXT_USER, &of_short);
                send_switch(&sleeps, 0, time_ns + 7, &of_short);
                leave(&sleeps, TID, time_ns + 500, PERF_CONTEXT_USER, &of_longer);
                send_switch(&sleeps, 0, time_ns + 530, &of_longer);
        }
        assert_int_equal(of_short.blocked_ns, 7 * 1000);
        assert_int_equal(of_longer.blocked_ns, 30 * 1000);
        assert_int_equal(of_short.n_parts + of_longer.n_parts, 37 * 1000 / THRESHOLD_NS);
}

TEST(a_missed_wakeup_or_an_exit_counts_for_nothing)
{
        _cleanup_(sleeps_forget) struct sleeps sleeps = { .threshold_ns = THRESHOLD_NS, .blind_until_ns = 900 };
        struct tally tally = { 0 };

        leave(&sleeps, TID + 1, 899, PERF_CONTEXT_USER, &tally);
        leave(&sleeps, TID, 1000, PERF_CONTEXT_USER, &tally);
        leave(&sleeps, TID, 5000, PERF_CONTEXT_USER, &tally);
        send_switch(&sleeps, PERF_RECORD_MISC_SWITCH_OUT | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT, 5001, &tally);
        send_switch(&sleeps, 0, 5200, &tally);
        leave(&sleeps, TID, 6000, PERF_CONTEXT_KERNEL, &tally);
        sleeps_settle(&sleeps, 9000, (struct sleep_listener){ add_part, &tally });

        assert_int_equal(tally.blocked_ns, 0);
        assert_int_equal(tally.preempted_ns, 200);
}

static void fill(struct sleeps *sleeps, uint64_t start_ns, uint64_t read_ns, bool was_awake, uint64_t time_ns,
                 struct tally *tally)
{
        struct switch_sample record = { .head = { .header.size = sizeof(record), .ip = 0x1000 },
                                        .frames = { 1, 0x1000 } };
        const struct sleep_reading reading = { .tid = TID,
                                               .start_ns = start_ns,
                                               .since_ns = read_ns,
                                               .read_ns = read_ns,
                                               .attr = &attr,
                                               .record = was_awake ? NULL : &record.head.header,
                                               .was_awake = was_awake };

        assert_ok(sleeps_fill(sleeps, &reading, time_ns, (struct sleep_listener){ add_part, tally }));
}

/* The recording begins at 1000 and ends at 9000. The thread's reading arrives at 5000. */
static struct tally time_earlier_sleep(uint64_t woken_ns, uint64_t left_ns, uint64_t read_ns, bool was_awake)
{
        _cleanup_(sleeps_forget) struct sleeps sleeps = { .threshold_ns = THRESHOLD_NS };
        const struct sleep_span span = { 1000, 1000, TIME_NEVER };
        struct tally tally = { 0 };

        assert_int_equal(sleeps_expect(&sleeps, TID, span), 1);
        assert_int_equal(sleeps_expect(&sleeps, TID, span), 0);
        for (uint64_t time_ns = 1000; time_ns < 9000; time_ns += 1000) {
                if (time_ns == woken_ns)
                        send_switch(&sleeps, 0, time_ns, &tally);
                if (time_ns == left_ns) {
                        leave(&sleeps, TID, time_ns, PERF_CONTEXT_USER, &tally);
                        send_switch(&sleeps, PERF_RECORD_MISC_SWITCH_OUT, time_ns, &tally);
                }
                if (time_ns == 5000)
                        fill(&sleeps, 1000, read_ns, was_awake, time_ns, &tally);
        }
        sleeps_settle(&sleeps, 9000, (struct sleep_listener){ add_part, &tally });
        return tally;
}

TEST(an_earlier_sleep_counts_once_whenever_it_ends)
{
        static const struct {
                uint64_t woken_ns, left_ns, read_ns;
                bool was_awake;
                uint64_t blocked_ns, unread_ns;
        } cases[] = {
                { 0, 0, 1500, false, 8000, 0 },          /* it sleeps on */
                { 7000, 0, 1500, false, 6000, 0 },       /* it wakes later */
                { 3000, 0, 1500, false, 2000, 0 },       /* it wakes while its reading is on the way */
                { 3000, 4000, 1500, false, 7000, 2000 }, /* and even sleeps again */
                { 3000, 4000, 4500, false, 7000, 2000 }, /* the reading is of its next sleep */
                { 3000, 0, 4500, true, 2000, 2000 },     /* it has been running since */
                { 0, 4000, 4500, false, 5000, 0 },       /* it was running at first */
                { 0, 0, 1500, true, 0, 0 },              /* it runs all the time */
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                struct tally tally = time_earlier_sleep(cases[i].woken_ns, cases[i].left_ns, cases[i].read_ns,
                                                        cases[i].was_awake);

                assert_int_equal(tally.blocked_ns, cases[i].blocked_ns);
                assert_int_equal(tally.unread_ns, cases[i].unread_ns);
                assert_int_equal(tally.overlap_ns, 0);
        }
}

TEST(a_sleep_counts_through_losses_as_far_as_its_reading_proves)
{
        static const struct {
                uint64_t left_ns, since_ns, blocked_ns;
        } cases[] = {
                { 1000, 1000, 8000 }, /* it slept all along */
                { 2500, 2500, 6500 }, /* it left between the losses */
                { 0, 2200, 6800 },    /* it left unseen */
                { 1000, 3500, 6500 }, /* it woke and left unseen */
        };

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                _cleanup_(sleeps_forget) struct sleeps sleeps = { .threshold_ns = THRESHOLD_NS };
                struct tally tally = { 0 };
                const struct sleep_listener listener = { add_part, &tally };

                for (uint64_t lost_ns = 2000; lost_ns <= 3000; lost_ns += 1000) {
                        if (cases[i].left_ns / 1000 == lost_ns / 1000 - 1)
                                leave(&sleeps, TID, cases[i].left_ns, PERF_CONTEXT_USER, &tally);
                        sleeps_settle(&sleeps, lost_ns, listener);
                        sleeps_lose(&sleeps, lost_ns);
                }
                /* The first reading falls to a third loss. */
                for (uint64_t listed_ns = 4000; listed_ns <= 5000; listed_ns += 1000) {
                        sleeps_lose(&sleeps, listed_ns);
                        assert_int_equal(sleeps_expect(&sleeps, TID,
                                                       (struct sleep_span){ listed_ns, listed_ns, TIME_NEVER }),
                                         1);
                        sleeps_forget_loss(&sleeps);
                }
                fill(&sleeps, 5000, cases[i].since_ns, false, 6000, &tally);
                sleeps_settle(&sleeps, 9000, listener);

                assert_int_equal(tally.blocked_ns, cases[i].blocked_ns);
                assert_int_equal(tally.overlap_ns, 0);
        }
}

TEST(a_stall_under_a_second_counts_only_if_its_reading_proves_the_rest)
{
        const struct sleep_span span = { NS_PER_S, NS_PER_S, 1700 * NS_PER_MS };

        for (uint64_t is_proven = 0; is_proven <= 1; is_proven++) {
                _cleanup_(sleeps_forget) struct sleeps sleeps = { 0 };
                struct tally tally = { 0 };
                const struct sleep_listener listener = { add_part, &tally };
                const struct sleep_reading reading = {
                        .tid = TID, .start_ns = span.start_ns, .attr = &attr, .until_ns = is_proven * 2 * NS_PER_S
                };

                assert_int_equal(sleeps_expect(&sleeps, TID, span), 1);
                assert_ok(sleeps_fill(&sleeps, &reading, 2 * NS_PER_S, listener));
                sleeps_extend(&sleeps, TID, span, true, 2200 * NS_PER_MS, listener);
                assert_int_equal(tally.blocked_ns, is_proven * NS_PER_S);
                assert_int_equal(sleeps.held_bytes, 0);
        }
}

TEST(the_parts_of_a_stall_grow_and_never_overlap)
{
        _cleanup_(sleeps_forget) struct sleeps sleeps = { 0 };
        struct tally tally = { 0 };
        const struct sleep_listener listener = { add_part, &tally };
        struct sleep_span span = { NS_PER_S, NS_PER_S, 2 * NS_PER_S };

        assert_int_equal(sleeps_expect(&sleeps, TID, span), 1);
        fill(&sleeps, span.start_ns, span.until_ns, false, span.until_ns, &tally);
        while ((span.until_ns += NS_PER_S / 2) <= NS_PER_HOUR) {
                sleeps_extend(&sleeps, TID, span, false, span.until_ns, listener);
                if (span.until_ns % (10 * NS_PER_MINUTE) == 0)
                        sleeps_settle(&sleeps, span.until_ns + 400 * NS_PER_MS, listener);
        }
        sleeps_extend(&sleeps, TID, span, true, span.until_ns + NS_PER_S / 2, listener);

        assert_int_equal(tally.blocked_ns, span.until_ns - span.start_ns);
        assert_int_equal(tally.overlap_ns, 0);
        assert_in_range(tally.n_parts, 60, 80);
        assert_int_equal(sleeps.held_bytes, 0);
}

TEST(a_crowd_is_bounded_and_reported_less_often)
{
        _cleanup_(sleeps_forget) struct sleeps sleeps = { .threshold_ns = THRESHOLD_NS };
        struct tally tally = { 0 };
        uint32_t n_held = 0;

        while (leave(&sleeps, n_held + 1, 0, PERF_CONTEXT_USER, &tally) == 0)
                assert_in_range(++n_held, 1, 1000000);

        sleeps_settle_long(&sleeps, n_held * NS_PER_MS / 2, (struct sleep_listener){ add_part, &tally });
        assert_int_equal(tally.n_parts, 0);
        sleeps_settle_long(&sleeps, n_held * NS_PER_MS, (struct sleep_listener){ add_part, &tally });
        assert_int_equal(tally.n_parts, n_held);
}

TEST(a_crowd_with_deep_stacks_loses_depth_and_no_sleep)
{
        enum {
                STACK_BYTES = 28 * 1024
        };
        _cleanup_(sleeps_forget) struct sleeps sleeps = { 0 };
        size_t n_registers = (size_t)__builtin_popcountll(unwind_register_mask(UNWIND_ARCH_NATIVE));
        uint64_t words[STACK_BYTES / 8 + 64] = { 0 }, *abi = words + sizeof(struct switch_sample) / 8;
        uint64_t *copied = abi + 2 + n_registers + STACK_BYTES / 8;
        struct sample sample = { .record = (void *)words,
                                 .user_stack_bytes = STACK_BYTES,
                                 .unwind_offset = sizeof(struct switch_sample) };

        *abi = PERF_SAMPLE_REGS_ABI_64;
        abi[1 + n_registers] = *copied = STACK_BYTES;
        sample.record->size = (uint16_t)(8 * (copied + 1 - words));
        for (sample.tid = 1; sample.tid <= 12000; sample.tid++)
                assert_ok(sleeps_begin(&sleeps, &sample, &(struct view){ 0 }));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(the_threshold_is_for_the_whole_sleep),
                cmocka_unit_test(short_sleeps_keep_their_shares),
                cmocka_unit_test(a_missed_wakeup_or_an_exit_counts_for_nothing),
                cmocka_unit_test(an_earlier_sleep_counts_once_whenever_it_ends),
                cmocka_unit_test(a_sleep_counts_through_losses_as_far_as_its_reading_proves),
                cmocka_unit_test(a_stall_under_a_second_counts_only_if_its_reading_proves_the_rest),
                cmocka_unit_test(the_parts_of_a_stall_grow_and_never_overlap),
                cmocka_unit_test(a_crowd_is_bounded_and_reported_less_often),
                cmocka_unit_test(a_crowd_with_deep_stacks_loses_depth_and_no_sleep),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

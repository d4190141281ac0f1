#include "fixture.h"
#include "stream/sleeps.h"
#include <perfrec/clock.h>
#include <perfrec/unwind.h>

#define TID 7U
#define THRESHOLD_NS 100U

struct tally {
        uint64_t n_parts, blocked_ns, preempted_ns;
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
        *(part->preempted ? &tally->preempted_ns : &tally->blocked_ns) += sample->period;
}

static int leave(struct sleeps *sleeps, uint32_t tid, uint64_t time_ns, uint64_t context)
{
        struct switch_sample record = { .head.header.size = sizeof(record), .frames = { context, 0x1000 } };
        const struct sample sample = { .record = &record.head.header,
                                       .tid = tid,
                                       .time_ns = time_ns,
                                       .n_frames = 2,
                                       .frames = record.frames };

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

        leave(&sleeps, TID, 1000, PERF_CONTEXT_USER);
        send_switch(&sleeps, 0, 1100, &tally);
        leave(&sleeps, TID, 2000, PERF_CONTEXT_USER);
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
                leave(&sleeps, TID, time_ns, PERF_CONTEXT_USER);
                send_switch(&sleeps, 0, time_ns + 7, &of_short);
                leave(&sleeps, TID, time_ns + 500, PERF_CONTEXT_USER);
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

        leave(&sleeps, TID + 1, 899, PERF_CONTEXT_USER);
        leave(&sleeps, TID, 1000, PERF_CONTEXT_USER);
        leave(&sleeps, TID, 5000, PERF_CONTEXT_USER);
        send_switch(&sleeps, PERF_RECORD_MISC_SWITCH_OUT | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT, 5001, &tally);
        send_switch(&sleeps, 0, 5200, &tally);
        leave(&sleeps, TID, 6000, PERF_CONTEXT_KERNEL);
        sleeps_settle(&sleeps, 9000, (struct sleep_listener){ add_part, &tally });

        assert_int_equal(tally.blocked_ns, 0);
        assert_int_equal(tally.preempted_ns, 200);
}

TEST(a_crowd_is_bounded_and_reported_less_often)
{
        _cleanup_(sleeps_forget) struct sleeps sleeps = { .threshold_ns = THRESHOLD_NS };
        struct tally tally = { 0 };
        uint32_t n_held = 0;

        while (leave(&sleeps, n_held + 1, 0, PERF_CONTEXT_USER) == 0)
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
                cmocka_unit_test(a_crowd_is_bounded_and_reported_less_often),
                cmocka_unit_test(a_crowd_with_deep_stacks_loses_depth_and_no_sleep),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "fixture.h"

#include "trigger/policy.h"

#define S NS_PER_S
#define WINDOW_NS (2 * S)
#define NEVER_PPM UINT64_MAX

static void a_firing_merges_then_cools_then_fires_again(_unused_ void **state)
{
        const struct firing last = { true, 100 * S, 110 * S };

        assert_int_equal(firing_judge((struct firing){ 0 }, 60 * S, 0, 1), VERDICT_FIRED);
        assert_int_equal(firing_judge(last, 60 * S, 1, 100 * S), VERDICT_MERGED);
        assert_int_equal(firing_judge(last, 60 * S, 1, 110 * S - 1), VERDICT_MERGED);
        assert_int_equal(firing_judge(last, 60 * S, 1, 110 * S), VERDICT_COOLING);
        assert_int_equal(firing_judge(last, 60 * S, 0, 170 * S - 1), VERDICT_COOLING);
        assert_int_equal(firing_judge(last, 60 * S, 0, 170 * S), VERDICT_FIRED);
        assert_int_equal(firing_judge(last, 0, 0, 110 * S), VERDICT_FIRED);
}

static void a_crowd_is_refused_but_may_still_merge(_unused_ void **state)
{
        size_t n_fired = 0;

        for (int i = 0; i < 100; i++)
                n_fired += firing_judge((struct firing){ 0 }, 0, n_fired, S) == VERDICT_FIRED;
        assert_int_equal(n_fired, INCIDENTS_MAX);
        assert_int_equal(firing_judge((struct firing){ 0 }, 0, n_fired, S), VERDICT_CROWDED);
        assert_int_equal(firing_judge((struct firing){ true, S, 3 * S }, 0, n_fired, 2 * S), VERDICT_MERGED);
}

static void a_schedule_is_due_once_per_period_within_its_jitter(_unused_ void **state)
{
        struct schedule schedule = { 0 };
        uint64_t n_due = 0, offsets_s = 0;

        for (uint64_t now_s = 6030; now_s < 12030; now_s++)
                if (schedule_step(&schedule, 60 * S, 20 * S, now_s * 0x9e3779b97f4a7c15U, now_s * S)) {
                        assert_int_equal(now_s / 60, 101 + n_due++);
                        assert_in_range(now_s % 60, 0, 20);
                        offsets_s |= UINT64_C(1) << now_s % 60;
                }
        assert_int_equal(n_due, 100);
        assert_in_range(__builtin_popcountll(offsets_s), 10, 21);
}

static void a_schedule_follows_a_clock_that_steps(_unused_ void **state)
{
        struct schedule schedule = { 0 };

        assert_false(schedule_step(&schedule, 60 * S, 0, 0, 6000 * S));
        assert_true(schedule_step(&schedule, 60 * S, 0, 0, 60000 * S));
        assert_false(schedule_step(&schedule, 60 * S, 0, 0, 60001 * S));
        assert_false(schedule_step(&schedule, 60 * S, 0, 0, 601 * S));
        assert_true(schedule_step(&schedule, 60 * S, 0, 0, 660 * S));
}

static uint64_t add(struct meter *meter, uint64_t time_ms, uint64_t total_ms, uint64_t threshold_ppm)
{
        return meter_add(meter, (struct reading){ (time_ms + 5000) * NS_PER_MS, total_ms * 1000 }, WINDOW_NS,
                         threshold_ppm);
}

static void the_window_slides_over_a_burst(_unused_ void **state)
{
        static const uint64_t shares_ppm[] = { 0, 250000, 500000, 500000, 500000, 250000, 0, 0 };
        struct meter meter = { 0 };

        for (uint64_t i = 0; i < ELEMENTSOF(shares_ppm); i++)
                assert_int_equal(add(&meter, i * 500, 7000 + MIN(i, 2) * 500, NEVER_PPM), shares_ppm[i]);
}

static void the_finest_steps_fill_a_whole_window(_unused_ void **state)
{
        struct meter meter = { 0 };

        for (uint64_t i = 0; i < 100; i++)
                assert_int_equal(add(&meter, i * 250, i * 25, NEVER_PPM), MIN(i, METER_STEPS) * 12500);
}

static void growth_counts_once(_unused_ void **state)
{
        struct meter meter = { 0 };

        add(&meter, 0, 0, 200000);
        assert_int_equal(add(&meter, 500, 400, 200000), 200000);
        assert_int_equal(add(&meter, 1000, 400, 200000), 0);
}

static void neither_a_long_pause_nor_a_reset_looks_like_a_burst(_unused_ void **state)
{
        struct meter meter = { 0 };

        add(&meter, 0, 0, NEVER_PPM);
        assert_int_equal(add(&meter, 100000, 1000, NEVER_PPM), 10000);
        assert_int_equal(add(&meter, 100500, 3, NEVER_PPM), 0);
}

static unsigned rank_of(uint64_t since_s, uint64_t until_s, bool is_watched)
{
        return spike_rank((struct time_span){ since_s * NS_PER_S, until_s * NS_PER_S }, is_watched, 100 * NS_PER_S,
                          130 * NS_PER_S);
}

TEST(the_spike_that_is_named_is_the_likeliest_cause)
{
        const unsigned rising[] = {
                rank_of(50, 100, true),   rank_of(50, 110, false),  rank_of(50, 140, false),
                rank_of(105, 110, false), rank_of(125, 130, false), rank_of(50, 110, true),
        };

        assert_int_equal(rising[0], 0);
        for (size_t i = 1; i < ELEMENTSOF(rising); i++)
                assert_true(rising[i] > rising[i - 1]);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_firing_merges_then_cools_then_fires_again),
                cmocka_unit_test(a_crowd_is_refused_but_may_still_merge),
                cmocka_unit_test(a_schedule_is_due_once_per_period_within_its_jitter),
                cmocka_unit_test(a_schedule_follows_a_clock_that_steps),
                cmocka_unit_test(the_window_slides_over_a_burst),
                cmocka_unit_test(the_finest_steps_fill_a_whole_window),
                cmocka_unit_test(growth_counts_once),
                cmocka_unit_test(neither_a_long_pause_nor_a_reset_looks_like_a_burst),
                cmocka_unit_test(the_spike_that_is_named_is_the_likeliest_cause),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

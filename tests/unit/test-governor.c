#include "fixture.h"

#include "recording/governor.h"

#define ALLOWED_NS (40 * NS_PER_MS)
#define WANTED_HZ 9999U

/* The time of one window. */
struct cost {
        uint64_t side_band_ns, ns_per_hz, jobs_ns, store_ns, captures_ns, exempt_ns;
};

struct history {
        uint32_t n_changes, n_windows_over;
};

static struct history run_windows(struct governor *governor, struct cost cost, uint32_t n_windows)
{
        struct history history = { 0 };

        for (uint32_t i = 0; i < n_windows; i++) {
                uint32_t before = governor->rate.halvings;
                uint64_t rates_ns = cost.ns_per_hz * governor_rate_hz(WANTED_HZ, before);
                const struct budget_window window = {
                        .allowed_ns = ALLOWED_NS,
                        .use = { rates_ns + cost.captures_ns + cost.side_band_ns, cost.jobs_ns, cost.store_ns,
                                 cost.exempt_ns },
                        .load = { rates_ns, cost.captures_ns, cost.side_band_ns },
                        .highest_hz = WANTED_HZ,
                };

                *governor = governor_step(*governor, &window);
                history.n_changes += governor->rate.halvings != before;
                history.n_windows_over += rates_ns + cost.side_band_ns + cost.jobs_ns + cost.store_ns > ALLOWED_NS;
        }
        return history;
}

static uint64_t settled_rate_hz(struct cost cost)
{
        struct governor governor = { 0 };

        run_windows(&governor, cost, 10);
        return governor_rate_hz(WANTED_HZ, governor.rate.halvings);
}

static enum shedding shedding_after(struct governor *governor, struct cost cost, uint32_t n_windows)
{
        run_windows(governor, cost, n_windows);
        return governor->shedding;
}

TEST(a_burst_changes_nothing)
{
        struct governor governor = { 0 };

        for (int i = 0; i < 10; i++) {
                assert_int_equal(run_windows(&governor, (struct cost){ .ns_per_hz = 80000 }, 1).n_changes, 0);
                assert_int_equal(run_windows(&governor, (struct cost){ .ns_per_hz = 2000 }, 1).n_changes, 0);
        }
}

TEST(the_rate_falls_in_one_step_and_returns_with_the_calm)
{
        struct governor governor = { 0 };

        assert_int_equal(run_windows(&governor, (struct cost){ .ns_per_hz = 28000 }, 100).n_changes, 1);
        assert_int_equal(governor_rate_hz(WANTED_HZ, governor.rate.halvings), 1249);
        run_windows(&governor, (struct cost){ .ns_per_hz = 100 }, 2);
        assert_int_equal(governor.rate.halvings, 0);
}

TEST(the_rate_has_a_floor)
{
        struct governor governor = { 0 };

        run_windows(&governor, (struct cost){ .ns_per_hz = ALLOWED_NS }, 1000);
        assert_int_equal(governor_rate_hz(WANTED_HZ, governor.rate.halvings), GOVERNOR_FLOOR_HZ);
        assert_int_equal(governor.rate.halvings, 10);
        assert_int_equal(governor_rate_hz(3, governor.rate.halvings), 3);
}

TEST(a_cost_that_is_not_the_samples_does_not_keep_the_rate_down)
{
        struct governor governor = { .rate.halvings = 5 };

        run_windows(&governor, (struct cost){ .side_band_ns = 2 * ALLOWED_NS, .ns_per_hz = 100 }, 100);
        assert_int_equal(governor.rate.halvings, 0);
}

TEST(other_work_does_not_lower_a_cheap_rate)
{
        assert_int_equal(settled_rate_hz((struct cost){ .ns_per_hz = 400, .side_band_ns = 3 * ALLOWED_NS }),
                         WANTED_HZ);
        assert_int_equal(settled_rate_hz((struct cost){ .ns_per_hz = 400, .jobs_ns = ALLOWED_NS }), WANTED_HZ);
        assert_int_equal(settled_rate_hz((struct cost){ .ns_per_hz = 400, .store_ns = 50 * ALLOWED_NS }),
                         WANTED_HZ);
}

TEST(an_expensive_rate_gets_what_other_work_leaves)
{
        /* The full rate takes 80% of the budget. */
        assert_int_equal(settled_rate_hz((struct cost){ .ns_per_hz = 3200 }), WANTED_HZ);
        assert_int_equal(settled_rate_hz((struct cost){ .ns_per_hz = 3200, .jobs_ns = ALLOWED_NS / 2 }),
                         WANTED_HZ / 2);
}

TEST(an_expensive_rate_falls_even_if_no_rate_meets_the_budget)
{
        /* From 7 times the budget to less than half of the other work. */
        assert_int_equal(settled_rate_hz((struct cost){ .ns_per_hz = 28000, .jobs_ns = 2 * ALLOWED_NS }),
                         WANTED_HZ / 8);
}

TEST(captures_clients_and_saves_are_not_charged)
{
        struct governor governor = { 0 };
        struct cost cost = { .ns_per_hz = 3200, .captures_ns = 9 * ALLOWED_NS, .exempt_ns = ALLOWED_NS / 2 };

        assert_int_equal(settled_rate_hz(cost), WANTED_HZ);
        assert_int_equal(shedding_after(&governor, cost, 10), SHED_NOTHING);
}

TEST(whole_copies_wait_before_a_rate_falls_and_until_the_excess_is_made_up_for)
{
        struct governor governor = { 0 };
        const struct cost calm = { .side_band_ns = ALLOWED_NS / 2 };

        assert_int_equal(shedding_after(&governor, (struct cost){ .ns_per_hz = 8000 }, 1), SHED_WHOLE_COPIES);
        assert_int_equal(governor.rate.halvings, 0);
        assert_int_equal(shedding_after(&governor, calm, 1), SHED_WHOLE_COPIES);
        assert_int_equal(shedding_after(&governor, calm, 1), SHED_NOTHING);

        run_windows(&governor, (struct cost){ .store_ns = 50 * ALLOWED_NS }, 1000);
        assert_int_equal(shedding_after(&governor, calm, 10), SHED_NOTHING);
}

TEST(whole_copies_do_not_wait_forever)
{
        struct governor governor = { 0 };
        const struct cost over = { .side_band_ns = 3 * ALLOWED_NS };

        for (int i = 0; i < 3; i++) {
                assert_int_equal(shedding_after(&governor, over, 10), SHED_WHOLE_COPIES);
                assert_int_equal(shedding_after(&governor, over, 1), SHED_NOTHING);
        }
}

TEST(names_are_risked_only_while_the_jobs_are_well_over)
{
        struct governor governor = { 0 };
        const struct cost over = { .jobs_ns = 2 * ALLOWED_NS, .side_band_ns = 9 * ALLOWED_NS };
        const struct cost well_over = { .jobs_ns = 3 * ALLOWED_NS };

        assert_int_equal(shedding_after(&governor, over, 3), SHED_WHOLE_COPIES);
        assert_int_equal(shedding_after(&governor, well_over, 2), SHED_WHOLE_COPIES);
        assert_int_equal(shedding_after(&governor, well_over, 1), SHED_EARLY_OPENS);
        assert_int_equal(shedding_after(&governor, over, 3), SHED_EARLY_OPENS);
        assert_int_equal(shedding_after(&governor, (struct cost){ .jobs_ns = ALLOWED_NS }, 1), SHED_WHOLE_COPIES);
}

TEST(no_steady_load_makes_it_swing)
{
        const uint32_t hour = NS_PER_HOUR / GOVERNOR_WINDOW_NS;

        for (uint64_t ns_per_hz = 1000; ns_per_hz < 1000000; ns_per_hz += ns_per_hz / 7) {
                struct governor governor = { 0 };
                struct cost cost = { .side_band_ns = ALLOWED_NS / 10, .ns_per_hz = ns_per_hz };

                run_windows(&governor, cost, hour);
                struct history history = run_windows(&governor, cost, hour);
                assert_in_range(history.n_changes, 0, 4);
                assert_in_range(history.n_windows_over, 0, 4);
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_burst_changes_nothing),
                cmocka_unit_test(the_rate_falls_in_one_step_and_returns_with_the_calm),
                cmocka_unit_test(the_rate_has_a_floor),
                cmocka_unit_test(a_cost_that_is_not_the_samples_does_not_keep_the_rate_down),
                cmocka_unit_test(other_work_does_not_lower_a_cheap_rate),
                cmocka_unit_test(an_expensive_rate_gets_what_other_work_leaves),
                cmocka_unit_test(an_expensive_rate_falls_even_if_no_rate_meets_the_budget),
                cmocka_unit_test(captures_clients_and_saves_are_not_charged),
                cmocka_unit_test(whole_copies_wait_before_a_rate_falls_and_until_the_excess_is_made_up_for),
                cmocka_unit_test(whole_copies_do_not_wait_forever),
                cmocka_unit_test(names_are_risked_only_while_the_jobs_are_well_over),
                cmocka_unit_test(no_steady_load_makes_it_swing),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

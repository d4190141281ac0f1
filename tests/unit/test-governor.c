#include "fixture.h"

#include "recording/governor.h"

#define ALLOWED_NS (40 * NS_PER_MS)
#define WANTED_HZ 9999U

struct load {
        uint64_t fixed_ns, ns_per_hz;
};

struct history {
        uint32_t n_changes, n_windows_over;
};

static struct history run_windows(struct governor *governor, struct load load, uint32_t n_windows)
{
        struct history history = { 0 };

        for (uint32_t i = 0; i < n_windows; i++) {
                uint32_t before = governor->halvings;
                uint64_t used_ns = load.fixed_ns + load.ns_per_hz * governor_rate_hz(WANTED_HZ, before);

                *governor = governor_step(*governor, used_ns, ALLOWED_NS, WANTED_HZ);
                history.n_changes += governor->halvings != before;
                history.n_windows_over += used_ns > ALLOWED_NS;
        }
        return history;
}

TEST(a_burst_changes_nothing)
{
        struct governor governor = { 0 };

        for (int i = 0; i < 10; i++) {
                assert_int_equal(run_windows(&governor, (struct load){ 20 * ALLOWED_NS, 0 }, 1).n_changes, 0);
                assert_int_equal(run_windows(&governor, (struct load){ ALLOWED_NS / 2, 0 }, 1).n_changes, 0);
        }
}

TEST(the_rate_falls_in_one_step_and_returns_with_the_calm)
{
        struct governor governor = { 0 };

        assert_int_equal(run_windows(&governor, (struct load){ 0, 28000 }, 100).n_changes, 1);
        assert_int_equal(governor_rate_hz(WANTED_HZ, governor.halvings), 1249);
        run_windows(&governor, (struct load){ 0, 100 }, 2);
        assert_int_equal(governor.halvings, 0);
}

TEST(the_rate_has_a_floor)
{
        struct governor governor = { 0 };

        run_windows(&governor, (struct load){ 2 * ALLOWED_NS, 0 }, 1000);
        assert_int_equal(governor_rate_hz(WANTED_HZ, governor.halvings), GOVERNOR_FLOOR_HZ);
        assert_int_equal(governor.halvings, 10);
        assert_int_equal(governor_rate_hz(3, governor.halvings), 3);
}

TEST(a_cost_that_is_not_the_samples_does_not_keep_the_rate_down)
{
        struct governor governor = { .halvings = 5 };

        run_windows(&governor, (struct load){ ALLOWED_NS / 10 * 6, 100 }, 100);
        assert_int_equal(governor.halvings, 0);
}

TEST(following_new_processes_is_not_charged_to_the_samples)
{
        assert_int_equal(governor_charge_ns(3 * ALLOWED_NS, 3 * ALLOWED_NS - ALLOWED_NS / 4), ALLOWED_NS / 2);
        assert_int_equal(governor_charge_ns(3 * ALLOWED_NS, ALLOWED_NS), 3 * ALLOWED_NS);
        /* The clocks are read one after the other. */
        assert_int_equal(governor_charge_ns(ALLOWED_NS, ALLOWED_NS + 1), 0);
}

TEST(no_steady_load_makes_it_swing)
{
        const uint32_t hour = NS_PER_HOUR / GOVERNOR_WINDOW_NS;

        for (uint64_t ns_per_hz = 1000; ns_per_hz < 1000000; ns_per_hz += ns_per_hz / 7) {
                struct governor governor = { 0 };
                struct load load = { ALLOWED_NS / 10, ns_per_hz };

                run_windows(&governor, load, hour);
                struct history history = run_windows(&governor, load, hour);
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
                cmocka_unit_test(following_new_processes_is_not_charged_to_the_samples),
                cmocka_unit_test(no_steady_load_makes_it_swing),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

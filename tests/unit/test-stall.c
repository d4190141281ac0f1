#include "fixture.h"
#include "stream/stall.h"

#define STEP_NS (500 * NS_PER_MS)

static const struct thread_place runnable = { 0 }, at_client = { .hash = 1 }, at_lock = { .hash = 2 },
                                 at_futex = { .hash = 3, .is_futex = true };

/* Half a second passes, in which the thread does this. Returns whether that ends a stall. */
static bool pass(struct stall *stall, struct thread_look *look, struct thread_place place, uint64_t n_runs,
                 uint64_t run_us, uint64_t wait_us)
{
        look->begin_ns = look->end_ns += STEP_NS;
        look->place = place;
        look->times.n_runs += n_runs;
        look->times.run_ns += run_us * NS_PER_US;
        look->times.wait_ns += wait_us * NS_PER_US;
        return stall_look(stall, look);
}

static struct stall idle_at(struct thread_place place, struct thread_look *ret_look)
{
        *ret_look = (struct thread_look){ NS_PER_HOUR, NS_PER_HOUR, .place = place };
        return (struct stall){ .last = *ret_look };
}

static struct stall stalled_at(struct thread_place place, struct thread_look *ret_look)
{
        struct stall stall = idle_at(at_client, ret_look);

        assert_true(pass(&stall, ret_look, place, 1, 200, 0));
        assert_int_equal(stall.state, STALL_WORKED);
        assert_int_equal(stall.blocked_ns, 0);
        stall.state = STALL_ON;
        return stall;
}

TEST(a_recheck_costs_only_its_own_time)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_lock, &look);

        assert_false(pass(&stall, &look, at_lock, 0, 0, 0));
        assert_false(stall_needs_new_stack(&stall, 0, look.end_ns));
        assert_false(pass(&stall, &look, at_lock, 2, 300, 700));
        assert_false(pass(&stall, &look, at_lock, 0, 0, 0));
        assert_int_equal(stall.blocked_ns, 3 * STEP_NS - NS_PER_MS);
        assert_true(stall_needs_new_stack(&stall, look.end_ns - NS_PER_S, look.end_ns));
        assert_false(stall_needs_new_stack(&stall, look.end_ns - STEP_NS, look.end_ns));
        assert_true(pass(&stall, &look, at_client, 1, 100, 0));
}

TEST(a_stack_is_read_again_at_ten_times_its_age)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_lock, &look);
        uint64_t read_ns = look.end_ns + NS_PER_S, n_reads = 0;

        while (stall.blocked_ns < NS_PER_HOUR) {
                pass(&stall, &look, at_lock, 0, 0, 0);
                if (stall_needs_new_stack(&stall, read_ns, look.end_ns)) {
                        read_ns = look.end_ns;
                        n_reads++;
                }
        }
        assert_int_equal(n_reads, 3);
}

TEST(a_lock_with_a_timeout_is_a_stall_and_a_timer_is_none)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_futex, &look);

        assert_false(pass(&stall, &look, at_futex, 100, 3000, 0));
        assert_false(pass(&stall, &look, runnable, 100, 3000, 0));
        assert_false(pass(&stall, &look, at_futex, 100, 3000, 0));
        assert_int_equal(stall.blocked_ns, 3 * (STEP_NS - 3 * NS_PER_MS));

        stall = stalled_at(at_lock, &look);
        assert_true(pass(&stall, &look, at_lock, 10, 300, 0));
        assert_int_equal(stall.state, STALL_POLLING);

        stall = stalled_at(at_lock, &look);
        assert_false(pass(&stall, &look, at_lock, 1, 30, 0));
        assert_true(pass(&stall, &look, at_lock, 1, 30, 0));
        assert_int_equal(stall.state, STALL_POLLING);
}

TEST(a_slow_loop_that_hangs_in_its_usual_place_is_a_stall)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_lock, &look);

        assert_true(pass(&stall, &look, at_lock, 10, 300, 0));
        for (uint64_t i = 0; i < 10; i++) {
                pass(&stall, &look, at_lock, i % 2, i % 2 * 30, 0);
                assert_int_equal(stall.state, STALL_POLLING);
        }
        for (int i = 0; i < 5; i++)
                assert_false(pass(&stall, &look, at_lock, 0, 0, 0));
        assert_int_equal(stall.state, STALL_WORKED);
        assert_int_equal(stall.blocked_ns, 5 * STEP_NS);
}

TEST(the_place_after_work_can_be_read_a_look_later)
{
        struct thread_look look;
        struct stall stall = idle_at(at_client, &look);

        assert_true(pass(&stall, &look, runnable, 1, 5000, 0));
        assert_false(pass(&stall, &look, at_lock, 0, 0, 0));
        stall_backdate(&stall, 0);
        assert_int_equal(stall.blocked_ns, 2 * STEP_NS);
}

TEST(a_timer_is_no_work_and_a_job_is)
{
        struct thread_look look;
        struct stall stall = idle_at(at_futex, &look);

        for (int i = 0; i < 10; i++)
                pass(&stall, &look, at_futex, 10, 300, 0);
        assert_int_equal(stall.state, STALL_IDLE);
        assert_true(pass(&stall, &look, at_futex, 1, 5000, 0));
        assert_int_equal(stall.state, STALL_WORKED);
}

TEST(a_periodic_job_stays_one_stall_without_the_time_around_it)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_lock, &look);

        for (int i = 0; i < 40; i++)
                assert_false(i % 4 == 3 ? pass(&stall, &look, at_lock, 1, 5000, 0)
                                        : pass(&stall, &look, at_lock, 0, 0, 0));
        assert_int_equal(stall.blocked_ns, 30 * STEP_NS);
        assert_true(pass(&stall, &look, at_lock, 1, 50000, 0));
}

TEST(waiting_for_a_cpu_is_no_stall)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_lock, &look);

        for (int i = 0; i < 4; i++)
                assert_false(pass(&stall, &look, runnable, 0, 0, 0));
        assert_int_equal(stall.blocked_ns, 0);
        assert_true(pass(&stall, &look, at_lock, 1, 50, 2000000));
        assert_int_equal(stall.blocked_ns, 0);

        assert_true(pass(&stall, &look, runnable, 1, 50000, 0));
        stall_confirm(&stall, look.end_ns + NS_PER_MINUTE);
        pass(&stall, &look, runnable, 0, 0, 0);
        assert_int_equal(stall.blocked_ns, 0);
}

TEST(backdating_stops_at_the_look_before_the_work)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_lock, &look);

        stall_backdate(&stall, look.end_ns - NS_PER_MS);
        stall_backdate(&stall, 0);
        assert_int_equal(stall.blocked_ns, NS_PER_MS);

        stall = stalled_at(at_lock, &look);
        stall_backdate(&stall, 0);
        assert_int_equal(stall.blocked_ns, STEP_NS);
}

TEST(another_thread_under_the_tid_ends_the_stall)
{
        struct thread_look look;
        struct stall stall = stalled_at(at_lock, &look);

        look.times = (struct thread_times){ 0 };
        assert_true(pass(&stall, &look, at_lock, 1, 50, 0));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_recheck_costs_only_its_own_time),
                cmocka_unit_test(a_stack_is_read_again_at_ten_times_its_age),
                cmocka_unit_test(a_lock_with_a_timeout_is_a_stall_and_a_timer_is_none),
                cmocka_unit_test(a_slow_loop_that_hangs_in_its_usual_place_is_a_stall),
                cmocka_unit_test(the_place_after_work_can_be_read_a_look_later),
                cmocka_unit_test(a_timer_is_no_work_and_a_job_is),
                cmocka_unit_test(a_periodic_job_stays_one_stall_without_the_time_around_it),
                cmocka_unit_test(waiting_for_a_cpu_is_no_stall),
                cmocka_unit_test(backdating_stops_at_the_look_before_the_work),
                cmocka_unit_test(another_thread_under_the_tid_ends_the_stall),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "fixture.h"

#include "drain/continued.h"

static void a_drain_is_overdue_only_when_late_and_behind(_unused_ void **state)
{
        struct hub *hub = NULL;

        assert_int_equal(hub_new(2, &hub), 0);
        assert_true(hub_join(hub, 0) >= 0);
        uint64_t due_ns = tick_after(clock_now_ns()) + TICK_NS - SLACK_NS;
        hub_wait(hub, due_ns, 0);

        hub_publish(hub, 0, due_ns - 1);
        assert_false(hub_is_overdue(hub, 0, due_ns + OVERDUE_NS - 1));
        assert_true(hub_is_overdue(hub, 0, due_ns + OVERDUE_NS));
        assert_false(hub_is_overdue(hub, 1, due_ns + OVERDUE_NS));
        hub_publish(hub, 0, due_ns);
        assert_false(hub_is_overdue(hub, 0, due_ns + NS_PER_HOUR));
        hub_free(hub);
}

static void a_stop_is_not_taken_for_a_starved_drain(_unused_ void **state)
{
        uint64_t continued_ns = 0;
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, SIGCONT);
        assert_int_equal(sigprocmask(SIG_BLOCK, &set, NULL), 0);
        assert_false(has_just_continued(&continued_ns, clock_now_ns()));

        for (int i = 0; i < 2; i++) {
                uint64_t before_ns = clock_now_ns();

                assert_int_equal(raise(SIGCONT), 0);
                assert_true(has_just_continued(&continued_ns, clock_now_ns()));
                assert_true(continued_ns >= before_ns);
                assert_true(has_just_continued(&continued_ns, before_ns));
                assert_true(has_just_continued(&continued_ns, continued_ns + OVERDUE_NS - 1));
                assert_false(has_just_continued(&continued_ns, continued_ns + OVERDUE_NS));
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_drain_is_overdue_only_when_late_and_behind),
                cmocka_unit_test(a_stop_is_not_taken_for_a_starved_drain),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

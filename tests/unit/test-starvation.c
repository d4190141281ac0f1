#include "fixture.h"

#include "rings/merge-queue.h"
#include <signal.h>

static void a_drain_is_overdue_only_when_late_and_behind(_unused_ void **state)
{
        struct merge_queue *queue = NULL;

        assert_int_equal(merge_queue_new(2, &queue), 0);
        assert_true(merge_queue_join(queue, 0) >= 0);
        uint64_t due_ns = tick_after(clock_now_ns()) + TICK_NS - SLACK_NS;
        merge_queue_wait(queue, due_ns, 0);

        merge_queue_publish(queue, 0, due_ns - 1);
        assert_false(merge_queue_is_overdue(queue, 0, due_ns + OVERDUE_NS - 1));
        assert_true(merge_queue_is_overdue(queue, 0, due_ns + OVERDUE_NS));
        assert_false(merge_queue_is_overdue(queue, 1, due_ns + OVERDUE_NS));
        merge_queue_publish(queue, 0, due_ns);
        assert_false(merge_queue_is_overdue(queue, 0, due_ns + NS_PER_HOUR));
        merge_queue_free(queue);
}

static void each_stop_is_noticed_once(_unused_ void **state)
{
        struct merge_queue *queue = NULL;
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, SIGCONT);
        assert_int_equal(sigprocmask(SIG_BLOCK, &set, NULL), 0);
        assert_int_equal(merge_queue_new(1, &queue), 0);
        assert_int_equal(merge_queue_continued_ns(queue), 0);

        for (int i = 0; i < 2; i++) {
                uint64_t before_ns = clock_now_ns();

                assert_int_equal(raise(SIGCONT), 0);
                uint64_t continued_ns = merge_queue_continued_ns(queue);
                assert_in_range(continued_ns, before_ns, clock_now_ns());
                assert_int_equal(merge_queue_continued_ns(queue), continued_ns);
        }
        merge_queue_free(queue);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_drain_is_overdue_only_when_late_and_behind),
                cmocka_unit_test(each_stop_is_noticed_once),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

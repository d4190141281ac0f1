#include "events/multiplexing.h"
#include "fixture.h"

TEST(a_note_on_multiplexing_does_not_come_and_go)
{
        struct multiplexing told = multiplexing_step((struct multiplexing){ 0 }, RUNNING_ALWAYS, 1);

        assert_null(multiplexing_note(told));
        told = multiplexing_step(told, running_join(RUNNING_NEVER, RUNNING_UNKNOWN), 2);
        assert_contains(multiplexing_note(told), "not running");
        told = multiplexing_step(told, RUNNING_UNKNOWN, NS_PER_HOUR);
        assert_contains(multiplexing_note(told), "not running");

        told = multiplexing_step(told, running_join(RUNNING_NEVER, RUNNING_ALWAYS), NS_PER_HOUR);
        told = multiplexing_step(told, RUNNING_NEVER, NS_PER_HOUR + NS_PER_S);
        told = multiplexing_step(told, RUNNING_ALWAYS, NS_PER_HOUR + MULTIPLEXING_HOLD_NS - 1);
        assert_contains(multiplexing_note(told), "multiplexed");
        assert_null(multiplexing_note(multiplexing_step(told, RUNNING_ALWAYS, NS_PER_HOUR + MULTIPLEXING_HOLD_NS)));
}

int main(void)
{
        const struct CMUnitTest tests[] = { cmocka_unit_test(a_note_on_multiplexing_does_not_come_and_go) };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

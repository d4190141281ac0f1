#include "../../cli/ship/backoff.h"
#include "fixture.h"

TEST(a_file_that_gets_through_ends_the_long_rests)
{
        unsigned n_failures = 0;

        for (int i = 0; i < 20; i++)
                n_failures = backoff_count(n_failures, true, false);
        assert_int_equal(backoff_ns(NS_PER_MINUTE, n_failures, 0), 15 * NS_PER_MINUTE);

        n_failures = backoff_count(n_failures, true, true);
        assert_int_equal(backoff_ns(NS_PER_MINUTE, n_failures, 0), 10 * NS_PER_S);
        assert_int_equal(backoff_count(n_failures, false, false), 0);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_file_that_gets_through_ends_the_long_rests),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

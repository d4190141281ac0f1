#include "fixture.h"
#include "query/when.h"

#include <perfrec/clock.h>

static uint64_t instant(const char *text)
{
        struct error error;
        uint64_t wall_ns = 0, unused_ns;

        assert_ok(when_parse_window(text, NULL, NS_PER_DAY, &wall_ns, &unused_ns, &error));
        return wall_ns;
}

TEST(a_time_of_day_that_is_still_to_come_is_yesterdays)
{
        static const struct {
                const char *now, *since, *until, *meant_since, *meant_until;
        } cases[] = {
                { "2026-12-29 00:05", "23:50", NULL, "2026-12-28 23:50", NULL },
                { "2026-12-29 00:05", "23:50", "23:55", "2026-12-28 23:50", "2026-12-28 23:55" },
                { "2026-12-29 00:05", "23:50", "00:30", "2026-12-28 23:50", "2026-12-29 00:30" },
                { "2026-12-29 00:05", "-1h", "23:55", "2026-12-28 23:05", "2026-12-28 23:55" },
                { "2026-12-29 00:05", NULL, "23:55", NULL, "2026-12-28 23:55" },
                { "2026-12-29 00:05", "22:50 UTC", NULL, "2026-12-28 23:50", NULL },
                { "2026-12-29 00:05", "today 23:50", NULL, "2026-12-29 23:50", NULL },
                { "2026-12-29 09:00", "23:50", "03:10", "2026-12-28 23:50", "2026-12-29 03:10" },
                { "2026-12-29 12:00", "09:00", "18:00", "2026-12-29 09:00", "2026-12-29 18:00" },
                { "2026-12-29 12:00", "14:00", "18:00", "2026-12-28 14:00", "2026-12-28 18:00" },
                { "2026-12-29 12:00", "yesterday", "18:00", "2026-12-28 00:00", "2026-12-29 18:00" },
                /* The day before had 23 hours. */
                { "2026-03-29 09:00", "23:50", NULL, "2026-03-28 23:50", NULL },
        };
        struct error error;
        uint64_t since_ns, until_ns;

        assert_ok(setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1));
        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                assert_ok(when_parse_window(cases[i].since, cases[i].until, instant(cases[i].now), &since_ns,
                                            &until_ns, &error));
                if (since_ns != instant(cases[i].meant_since) || until_ns != instant(cases[i].meant_until))
                        fail_msg("case %zu: %s to %s", i, FORMAT_WHEN(since_ns), FORMAT_WHEN(until_ns));
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = { cmocka_unit_test(a_time_of_day_that_is_still_to_come_is_yesterdays) };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

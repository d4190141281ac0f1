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
                /* So is a day of the year last year's. */
                { "2027-01-02 09:00", "Dec 31 23:50:07", "Jan  2 18:00", "2026-12-31 23:50:07",
                  "2027-01-02 18:00" },
                { "2026-12-29 09:00", "Mar 3", "Mon Dec 28 03:12 UTC", "2026-03-03 00:00", "2026-12-28 04:12" },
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

TEST(a_length_counts_back_from_the_end_or_lies_around_a_time)
{
        static const struct {
                struct when when;
                const char *meant_since, *meant_until;
        } cases[] = {
                { { .length_ns = 5 * NS_PER_MINUTE }, "2026-12-29 08:55", NULL },
                { { .until = "03:15", .length_ns = NS_PER_MINUTE }, "2026-12-29 03:14", "2026-12-29 03:15" },
                { { .around = "03:12" }, "2026-12-29 03:09:30", "2026-12-29 03:14:30" },
                { { .around = "23:59" }, "2026-12-28 23:56:30", "2026-12-29 00:01:30" },
                { { .around = "03:12", .length_ns = 10 * NS_PER_S }, "2026-12-29 03:11:55", "2026-12-29 03:12:05" },
                { { .around = "08:59" }, "2026-12-29 08:56:30", NULL },
        };
        static const struct when contradictions[] = {
                { .since = "03:10", .length_ns = NS_PER_S },
                { .since = "03:10", .around = "03:12" },
                { .until = "03:15", .around = "03:12" },
        };
        uint64_t now_ns = instant("2026-12-29 09:00"), since_ns, until_ns;
        struct error error;

        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                assert_ok(when_resolve(&cases[i].when, now_ns, &since_ns, &until_ns, &error));
                if (since_ns != instant(cases[i].meant_since) || until_ns != instant(cases[i].meant_until))
                        fail_msg("case %zu: %s to %s", i, FORMAT_WHEN(since_ns), FORMAT_WHEN(until_ns));
        }
        for (size_t i = 0; i < ELEMENTSOF(contradictions); i++)
                assert_int_equal(when_resolve(&contradictions[i], now_ns, &since_ns, &until_ns, &error), -EINVAL);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_time_of_day_that_is_still_to_come_is_yesterdays),
                cmocka_unit_test(a_length_counts_back_from_the_end_or_lies_around_a_time),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

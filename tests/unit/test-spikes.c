/* What spikes_find() makes of each shape of load. Every case runs at several phases within a second. */
#include "fixture.h"
#include "made-timeline.h"

#include <math.h>
#include <time.h>

#define PHASES 8U

static const char server[] = "server", job[] = "job", linker[] = "ld", renamed[] = "server-2";

struct wanted {
        const char *process; /* NULL ends a list */
        uint32_t pid;        /* 0 for any */
        double since_s, until_s /* 0 for a step */, cpus;
};

static double offset_s(uint64_t ns)
{
        return (double)(ns - MADE_START_NS) / 1e9;
}

static bool matches(const struct timeline *timeline, const struct spike *spike, struct wanted wanted,
                    double phase_s, double slack_s)
{
        const struct profile_task *task = &timeline->tasks.items[spike->task];

        return task->process == wanted.process && (wanted.pid == 0 || task->pid == wanted.pid) &&
               fabs(offset_s(spike->span.since_ns) - wanted.since_s - (wanted.since_s > 0 ? phase_s : 0)) <=
                       slack_s &&
               (wanted.until_s == 0 ? spike->is_step
                                    : !spike->is_step && fabs(offset_s(spike->span.until_ns) - wanted.until_s -
                                                              phase_s) <= slack_s) &&
               fabs(spike->cpus / wanted.cpus - 1) < 0.15 &&
               (spike->usual.until_ns <= spike->span.since_ns || spike->usual.since_ns >= spike->span.until_ns) &&
               spike->usual.since_ns < spike->usual.until_ns && spike->typical.since_ns >= spike->span.since_ns &&
               spike->typical.until_ns <= spike->span.until_ns;
}

static void check(int line, struct scene scene, double slack_s, const struct load *loads,
                  const struct wanted *wanted)
{
        for (; scene.seed < (scene.n_seconds > 10000 ? 2 : PHASES); scene.seed++) {
                double phase_s = (double)scene.seed / PHASES;
                _cleanup_(spikes_done) struct spikes spikes = { 0 };
                struct load moved[64] = { 0 };
                size_t n_right = 0;

                for (size_t i = 0; loads[i].name; i++) {
                        moved[i] = loads[i];
                        moved[i].since_s += moved[i].since_s > 0 ? phase_s : 0;
                        moved[i].until_s += moved[i].until_s > 0 ? phase_s : 0;
                }

                _cleanup_(timeline_done) struct timeline timeline = made_timeline(scene, moved);
                assert_int_equal(spikes_find(&timeline, &spikes), 0);
                while (n_right < spikes.count && wanted[n_right].process &&
                       matches(&timeline, &spikes.items[n_right], wanted[n_right], phase_s, slack_s))
                        n_right++;
                if (n_right == spikes.count && !wanted[n_right].process)
                        continue;
                ARRAY_FOREACH(spike, &spikes)
                        print_message("# %.2f to %.2f: %s\n", offset_s(spike->span.since_ns),
                                      offset_s(spike->span.until_ns), SPIKE_TEXT(spike, &timeline));
                fail_msg("line %d, %.2f s later: spike %zu is not as it should be", line, phase_s, n_right + 1);
        }
}

#define LOADS(...) ((const struct load[]){ __VA_ARGS__, { 0 } })
#define SPIKES(...) ((const struct wanted[]){ __VA_ARGS__, { 0 } })
#define NONE ((const struct wanted[]){ { 0 } })
#define SCENE(...) ((struct scene){ .n_seconds = __VA_ARGS__ })
#define CHECK(scene, loads, wanted) check(__LINE__, scene, 0.4, loads, wanted)
#define CHECK_WITHIN(slack_s, scene, loads, wanted) check(__LINE__, scene, slack_s, loads, wanted)
#define SPIN(name_, pid_, cpus_, since, until)                                                                     \
        {                                                                                                          \
                .name = (name_), .pid = (pid_), .cpus = (cpus_), .since_s = (since), .until_s = (until)            \
        }
#define STEADY(cpus) SPIN(server, 1, cpus, 0, 0)
#define NOISY(cpus_)                                                                                               \
        {                                                                                                          \
                .name = server, .pid = 1, .kind = LOAD_POISSON, .cpus = (cpus_)                                    \
        }

TEST(a_burst_is_placed_and_has_its_true_height)
{
        CHECK(SCENE(10), LOADS(SPIN(job, 2, 1, 4, 6)), SPIKES({ job, 2, 4, 6, 1 }));
        CHECK(SCENE(10), LOADS(STEADY(1), SPIN(server, 1, 1, 4, 6)), SPIKES({ server, 1, 4, 6, 1 }));
        CHECK(SCENE(10), LOADS(STEADY(2), SPIN(server, 1, 1, 3, 5)), SPIKES({ server, 1, 3, 5, 1 }));
        CHECK(SCENE(600), LOADS(STEADY(8), SPIN(server, 1, 1, 40, 42)), SPIKES({ server, 1, 40, 42, 1 }));
        CHECK(SCENE(600), LOADS(NOISY(30), SPIN(job, 2, 1, 40, 42)), SPIKES({ job, 2, 40, 42, 1 }));
        CHECK(SCENE(600), LOADS(NOISY(30), SPIN(server, 2, 1, 40, 42)), SPIKES({ server, 2, 40, 42, 1 }));
        CHECK(SCENE(60, .hz = 10), LOADS(NOISY(3), SPIN(job, 2, 1, 40, 42)), SPIKES({ job, 2, 40, 42, 1 }));
        CHECK(SCENE(60), LOADS(NOISY(1), SPIN(job, 2, 16, 40, 43)), SPIKES({ job, 2, 40, 43, 16 }));
        CHECK(SCENE(60), LOADS(NOISY(0.1), SPIN(job, 2, 0.33, 9, 15)), SPIKES({ job, 2, 9, 15, 0.33 }));
        CHECK(SCENE(3600), LOADS(NOISY(0.02), SPIN(server, 1, 0.2, 900, 1500)),
              SPIKES({ server, 1, 900, 1500, 0.2 }));
}

TEST(a_saturated_machine_shows_who_took_the_cpu)
{
        CHECK(SCENE(20, .max_cpus = 2), LOADS(STEADY(2), SPIN(job, 2, 1, 8, 11)), SPIKES({ job, 2, 8, 11, 0.67 }));
        CHECK(SCENE(20, .max_cpus = 2), LOADS(STEADY(2), SPIN(server, 2, 1, 8, 11)),
              SPIKES({ server, 2, 8, 11, 0.67 }));
        CHECK(SCENE(60, .max_cpus = 2), LOADS(STEADY(2), SPIN(job, 2, 1, 30, 0)), SPIKES({ job, 2, 30, 0, 0.67 }));
        /* The server only gets its CPUs back. */
        CHECK(SCENE(60, .max_cpus = 2), LOADS(STEADY(2), SPIN(job, 2, 2, 0, 35)), NONE);
        CHECK(SCENE(60, .max_cpus = 2), LOADS(STEADY(2), SPIN(job, 2, 2, 10, 50)), SPIKES({ job, 2, 10, 50, 1 }));
}

TEST(bursts_are_neither_joined_nor_split)
{
        CHECK(SCENE(30), LOADS(STEADY(1), SPIN(job, 2, 1, 10, 13), SPIN(job, 2, 1, 15, 17)),
              SPIKES({ job, 2, 10, 13, 1 }, { job, 2, 15, 17, 1 }));
        CHECK(SCENE(12), LOADS(SPIN(job, 2, 1, 2, 4), SPIN(job, 3, 1, 6.5, 9.5)),
              SPIKES({ job, 3, 6.5, 9.5, 1 }, { job, 2, 2, 4, 1 }));
        CHECK(SCENE(16), LOADS(STEADY(1), SPIN(job, 2, 1, 4, 7), SPIN(job, 3, 1, 10, 12)),
              SPIKES({ job, 2, 4, 7, 1 }, { job, 3, 10, 12, 1 }));
        CHECK(SCENE(30), LOADS(SPIN(job, 2, 1, 4, 8), SPIN(job, 2, 1, 13, 16), SPIN(job, 2, 1, 22, 24)),
              SPIKES({ job, 2, 4, 8, 1 }, { job, 2, 13, 16, 1 }, { job, 2, 22, 24, 1 }));
        CHECK(SCENE(30), LOADS(STEADY(1), SPIN(job, 2, 1, 10, 13), SPIN(linker, 3, 1, 14, 16)),
              SPIKES({ job, 2, 10, 13, 1 }, { linker, 3, 14, 16, 1 }));
        CHECK(SCENE(300), LOADS(STEADY(1), SPIN(job, 2, 1, 100, 120), SPIN(job, 2, 1, 121, 140)),
              SPIKES({ job, 2, 100, 140, 1 }));
}

TEST(a_job_of_every_minute_is_found_each_time)
{
        struct load loads[61] = { NOISY(0.5) };
        _cleanup_(spikes_done) struct spikes spikes = { 0 };

        for (uint32_t i = 1; i < 60; i++)
                loads[i] = (struct load)SPIN(job, 1 + i, 1, i * 60.13, i * 60.13 + 2);

        _cleanup_(timeline_done) struct timeline timeline = made_timeline(SCENE(3600), loads);
        assert_int_equal(spikes_find(&timeline, &spikes), 0);
        assert_int_equal(spikes.count, 59);
}

TEST(steps_and_plateaus_are_found)
{
        CHECK(SCENE(12), LOADS(STEADY(0.3), SPIN(server, 1, 0.6, 6, 0)), SPIKES({ server, 1, 6, 0, 0.6 }));
        CHECK(SCENE(100), LOADS(NOISY(1), SPIN(job, 2, 1, 30, 70)), SPIKES({ job, 2, 30, 70, 1 }));
        CHECK(SCENE(100), LOADS(NOISY(1), SPIN(server, 1, 1, 15, 85)), SPIKES({ server, 1, 15, 85, 1 }));
        CHECK(SCENE(3600), LOADS(NOISY(1), SPIN(server, 1, 1, 300, 0)), SPIKES({ server, 1, 300, 0, 1 }));
        CHECK_WITHIN(8, SCENE(3600), LOADS(NOISY(30), SPIN(server, 1, 2, 1000, 0)),
                     SPIKES({ server, 1, 1000, 0, 2 }));
        CHECK(SCENE(600), LOADS(STEADY(1), SPIN(server, 1, 1, 100, 0), SPIN(server, 1, 2, 400, 0)),
              SPIKES({ server, 1, 100, 0, 1 }, { server, 1, 400, 0, 2 }));
}

TEST(a_burst_on_top_of_a_step_is_its_own)
{
        CHECK(SCENE(30), LOADS(STEADY(1), SPIN(server, 1, 1, 10, 0), SPIN(server, 1, 1, 20, 22)),
              SPIKES({ server, 1, 10, 0, 1 }, { server, 1, 20, 22, 1 }));
        CHECK(SCENE(600), LOADS(NOISY(1), SPIN(server, 1, 1, 100, 0), SPIN(job, 2, 1, 200, 202)),
              SPIKES({ server, 1, 100, 0, 1 }, { job, 2, 200, 202, 1 }));
}

TEST(a_step_outlasts_the_drift_of_days)
{
        CHECK_WITHIN(1, SCENE(200000), LOADS({ server, 1, LOAD_DAILY, .cpus = 6 }, SPIN(server, 1, 2, 30000, 0)),
                     SPIKES({ server, 1, 30000, 0, 2 }));
        CHECK_WITHIN(1, SCENE(200000),
                     LOADS({ server, 1, LOAD_DAILY, .cpus = 6 }, SPIN(server, 1, 3, 30000, 116400)),
                     SPIKES({ server, 1, 30000, 116400, 3 }));
}

TEST(a_slope_is_one_spike)
{
        struct load loads[42] = { NOISY(1) };

        for (uint32_t i = 0; i < 40; i++)
                loads[i + 1] = (struct load)SPIN(server, 1, 0.1, 1000 + 3 * i, 1600 - 3 * i);
        CHECK_WITHIN(25, SCENE(3600), loads, SPIKES({ server, 1, 1000, 1600, 3.4 }));
}

TEST(a_deploy_counts_by_what_it_adds)
{
        CHECK_WITHIN(1, SCENE(60), LOADS(SPIN(server, 1, 0.4, 0, 30), SPIN(server, 2, 1, 30, 0)),
                     SPIKES({ server, 2, 30, 0, 0.6 }));
        CHECK_WITHIN(1, SCENE(60), LOADS(SPIN(server, 1, 0.4, 0, 30), SPIN(renamed, 2, 1, 30, 0)),
                     SPIKES({ renamed, 2, 30, 0, 0.6 }));
        CHECK_WITHIN(1, SCENE(600), LOADS(SPIN(server, 1, 0.4, 0, 300), SPIN(server, 2, 1, 305, 0)),
                     SPIKES({ server, 2, 305, 0, 0.6 }));
        CHECK_WITHIN(1, SCENE(600), LOADS(SPIN(server, 1, 0.4, 0, 300), SPIN(renamed, 2, 1, 345, 0)),
                     SPIKES({ renamed, 2, 345, 0, 0.6 }));
        CHECK_WITHIN(1, SCENE(600), LOADS(SPIN(server, 1, 0.4, 0, 300), SPIN(job, 2, 1, 305, 0)),
                     SPIKES({ job, 2, 305, 0, 0.6 }));
}

TEST(what_does_not_grow_is_no_spike)
{
        CHECK(SCENE(60), LOADS(STEADY(1), SPIN(job, 2, 1, 0, 30)), NONE);
        CHECK(SCENE(60), LOADS(SPIN(server, 1, 1, 0, 30), SPIN(server, 2, 1, 30, 0)), NONE);
        CHECK(SCENE(60), LOADS(SPIN(server, 1, 1, 0, 30), SPIN(server, 2, 1, 34, 0)), NONE);
        CHECK(SCENE(60), LOADS(SPIN(server, 1, 1, 0, 5), SPIN(server, 2, 1, 15, 0)), NONE);
        CHECK(SCENE(60), LOADS(SPIN(server, 1, 1, 0, 30), SPIN(renamed, 2, 1, 31, 0)), NONE);
        CHECK(SCENE(600), LOADS(SPIN(server, 1, 1, 0, 570), SPIN(server, 2, 1, 572, 0)), NONE);
        CHECK(SCENE(600), LOADS(SPIN(server, 1, 1, 0, 20), SPIN(server, 2, 1, 22, 0)), NONE);
        CHECK(SCENE(600), LOADS(SPIN(server, 1, 1, 0, 300), SPIN(renamed, 2, 1, 305, 0)), NONE);
        CHECK(SCENE(60), LOADS(SPIN(server, 1, 1, 0, 20), SPIN(renamed, 2, 1, 32, 0)), NONE);
        CHECK(SCENE(600), LOADS(SPIN(server, 1, 1, 0, 300), SPIN(renamed, 2, 1, 390, 0)), NONE);
        CHECK(SCENE(600), LOADS(SPIN(server, 1, 1, 0, 300), SPIN(job, 2, 1, 305, 0)), NONE);
        CHECK(SCENE(60), LOADS(SPIN(job, 2, 1, 30, 30.01), SPIN(linker, 3, 1, 40, 40.3)), NONE);
        CHECK(SCENE(20), LOADS(SPIN(server, 1, 1, 0.5, 18)), NONE);
        for (uint32_t n_seconds = 1; n_seconds < 6; n_seconds++)
                CHECK(SCENE(n_seconds), LOADS(NOISY(1)), NONE);
}

TEST(a_burst_at_an_end_of_the_window_is_found)
{
        CHECK(SCENE(12), LOADS(STEADY(1), SPIN(job, 2, 1, 0, 2)), SPIKES({ job, 2, 0, 2, 1 }));
        CHECK(SCENE(60), LOADS(STEADY(1), SPIN(job, 2, 1, 0.1, 2.1)), SPIKES({ job, 2, 0.1, 2.1, 1 }));
        CHECK(SCENE(60), LOADS(STEADY(1), SPIN(job, 2, 1, 1, 3)), SPIKES({ job, 2, 1, 3, 1 }));
        CHECK(SCENE(60), LOADS(STEADY(1), SPIN(job, 2, 1, 58, 0)), SPIKES({ job, 2, 58, 0, 1 }));
        CHECK(SCENE(60), LOADS(STEADY(1), SPIN(job, 2, 1, 0, 3), SPIN(job, 2, 1, 20, 22)),
              SPIKES({ job, 2, 0, 3, 1 }, { job, 2, 20, 22, 1 }));
}

TEST(unrecorded_time_is_no_level)
{
        CHECK(SCENE(100, .gap_since_s = 10.3, .gap_s = 70.4), LOADS(STEADY(4)), NONE);
        CHECK(SCENE(100, .gap_since_s = 10.3, .gap_s = 0.4), LOADS(STEADY(4)), NONE);
        CHECK_WITHIN(1, SCENE(100, .gap_since_s = 40, .gap_s = 20), LOADS(STEADY(1), SPIN(job, 2, 1, 50, 0)),
                     SPIKES({ job, 2, 60, 0, 1 }));
        CHECK_WITHIN(1, SCENE(900, .gap_since_s = 40, .gap_s = 600), LOADS(STEADY(1), SPIN(job, 2, 1, 35, 642)),
                     SPIKES({ job, 2, 35, 40, 1 }, { job, 2, 640, 642, 1 }));
}

TEST(a_clock_that_is_set_back_makes_no_spike)
{
        _cleanup_(timeline_done) struct timeline timeline =
                made_timeline(SCENE(60), LOADS(STEADY(1), SPIN(server, 1, 1, 20.5, 30)));
        _cleanup_(spikes_done) struct spikes spikes = { 0 };
        struct input input = { .host = (char[]){ "host" }, .clock = { MADE_START_NS, NS_PER_S } };

        coverage_done(&timeline.coverage);
        timeline.coverage = (struct coverage){ 0 };
        assert_int_equal(coverage_add(&timeline.coverage, &input, (struct time_span){ NS_PER_S, 31 * NS_PER_S }),
                         0);
        input.clock.wall_ns -= 9500 * NS_PER_MS;
        assert_int_equal(
                coverage_add(&timeline.coverage, &input, (struct time_span){ 31 * NS_PER_S, 70 * NS_PER_S }), 0);
        coverage_finish(&timeline.coverage);
        assert_int_equal(spikes_find(&timeline, &spikes), 0);
        assert_int_equal(spikes.count, 0);
}

TEST(hosts_may_join_and_leave)
{
        static const char a[] = "a", b[] = "b", c[] = "c";

        CHECK(SCENE(100),
              LOADS({ server, 1, .cpus = 1, .host = a }, { server, 1, .cpus = 2, 40, .host = b },
                    { server, 1, .cpus = 3, 20, 30, .host = c }, { job, 2, .cpus = 1, 70, 72, .host = b }),
              SPIKES({ job, 2, 70, 72, 1 }));
}

TEST(a_build_is_one_spike)
{
        CHECK_WITHIN(1, SCENE(600),
                     LOADS(NOISY(0.5), { job, 2, LOAD_CHURN, 8, 100, 160, .scale_s = 0.1 },
                           SPIN(linker, 3, 1, 120, 122), SPIN(linker, 4, 1, 140, 142)),
                     SPIKES({ job, 0, 100, 160, 8 }));
}

TEST(a_week_takes_little_time)
{
        static const char names[20][2] = { 0 };
        struct load loads[22] = { SPIN(job, 2, 1, 500000, 500002) };
        _cleanup_(spikes_done) struct spikes spikes = { 0 };

        for (uint32_t i = 0; i < 20; i++)
                loads[i + 1] = (struct load){ names[i], 10 + i, LOAD_POISSON, .cpus = i < 6 ? 1 : 0.002 };

        _cleanup_(timeline_done) struct timeline timeline = made_timeline(SCENE(600000), loads);
        uint64_t start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        assert_int_equal(spikes_find(&timeline, &spikes), 0);
        print_message("# %zu cells in %.2f s\n", timeline.cells.count,
                      (double)(clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) / 1e9);
        assert_true(spikes.count >= 1 && spikes.count < 5);
        assert_true(matches(&timeline, spikes.items, (struct wanted){ job, 2, 500000, 500002, 1 }, 0, 0.1));
}

TEST(the_wording_is_one_printable_line)
{
        struct profile_task task = { "a\nb\033", "", "/system.slice/shop.service", "", .pid = 7 };
        struct timeline timeline = { .tasks = { &task, 1, 1 } };
        struct spike spike = { .cpus = 1.004, .process_cpus = 1.004, .n_processes = 1 };

        assert_string_equal(SPIKE_TEXT(&spike, &timeline), "a\\x0ab\\x1b (pid 7, shop.service) grew by 1.00 CPUs");
        task = (struct profile_task){ "cc1", "", "", "", .pid = 7 };
        spike = (struct spike){ .cpus = 3,
                                .process_cpus = 2,
                                .n_processes = 40,
                                .caller = "main",
                                .stack = { (char *[]){ (char[]){ "clear_page" } }, 1, 1 } };
        assert_string_equal(
                SPIKE_TEXT(&spike, &timeline),
                "cc1 (pid 7 and 39 more) grew by 2.00 CPUs in clear_page, under main, and others by 1.00");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_burst_is_placed_and_has_its_true_height),
                cmocka_unit_test(a_saturated_machine_shows_who_took_the_cpu),
                cmocka_unit_test(bursts_are_neither_joined_nor_split),
                cmocka_unit_test(a_job_of_every_minute_is_found_each_time),
                cmocka_unit_test(steps_and_plateaus_are_found),
                cmocka_unit_test(a_burst_on_top_of_a_step_is_its_own),
                cmocka_unit_test(a_step_outlasts_the_drift_of_days),
                cmocka_unit_test(a_slope_is_one_spike),
                cmocka_unit_test(a_deploy_counts_by_what_it_adds),
                cmocka_unit_test(what_does_not_grow_is_no_spike),
                cmocka_unit_test(a_burst_at_an_end_of_the_window_is_found),
                cmocka_unit_test(unrecorded_time_is_no_level),
                cmocka_unit_test(a_clock_that_is_set_back_makes_no_spike),
                cmocka_unit_test(hosts_may_join_and_leave),
                cmocka_unit_test(a_build_is_one_spike),
                cmocka_unit_test(a_week_takes_little_time),
                cmocka_unit_test(the_wording_is_one_printable_line),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

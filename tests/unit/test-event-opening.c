/* What becomes of events when the kernel is asked for them. */
#include "events-rig.h"
#include "events/refusal.h"
#include "rings/group.h"

static int negotiate_on(const char *cpus)
{
        struct cpuset online;

        strings_done(&notes);
        assert_ok(cpuset_parse(cpus, &online));
        return event_list_negotiate(&list, &online, machine.fd, &notes, &error);
}

static int negotiate(const char *spec)
{
        attr_of(spec);
        return negotiate_on("0-3");
}

static void assert_one_note(const char *part)
{
        assert_int_equal(notes.count, 1);
        assert_contains(notes.items[0], part);
}

TEST(older_kernels_lose_only_what_they_lack)
{
        for (unsigned lacks = 0; lacks < 4; lacks++) {
                fake_perf.lacks_cgroups = lacks & 1;
                fake_perf.lacks_lost = lacks & 2;
                attr_of("{cycles,cs}:S");
                assert_ok(event_list_add_dummy(&list, true, 1));
                assert_ok(negotiate_on("0"));

                assert_int_equal(notes.count, fake_perf.lacks_lost);
                assert_int_equal(!(list.items[1].attr.sample_type & PERF_SAMPLE_CGROUP), fake_perf.lacks_cgroups);
                assert_int_equal(!list.items[2].attr.cgroup, fake_perf.lacks_cgroups);
                ARRAY_FOREACH(event, &list)
                        assert_int_equal(!(event->attr.read_format & PERF_FORMAT_LOST), fake_perf.lacks_lost);
        }
}

TEST(cycles_fall_back_to_the_clock)
{
        fake_perf.errno_for_hardware = ENOENT;
        assert_ok(negotiate("cycles"));
        assert_one_note("cpu-clock instead");
        assert_string_equal(list.items[0].name, "cpu-clock");
        assert_int_equal(list.items[0].idle_filter, IDLE_FILTER_LOOP);
        struct perf_event_attr fallen = list.items[0].attr;
        assert_memory_equal(attr_of("cpu-clock"), &fallen, sizeof(fallen));

        assert_ok(negotiate("cycles:I"));
        assert_true(list.items[0].idle_filter == IDLE_FILTER_NONE && list.items[0].attr.exclude_idle);

        assert_ok(negotiate("cycles:uP,cycles/name=mine/"));
        assert_string_equal(list.items[0].name, "cpu-clock:uP");
        assert_string_equal(list.items[1].name, "mine");

        assert_int_equal(negotiate("instructions"), -ENOENT);
        assert_contains(error.text, "cannot open instructions: this machine has no hardware counter");
        assert_int_equal(negotiate("cycles:pp"), -ENOENT);
        assert_int_equal(negotiate("{cycles,cs}"), -ENOENT);
        fake_perf.errno_for_hardware = EACCES;
        assert_int_equal(negotiate("cycles"), -EACCES);

        fake_perf = (struct fake_perf){ .cannot_record_branches = true };
        assert_int_equal(negotiate("cycles/call-graph=lbr/"), -EOPNOTSUPP);
        assert_contains(error.text, "cannot open cycles/call-graph=lbr/: Operation not supported: lbr");
}

TEST(only_auto_does_without_copies_that_the_kernel_refuses)
{
        add_core_pmu("cpu", "4\n", NULL);
        fake_perf.cannot_copy_stacks = true;
        assert_ok(negotiate("{cycles,instructions}:S"));
        assert_one_note("frame pointers");
        ARRAY_FOREACH(event, &list)
                assert_true(event->attr.type == PERF_TYPE_HARDWARE &&
                            !(event->attr.sample_type & PERF_SAMPLE_STACK_USER));
        assert_int_equal(negotiate("cpu-clock/call-graph=unwind/"), -EOPNOTSUPP);
}

TEST(only_the_highest_precision_steps_down)
{
        assert_ok(negotiate("cycles:P"));
        assert_true(list.items[0].attr.precise_ip == 3 && notes.count == 0);

        fake_perf.missing_precision = 2;
        assert_ok(negotiate("cycles:P"));
        assert_true(list.items[0].attr.precise_ip == 1 && list.items[0].attr.exclude_guest);
        assert_one_note("precision 1 of 3");
        assert_int_equal(negotiate("cycles:pp"), -EOPNOTSUPP);
        assert_contains(error.text, ":P takes the highest");
}

TEST(rates_are_clamped)
{
        assert_ok(negotiate("cs/freq=2000/,cs/period=9999999/"));
        assert_int_equal(notes.count, 0);
        assert_ok(negotiate("cs/freq=2001/,faults/freq=2001/"));
        assert_int_equal(list.items[1].attr.sample_freq, 2000);
        assert_one_note("2000 Hz instead of 2001 Hz, the limit that kernel.perf_event_max_sample_rate");
        assert_ok(negotiate("cpu-clock/period=5/"));
        assert_int_equal(list.items[0].attr.sample_period, 10000);
        assert_one_note("every 10000 ns");
}

TEST(defaults_give_way_to_the_pmu)
{
        fake_perf.cannot_exclude_guests = true;
        assert_ok(negotiate("instructions"));
        assert_one_note("includes guests");
        assert_int_equal(negotiate("instructions:H"), -EINVAL);

        make_hybrid();
        fake_perf = (struct fake_perf){ .lacks_pmu_in_config = true };
        assert_ok(negotiate("instructions"));
        assert_int_equal(list.items[0].attr.config, PERF_COUNT_HW_INSTRUCTIONS);
        assert_int_equal(list.items[0].cpus.words[0], 0xc);
}

TEST(only_a_weak_group_is_split)
{
        fake_perf.counters = 2;
        assert_ok(negotiate("{r1,r2}:WD"));
        assert_int_equal(list.items[0].group_size, 2);
        assert_int_equal(negotiate("{r1,r2,r3}"), -EINVAL);
        assert_contains(error.text, "more counters");
        assert_int_equal(negotiate("{r1,r2,r3}:WS"), -EINVAL);

        assert_ok(negotiate("g{r1,r2,r3}:W"));
        assert_one_note("sampled separately");
        ARRAY_FOREACH(event, &list)
                assert_int_equal(event->group_size, 1);
}

TEST(events_are_tried_where_they_count)
{
        make_hybrid();
        cpuset_add(&fake_perf.offline, 2);
        assert_ok(negotiate("cpu_atom/cycles/"));
        assert_int_equal(fake_perf.cpu, 3);
        assert_int_equal(negotiate_on("0-1"), -ENODEV);
        assert_int_equal(negotiate_on("2"), -ENODEV);

        attr_of("cycles");
        assert_ok(negotiate_on("0-1"));
        assert_one_note("cpu_atom/cycles/ counts on none");

        assert_ok(negotiate("sched:*"));
        assert_int_equal(fake_perf.n_tracepoint_opens, 1);
}

TEST(negotiation_leaves_nothing_open)
{
        _cleanup_(strings_done) struct strings before = { 0 }, after = { 0 };

        fake_perf.counters = 2;
        assert_ok(folder_list(AT_FDCWD, "/proc/self/fd", &before));
        assert_int_equal(negotiate("cs,{r1,r2,r3}:W,{r1,r2,r3}"), -EINVAL);
        assert_ok(folder_list(AT_FDCWD, "/proc/self/fd", &after));
        assert_true(strings_equal(&before, &after));
}

TEST(opening)
{
        attr_of("{cycles,cs}");
        _cleanup_close_ int leader_fd = event_open(&list.items[0], 2, -1, -1, &error);
        assert_ok(leader_fd);
        assert_true(fake_perf.attr.disabled && fake_perf.pid == -1 && fake_perf.cpu == 2);
        assert_int_equal(fake_perf.flags, PERF_FLAG_FD_CLOEXEC);

        _cleanup_close_ int member_fd = event_open(&list.items[1], 2, machine.fd, leader_fd, &error);
        assert_ok(member_fd);
        assert_true(!fake_perf.attr.disabled && fake_perf.pid == machine.fd && fake_perf.leader_fd == leader_fd);
        assert_int_equal(fake_perf.flags, PERF_FLAG_FD_CLOEXEC | PERF_FLAG_PID_CGROUP);

        cpuset_add(&fake_perf.offline, 2);
        assert_int_equal(event_open(&list.items[0], 2, -1, -1, &error), -ENODEV);
        fake_perf.errno_for_all = EMFILE;
        assert_int_equal(event_open(&list.items[0], 0, -1, -1, &error), -EMFILE);
        assert_contains(error.text, "RLIMIT_NOFILE");

        fake_perf.errno_for_all = EACCES;
        tree_write(&machine, "proc/sys/kernel/perf_event_paranoid", "4\n");
        assert_int_equal(negotiate("cs"), -EACCES);
        assert_contains(error.text, "4");
}

static enum running judge(struct group *group, uint64_t enabled_ms, uint64_t running_ms)
{
        _cleanup_close_ int fd = fake_perf_reading(group->read_format, group->n_events, enabled_ms * NS_PER_MS,
                                                   running_ms * NS_PER_MS, 0);

        group->events[0].fd = fd;
        return group_judge_running(group);
}

TEST(the_times_tell_whether_an_event_has_its_counter)
{
        static const char *const specs[] = { "cycles", "{cs,cycles}:S" };

        assert_int_equal(attr_of("{cpu-clock,sched:sched_switch}")->read_format & READ_FORMAT_TIMES, 0);
        for (size_t i = 0; i < ELEMENTSOF(specs); i++) {
                _cleanup_free_ struct group *group = calloc(1, sizeof(*group) + 2 * sizeof(group->events[0]));

                assert_ok(negotiate(specs[i]));
                group->read_format = list.items[0].attr.read_format;
                group->n_events = list.items[0].group_size;
                assert_int_equal(judge(group, 500, 500), RUNNING_ALWAYS);
                assert_int_equal(judge(group, 1000, 750), RUNNING_PARTLY);
                /* A pause, and then a cgroup that runs a little at a time. */
                assert_int_equal(judge(group, 1000, 750), RUNNING_UNKNOWN);
                assert_int_equal(judge(group, 1060, 750), RUNNING_UNKNOWN);
                assert_int_equal(judge(group, 1120, 750), RUNNING_NEVER);
                assert_int_equal(judge(group, 1620, 1250), RUNNING_ALWAYS);

                _cleanup_close_ int fd = fake_perf_reading(group->read_format, group->n_events, 1, 1, 5);
                group->events[0].fd = fd;
                assert_int_equal(group_read_lost(group), 5 * group->n_events);
                assert_int_equal(group_judge_running(group), RUNNING_NEVER);
        }
}

static const char *explain(const char *spec, int code, struct open_limits limits)
{
        attr_of(spec);
        assert_int_equal(refusal_explain(&list.items[0], code, &limits, &error), code);
        return error.text;
}

TEST(refusals_name_the_remedy)
{
        const char *text = explain("cs", -EACCES, (struct open_limits){ .paranoid = 3, .has_perfmon = true });
        assert_contains(text, "'sysctl kernel.perf_event_paranoid=2', or grant CAP_SYS_ADMIN");
        text = explain("cs", -EACCES, (struct open_limits){ .paranoid = 3 });
        assert_contains(text, "paranoid=2' and grant CAP_PERFMON, or grant CAP_SYS_ADMIN");
        text = explain("cs", -EACCES, (struct open_limits){ .paranoid = 2 });
        assert_contains(text, "grant CAP_PERFMON");
        assert_contains(text, "paranoid=0");
        text = explain("sched:sched_switch", -EPERM, (struct open_limits){ .paranoid = 0 });
        assert_contains(text, "paranoid=-1");
        text = explain("cs", -EPERM, (struct open_limits){ .paranoid = 3, .has_sys_admin = true });
        assert_contains(text, "seccomp");
        text = explain("cs", -EINVAL, (struct open_limits){ .max_sample_rate_hz = 50 });
        assert_contains(text, "99 Hz is above kernel.perf_event_max_sample_rate, which is 50");
        text = explain("cs/max-stack=500/", -EOVERFLOW, (struct open_limits){ .max_stack_frames = 127 });
        assert_contains(text, "500 frames are more than kernel.perf_event_max_stack, which is 127");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                ON_A_MACHINE(older_kernels_lose_only_what_they_lack),
                ON_A_MACHINE(cycles_fall_back_to_the_clock),
                ON_A_MACHINE(only_auto_does_without_copies_that_the_kernel_refuses),
                ON_A_MACHINE(only_the_highest_precision_steps_down),
                ON_A_MACHINE(rates_are_clamped),
                ON_A_MACHINE(defaults_give_way_to_the_pmu),
                ON_A_MACHINE(only_a_weak_group_is_split),
                ON_A_MACHINE(events_are_tried_where_they_count),
                ON_A_MACHINE(negotiation_leaves_nothing_open),
                ON_A_MACHINE(opening),
                ON_A_MACHINE(the_times_tell_whether_an_event_has_its_counter),
                ON_A_MACHINE(refusals_name_the_remedy),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

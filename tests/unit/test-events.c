/* From the spelling of events to their attrs. */
#include "events-rig.h"

#include <perfrec/unwind.h>
#include <time.h>

#define SAMPLE_TYPE_PLAIN (SAMPLE_TYPE_COMMON | PERF_SAMPLE_CGROUP | PERF_SAMPLE_CALLCHAIN)

/* Each event as NAME=TYPE:CONFIG*GROUP_SIZE@CPU_MASK, in hexadecimal. */
static void assert_list(const char *spec, const char *expected)
{
        char text[1024] = "";

        attr_of(spec);
        ARRAY_FOREACH(event, &list)
                snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%s=%x:%llx*%x@%llx",
                         text[0] ? " " : "", event->name, event->attr.type, (unsigned long long)event->attr.config,
                         event->group_size, (unsigned long long)event->cpus.words[0]);
        assert_string_equal(text, expected);
}

TEST(the_default_event)
{
        const struct perf_event_attr expected = {
                .type = PERF_TYPE_SOFTWARE,
                .size = 128,
                .config = PERF_COUNT_SW_CPU_CLOCK,
                .sample_freq = 99,
                .freq = 1,
                .sample_type =
                        SAMPLE_TYPE_PLAIN | PERF_SAMPLE_PERIOD | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
                .sample_regs_user = unwind_register_mask(UNWIND_ARCH_NATIVE),
                .sample_stack_user = 28 * 1024,
                .read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST,
                .sample_id_all = 1,
                .exclude_guest = 1,
                .use_clockid = 1,
                .clockid = CLOCK_MONOTONIC,
        };

        assert_memory_equal(attr_of(NULL), &expected, sizeof(expected));
        assert_list(NULL, "cpu-clock=1:0*1@0");
        make_hybrid();
        assert_list(NULL, "cpu-clock=1:0*1@0");
}

TEST(generic_names)
{
        assert_list("cpu-cycles, branches,branch-misses,idle-cycles-backend",
                    "cpu-cycles=0:0*1@0 branches=0:4*1@0 branch-misses=0:5*1@0 idle-cycles-backend=0:8*1@0");
        assert_list("cs,faults,task-clock,migrations",
                    "cs=1:3*1@0 faults=1:2*1@0 task-clock=1:1*1@0 migrations=1:4*1@0");
        assert_list("L1-dcache-load-misses,LLC-stores,dTLB-misses,branch-loads",
                    "L1-dcache-load-misses=3:10000*1@0 LLC-stores=3:102*1@0 dTLB-misses=3:10003*1@0 "
                    "branch-loads=3:5*1@0");
        assert_list("l1i-miss-speculative-read", "l1i-miss-speculative-read=3:10201*1@0");
        assert_list("r1a8,r0x1A8:u", "r1a8=4:1a8*1@0 r0x1A8:u=4:1a8*1@0");
}

TEST(tracepoints_and_patterns)
{
        assert_list("sched:sched_switch:k", "sched:sched_switch=2:12c*1@0");
        assert_true(list.items[0].attr.exclude_user);
        assert_list("sched:*", "sched:sched_switch=2:12c*1@0 sched:sched_wakeup=2:12d*1@0");
        assert_list("*:*wake??", "sched:sched_wakeup=2:12d*1@0");
        assert_list("ftrace:*", "ftrace:function=2:1*1@0");
        assert_true(list.items[0].attr.exclude_callchain_user);
        assert_false(list.items[0].attr.sample_type & PERF_SAMPLE_STACK_USER);
        assert_list("{cs,sched:*}", "cs=1:3*3@0 sched:sched_switch=2:12c*0@0 sched:sched_wakeup=2:12d*0@0");
}

static void assert_rate(const char *spec, bool freq, uint64_t value, bool has_period)
{
        const struct perf_event_attr *attr = attr_of(spec);

        assert_int_equal(attr->freq, freq);
        assert_int_equal(attr->sample_period, value);
        assert_int_equal(!!(attr->sample_type & PERF_SAMPLE_PERIOD), has_period);
}

TEST(a_term_beats_the_request_which_beats_the_default)
{
        add_core_pmu("cpu", "4\n", NULL);
        assert_rate("sched:sched_switch/call-graph=fp/", false, 1, true);
        assert_int_equal(list.items[0].attr.sample_type, SAMPLE_TYPE_PLAIN | PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW);
        assert_rate("sched:sched_switch/period=10/", false, 10, false);
        assert_rate("faults/period=1/", false, 1, false);
        assert_rate("slow", false, 5000, false);

        request.freq_hz = 500;
        assert_rate("sched:sched_switch", true, 500, true);
        assert_rate("slow", true, 500, true);
        assert_rate("cycles/period=0x1000/", false, 4096, false);

        request.period = 7;
        assert_int_equal(parse("cs"), -EINVAL);
        request.freq_hz = 0;
        assert_rate("sched:sched_switch", false, 7, false);
        assert_rate("cpu/event=1,freq=20/", true, 20, true);
}

TEST(modifiers)
{
        const struct perf_event_attr *attr = attr_of("cycles:upp");
        assert_true(!attr->exclude_user && attr->exclude_kernel && attr->exclude_hv);
        assert_int_equal(attr->precise_ip, 2);

        attr = attr_of("cycles/period=9/khG");
        assert_true(attr->exclude_user && !attr->exclude_kernel && !attr->exclude_hv);
        assert_true(attr->exclude_host && !attr->exclude_guest);
        attr = attr_of("cycles:GH");
        assert_true(!attr->exclude_host && !attr->exclude_guest && !attr->exclude_user);

        attr = attr_of("{cycles:u,instructions}:kDe");
        assert_true(!attr->exclude_user && !attr->exclude_kernel && attr->pinned && attr->exclusive);
        attr = &list.items[1].attr;
        assert_true(attr->exclude_user && !attr->exclude_kernel && !attr->pinned && !attr->exclusive);
}

static void assert_idle(const char *spec, bool by_kernel, enum idle_filter by_us)
{
        assert_int_equal(attr_of(spec)->exclude_idle, by_kernel);
        assert_int_equal(list.items[0].idle_filter, by_us);
}

TEST(idle_is_left_out_of_time_and_cycles)
{
        add_core_pmu("cpu", "4\n", NULL);
        assert_idle("cpu-clock", false, IDLE_FILTER_LOOP);
        assert_idle("task-clock", false, IDLE_FILTER_LOOP);
        assert_idle("{cpu-clock,page-faults}:S", false, IDLE_FILTER_LOOP);
        assert_idle("cycles", false, IDLE_FILTER_LOOP);
        assert_idle("cpu/cpu-cycles/", false, IDLE_FILTER_LOOP);
        assert_idle("instructions", false, IDLE_FILTER_NONE);
        assert_idle("sched:sched_switch", false, IDLE_FILTER_NONE);

        request.idle = true;
        assert_idle("cpu-clock", false, IDLE_FILTER_NONE);
        assert_idle("cycles", false, IDLE_FILTER_NONE);
        assert_idle("cpu-clock:I", true, IDLE_FILTER_NONE);
        assert_idle("cpu-clock:IS", false, IDLE_FILTER_TASK);
        assert_idle("instructions:I", false, IDLE_FILTER_TASK);
}

TEST(groups_and_counter_values)
{
        assert_list("pair{cycles,instructions},cs", "cycles=0:0*2@0 instructions=0:1*0@0 cs=1:3*1@0");
        assert_string_equal(list.items[0].group_name, "pair");
        assert_null(list.items[2].group_name);
        assert_int_equal(list.items[1].attr.sample_freq, 99);

        attr_of("{cycles,instructions,faults/period=5/}:S");
        ARRAY_FOREACH(event, &list) {
                assert_int_equal(event->attr.read_format,
                                 PERF_FORMAT_ID | PERF_FORMAT_LOST | PERF_FORMAT_GROUP | READ_FORMAT_TIMES);
                assert_true(event->attr.sample_type & PERF_SAMPLE_READ);
        }
        assert_int_equal(list.items[1].attr.sample_type, list.items[0].attr.sample_type);
        assert_true(list.items[1].attr.sample_period == 0 && !list.items[1].attr.freq);
        assert_int_equal(list.items[2].attr.sample_period, 5);
}

TEST(events_from_sysfs)
{
        add_core_pmu("cpu", "4\n", NULL);
        assert_list("cpu/event=0x1c2,umask=3,edge/u", "cpu/event=0x1c2,umask=3,edge/u=4:1000403c2*1@0");
        assert_list("cpu/umask=1,config=0x3c,name='a,b/c'/", "a,b/c=4:13c*1@0");
        assert_list("cpu/r1a8/,cpu/instructions/", "cpu/r1a8/=4:1a8*1@0 cpu/instructions/=0:1*1@0");
        assert_list("MEM-LOADS:p", "MEM-LOADS:p=4:1cd*1@0");
        assert_int_equal(list.items[0].attr.config1, 3);
        assert_int_equal(attr_of("cpu/ldlat=4,mem-loads/")->config1, 4);
        assert_int_equal(attr_of("mem-loads/ldlat=8/")->config1, 8);
        assert_int_equal(attr_of("cpu/open-ended,umask=7/")->config, 0x702);
        assert_int_equal(parse("cpu/filter=1/"), -EOPNOTSUPP);

        tree_write(&machine, PMUS "uncore/type", "17\n");
        tree_write(&machine, PMUS "uncore/cpumask", "0,2\n");
        assert_list("{cs,uncore/config=5/}", "cs=1:3*2@5 uncore/config=5/=11:5*0@5");
}

TEST(hybrid_machines_get_an_attr_for_each_kind_of_core)
{
        make_hybrid();
        assert_list("cycles", "cpu_atom/cycles/=0:a00000000*1@c cpu_core/cycles/=0:400000000*1@3");
        assert_true(list.items[0].idle_filter == IDLE_FILTER_LOOP && list.items[1].idle_filter == IDLE_FILTER_LOOP);
        assert_list("r3c:u,cs", "cpu_atom/r3c/u=a:3c*1@c cpu_core/r3c/u=4:3c*1@3 cs=1:3*1@0");
        assert_list("mem-loads", "cpu_atom/mem-loads/=a:1cd*1@c cpu_core/mem-loads/=4:1cd*1@3");
        assert_list("cpu_atom/LLC-loads/", "cpu_atom/LLC-loads/=3:a00000002*1@c");
        assert_list("{cs,cycles}",
                    "cs=1:3*2@c cpu_atom/cycles/=0:a00000000*0@c cs=1:3*2@3 cpu_core/cycles/=0:400000000*0@3");
        assert_list("{cpu_core/r1/,r2}", "cpu_core/r1/=4:1*2@3 cpu_core/r2/=4:2*0@3");
        assert_list("{cs,faults}", "cs=1:3*2@0 faults=1:2*0@0");

        assert_int_equal(parse("{cpu_core/cycles/,cpu_atom/cycles/}"), -EINVAL);
        assert_contains(error.text, "different kinds of core");
        assert_int_equal(parse("cpu/event=1/"), -EINVAL);
        assert_contains(error.text, "unknown PMU 'cpu'; the nearest is 'cpu_atom'");

        tree_write(&machine, PMUS "cpu_atom/cpus", "\n");
        assert_list("cycles", "cycles=0:0*1@0");
}

TEST(call_graphs)
{
        static const char *const wrong[] = {
                "", "dwarf,0", "dwarf,65529", "dwarf,", "fp,65536", "lbr,1", "fp,1,2"
        };

        for (size_t i = 0; i < ELEMENTSOF(wrong); i++)
                assert_int_equal(call_graph_parse(wrong[i], &request.call_graph, &error), -EINVAL);

        assert_ok(call_graph_parse("fp,32", &request.call_graph, &error));
        assert_int_equal(attr_of("cycles")->sample_max_stack, 32);
        assert_false(attr_of("sched:sched_switch/call-graph=no/")->sample_type & PERF_SAMPLE_CALLCHAIN);
        assert_true(attr_of("cycles/call-graph=lbr/")->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK);
        assert_true(list.items[0].attr.sample_type & PERF_SAMPLE_BRANCH_STACK);

        assert_ok(call_graph_parse("dwarf,1001", &request.call_graph, &error));
        assert_int_equal(request.call_graph.stack_bytes, 1008);
#if defined(__x86_64__) || defined(__aarch64__)
        const struct perf_event_attr *attr = attr_of("cs/period=1/");
        assert_int_equal(attr->sample_type, SAMPLE_TYPE_PLAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
        assert_true(attr->sample_stack_user == 1008 && attr->sample_regs_user != 0 && attr->exclude_callchain_user);
        assert_int_equal(attr_of("cs/call-graph=dwarf/")->sample_stack_user, 8192);
        assert_int_equal(attr_of("cs/stack-size=64/")->sample_stack_user, 64);
#endif
}

TEST(mistakes_are_named)
{
        static const char *const cases[][2] = {
                { "cylces:u", "unknown event 'cylces'; the nearest is 'cycles'" },
                { "L1-dcache-load-mises", "the nearest is 'L1-dcache-load-misses'" },
                { "iTLB-stores", "unknown event" },
                { "mem-load", "the nearest is 'mem-loads'" },
                { "mem-loads.unit", "the nearest is 'mem-loads'" },
                { "sched:sched_swich", "the nearest is 'sched:sched_switch'" },
                { "shed:*", "the nearest is 'sched:*'" },
                { "sched:enable", "unknown tracepoint" },
                { "cpi/event=1/", "unknown PMU 'cpi'; the nearest is 'cpu'" },
                { "cpu/umsak=1/", "unknown term 'umsak'; the nearest is 'umask'" },
                { "cpu/mem-lods/", "the nearest is 'mem-loads'" },
                { "cycles/peroid=1/", "the nearest is 'period'" },
                { "sched:sched_switch/frq=1/", "the nearest is 'freq'" },
                { "cs/call-graph=dwraf/", "the nearest is 'dwarf'" },
                { "cycles:U", "unknown modifier 'U'; the nearest is 'u'" },
                { "{cs}:x", "unknown modifier 'x' (the modifiers are" },
                { "{cycles:pp}:pp", ":ppp" },
                { "cpu/umask=256/", "from 0 to 255" },
                { "cpu/open-ended/", "needs a value for the term 'umask'" },
                { "cpu/slow,mem-loads/", "two events" },
                { "cpu/cycles,umask=1/", "cannot change a generic event" },
                { "cs/period=0/", "period takes a number from 1" },
                { "cs/period=-1/", "period takes a number from 1" },
                { "cs/period/", "needs a value" },
                { "cs/period=1,freq=1/", "exclude each other" },
                { "cs/call-graph=fp,stack-size=64/", "needs auto, unwind or dwarf" },
                { "mem:0x1000", "breakpoint" },
                { "", "expected an event name at the end" },
                { "cs,", "expected an event name at the end" },
                { "cs:", "expected a modifier" },
                { "cs faults", "expected ',' before 'faults'" },
                { "{}", "expected an event name" },
                { "{cs,{faults}}", "expected an event name" },
                { "{cs", "expected ',' or '}'" },
                { "cs/period=1", "expected a closing '/'" },
                { "cs/name='x/", "expected a closing quote" },
                { "cs/name=\033x/", "control character" },
        };

        add_core_pmu("cpu", "4\n", NULL);
        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                if (parse(cases[i][0]) != -EINVAL)
                        fail_msg("'%s' was not refused as wrong", cases[i][0]);
                assert_contains(error.text, cases[i][1]);
                assert_null(strchr(error.text, '\033'));
        }
}

TEST(every_cut_of_a_list_is_taken_or_refused)
{
        static const char whole[] = "g{cpu/event=0x1,name='a b'/pp,sched:s*/period=2/k}:S,L1-dcache-load-misses:u";

        add_core_pmu("cpu", "4\n", NULL);
        for (size_t length = 0; length < sizeof(whole); length++) {
                int r = parse(PATH_FORMAT("%.*s", (int)length, whole));
                assert_true(r == 0 ? list.count > 0 : r == -EINVAL && list.count == 0);
        }
        assert_int_equal(list.count, 4);
}

TEST(requests_are_bounded)
{
        assert_int_equal(parse(PATH_FORMAT("%0200d", 1)), -EINVAL);
        assert_contains(error.text, "at most 127 bytes");

        attr_of("cs");
        event_list_done(&list);
        while (request.specs.count < EVENTS_MAX)
                assert_ok(strings_add(&request.specs, "cs"));
        assert_ok(event_list_parse(&request, machine.fd, &list, &error));
        event_list_done(&list);
        assert_ok(strings_add(&request.specs, "cs"));
        assert_int_equal(event_list_parse(&request, machine.fd, &list, &error), -EINVAL);
        assert_contains(error.text, "at most 1024 events");
}

TEST(a_missing_tracefs_does_not_hide_a_mistake)
{
        tree_write(&machine, "proc/self/mounts", "");
        assert_int_equal(parse("{sched:sched_switch,cs},{sched:*}"), -ENOENT);
        assert_contains(error.text, "mount -t tracefs");
        assert_int_equal(parse("sched:sched_switch,cylces"), -EINVAL);
        assert_int_equal(parse("{sched:sched_switch,cs/period=0/}"), -EINVAL);
        assert_int_equal(parse("sched:sched_switch/peroid=1/"), -EINVAL);
        assert_ok(parse("cs"));

        tree_write(&machine, "proc/self/mounts", "tracefs /elsewhere tracefs rw 0 0\n");
        assert_int_equal(parse("sched:sched_switch"), -ENOENT);
        assert_contains(error.text, "/elsewhere/events");
}

TEST(dummies)
{
        assert_ok(event_list_add_dummy(&list, true, 1));
        assert_ok(event_list_add_dummy(&list, false, 4096));
        ARRAY_FOREACH(event, &list) {
                assert_int_equal(event->attr.config, PERF_COUNT_SW_DUMMY);
                assert_int_equal(event->attr.sample_type, SAMPLE_TYPE_COMMON);
                assert_int_equal(event->attr.read_format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_LOST);
                assert_true(event->attr.watermark && event->attr.sample_id_all && event->attr.use_clockid &&
                            !event->attr.build_id);
        }

        const struct perf_event_attr *side = &list.items[0].attr, *owner = &list.items[1].attr;
        assert_true(side->mmap && side->mmap2 && side->comm && side->task && side->ksymbol && side->cgroup);
        assert_false(owner->mmap || owner->mmap2 || owner->comm || owner->task || owner->ksymbol || owner->cgroup);
        assert_int_equal(owner->wakeup_watermark, 4096);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                ON_A_MACHINE(the_default_event),
                ON_A_MACHINE(generic_names),
                ON_A_MACHINE(tracepoints_and_patterns),
                ON_A_MACHINE(a_term_beats_the_request_which_beats_the_default),
                ON_A_MACHINE(modifiers),
                ON_A_MACHINE(idle_is_left_out_of_time_and_cycles),
                ON_A_MACHINE(groups_and_counter_values),
                ON_A_MACHINE(events_from_sysfs),
                ON_A_MACHINE(hybrid_machines_get_an_attr_for_each_kind_of_core),
                ON_A_MACHINE(call_graphs),
                ON_A_MACHINE(mistakes_are_named),
                ON_A_MACHINE(every_cut_of_a_list_is_taken_or_refused),
                ON_A_MACHINE(requests_are_bounded),
                ON_A_MACHINE(a_missing_tracefs_does_not_hide_a_mistake),
                ON_A_MACHINE(dummies),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

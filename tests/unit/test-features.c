/* The sections that are built from trees shaped like a machine's /proc and /sys. */
#include "section-fixture.h"

#include <perfrec/file.h>

#define CPUS "sys/devices/system/cpu/"
#define NODES "sys/devices/system/node/"
#define PMUS "sys/bus/event_source/devices/"
#define TRACEFS "sys/kernel/tracing/"
#define ALL_STAGES (FEATURES_OF_EVENTS | FEATURES_OF_HOST | FEATURES_OF_HARDWARE | FEATURES_OF_FILE)
#define BIT(feature) (UINT32_C(1) << FEATURE_##feature)

struct machine {
        struct tree tree;
        struct file_events events;
        struct feature_input input;
        struct feature_set set;
        struct error error;
};

#define MACHINE _cleanup_(machine_done) struct machine

static void machine_done(struct machine *machine)
{
        tree_done(&machine->tree);
        file_events_done(&machine->events);
        feature_set_done(&machine->set);
}

static int machine_build(struct machine *machine, unsigned stages)
{
        machine->input.root_fd = machine->tree.fd;
        machine->input.events = &machine->events;
        return feature_set_build(&machine->set, stages, &machine->input, &machine->error);
}

/* Writes a folder's files from "NAME=VALUE NAME=VALUE". */
static void machine_write(const struct machine *machine, const char *folder, const char *files)
{
        _cleanup_free_ char *copy = strdup(files);

        for (char *rest = copy, *value; (value = strsep(&rest, " "));) {
                const char *name = strsep(&value, "=");
                tree_write(&machine->tree, PATH_FORMAT("%s%s", folder, name), PATH_FORMAT("%s\n", value));
        }
}

static struct file_event *machine_add_event(struct machine *machine, const char *name, uint32_t type,
                                            uint64_t config)
{
        struct file_event *event = file_events_add(
                &machine->events, &(struct perf_event_attr){ .type = type, .config = config }, name);

        assert_non_null(event);
        return event;
}

/* Two packages. CPUs 0 and 1 share a core, 2 is offline, and 3 is a core of another kind. */
static void write_x86_cpus(const struct machine *m)
{
        static const char shared_l2[] = "level=2 type=Unified size=2048K coherency_line_size=64 "
                                        "number_of_sets=2048 ways_of_associativity=16 shared_cpu_list=0-1";
        static const char shared_l1[] = "level=1 type=Data size=48K coherency_line_size=64 number_of_sets=64 "
                                        "ways_of_associativity=12 shared_cpu_list=0-1";

        machine_write(m, CPUS, "online=0-1,3 cpu2/online=0");
        for (int cpu = 0; cpu < 2; cpu++) {
                machine_write(m, PATH_FORMAT(CPUS "cpu%d/topology/", cpu),
                              "core_siblings_list=0-1 thread_siblings_list=0-1 die_cpus_list=0-1 core_id=4 "
                              "physical_package_id=0 die_id=0");
                machine_write(m, PATH_FORMAT(CPUS "cpu%d/cache/index0/", cpu), shared_l1);
                machine_write(m, PATH_FORMAT(CPUS "cpu%d/cache/index1/", cpu), shared_l2);
        }
        machine_write(m, CPUS "cpu3/topology/",
                      "core_siblings_list=3 thread_siblings_list=3 die_cpus_list=3 core_id=9 physical_package_id=2 "
                      "die_id=1");
        machine_write(m, CPUS "cpu3/cache/index0/",
                      "level=1 type=Data size=32K coherency_line_size=64 number_of_sets=64 ways_of_associativity=8 "
                      "shared_cpu_list=2-3");
}

static struct machine machine_x86(void)
{
        struct machine m = { .tree = tree_new(), .input.n_cpus = 4 };

        machine_write(&m, "proc/sys/kernel/", "hostname=db7 osrelease=6.1.0-13-amd64 arch=x86_64");
        tree_write(&m.tree, "proc/meminfo", "MemTotal:       4227858431 kB\nMemFree:  5 kB\n");
        tree_write(&m.tree, "proc/cpuinfo",
                   "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel name\t: Intel(R) Xeon(R) CPU "
                   "     X5670  @ 2.93GHz\nmodel\t\t: 151\nstepping\t: 2\n\nprocessor\t: 1\nmodel\t\t: 1\n");
        write_x86_cpus(&m);

        machine_write(&m, "sys/devices/system/memory/", "block_size_bytes=8000000");
        machine_write(&m, NODES,
                      "online=0,2 node0/cpulist=0-1,3 node0/memory0= node0/memory9= node0/memory65= "
                      "node0/memory_failure= node2/cpulist=");
        tree_write(&m.tree, NODES "node0/meminfo", "Node 0 MemTotal:  900 kB\nNode 0 MemFree:  800 kB\n");
        tree_write(&m.tree, NODES "node2/meminfo", "Node 2 MemTotal:  0 kB\nNode 2 MemFree:  0 kB\n");

        machine_write(&m, PMUS,
                      "software/type=1 cpu_core/type=4 cpu_core/cpus=0-1 cpu_core/caps/branches=32 "
                      "cpu_core/caps/pmu_name=alderlake_hybrid cpu_atom/type=8 cpu_atom/cpus=3 "
                      "cpu_atom/caps/branches=16 power/type=9 power/cpumask=0");
        return m;
}

static struct machine machine_with_tracefs(void)
{
        struct machine m = machine_x86();

        tree_write(&m.tree, "proc/self/mounts", "tracefs /sys/kernel/tracing tracefs rw 0 0\n");
        machine_write(&m, TRACEFS, "printk_formats=strings saved_cmdlines=tasks");
        machine_write(&m, TRACEFS "events/",
                      "header_page=page header_event=event enable=0 sched/enable=0 ftrace/print/id=5 "
                      "ftrace/print/format=print sched/switch/id=30 sched/switch/format=switch sched/wakeup/id=31 "
                      "sched/wakeup/format=wakeup sched/unused/id=32 sched/unused/format=unused "
                      "sched_ext/dump/id=40 sched_ext/dump/format=dump rcu/use/id=50");
        tree_write(&m.tree, TRACEFS "events/rcu/use/format", "field:const char * s;");
        return m;
}

static void assert_tracing_data(const struct machine *m, const char *rest)
{
        assert_section(
                &m->set, FEATURE_TRACING_DATA,
                PATH_FORMAT(
                        "b0x17|b8|b0x44|ttracing|z0.6|b%d|b%zu|w%d|zheader_page|Tpage\n|zheader_event|Tevent\n|%s",
                        __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__, sizeof(long), getpagesize(), rest));
}

TEST(host_of_x86)
{
        _cleanup_(strings_done) struct strings arguments = { 0 };
        MACHINE m = machine_x86();

        assert_ok(strings_add(&arguments, "perfrecd"));
        assert_ok(strings_add(&arguments, ""));
        assert_ok(strings_addf(&arguments, "%064d", 7));
        m.input.command_line = &arguments;
        assert_ok(machine_build(&m, FEATURES_OF_HOST));

        assert_section(&m.set, FEATURE_HOSTNAME, "sdb7");
        assert_section(&m.set, FEATURE_OSRELEASE, "s6.1.0-13-amd64");
        assert_section(&m.set, FEATURE_ARCH, "sx86_64");
        assert_section(&m.set, FEATURE_NRCPUS, "w4|w3");
        assert_section(&m.set, FEATURE_CPUDESC, "sIntel(R) Xeon(R) CPU X5670 @ 2.93GHz");
        assert_section(&m.set, FEATURE_CPUID, "sGenuineIntel,6,151,2");
        assert_section(&m.set, FEATURE_TOTAL_MEM, "q4227858431");
        assert_section(&m.set, FEATURE_CMDLINE, PATH_FORMAT("w3|sperfrecd|s|w128|t%064d|064", 7));
        assert_int_equal(__builtin_popcount(m.set.present), 8);
}

TEST(hardware_of_hybrid_x86_with_an_offline_cpu)
{
        MACHINE m = machine_x86();

        assert_ok(machine_build(&m, FEATURES_OF_HARDWARE));
        assert_section(&m.set, FEATURE_CPU_TOPOLOGY,
                       "w2|s0-1|s3|w2|s0-1|s3|w4|w0|w4|w0|w-1|w-1|w9|w2|w2|s0-1|s3|w0|w0|w-1|w1");
        assert_section(&m.set, FEATURE_CACHE,
                       "w1|w3|w1|w64|w64|w12|sData|s48K|s0-1|w1|w64|w64|w8|sData|s32K|s2-3|w2|w64|w2048|w16|"
                       "sUnified|s2048K|s0-1");
        assert_section(&m.set, FEATURE_NUMA_TOPOLOGY, "w2|w0|q900|q800|s0-1,3|w2|q0|q0|s");
        assert_section(&m.set, FEATURE_MEM_TOPOLOGY, "q1|q0x8000000|q2|q0|q66|q66|q0x201|q2|q2|q1|q1|q0");
        assert_section(&m.set, FEATURE_PMU_MAPPINGS, "w4|w8|scpu_atom|w4|scpu_core|w9|spower|w1|ssoftware");
        assert_section(&m.set, FEATURE_HYBRID_TOPOLOGY, "w2|scpu_atom|s3|scpu_core|s0-1");
        assert_section(&m.set, FEATURE_PMU_CAPS,
                       "w2|w1|sbranches|s16|scpu_atom|w2|sbranches|s32|spmu_name|salderlake_hybrid|scpu_core");
        assert_int_equal(__builtin_popcount(m.set.present), 7);
}

TEST(the_pmu_named_cpu_has_its_own_section)
{
        MACHINE m = { .tree = tree_new() };

        machine_write(&m, PMUS, "cpu/type=4 cpu/caps/max_precise=3");
        assert_ok(machine_build(&m, FEATURES_OF_HARDWARE));
        assert_section(&m.set, FEATURE_CPU_PMU_CAPS, "w1|smax_precise|s3");
        assert_int_equal(m.set.present, BIT(CPU_PMU_CAPS) | BIT(PMU_CAPS) | BIT(PMU_MAPPINGS));
}

TEST(package_ids_that_perf_refuses_are_renumbered)
{
        MACHINE m = machine_x86();

        machine_write(&m, CPUS, "cpu0/topology/physical_package_id=5 cpu1/topology/physical_package_id=5");
        assert_ok(machine_build(&m, FEATURES_OF_HARDWARE));
        assert_section(&m.set, FEATURE_CPU_TOPOLOGY,
                       "w2|s0-1|s3|w2|s0-1|s3|w4|w0|w4|w0|w-1|w-1|w9|w1|w2|s0-1|s3|w0|w0|w-1|w1");
}

TEST(aarch64_with_its_first_cpu_offline)
{
        MACHINE m = { .tree = tree_new(), .input.n_cpus = 2 };

        tree_write(&m.tree, "proc/cpuinfo", "processor\t: 1\nBogoMIPS\t: 50.00\nCPU implementer\t: 0x41\n");
        machine_write(&m, CPUS, "online=1 cpu1/regs/identification/midr_el1=0x00000000413fd0c1");
        machine_write(&m, CPUS "cpu1/topology/",
                      "core_siblings_list=1 thread_siblings_list=1 die_cpus_list=1 core_id=1 physical_package_id=0 "
                      "die_id=-1");
        machine_write(&m, CPUS "cpu1/cache/index0/", "level=1 type=Data shared_cpu_list=1");
        machine_write(&m, PMUS "armv8_pmuv3_0/", "type=8 cpus=0-1 caps/slots=0x00000000");
        assert_ok(machine_build(&m, ALL_STAGES));

        assert_section(&m.set, FEATURE_CPUID, "s0x00000000413fd0c1");
        assert_section(&m.set, FEATURE_CPUDESC, "simplementer 0x41, part 0xd0c, r3p1");
        assert_section(&m.set, FEATURE_NRCPUS, "w2|w1");
        assert_section(&m.set, FEATURE_CPU_TOPOLOGY, "w1|s1|w1|s1|w-1|w-1|w1|w0");
        assert_section(&m.set, FEATURE_CACHE, "w1|w1|w1|w0|w0|w0|sData|s|s1");
        assert_section(&m.set, FEATURE_PMU_CAPS, "w1|w1|sslots|s0x00000000|sarmv8_pmuv3_0");
        assert_false(feature_set_has(&m.set, FEATURE_HYBRID_TOPOLOGY));
}

TEST(an_empty_tree_leaves_what_readers_need)
{
        MACHINE m = { .tree = tree_new(), .input.n_cpus = 2 };

        assert_ok(machine_build(&m, ALL_STAGES));
        assert_int_equal(m.set.present, BIT(HOSTNAME) | BIT(OSRELEASE) | BIT(ARCH) | BIT(VERSION) | BIT(NRCPUS));
        assert_section(&m.set, FEATURE_VERSION, "s6.1 (perfrecd " PERFREC_VERSION ")");
}

TEST(a_failing_feature_loses_only_its_bit)
{
        static const struct {
                const char *path;
                uint32_t lost;
        } faults[] = {
                { "proc/meminfo", BIT(TOTAL_MEM) },
                { "proc/cpuinfo", BIT(CPUDESC) | BIT(CPUID) },
                { NODES "node2/meminfo", BIT(NUMA_TOPOLOGY) },
                { NODES "node2/memory99999999999", BIT(MEM_TOPOLOGY) },
                { NODES "online", BIT(NUMA_TOPOLOGY) | BIT(MEM_TOPOLOGY) },
        };

        for (size_t i = 0; i < ELEMENTSOF(faults); i++) {
                _cleanup_(feature_set_done) struct feature_set before = { 0 };
                MACHINE m = machine_x86();

                assert_ok(machine_build(&m, ALL_STAGES));
                assert_ok(feature_set_fill(&before, &m.set));
                tree_write(&m.tree, faults[i].path, "nonsense\n");
                assert_ok(machine_build(&m, ALL_STAGES));

                assert_int_equal(before.present ^ m.set.present, faults[i].lost);
                for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
                        const struct buffer *now = &m.set.sections[feature];

                        assert_int_equal(now->size,
                                         feature_set_has(&m.set, feature) ? before.sections[feature].size : 0);
                        assert_memory_equal(now->data, before.sections[feature].data, now->size);
                }
        }
}

TEST(events_and_their_groups)
{
        MACHINE m = { .tree = tree_new() };

        struct file_event *alone = machine_add_event(&m, "alone", 1, 2);
        assert_ok(array_append(&alone->ids, 11));
        machine_add_event(&m, "a", 0, 0)->group_size = 2;
        machine_add_event(&m, "b", 0, 1);
        assert_ok(machine_build(&m, FEATURES_OF_EVENTS));
        assert_section(&m.set, FEATURE_EVENT_DESC,
                       "w3|w128|w1|w128|q2|0112|w1|salone|q11|w0|w128|q0|0112|w0|sa|w0|w128|q1|0112|w0|sb");
        assert_section(&m.set, FEATURE_GROUP_DESC, "w1|s{anon_group}|w1|w2");
        assert_int_equal(m.set.present, BIT(VERSION) | BIT(EVENT_DESC) | BIT(GROUP_DESC));

        m.events.items[1].group_name = strdup("pair");
        assert_ok(machine_build(&m, FEATURES_OF_EVENTS));
        assert_section(&m.set, FEATURE_GROUP_DESC, "w1|spair|w1|w2");

        m.events.items[1].group_size = 3;
        assert_ok(machine_build(&m, FEATURES_OF_EVENTS));
        assert_int_equal(m.set.present, BIT(VERSION) | BIT(EVENT_DESC));
}

TEST(call_stacks_from_the_lbr_are_no_branch_stack)
{
        MACHINE m = { .tree = tree_new() };
        struct perf_event_attr *attr = &machine_add_event(&m, "cycles", 0, 0)->attr;

        attr->sample_type = PERF_SAMPLE_BRANCH_STACK;
        attr->branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
        assert_ok(machine_build(&m, FEATURES_OF_EVENTS));
        assert_section(&m.set, FEATURE_BRANCH_STACK, "");

        attr->branch_sample_type = PERF_SAMPLE_BRANCH_CALL_STACK | PERF_SAMPLE_BRANCH_USER;
        assert_ok(machine_build(&m, FEATURES_OF_EVENTS));
        assert_false(feature_set_has(&m.set, FEATURE_BRANCH_STACK));
}

TEST(clockid_holds_the_resolution)
{
        MACHINE m = { .tree = tree_new() };
        struct perf_event_attr *attr = &machine_add_event(&m, "cycles", 0, 0)->attr;
        struct timespec resolution;

        attr->use_clockid = 1;
        attr->clockid = CLOCK_MONOTONIC_COARSE;
        assert_ok(clock_getres(CLOCK_MONOTONIC_COARSE, &resolution));
        assert_ok(machine_build(&m, FEATURES_OF_HOST));
        assert_section(&m.set, FEATURE_CLOCKID, PATH_FORMAT("q%ld", resolution.tv_nsec));
}

TEST(compressed_is_never_lost)
{
        MACHINE m = { .tree = tree_new(),
                      .input = { .compressed = true,
                                 .compression_level = -3,
                                 .compression_ratio = 7,
                                 .frame_content_max_bytes = 8192 } };

        assert_ok(machine_build(&m, FEATURES_OF_EVENTS));
        assert_section(&m.set, FEATURE_COMPRESSED, "w0|w1|w-3|w7|w8192");

        m.input.frame_content_max_bytes = 65000;
        assert_int_equal(machine_build(&m, FEATURES_OF_EVENTS), -EINVAL);
        assert_contains(m.error.text, "COMPRESSED section: the frame size 65000");
        assert_section(&m.set, FEATURE_COMPRESSED, "w0|w1|w-3|w7|w8192");
}

TEST(the_file_stage_needs_no_machine_and_no_events)
{
        _cleanup_(build_id_list_done) struct build_id_list ids = { 0 };
        _cleanup_(feature_set_done) struct feature_set set = { 0 };
        struct feature_input input = { .root_fd = -1, .build_ids = &ids };
        struct build_id id = build_id_make("12345678", 8);
        struct error error;

        assert_ok(feature_set_build(&set, FEATURES_OF_FILE, &input, &error));
        assert_int_equal(set.present, 0);

        assert_ok(build_id_list_add(&ids, &id, true, "[kernel.kallsyms]"));
        assert_ok(build_id_list_add(&ids, &id, false, PATH_FORMAT("/%04090d", 0)));
        assert_ok(build_id_list_add(&ids, &id, false, "/bin/sh"));
        input.first_sample_ns = 5;
        input.last_sample_ns = 9;
        input.clock = (struct clock_pair){ .wall_ns = 1000, .sample_ns = 3 };
        input.clock_id = CLOCK_MONOTONIC;
        assert_ok(feature_set_build(&set, FEATURES_OF_FILE, &input, &error));

        assert_section(&set, FEATURE_BUILD_ID,
                       "w0|h0x8001|h100|w-1|t12345678|012|b8|03|p[kernel.kallsyms]|w0|h0x8002|h100|w-1|t12345678|"
                       "012|b8|03|p/bin/sh");
        assert_section(&set, FEATURE_SAMPLE_TIME, "q5|q9");
        assert_section(&set, FEATURE_CLOCK_DATA, "w1|w1|q1000|q3");
}

TEST(tracing_data_has_each_recorded_format_once)
{
        MACHINE m = machine_with_tracefs();

        machine_add_event(&m, "sched:wakeup:k", PERF_TYPE_TRACEPOINT, 31);
        machine_add_event(&m, "sched_ext:dump/period=9/", PERF_TYPE_TRACEPOINT, 40);
        machine_add_event(&m, "sched:unused", PERF_TYPE_TRACEPOINT, 30); /* the id decides, not the name */
        machine_add_event(&m, "again", PERF_TYPE_TRACEPOINT, 31);
        machine_add_event(&m, "ftrace:print", PERF_TYPE_TRACEPOINT, 5);
        machine_add_event(&m, "r20", PERF_TYPE_RAW, 32);
        assert_ok(machine_build(&m, FEATURES_OF_HOST));
        assert_tracing_data(&m, "w1|Tprint\n|w2|zsched|w2|Tswitch\n|Twakeup\n|zsched_ext|w1|Tdump\n|w0|w0|q0");
}

TEST(tracing_data_has_the_strings_that_a_field_points_to)
{
        MACHINE m = machine_with_tracefs();

        machine_add_event(&m, "rcu:use", PERF_TYPE_TRACEPOINT, 50);
        assert_ok(machine_build(&m, FEATURES_OF_HOST));
        assert_tracing_data(&m, "w0|w1|zrcu|w1|Tfield:const char * s;|w0|w8|tstrings\n|q0");
}

TEST(a_failure_of_tracing_data_names_its_cause)
{
        MACHINE m = machine_with_tracefs();
        struct file_event *event = machine_add_event(&m, "sched:gone", PERF_TYPE_TRACEPOINT, 77);

        assert_int_equal(machine_build(&m, ALL_STAGES), -ENOENT);
        assert_contains(m.error.text, "no tracepoint with the id 77 of event sched:gone");

        event->attr.config = 30;
        assert_ok(unlinkat(m.tree.fd, TRACEFS "events/sched/switch/format", 0));
        assert_int_equal(machine_build(&m, ALL_STAGES), -ENOENT);
        assert_contains(m.error.text, "cannot read /sys/kernel/tracing/events/sched/switch/format");

        tree_write(&m.tree, "proc/self/mounts", "proc /proc proc rw 0 0\n");
        assert_int_equal(machine_build(&m, ALL_STAGES), -ENOENT);
        assert_contains(m.error.text, "TRACING_DATA section: tracefs is not mounted");
        assert_int_equal(m.set.present, 0);
}

TEST(filling_keeps_the_set_consistent)
{
        _cleanup_(feature_set_done) struct feature_set set = { 0 };
        MACHINE m = machine_x86();

        assert_ok(machine_build(&m, ALL_STAGES));
        section_put(&set, FEATURE_HOSTNAME, "sother", false);
        section_put(&set, FEATURE_NRCPUS, "w8|w8", false);
        assert_ok(feature_set_fill(&set, &m.set));
        assert_section(&set, FEATURE_HOSTNAME, "sother");
        assert_int_equal(set.present ^ m.set.present, BIT(CPU_TOPOLOGY));

        assert_int_equal(feature_set_put(&set, 0, "", 0), -EINVAL);
        assert_int_equal(feature_set_put(&set, FEATURE_COUNT, "", 0), -EINVAL);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(host_of_x86),
                cmocka_unit_test(hardware_of_hybrid_x86_with_an_offline_cpu),
                cmocka_unit_test(the_pmu_named_cpu_has_its_own_section),
                cmocka_unit_test(package_ids_that_perf_refuses_are_renumbered),
                cmocka_unit_test(aarch64_with_its_first_cpu_offline),
                cmocka_unit_test(an_empty_tree_leaves_what_readers_need),
                cmocka_unit_test(a_failing_feature_loses_only_its_bit),
                cmocka_unit_test(events_and_their_groups),
                cmocka_unit_test(call_stacks_from_the_lbr_are_no_branch_stack),
                cmocka_unit_test(clockid_holds_the_resolution),
                cmocka_unit_test(compressed_is_never_lost),
                cmocka_unit_test(the_file_stage_needs_no_machine_and_no_events),
                cmocka_unit_test(tracing_data_has_each_recorded_format_once),
                cmocka_unit_test(tracing_data_has_the_strings_that_a_field_points_to),
                cmocka_unit_test(a_failure_of_tracing_data_names_its_cause),
                cmocka_unit_test(filling_keeps_the_set_consistent),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

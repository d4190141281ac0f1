#include "events-rig.h"

struct tree machine;
struct event_request request;
struct event_list list;
struct strings notes;
struct error error;

void add_core_pmu(const char *name, const char *type, const char *cpus)
{
        static const char *const files[][2] = {
                { "format/event", "config:0-7,32-35\n" },
                { "format/umask", "config:8-15\n" },
                { "format/edge", "config:18\n" },
                { "format/ldlat", "config1:0-15\n" },
                { "format/filter", "config3:0-63\n" },
                { "events/cpu-cycles", "event=0x3c\n" },
                { "events/mem-loads", "event=0xcd,umask=0x1,ldlat=3\n" },
                { "events/mem-loads.unit", "loads\n" },
                { "events/slow", "event=0x1,period=5000\n" },
                { "events/open-ended", "event=0x2,umask=?\n" },
        };

        tree_write(&machine, PATH_FORMAT(PMUS "%s/type", name), type);
        if (cpus)
                tree_write(&machine, PATH_FORMAT(PMUS "%s/cpus", name), cpus);
        for (size_t i = 0; i < ELEMENTSOF(files); i++)
                tree_write(&machine, PATH_FORMAT(PMUS "%s/%s", name, files[i][0]), files[i][1]);
}

void make_hybrid(void)
{
        add_core_pmu("cpu_atom", "10\n", "2-3\n");
        add_core_pmu("cpu_core", "4\n", "0-1\n");
}

int set_up(_unused_ void **state)
{
        machine = tree_new();
        request = (struct event_request){ 0 };
        fake_perf = (struct fake_perf){ 0 };
        tree_write(&machine, "proc/self/mounts", "tracefs /sys/kernel/tracing tracefs rw 0 0\n");
        tree_write(&machine, "proc/sys/kernel/perf_event_max_sample_rate", "2000\n");
        tree_write(&machine, PMUS "software/type", "1\n");
        tree_write(&machine, PMUS "msr/type", "9\n");
        tree_write(&machine, TRACEPOINTS "enable", "0\n");
        tree_write(&machine, TRACEPOINTS "sched/enable", "0\n");
        tree_write(&machine, TRACEPOINTS "sched/sched_switch/id", "300\n");
        tree_write(&machine, TRACEPOINTS "sched/sched_wakeup/id", "301\n");
        tree_write(&machine, TRACEPOINTS "ftrace/bprint/format", "\n");
        tree_write(&machine, TRACEPOINTS "ftrace/function/id", "1\n");
        return 0;
}

int tear_down(_unused_ void **state)
{
        strings_done(&request.specs);
        strings_done(&notes);
        event_list_done(&list);
        tree_done(&machine);
        return 0;
}

int parse(const char *spec)
{
        strings_done(&request.specs);
        event_list_done(&list);
        if (spec)
                assert_ok(strings_add(&request.specs, spec));
        return event_list_parse(&request, machine.fd, &list, &error);
}

const struct perf_event_attr *attr_of(const char *spec)
{
        if (parse(spec) < 0)
                fail_msg("%s", error.text);
        return &list.items[0].attr;
}

#include "event-name.h"

#include <inttypes.h>

static const char *const hardware_names[] = {
        [PERF_COUNT_HW_CPU_CYCLES] = "cycles",
        [PERF_COUNT_HW_INSTRUCTIONS] = "instructions",
        [PERF_COUNT_HW_CACHE_REFERENCES] = "cache-references",
        [PERF_COUNT_HW_CACHE_MISSES] = "cache-misses",
        [PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = "branches",
        [PERF_COUNT_HW_BRANCH_MISSES] = "branch-misses",
        [PERF_COUNT_HW_BUS_CYCLES] = "bus-cycles",
        [PERF_COUNT_HW_STALLED_CYCLES_FRONTEND] = "stalled-cycles-frontend",
        [PERF_COUNT_HW_STALLED_CYCLES_BACKEND] = "stalled-cycles-backend",
        [PERF_COUNT_HW_REF_CPU_CYCLES] = "ref-cycles",
};

static const char *const software_names[] = {
        [PERF_COUNT_SW_CPU_CLOCK] = "cpu-clock",
        [PERF_COUNT_SW_TASK_CLOCK] = "task-clock",
        [PERF_COUNT_SW_PAGE_FAULTS] = "page-faults",
        [PERF_COUNT_SW_CONTEXT_SWITCHES] = "context-switches",
        [PERF_COUNT_SW_CPU_MIGRATIONS] = "cpu-migrations",
        [PERF_COUNT_SW_PAGE_FAULTS_MIN] = "minor-faults",
        [PERF_COUNT_SW_PAGE_FAULTS_MAJ] = "major-faults",
        [PERF_COUNT_SW_ALIGNMENT_FAULTS] = "alignment-faults",
        [PERF_COUNT_SW_EMULATION_FAULTS] = "emulation-faults",
        [PERF_COUNT_SW_DUMMY] = "dummy",
        [PERF_COUNT_SW_BPF_OUTPUT] = "bpf-output",
        [PERF_COUNT_SW_CGROUP_SWITCHES] = "cgroup-switches",
};

char *event_name_make_up(const struct perf_event_attr *attr, char name[static EVENT_NAME_BYTES])
{
        uint64_t config = attr->config;

        if (attr->type == PERF_TYPE_HARDWARE && config < ELEMENTSOF(hardware_names))
                snprintf(name, EVENT_NAME_BYTES, "%s", hardware_names[config]);
        else if (attr->type == PERF_TYPE_SOFTWARE && config < ELEMENTSOF(software_names))
                snprintf(name, EVENT_NAME_BYTES, "%s", software_names[config]);
        else if (attr->type == PERF_TYPE_TRACEPOINT)
                snprintf(name, EVENT_NAME_BYTES, "tracepoint-%" PRIu64, config);
        else if (attr->type == PERF_TYPE_RAW)
                snprintf(name, EVENT_NAME_BYTES, "r%" PRIx64, config);
        else
                snprintf(name, EVENT_NAME_BYTES, "type-%" PRIu32 "/config=0x%" PRIx64 "/", attr->type, config);
        return name;
}

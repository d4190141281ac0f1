#include "table.h"

#include <perfrec/feature-parse.h>

#define TYPE(feature, ...) [FEATURE_##feature] = { .name = #feature, __VA_ARGS__ }
#define OURS(feature, source, builder, ...)                                                                        \
        TYPE(feature, .stage = FEATURES_OF_##source, .build = (builder), __VA_ARGS__)

const struct feature_type feature_types[FEATURE_COUNT] = {
        /* TRACING_DATA states its own byte order, so there is nothing to swap. */
        OURS(TRACING_DATA, HOST, feature_build_tracing_data, .layout = "", .essential = true),
        OURS(BUILD_ID, FILE, feature_build_build_id, .walk = feature_walk_build_id),
        OURS(HOSTNAME, HOST, feature_build_hostname, .layout = "s"),
        OURS(OSRELEASE, HOST, feature_build_osrelease, .layout = "s"),
        OURS(VERSION, EVENTS, feature_build_version, .layout = "s"),
        OURS(ARCH, HOST, feature_build_arch, .layout = "s"),
        OURS(NRCPUS, HOST, feature_build_nrcpus, .layout = "ww"),
        OURS(CPUDESC, HOST, feature_build_cpudesc, .layout = "s"),
        OURS(CPUID, HOST, feature_build_cpuid, .layout = "s"),
        OURS(TOTAL_MEM, HOST, feature_build_total_mem, .layout = "q"),
        OURS(CMDLINE, HOST, feature_build_cmdline, .layout = "[s]"),
        OURS(EVENT_DESC, EVENTS, feature_build_event_desc, .walk = feature_walk_event_desc),
        OURS(CPU_TOPOLOGY, HARDWARE, feature_build_cpu_topology, .walk = feature_walk_cpu_topology),
        OURS(NUMA_TOPOLOGY, HARDWARE, feature_build_numa_topology, .layout = "[wqqs]"),
        OURS(BRANCH_STACK, EVENTS, feature_build_branch_stack, .layout = ""),
        OURS(PMU_MAPPINGS, HARDWARE, feature_build_pmu_mappings, .layout = "[ws]"),
        OURS(GROUP_DESC, EVENTS, feature_build_group_desc, .layout = "[sww]"),
        TYPE(AUXTRACE),
        OURS(CACHE, HARDWARE, feature_build_cache, .layout = "w[wwwwsss]"),
        OURS(SAMPLE_TIME, FILE, feature_build_sample_time, .layout = "qq"),
        OURS(MEM_TOPOLOGY, HARDWARE, feature_build_mem_topology, .walk = feature_walk_mem_topology),
        OURS(CLOCKID, HOST, feature_build_clockid, .layout = "q"),
        TYPE(DIR_FORMAT, .layout = "q"),
        OURS(COMPRESSED, EVENTS, feature_build_compressed, .layout = "wwwww", .essential = true),
        OURS(CPU_PMU_CAPS, HARDWARE, feature_build_cpu_pmu_caps, .layout = "[ss]"),
        OURS(CLOCK_DATA, FILE, feature_build_clock_data, .layout = "wwqq"),
        OURS(HYBRID_TOPOLOGY, HARDWARE, feature_build_hybrid_topology, .layout = "[ss]"),
        OURS(PMU_CAPS, HARDWARE, feature_build_pmu_caps, .layout = "[[ss]s]"),
};

const char *feature_name(enum feature feature)
{
        return feature < FEATURE_COUNT ? feature_types[feature].name : NULL;
}

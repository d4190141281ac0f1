/* All that differs from one feature to the next. */
#pragma once

#include "cursor.h"

#include <perfrec/features.h>

struct feature_build {
        const struct feature_input *input;
        struct buffer *section; /* empty at first; the caller checks its status */
        struct error *error;    /* for the builders of essential features to fill */
};

/* Returns more than 0 if the section is built, 0 if it does not apply, or a negative errno. */
typedef int feature_builder(const struct feature_build *build);
/* Walks a section with a swapping cursor. */
typedef void feature_walker(struct cursor *cursor, const struct feature_set *set);

struct feature_type {
        const char *name;
        enum feature_stage stage; /* 0 if we never write it */
        bool essential;           /* the data cannot be read without it */
        feature_builder *build;
        /* 'h' is a u16, 'w' a u32, 'q' a u64, 's' a string, and "[...]" a u32 count of what the brackets hold. */
        const char *layout;
        feature_walker *walk; /* where a layout cannot say it */
};

extern const struct feature_type feature_types[FEATURE_COUNT];

/* events.c */
feature_builder feature_build_version, feature_build_event_desc, feature_build_group_desc,
        feature_build_branch_stack, feature_build_compressed;
/* host.c */
feature_builder feature_build_hostname, feature_build_osrelease, feature_build_arch, feature_build_nrcpus,
        feature_build_cpudesc, feature_build_cpuid, feature_build_cmdline, feature_build_clockid;
/* memory.c */
feature_builder feature_build_total_mem, feature_build_numa_topology, feature_build_mem_topology;
/* pmus.c */
feature_builder feature_build_pmu_mappings, feature_build_cpu_pmu_caps, feature_build_pmu_caps,
        feature_build_hybrid_topology;
/* samples.c */
feature_builder feature_build_build_id, feature_build_sample_time, feature_build_clock_data;
/* topology.c */
feature_builder feature_build_cpu_topology, feature_build_cache;
/* tracing.c */
feature_builder feature_build_tracing_data;
/* swap.c */
feature_walker feature_walk_build_id, feature_walk_event_desc, feature_walk_cpu_topology, feature_walk_mem_topology;

/* The feature sections of a perf.data file, and the one table that says how and when each is built. */
#pragma once

#include <perfrec/attrs.h>
#include <perfrec/buffer.h>
#include <perfrec/build-id.h>
#include <perfrec/clock.h>
#include <perfrec/error.h>
#include <perfrec/strings.h>

/* Bit 0 stays clear and none above 31 is set: both break other readers. */
enum feature {
        FEATURE_TRACING_DATA = 1,
        FEATURE_BUILD_ID = 2,
        FEATURE_HOSTNAME = 3,
        FEATURE_OSRELEASE = 4,
        FEATURE_VERSION = 5,
        FEATURE_ARCH = 6,
        FEATURE_NRCPUS = 7,
        FEATURE_CPUDESC = 8,
        FEATURE_CPUID = 9,
        FEATURE_TOTAL_MEM = 10,
        FEATURE_CMDLINE = 11,
        FEATURE_EVENT_DESC = 12,
        FEATURE_CPU_TOPOLOGY = 13,
        FEATURE_NUMA_TOPOLOGY = 14,
        FEATURE_BRANCH_STACK = 15,
        FEATURE_PMU_MAPPINGS = 16,
        FEATURE_GROUP_DESC = 17,
        FEATURE_AUXTRACE = 18,
        FEATURE_CACHE = 20,
        FEATURE_SAMPLE_TIME = 21,
        FEATURE_MEM_TOPOLOGY = 22,
        FEATURE_CLOCKID = 23,
        FEATURE_DIR_FORMAT = 24,
        FEATURE_COMPRESSED = 27,
        FEATURE_CPU_PMU_CAPS = 28,
        FEATURE_CLOCK_DATA = 29,
        FEATURE_HYBRID_TOPOLOGY = 30,
        FEATURE_PMU_CAPS = 31,
        FEATURE_COUNT = 32,
};

/* What a section is made from, which decides when it is built. */
enum feature_stage {
        /* VERSION, and what follows from the events and the compression. No file of the machine is read. */
        FEATURES_OF_EVENTS = 1 << 0,
        /* The command line, the short facts of the machine, and what it knows of the events: TRACING_DATA and
         * CLOCKID. An open file has these too. */
        FEATURES_OF_HOST = 1 << 1,
        /* Topology and PMUs: large on a large machine, so only a closed file has them. */
        FEATURES_OF_HARDWARE = 1 << 2,
        /* BUILD_ID, SAMPLE_TIME and CLOCK_DATA, built when a file opens and again when it closes. */
        FEATURES_OF_FILE = 1 << 3,
};

/* A stage reads only its own fields: HOST the first three and the command line, HARDWARE the first two. */
struct feature_input {
        int root_fd;     /* "/", or a tree shaped like it */
        uint32_t n_cpus; /* the highest present CPU plus one */

        const struct file_events *events;
        bool compressed;
        int32_t compression_level;
        uint32_t frame_content_max_bytes; /* a multiple of 4096 */
        uint32_t compression_ratio;

        const struct strings *command_line;

        const struct build_id_list *build_ids;
        uint64_t first_sample_ns, last_sample_ns; /* 0 without samples */
        struct clock_pair clock;                  /* wall_ns is 0 if unknown */
        clockid_t clock_id;
};

/* All zeroes is an empty set. */
struct feature_set {
        uint32_t present; /* a bit per enum feature */
        struct buffer sections[FEATURE_COUNT];
};

static inline bool feature_set_has(const struct feature_set *set, enum feature feature)
{
        return set->present >> feature & 1;
}

/* Builds the sections of these stages, replacing earlier ones. A section that does not apply or cannot be built
 * loses its bit. The call fails only if that is one without which the data cannot be read, COMPRESSED or
 * TRACING_DATA. These are built first, and the one that failed stays as it was. */
int feature_set_build(struct feature_set *set, unsigned stages, const struct feature_input *input,
                      struct error *error);
/* Stores a copy of a section that was read from a file. */
int feature_set_put(struct feature_set *set, enum feature feature, const void *data, size_t n_bytes);
/* Copies the sections that the set lacks from another. CPU_TOPOLOGY is copied only if NRCPUS agrees. */
int feature_set_fill(struct feature_set *set, const struct feature_set *from);
/* Adds the tracepoint formats of another set's TRACING_DATA to this one's. -EBADMSG if either is damaged or of the
 * other byte order. */
int feature_set_join_tracing(struct feature_set *set, const struct feature_set *from);
void feature_set_drop(struct feature_set *set, enum feature feature);
void feature_set_done(struct feature_set *set);

/* The records of a ring and of a perf.data file. */
#pragma once

#include <perfrec/attrs.h>
#include <perfrec/build-id.h>

/* The kernel's, but newer than the oldest headers that we build with. */
#define PERF_FORMAT_LOST (1U << 4) /* in read_format. Where the headers have it, it is no macro to test for */
#define RECORD_CALLCHAIN_DEFERRED 22U
#define SAMPLE_BRANCH_COUNTERS (1U << 19) /* in branch_sample_type */

/* Types that perf adds to the kernel's. */
enum {
        RECORD_USER_FIRST = 64,
        RECORD_ATTR = 64,
        RECORD_EVENT_TYPE = 65, /* obsolete in perf; see own-record.h */
        RECORD_TRACING_DATA = 66,
        RECORD_BUILD_ID = 67,
        RECORD_FINISHED_ROUND = 68,
        RECORD_AUXTRACE_INFO = 70,
        RECORD_AUXTRACE = 71,
        RECORD_EVENT_UPDATE = 78,
        RECORD_FEATURE = 80,
        RECORD_COMPRESSED = 81,
        RECORD_COMPRESSED2 = 83,
};

#define RECORD_MAX_BYTES 65528U
#define COMM_BYTES 16U
#define KERNEL_PID UINT32_MAX
#define KERNEL_NAME "[kernel.kallsyms]"
#define VDSO_NAME "[vdso]"

/* Walks bytes that are known to be whole records. */
#define RECORD_FOREACH(record, data, n_bytes)                                                                      \
        for (struct perf_event_header *record = (void *)(data);                                                    \
             (size_t)((const uint8_t *)record - (const uint8_t *)(data)) < (n_bytes);                              \
             record = (void *)((uint8_t *)record + record->size))

struct record_mmap {
        struct perf_event_header header;
        uint32_t pid, tid;
        uint64_t start, length, file_offset;
        char path[];
};

struct record_mmap2 {
        struct perf_event_header header;
        uint32_t pid, tid;
        uint64_t start, length, file_offset;
        union {
                struct {
                        uint32_t major, minor;
                        uint64_t inode, generation;
                };
                struct { /* with PERF_RECORD_MISC_MMAP_BUILD_ID */
                        uint8_t id_size, reserved[3];
                        uint8_t id[BUILD_ID_MAX_BYTES];
                };
        };
        uint32_t prot, flags;
        char path[];
};

struct record_comm {
        struct perf_event_header header;
        uint32_t pid, tid;
        char name[];
};

/* FORK and EXIT. */
struct record_task {
        struct perf_event_header header;
        uint32_t pid, parent_pid, tid, parent_tid;
        uint64_t time_ns;
};

struct record_lost {
        struct perf_event_header header;
        uint64_t id, count;
};

struct record_lost_samples {
        struct perf_event_header header;
        uint64_t count;
};

/* On a LOST_SAMPLES record in which perf counts what its BPF filter was asked to drop, which is no loss. */
#define MISC_LOST_SAMPLES_FILTERED (1U << 15)

static inline uint64_t record_samples_lost(const struct perf_event_header *record)
{
        return record->misc & MISC_LOST_SAMPLES_FILTERED ? 0 : ((const struct record_lost_samples *)record)->count;
}

/* THROTTLE and UNTHROTTLE. */
struct record_throttle {
        struct perf_event_header header;
        uint64_t time_ns, id, stream_id;
};

struct record_ksymbol {
        struct perf_event_header header;
        uint64_t start;
        uint32_t length;
        uint16_t type, flags;
        char name[];
};

struct record_cgroup {
        struct perf_event_header header;
        uint64_t id;
        char path[];
};

/* How every sample that we record starts. */
struct sample_head {
        struct perf_event_header header;
        uint64_t id, ip;
        uint32_t pid, tid;
        uint64_t time_ns;
        uint32_t cpu, reserved;
};

#define SAMPLE_HEAD_FIELDS                                                                                         \
        (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)

/* How every other kernel record that we record or write ends. */
struct record_trailer {
        uint32_t pid, tid;
        uint64_t time_ns;
        uint32_t cpu, reserved;
        uint64_t id;
};

static inline struct record_trailer *record_trailer(struct perf_event_header *record)
{
        return (struct record_trailer *)((uint8_t *)record + record->size) - 1;
}

/* The counter values in a sample. */
struct sample_counters {
        uint64_t *values;                    /* each followed, id_distance words on, by its event's id */
        uint32_t count, stride, id_distance; /* id_distance is 0 without ids */
};

/* Where things are in one sample of any attr. Absent numbers are 0, and an absent pid, tid or cpu is UINT32_MAX. */
struct sample {
        struct perf_event_header *record;
        uint64_t id, ip, time_ns, period, cgroup_id;
        uint32_t pid, tid, cpu;
        uint32_t n_frames, n_branches;
        uint32_t cgroup_offset; /* of the cgroup id in the record, or of where it would be */
        const uint64_t *frames; /* with PERF_CONTEXT_ markers */
        const struct perf_branch_entry *branches;
        uint32_t user_stack_bytes;      /* what the kernel really copied */
        uint16_t user_registers_offset; /* in the record; valid with the above */
        /* If the sample is yet to be unwound, where its user registers and stack begin; else 0. */
        uint16_t unwind_offset;
        uint16_t unwind_end_offset, max_frames; /* valid with the above; no limit is 0 */
        struct sample_counters counters;
};

/* -EBADMSG if the record is too short for what it claims. */
int sample_parse(const struct perf_event_attr *attr, struct perf_event_header *record, struct sample *ret);

/* Its ip is all the code that it refers to. */
static inline bool sample_has_one_address(const struct sample *sample)
{
        return (sample->n_frames | sample->n_branches | sample->user_stack_bytes) == 0;
}

static inline bool record_in_kernel(const struct perf_event_header *record)
{
        return (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

/* Records on their way from one ring to the merge, and the memory that they may take. */
#pragma once

#include "drain/trim.h"
#include <perfrec/mapping.h>
#include <perfrec/record.h>

/* One recording's part of the memory for batches. */
struct share {
        atomic_uint references;
        atomic_size_t used_bytes, limit_bytes;
        struct trim_rules trim;
};

/* NULL without memory. */
struct share *share_new(size_t limit_bytes);
struct share *share_ref(struct share *share);
void share_unref(struct share *share);
bool share_has_room(const struct share *share);

struct tap;

struct batch {
        struct batch *next;
        struct tap *tap;
        ARRAY(struct binary *) binaries; /* those that its MMAP2 records point to */
        size_t size;
        uint8_t data[];
};

/* Holds the tap, and is charged to its share. NULL without memory. */
struct batch *batch_new(struct tap *tap, size_t n_bytes);
/* Gives back what is beyond this size. The batch may move. */
struct batch *batch_shrink(struct batch *batch, size_t n_bytes);
/* Returns the next batch. */
struct batch *batch_free(struct batch *batch);

/* In a batch, an MMAP2 record's inode generation, which nothing uses, gives way to its binary. May be NULL. */
static inline struct binary *batch_record_binary(const struct perf_event_header *record)
{
        return record->type == PERF_RECORD_MMAP2 ? u64map_pointer(((const struct record_mmap2 *)record)->generation)
                                                 : NULL;
}

/* A drain thread's own record, about records that did not get through. No file holds one. */
#define RECORD_SHORTFALL 0x10000U

struct record_shortfall {
        struct perf_event_header header;
        uint64_t n_dropped;     /* by us */
        uint64_t n_lost;        /* by the kernel, as told by LOST records among those dropped */
        uint64_t n_lost_by_pmu; /* the same for LOST_SAMPLES records */
        uint64_t n_throttled;   /* THROTTLE records among those dropped */
        uint64_t gap_until_ns;  /* side-band or switch records may be missing from the trailer's time until then;
                                   else 0 */
        struct record_trailer trailer;
};

static inline uint64_t batch_record_time_ns(struct perf_event_header *record)
{
        return record->type == PERF_RECORD_SAMPLE ? ((struct sample_head *)record)->time_ns
                                                  : record_trailer(record)->time_ns;
}

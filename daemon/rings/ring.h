/* One ring of one CPU, as the manager, its drain thread and the merge share it, and the batches that leave it. */
#pragma once

#include "rings/trim.h"
#include <perfrec/mapping.h>
#include <perfrec/record.h>

/* The recording number of the rings that all recordings share. */
#define SIDE_BAND 0U

/* One recording's part of the memory for batches. */
struct share {
        atomic_uint references;
        atomic_size_t used_bytes, limit_bytes;
};

/* NULL without memory. */
struct share *share_new(size_t limit_bytes);
struct share *share_ref(struct share *share);
void share_unref(struct share *share);
bool share_has_room(const struct share *share);

struct ring;

/* Records on their way from one ring to the merge. */
struct batch {
        struct batch *next;
        struct ring *ring;
        ARRAY(struct binary *) binaries; /* those that its MMAP2 records point to */
        size_t size;
        uint8_t data[];
};

/* Holds the ring, and is charged to its share. NULL without memory. */
struct batch *batch_new(struct ring *ring, size_t n_bytes);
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

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each thread has cache lines of its own. */
struct ring {
        atomic_uint references;
        uint32_t cpu, recording;
        int fd;      /* of the dummy event that owns the ring */
        uint64_t id; /* the kernel's, for that event */
        struct share *share;
        atomic_bool closing;       /* its events are closed: drain it once more and let it go */
        atomic_bool was_full;      /* the kernel may know of a loss that no record has told yet */
        atomic_bool was_throttled; /* on the idle task, where no tick may come to end that */
        atomic_bool has_switches;  /* switch records have been sent to it */
        _Atomic(struct trim_rules *) next_trim_rules;

        /* The drain thread's. */
        struct trim_rules *trim_rules; /* may be NULL */
        struct raw_frames raw_frames;
        struct reclaim reclaim;
        struct ring_buffer buffer;
        struct ring *next_new;
        struct record_shortfall shortfall; /* yet to be sent, if it has a size */
        bool has_overflowed;               /* during this drain */

        /* The merge thread's. */
        _Alignas(64) struct batch *first, *last;
        uint64_t lost_by_records, lost_counted;
};

/* Takes the descriptor, which may be -1, and the ring, even when it fails. NULL without memory. */
struct ring *ring_new(uint32_t cpu, uint32_t recording, int fd, struct ring_buffer buffer, struct share *share);
struct ring *ring_ref(struct ring *ring);
void ring_unref(struct ring *ring);
/* Takes the rules, which hold from the next drain on. */
void ring_set_trim_rules(struct ring *ring, struct trim_rules *rules);

struct ring_client {
        /* Takes the batch. */
        void (*deliver)(void *context, struct batch *batch);
        /* Shown each new mapping of a file before the merge sees it. */
        void (*mapped)(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping);
        uint64_t (*now_ns)(void *context);
        void *context;
        /* Told likewise of each exec, and of the exit of each process's leader. Either may be NULL. */
        void (*execed)(void *context, uint32_t pid);
        void (*exited)(void *context, uint32_t pid);
};

/* Empties the ring into batches or, when the share is spent, into counts. Returns the bytes that it found. */
size_t ring_drain(struct ring *ring, const struct ring_client *client);

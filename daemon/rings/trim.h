/* Takes the unused part out of copies of stacks that are to be unwound, as they leave the ring. It also joins
 * the raw frames that the BPF program has written to the sample that follows them. */
#pragma once

#include "rings/reclaim.h"
#include "rings/ring-buffer.h"
#include <perfrec/attrs.h>
#include <perfrec/buffer.h>
#include <perfrec/record.h>
#include <perfrec/u64map.h>
#include <stdatomic.h>

struct trim_event {
        uint64_t id; /* the kernel's */
        struct perf_event_attr attr;
};

/* The events of one ring whose samples are trimmed or reclaimed. */
struct trim_rules {
        ARRAY(struct trim_event) events;
        uint64_t bytes_per_s;  /* at which the ring fills at most; UINT64_MAX if that is up to the workload */
        struct u64map own_ids; /* of all that write to the ring or lately did; empty if none shares its samples */
        uint32_t cpu;
};

void trim_rules_free(struct trim_rules *rules);

/* How much of a stack is kept when a queue is so full. */
size_t trim_stack_limit_bytes(size_t used_bytes, size_t limit_bytes);
/* Copies a record, which may be at the target already, and returns its new size. A stack that is cut to the limit
 * still says how much the kernel had copied. */
size_t trim_sample(const struct sample *sample, size_t stack_limit_bytes, uint8_t *target);

/* The BPF program's last record in a ring, until the next sample. All zeroes is none. */
struct raw_frames {
        _Atomic(uint64_t) id; /* of the event that it writes through, or 0; the manager sets it once */
        struct buffer record;
};

/* Raw frames end the record of a sample that is yet to be unwound, and the lower half of its reserved field has
 * their size. */
static inline uint32_t record_raw_frames_bytes(const struct perf_event_header *record)
{
        return ((const struct sample_head *)record)->reserved & UINT16_MAX;
}

static inline void record_drop_raw_frames(struct perf_event_header *record)
{
        record->size -= (uint16_t)record_raw_frames_bytes(record);
        ((struct sample_head *)record)->reserved &= ~(uint32_t)UINT16_MAX;
}

/* Copies so many bytes of records from the ring's tail. The target needs room for the raw frames that wait, too.
 * The rules may be NULL. */
size_t trim_copy(const struct trim_rules *rules, struct raw_frames *raw, struct reclaim *reclaim,
                 const struct ring_buffer *ring, size_t n_bytes, size_t stack_limit_bytes, uint8_t *target);

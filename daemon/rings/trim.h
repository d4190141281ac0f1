/* Takes the unused part out of copies of stacks that are to be unwound, as they leave the ring. */
#pragma once

#include "rings/ring-buffer.h"
#include <perfrec/attrs.h>
#include <perfrec/record.h>

struct trim_event {
        uint64_t id; /* the kernel's */
        struct perf_event_attr attr;
};

/* The events of one ring whose samples are trimmed. */
struct trim_rules {
        ARRAY(struct trim_event) events;
        uint64_t bytes_per_s; /* at which the ring fills at most; UINT64_MAX if that is up to the workload */
};

void trim_rules_free(struct trim_rules *rules);

/* How much of a stack is kept when a queue is so full. */
size_t trim_stack_limit_bytes(size_t used_bytes, size_t limit_bytes);
/* Copies a record, which may be at the target already, and returns its new size. A stack that is cut to the limit
 * still says how much the kernel had copied. */
size_t trim_sample(const struct sample *sample, size_t stack_limit_bytes, uint8_t *target);
/* The same for so many bytes of records from the ring's tail. */
size_t trim_copy(const struct trim_rules *rules, const struct ring_buffer *ring, size_t n_bytes,
                 size_t stack_limit_bytes, uint8_t *target);

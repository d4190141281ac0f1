/* Takes the unused part out of copies of stacks that are to be unwound, as they leave the ring. */
#pragma once

#include "drain/ring.h"
#include <perfrec/attrs.h>
#include <perfrec/u64map.h>
#include <pthread.h>
#include <stdatomic.h>

/* The events of one recording whose samples are trimmed. The manager writes, and the drains read. */
struct trim_rules {
        atomic_bool apply;
        pthread_rwlock_t lock;
        struct trim_events {
                ARRAY(struct perf_event_attr) attrs;
                struct u64map routes; /* from the kernel's ids to the attr's index plus one */
        } events;
};

#define TRIM_RULES_NONE                                                                                            \
        {                                                                                                          \
                .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP                                          \
        }

void trim_events_done(struct trim_events *events);
/* Gives back the events that it had. */
void trim_rules_swap(struct trim_rules *rules, struct trim_events *events);

/* How much of a stack is kept when a queue is so full. */
size_t trim_stack_limit_bytes(size_t used_bytes, size_t limit_bytes);
/* Copies so many bytes of records from the ring's tail, and returns how many that came to. A stack that is cut to
 * the limit still says how much the kernel had copied. */
size_t trim_copy(struct trim_rules *rules, const struct ring *ring, size_t n_bytes, size_t stack_limit_bytes,
                 uint8_t *target);

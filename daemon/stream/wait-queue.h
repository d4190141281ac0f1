/* Holds one recording's items back, in order, while one of them waits for /proc, a build-id, an unwind table or its
 * language frames. Samples are unwound on their way through. */
#pragma once

#include "stream/unwinder.h"

/* An item goes on with what is known once it is this old, so that a kill costs less than a second. */
#define HELD_MAX_AGE_NS (900 * NS_PER_MS)
/* So much time is left to one that the merge meets late. A tick leaves the same. */
#define HELD_MIN_NS (400 * NS_PER_MS)

struct held_item;

struct held_bytes {
        size_t plain, stacks; /* the second is the samples that came in with a copy of their stack */
};

/* What all queues share. */
struct wait_context {
        struct id_client ids;
        struct unwinder unwinder;
        uint64_t now_ns; /* the real time, which the stream lags */
        uint64_t
                expired_ns; /* waits that end by then are over; the same, unless the daemon has just been stopped */
        size_t n_queues;
        struct held_bytes held;
};

/* All zeroes, but for the first two, is empty. */
struct wait_queue {
        struct wait_context *context;
        struct recorder *recorder;
        struct held_item *first, *last;
        struct held_item *first_waiting, *last_waiting; /* the others are only behind one of these */
        struct held_bytes held;
        uint64_t retry_ns; /* when a wait for /proc or an id ends, should nothing come; or 0 */
};

/* Borrows the item, and may rewrite it and its record. With nothing to wait for, it goes straight through. */
void wait_queue_push_slow(struct wait_queue *queue, struct item *item);
static inline void wait_queue_push(struct wait_queue *queue, struct item *item)
{
        if (item->kind == ITEM_SAMPLE && !queue->first && item->sample.unwind_offset == 0 &&
            view_lacks_nothing(&item->view, &item->sample))
                recorder_deliver(queue->recorder, item);
        else
                wait_queue_push_slow(queue, item);
}
/* Delivers what need not wait any longer. */
void wait_queue_release(struct wait_queue *queue);
/* Delivers everything. */
void wait_queue_flush(struct wait_queue *queue);
/* When the first item is to be released at the latest. TIME_NEVER if there is none. */
uint64_t wait_queue_deadline_ns(const struct wait_queue *queue);

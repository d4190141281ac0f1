/* Holds items back, in order, while one of them waits for a build-id, for /proc or for an unwind table, and has
 * samples unwound meanwhile. */
#pragma once

#include "stream/item.h"
#include "unwind/unwinder.h"

struct held_item;

/* All zeroes, with a way to deliver, is empty. */
struct annotate {
        void (*deliver)(const struct item *item);
        /* Both or neither. Without them, samples keep the frame pointers' chain. */
        struct unwinder *unwinder;
        void (*count_stack)(struct recorder *recorder, enum stack_outcome outcome);

        struct held_item *first, *last;
        struct held_item *first_raw, **raw_end; /* those that are yet to be unwound */
        size_t held_bytes, stack_bytes;         /* the second is the samples that came with a stack */
        size_t fresh_bytes;                     /* of those, since the last round of unwinding */
        size_t in_place_bytes;                  /* unwound without being held, since the last release */
        uint64_t now_ns;                        /* the real time, which the stream lags; its owner keeps it up */
};

/* Borrows the item. With nothing held and nothing to wait for, it goes straight through. */
void annotate_push(struct annotate *annotate, const struct item *item);
/* The same for a sample whose record is not needed again, and so may be unwound where it lies. */
void annotate_push_expendable(struct annotate *annotate, struct item *item);
/* Delivers what need not wait any longer. */
void annotate_release(struct annotate *annotate);
/* Delivers everything. */
void annotate_flush(struct annotate *annotate);

static inline bool annotate_is_waiting(const struct annotate *annotate)
{
        return annotate->first;
}

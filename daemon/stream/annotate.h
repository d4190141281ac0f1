/* Holds items back, in order, while one of them waits for a build-id or for /proc. */
#pragma once

#include "stream/item.h"

struct held_item;

/* All zeroes, with a way to deliver, is empty. */
struct annotate {
        void (*deliver)(const struct item *item);
        struct held_item *first, *last;
        size_t held_bytes;
        uint64_t now_ns; /* the real time, which the stream lags; its owner keeps it up */
};

/* Borrows the item. With nothing held and nothing to wait for, it goes straight through. */
void annotate_push(struct annotate *annotate, const struct item *item);
/* Delivers what need not wait any longer. */
void annotate_release(struct annotate *annotate);
/* Delivers everything. */
void annotate_flush(struct annotate *annotate);

static inline bool annotate_is_waiting(const struct annotate *annotate)
{
        return annotate->first;
}

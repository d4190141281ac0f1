/* Puts records in time order. A stretch that is already in order waits as one run, in the block it was read into,
 * and the runs are merged through a heap. A sorted file thus has a few runs at a time, however many records. */
#pragma once

#include "decode.h"
#include "splitter.h"

/* Adjacent records, whose times do not fall. */
struct run {
        uint64_t time_ns;  /* of the first */
        uint64_t sequence; /* decides between equal times */
        uint64_t offset;
        struct block *block;
        uint32_t start, end; /* in the block */
        uint32_t event;      /* of the first */
        bool compressed;     /* so all have the same offset */
};

/* All zeroes is an empty queue. */
struct order {
        ARRAY(struct run) heap;
        struct run growing; /* not in the heap yet; has no block if there is none */
        uint64_t n_runs;
        uint64_t last_ns;     /* of the record added last */
        uint64_t newest_ns;   /* of all so far */
        uint64_t round_ns;    /* the newest before the last round ended */
        uint64_t released_ns; /* nothing older than this is to come */
};

/* Queues a record, or ends a round. Returns 1 if records may have become due. */
int order_add(struct order *order, const struct splitter *splitter, const struct decoder *decoder,
              const struct raw_record *raw, uint32_t event);
/* Makes all records due. */
void order_finish(struct order *order);
/* Takes the oldest record, if it is due. Fills in the header, the event and the offset. */
bool order_take(struct order *order, struct splitter *splitter, const struct decoder *decoder,
                struct reader_record *ret);
void order_done(struct order *order, struct splitter *splitter);

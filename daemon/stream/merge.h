/* Merges the batches of all rings by time. */
#pragma once

#include "rings/ring.h"

/* A ring that has batches, and what is left of the first. */
struct lane {
        struct ring *ring;
        uint8_t *record, *record_end, *batch_end;
};

/* All zeroes is empty. */
struct merge {
        ARRAY(struct lane) lanes;
        ARRAY(uint64_t) tournament;
        uint64_t reached_ns;
};

struct pick {
        struct ring *ring;
        struct perf_event_header *record;
};

/* The records may be changed, and are gone afterwards. */
typedef void merge_visitor(void *context, const struct pick *picks, size_t n_picks);

/* Takes the batch, unless it fails. */
int merge_add(struct merge *merge, struct batch *batch);
/* Shows the records up to this time, oldest first. Those of one ring keep their order whatever their times. */
void merge_run(struct merge *merge, uint64_t until_ns, merge_visitor *visit, void *context);
void merge_done(struct merge *merge);

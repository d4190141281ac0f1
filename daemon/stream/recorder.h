/* The end of the stream for one recording: feeds the sink, and hands its blocks to the writer thread. */
#pragma once

#include "output/output.h"
#include "stream/item.h"
#include "unwind/outcome.h"
#include <perfrec/sink.h>

struct recorder;

/* The manager makes and frees it; in between it belongs to the merge thread. NULL without memory. */
struct recorder *recorder_new(struct output *output, size_t queue_limit_bytes);
void recorder_free(struct recorder *recorder);
void recorder_set_touch_listener(struct recorder *recorder, struct touch_listener listener);

/* For the merge thread. */

void recorder_set_jit(struct recorder *recorder, struct jit_client client);
void recorder_deliver(const struct item *item);
/* NULL unless the last item was a sample that was written, and needed nothing else. */
const struct sample_mold *recorder_last_mold(const struct recorder *recorder);
/* See sink_repeat(). False also when a block or the file is about to fill, which takes a delivery. */
bool recorder_repeat(struct recorder *recorder, const struct sample_mold *mold, const struct sample_head *head);
void recorder_count_stack(struct recorder *recorder, enum stack_outcome outcome);
/* Has what it holds written. */
void recorder_flush(struct recorder *recorder);
/* The file is full, or has been given up. True until the next cut has been asked for. */
bool recorder_wants_cut(const struct recorder *recorder);
/* Says that an ITEM_CUT is on its way. False if the disk is too far behind for one now. */
bool recorder_admit_cut(struct recorder *recorder, bool forced);
bool recorder_has_ended(const struct recorder *recorder);
/* The merge thread's last touch. */
void recorder_hand_back(struct recorder *recorder);

/* For any thread. */

struct recorder_totals {
        struct account_row accounts;
        uint64_t n_files;
        uint64_t n_stacks[STACK_OUTCOMES];
};

struct recorder_totals recorder_totals(const struct recorder *recorder);
void recorder_set_queue_limit(struct recorder *recorder, size_t limit_bytes);
/* The writer is done with all that came before an ITEM_FLUSH of this time or later. */
bool recorder_has_written(const struct recorder *recorder, uint64_t time_ns);
bool recorder_is_handed_back(const struct recorder *recorder);

/* The end of the stream for one recording: feeds the sink, and hands its blocks to the writer thread. */
#pragma once

#include "stream/output.h"
#include <perfrec/sink.h>

/* How the unwinding of a sample's user stack ended. */
enum stack_outcome {
        STACK_COMPLETE,  /* at the thread's entry point */
        STACK_TRUNCATED, /* deeper than the copy, or than the most frames */
        STACK_SHORTENED, /* deeper than what was kept of the copy while the queue was filling up */
        STACK_LATE,      /* a table did not come in time */
        STACK_NO_TABLE,  /* at code with neither a table nor a frame pointer */
        STACK_BROKEN,    /* the table's rule could not be followed, or led to no code */
        STACK_OUTCOMES,
};

static const char *const stack_outcome_names[] = { "complete",   "truncated", "shortened",
                                                   "table_late", "no_table",  "broken" };

enum item_kind {
        /* These have a view, and may have to wait. */
        ITEM_SAMPLE,
        ITEM_SIDE_BAND,
        ITEM_SYNTHESIZE,

        ITEM_SKIP, /* a sample that is not wanted, and has counter values */
        ITEM_THROTTLE,
        ITEM_COUNT,
        ITEM_VITALS,
        ITEM_CUT, /* ends the file, if there is one, and begins the next */
        ITEM_FLUSH,
        ITEM_END,
};

/* One step of one recording, on its way from the task table through the wait queue to the recorder. */
struct item {
        enum item_kind kind;
        uint32_t event;
        enum stack_outcome stack;                /* of a sample; STACK_OUTCOMES unless it has been unwound */
        const struct binary *lacks_table;        /* of a sample: what its unwinding waits for, or NULL */
        struct language_frames *language_frames; /* of a sample whose runtime is being read; the item owns them */
        /* Every kind has a time, and record is NULL or the record that is passed on. Only a sample has all the
         * rest. */
        struct sample sample;
        union {
                struct view view;
                struct vital_news *news; /* the item owns it */
                struct {
                        enum account account;
                        uint64_t count;
                };
                struct {
                        struct description *description;
                        uint64_t file_limit_bytes, wall_ns;
                };
        };
};

static inline bool item_has_view(const struct item *item)
{
        return item->kind <= ITEM_SYNTHESIZE;
}

struct recorder;

/* The manager makes and frees it; in between it belongs to the merge thread. NULL without memory. */
struct recorder *recorder_new(struct output *output, size_t queue_limit_bytes);
void recorder_free(struct recorder *recorder);
void recorder_set_touch_listener(struct recorder *recorder, struct touch_listener listener);

/* For the merge thread. */

void recorder_set_jit(struct recorder *recorder, struct jit_client client);
void recorder_deliver(struct recorder *recorder, const struct item *item);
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
/* The writer is done with all that came before an ITEM_FLUSH of this time or later. The output's eventfd tells. */
bool recorder_has_written(const struct recorder *recorder, uint64_t time_ns);
bool recorder_is_handed_back(const struct recorder *recorder);

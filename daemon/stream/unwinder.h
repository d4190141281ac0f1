/* Turns the registers and the stack of a sample into a callchain. Its record is rewritten in place. */
#pragma once

#include "binaries/unwind-tables.h"
#include "stream/recorder.h"
#include <perfrec/unwind.h>

#define UNWOUND_FRAMES_MAX 1024U

/* How many frames a rewritten chain has at most, the kernel's included, for an attr's sample_max_stack. */
static inline uint16_t unwind_depth_limit(uint16_t max_frames)
{
        return max_frames > 0 && max_frames < UNWOUND_FRAMES_MAX ? max_frames : UNWOUND_FRAMES_MAX;
}

/* With their marker. */
static inline size_t count_kernel_frames(const struct sample *sample)
{
        size_t count = 0;

        while (count < sample->n_frames && sample->frames[count] != PERF_CONTEXT_USER)
                count++;
        return count;
}

struct unwinder {
        struct unwind_tables *tables; /* without them, samples keep the frame pointers' chain */
        struct runtimes *runtimes;    /* may be NULL */
};

struct native_chain {
        uint64_t *frames;
        size_t max_frames, n_frames;
        enum unwind_outcome outcome;
};

/* Unwinds in the item's view. Unless it returns TABLE_READY, a table is missing, which it orders. */
enum table_state unwind_native(struct unwind_tables *tables, struct item *item, const struct unwind_sample *input,
                               uint64_t now_ns, struct native_chain *chain);

/* Orders a table that the sample lacks. If it may wait for that, it is left for another call, and this returns
 * false. Else it keeps the frame pointers' chain. One that may wait also gets its language frames begun. */
bool unwind_item(const struct unwinder *unwinder, struct item *item, uint64_t now_ns, bool may_wait);

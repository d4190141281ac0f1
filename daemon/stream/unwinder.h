/* Turns the registers and the stack of a sample into a callchain. Its record is rewritten in place. */
#pragma once

#include "binaries/unwind-tables.h"
#include "stream/recorder.h"

#define UNWOUND_FRAMES_MAX 1024U

/* How many frames a rewritten chain has at most, the kernel's included, for an attr's sample_max_stack. */
static inline uint16_t unwind_depth_limit(uint16_t max_frames)
{
        return max_frames > 0 && max_frames < UNWOUND_FRAMES_MAX ? max_frames : UNWOUND_FRAMES_MAX;
}

/* Orders a table that the sample lacks. If it may wait for that, it is left for another call, and this returns
 * false. Else it keeps the frame pointers' chain, as it does if the tables are NULL. */
bool unwind_item(struct unwind_tables *tables, struct item *item, uint64_t now_ns, bool may_wait);

/* The part of a profile that turns call chains into stacks of locations. */
#pragma once

#include "chain-cache.h"
#include "code.h"

/* Every frame that a record can hold, the sampled instruction, and PROFILE_TRUNCATED. */
#define STACK_DEPTH_MAX (UINT16_MAX / sizeof(uint64_t) + 2)

/* All zeroes but for the first field is empty. */
struct profile_stacks {
        struct profile_code *code;
        struct chain_cache chains;
        struct interner keys;
        struct binary *truncated; /* stands for the frames that were cut off; NULL until it is needed */

        /* The stack in hand. */
        uint32_t locations[STACK_DEPTH_MAX], depth;
        bool has_jit_frame; /* whose name depends on the time */
};

/* The index of the sample's stack. The key is from chain_key_of(). */
int profile_stacks_find(struct profile_stacks *stacks, const struct input *input, const struct sample *sample,
                        uint32_t max_frames, const struct view *view, struct chain_key key, uint32_t *ret);
/* Once all locations have names, makes the stacks anew without a runtime's own frames. Gives the new index of each.
 */
int profile_stacks_hide_runtimes(struct profile_stacks *stacks, uint32_t *ret_indexes);
void profile_stacks_done(struct profile_stacks *stacks);

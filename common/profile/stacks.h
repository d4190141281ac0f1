/* The part of a profile that turns call chains into stacks of locations. */
#pragma once

#include "chains.h"
#include "code.h"

/* Every frame that a record can hold, the sampled instruction, and PROFILE_TRUNCATED. */
#define STACK_DEPTH_MAX (UINT16_MAX / sizeof(uint64_t) + 2)

/* All zeroes but for the first field is empty. */
struct profile_stacks {
        struct profile_code *code;
        struct u64map by_chain,
                by_callers;       /* by a chain's hashes: half of its check, and a stack's index plus one */
        struct binary *truncated; /* stands for the frames that were cut off; NULL until it is needed */

        /* The stack in hand. */
        uint32_t locations[STACK_DEPTH_MAX], depth;
};

/* The index of the stack of each chain, from the first on. */
int profile_stacks_find(struct profile_stacks *stacks, struct chains *chains, size_t first, uint32_t *ret_indexes);
/* Once all locations have names, these make the stacks anew, and give the new index of each. */
int profile_stacks_hide_runtimes(struct profile_stacks *stacks, uint32_t *ret_indexes);
int profile_stacks_ignore_addresses(struct profile_stacks *stacks, uint32_t *ret_indexes);
void profile_stacks_done(struct profile_stacks *stacks);

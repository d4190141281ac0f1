/* The part of a profile that takes a runtime's own frames out of stacks that have its language's. Those only lead
 * from one of the language's functions to the next, and would split each function into many. */
#pragma once

#include <perfrec/profile.h>

/* All zeroes but for the first field is empty. */
struct runtime_frames {
        struct profile *profile;
        struct u64map verdicts; /* 1 plus whether it is hidden, by runtime and function */
        struct u64map trimmed;  /* the index plus one of a location without its hidden inlined frames */
};

/* Shortens a stack of named locations in place. It may add locations to the profile. */
int runtime_frames_hide(struct runtime_frames *hider, uint32_t *locations, uint32_t *depth);
void runtime_frames_done(struct runtime_frames *hider);

/* The part of a profile that describes code: binaries, locations, frames and functions. */
#pragma once

#include "filter.h"

#include <perfrec/interner.h>
#include <perfrec/profile.h>

struct code_binary {
        struct binary *binary; /* the first of its kind that was seen; NULL for what is not mapped */
        struct mapping first;  /* of it; a debug file without its binary is placed by that */
        const struct input *input;
        struct u64map locations; /* the index plus one, by key */
};

/* All zeroes but for the first three fields is empty. */
struct profile_code {
        struct profile *profile;
        struct symbolizer *symbolizer;
        struct function_filter *filter; /* is told of each location's frames; may be NULL */
        struct interner binary_keys, function_keys;
        ARRAY(struct code_binary) binaries; /* beside the profile's */
        bool is_finished;
};

/* The index of a mapping's binary. The mapping is NULL for unmapped code. */
int profile_code_binary(struct profile_code *code, const struct input *input, const struct mapping *mapping,
                        uint32_t *ret);
/* The index of the location, which the key tells from the binary's others. The site has the location's address. */
int profile_code_location(struct profile_code *code, uint32_t binary, uint64_t key, const struct symbol_site *site,
                          uint32_t *ret);
/* Names the locations in files, one file after the other, so that each is read once however large they are. Those
 * that come later are named at once. From here on, no other thread may use the symbolizer. */
int profile_code_finish(struct profile_code *code);
void profile_code_done(struct profile_code *code);

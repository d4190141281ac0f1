/* The part of a profile that describes code: binaries, locations, frames and functions. */
#pragma once

#include <perfrec/interner.h>
#include <perfrec/profile.h>

struct code_binary {
        struct binary *binary; /* the first of its kind that was seen; NULL for what is not mapped */
        struct mapping first;  /* of it; a debug file without its binary is placed by that */
        const struct input *input;
        struct u64map locations; /* the index plus one, by address */
};

/* All zeroes but for the first two fields is empty. */
struct profile_code {
        struct profile *profile;
        struct symbolizer *symbolizer;
        struct interner binary_keys, function_keys;
        ARRAY(struct code_binary) binaries; /* beside the profile's */
        struct u64map held;                 /* the index plus one, by the address of a struct binary that we hold */
};

/* The index of a mapping's binary. The mapping is NULL for unmapped code. */
int profile_code_binary(struct profile_code *code, const struct input *input, const struct mapping *mapping,
                        uint32_t *ret);
/* The index of the location, in the binary of the site's mapping. */
int profile_code_location(struct profile_code *code, uint32_t binary, const struct symbol_site *site,
                          uint32_t *ret);
/* Names the locations in files, one file after the other, so that each is read once however large they are. */
int profile_code_finish(struct profile_code *code);
void profile_code_done(struct profile_code *code);

static inline bool profile_binary_is_jit(const struct profile_binary *binary)
{
        return binary->kind == BINARY_ANONYMOUS && binary->id.size > 0 && binary->runtime == RUNTIME_NONE;
}

/* Which machine, boot and labels the samples of a file have. */
#pragma once

#include <perfrec/profile.h>

/* Gives the index in the profile's origins, to which it adds if need be. `known` is for it to remember them in. */
int profile_origin(struct profile *profile, struct u64map *known, const struct input *input, uint64_t *ret);

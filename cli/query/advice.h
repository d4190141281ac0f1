/* What gives names to a runtime's code. A process's runtime is told by the binaries that were sampled in it. */
#pragma once

#include <perfrec/profile.h>

#define ADVICE_STATUS "perfrec status on its machine says why its runtime is not read"

/* Fills the map with a text for each process that has a known runtime, by the pointer to its name. The text is
 * empty if its language's frames were recorded. */
int advice_find(const struct profile *profile, struct u64map *advice);

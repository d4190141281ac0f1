/* The builds of one program on the two sides of a comparison. Part of the library "profile". */
#pragma once

#include <perfrec/profile.h>

enum side {
        SIDE_PROFILE,
        SIDE_BASELINE,
        SIDE_COUNT,
};

/* The same for app-1.2 and app-1.3. */
uint64_t builds_hash_name(const char *name);

/* Gives the builds of one program one name in both profiles, and adds a note for each that changed. Returns how
 * many notes those are. Notes on what cannot be compared follow them. */
int builds_match(struct profile *profile, struct profile *baseline, struct strings *notes);

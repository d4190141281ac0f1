/* The part of a profile that obeys a selection's focus and ignore. It goes by whole stacks, so that what a verb
 * shows of them does not change which samples it has. */
#pragma once

#include <perfrec/profile.h>

enum {
        MATCHES_FOCUS = 1,
        MATCHES_IGNORE = 2,
};

/* What some frames match. */
struct matches {
        uint8_t all, shown; /* the second only of those that the profile has */
};

/* All zeroes but for the first field is empty. */
struct function_filter {
        const struct selection *selection;
        struct u64map by_name;           /* what each function matches, plus one, by a hash of its names */
        ARRAY(struct matches) locations; /* beside the profile's; one that is not there yet matches nothing */
};

/* Notes a frame of the location. */
int function_filter_mark(struct function_filter *filter, uint32_t location, const char *name,
                         const char *system_name, bool is_shown);
/* The same for all frames of the profile's locations from the first on. */
int function_filter_mark_shown(struct function_filter *filter, const struct profile *profile, size_t first);
struct matches function_filter_match(const struct function_filter *filter, const struct profile *profile,
                                     uint32_t stack);
bool function_filter_keeps(const struct function_filter *filter, unsigned matches, enum profile_state state);
/* Drops entries, by what each stack matches, and fills the profile's `filtered`. The events have their totals
 * before, and need them anew after. */
void function_filter_apply(const struct function_filter *filter, const struct matches *stacks,
                           struct profile *profile);
void function_filter_done(struct function_filter *filter);

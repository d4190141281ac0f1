/* The part of a profile that sums samples by stack, task, event and bucket of time. Past the profile's limit, these
 * fail with -E2BIG. */
#pragma once

#include <perfrec/interner.h>
#include <perfrec/profile.h>

/* Entries are summed so many at a time, which lets their cache misses overlap. */
#define ENTRIES_BATCH_MAX 64U

struct profile_entries {
        struct profile *profile;
        const struct profile_options *options;
        uint64_t first_ns, last_ns; /* TIME_NEVER and 0 at first */
        struct interner keys;
        ARRAY(uint32_t) guesses; /* by stack: the entry of its last sample */
        struct profile_entry batch[ENTRIES_BATCH_MAX];
        uint32_t n_batched;
};

/* Gives the time for a sample's entry, and widens the buckets to reach it. */
int profile_entries_note_time(struct profile_entries *entries, const struct input *input, uint64_t sample_ns,
                              uint64_t *ret_ns);
/* Sums the batch, and empties it. */
int profile_entries_flush(struct profile_entries *entries);
/* Joins the entries that a change has made alike. */
int profile_entries_sum_anew(struct profile_entries *entries);
void profile_entries_done(struct profile_entries *entries);

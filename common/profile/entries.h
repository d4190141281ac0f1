/* The part of a profile that sums samples by stack, task, event and bucket of time. Past the profile's limit, these
 * fail with -E2BIG. */
#pragma once

#include <perfrec/profile.h>

struct profile_entries {
        struct profile *profile;
        const struct profile_options *options;
        uint64_t first_ns, last_ns; /* TIME_NEVER and 0 at first */
        /* A hash table. Each slot has the top of an entry's hash, and its index plus one. */
        uint64_t *slots;
        size_t n_slots;
};

/* Widens the buckets to reach these times of samples of the input. */
int profile_entries_note_times(struct profile_entries *entries, const struct input *input, uint64_t first_ns,
                               uint64_t last_ns);
/* The time of a sleep is that of its end. */
int profile_entries_add(struct profile_entries *entries, const struct profile_entry *more, size_t count);
/* Joins the entries that a change has made alike. */
int profile_entries_sum_anew(struct profile_entries *entries);
void profile_entries_done(struct profile_entries *entries);

/* Sums each event up, and sets those without samples aside. It is for once before a filter, and once after. */
int profile_total_events(struct profile *profile);

/* The bucket that holds the time, or its part between two cuts. */
struct time_span profile_bucket_of(const struct profile_options *options, uint64_t width_ns, uint64_t time_ns);

static inline bool profile_entries_are_alike(const struct profile_entry *a, const struct profile_entry *b)
{
        return a->stack == b->stack && a->task == b->task && a->event == b->event && a->state == b->state &&
               a->wall_ns == b->wall_ns;
}

static inline void profile_entry_add(struct profile_entry *sum, const struct profile_entry *more)
{
        sum->samples += more->samples;
        sum->period = saturating_add(sum->period, more->period);
}

#include "entries.h"

/* Roughly. A stack is there twice, once as a key, and each stack and location has slots and a row besides. */
static bool is_too_large(const struct profile_entries *entries)
{
        const struct profile *profile = entries->profile;
        size_t row_bytes = profile->stack_locations.capacity * sizeof(uint32_t) +
                           profile->tasks.capacity * sizeof(struct profile_task) + interner_bytes(&entries->keys);

        return 2 * row_bytes +
                       4 * (profile->stacks.count + profile->locations.count) * sizeof(struct profile_location) >
               PROFILE_MAX_BYTES;
}

static bool entry_has_key(const struct profile_entry *a, const struct profile_entry *b)
{
        return a->stack == b->stack && a->task == b->task && a->event == b->event && a->state == b->state &&
               a->wall_ns == b->wall_ns;
}

/* The bucket that holds the time, or its part between two cuts. */
static inline struct time_span bucket_of(const struct profile_entries *entries, uint64_t time_ns)
{
        const struct profile_options *options = entries->options;
        uint64_t width_ns = entries->profile->bucket_ns, start_ns = time_ns - time_ns % width_ns;
        struct time_span bucket = { start_ns, saturating_add(start_ns, width_ns) };

        for (size_t low = 0, high = options->n_cuts; low < high;) {
                size_t middle = (low + high) / 2;

                if (options->cuts_ns[middle] <= time_ns) {
                        bucket.since_ns = MAX(bucket.since_ns, options->cuts_ns[middle]);
                        low = middle + 1;
                } else {
                        bucket.until_ns = MIN(bucket.until_ns, options->cuts_ns[middle]);
                        high = middle;
                }
        }
        return bucket;
}

static int add_entry(struct profile_entries *entries, struct profile_entry entry)
{
        struct profile *profile = entries->profile;
        uint32_t *index = &entries->guesses.items[entry.stack];

        entry.wall_ns = profile->bucket_ns > 0 ? bucket_of(entries, entry.wall_ns).since_ns : 0;
        if (*index >= profile->entries.count || !entry_has_key(&profile->entries.items[*index], &entry)) {
                const uint64_t key[] = { (uint64_t)entry.stack << 32 | entry.task,
                                         (uint64_t)entry.event << 32 | entry.state, entry.wall_ns };

                int r = interner_add(&entries->keys, key, sizeof(key), index);
                if (r != 0)
                        return r < 0 ? r : is_too_large(entries) ? -E2BIG : array_append(&profile->entries, entry);
        }

        struct profile_entry *sum = &profile->entries.items[*index];
        sum->samples += entry.samples;
        sum->period = saturating_add(sum->period, entry.period);
        return 0;
}

int profile_entries_sum_anew(struct profile_entries *entries)
{
        struct profile *profile = entries->profile;
        size_t count = profile->entries.count;
        int r = 0;

        /* In place, since sums are never written ahead of the entry that is read. */
        profile->entries.count = 0;
        interner_done(&entries->keys);
        for (size_t i = 0; r >= 0 && i < count; i++)
                r = add_entry(entries, profile->entries.items[i]);
        return r;
}

static int fit_buckets(struct profile_entries *entries)
{
        struct profile *profile = entries->profile;
        uint64_t width_ns = profile->bucket_ns, limit = entries->options->max_buckets;

        while (limit > 0 && width_ns > 0 && width_ns <= UINT64_MAX / 2 &&
               entries->last_ns / width_ns - entries->first_ns / width_ns >= limit)
                width_ns *= 2;
        if (width_ns == profile->bucket_ns)
                return 0;

        profile->bucket_ns = width_ns;
        return profile_entries_sum_anew(entries);
}

int profile_entries_note_time(struct profile_entries *entries, const struct input *input, uint64_t sample_ns,
                              uint64_t *ret_ns)
{
        struct profile *profile = entries->profile;
        uint64_t time_ns = input->clock.wall_ns > 0 ? clock_pair_to_wall(input->clock, sample_ns) : sample_ns;

        if (input->clock.wall_ns > 0) {
                profile->first_wall_ns = MIN(profile->first_wall_ns ?: time_ns, time_ns);
                profile->last_wall_ns = MAX(profile->last_wall_ns, time_ns);
        }
        entries->first_ns = MIN(entries->first_ns, time_ns);
        entries->last_ns = MAX(entries->last_ns, time_ns);
        *ret_ns = time_ns;
        return fit_buckets(entries);
}

/* The entry's time is the end of the sleep. */
static int add_sleep(struct profile_entries *entries, struct profile_entry entry)
{
        struct profile *profile = entries->profile;
        uint64_t start_ns = saturating_sub(entry.wall_ns, entry.period);

        entries->first_ns = MIN(entries->first_ns, start_ns);
        int r = fit_buckets(entries);

        /* Only their greatest number bounds this work. */
        while (r >= 0 && entries->options->max_buckets > 0 && profile->bucket_ns > 0 &&
               start_ns < bucket_of(entries, entry.wall_ns).since_ns) {
                struct profile_entry part = entry;

                part.samples = 0;
                part.wall_ns = start_ns;
                part.period = bucket_of(entries, start_ns).until_ns - start_ns;
                start_ns += part.period;
                entry.period -= part.period;
                r = add_entry(entries, part);
        }
        return r < 0 ? r : add_entry(entries, entry);
}

int profile_entries_flush(struct profile_entries *entries)
{
        const struct profile_entry *end = entries->batch + entries->n_batched;
        int r = 0;

        while (entries->guesses.count < entries->profile->stacks.count)
                if (array_append(&entries->guesses, UINT32_MAX) < 0)
                        return -ENOMEM;
        for (const struct profile_entry *entry = entries->batch; entry < end; entry++) {
                uint32_t guess = entries->guesses.items[entry->stack];

                if (guess < entries->profile->entries.count) {
                        __builtin_prefetch(&entries->profile->entries.items[guess]);
                        __builtin_prefetch(&entries->profile->entries.items[guess].period);
                }
        }
        for (const struct profile_entry *entry = entries->batch; r >= 0 && entry < end; entry++)
                r = entry->state == STATE_RUNNING ? add_entry(entries, *entry) : add_sleep(entries, *entry);
        entries->n_batched = 0;
        return r;
}

void profile_entries_done(struct profile_entries *entries)
{
        interner_done(&entries->keys);
        array_done(&entries->guesses);
}

#include "entries.h"

#include "tally-queue.h"

#define PREFETCH_AHEAD ((size_t)8)

/* Roughly. A stack is there twice, once as a key, and each stack and location has slots and a row besides. */
static bool is_too_large(const struct profile_entries *entries)
{
        const struct profile *profile = entries->profile;
        size_t row_bytes = profile->stack_locations.capacity * sizeof(uint32_t) +
                           profile->tasks.capacity * sizeof(struct profile_task) + interner_bytes(&entries->keys);

        return 2 * row_bytes +
                       4 * (profile->stacks.count + profile->locations.count) * sizeof(struct profile_location) >
               PROFILE_MAX_BYTES - TALLIES_MAX_BYTES;
}

struct time_span profile_bucket_of(const struct profile_options *options, uint64_t width_ns, uint64_t time_ns)
{
        uint64_t start_ns = time_ns - time_ns % width_ns;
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

static struct time_span bucket_of(const struct profile_entries *entries, uint64_t time_ns)
{
        return profile_bucket_of(entries->options, entries->profile->bucket_ns, time_ns);
}

static int add_entry(struct profile_entries *entries, struct profile_entry entry)
{
        struct profile *profile = entries->profile;
        uint32_t *index = &entries->guesses.items[entry.stack];

        entry.wall_ns = profile->bucket_ns > 0 ? bucket_of(entries, entry.wall_ns).since_ns : 0;
        if (*index >= profile->entries.count ||
            !profile_entries_are_alike(&profile->entries.items[*index], &entry)) {
                const uint64_t key[] = { (uint64_t)entry.stack << 32 | entry.task,
                                         (uint64_t)entry.event << 32 | entry.state, entry.wall_ns };

                int r = interner_add(&entries->keys, key, sizeof(key), index);
                if (r != 0)
                        return r < 0 ? r : is_too_large(entries) ? -E2BIG : array_append(&profile->entries, entry);
        }

        profile_entry_add(&profile->entries.items[*index], &entry);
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

int profile_entries_note_times(struct profile_entries *entries, const struct input *input, uint64_t first_ns,
                               uint64_t last_ns)
{
        struct profile *profile = entries->profile;

        if (input->clock.wall_ns > 0) {
                profile->first_wall_ns = MIN(profile->first_wall_ns ?: first_ns, first_ns);
                profile->last_wall_ns = MAX(profile->last_wall_ns, last_ns);
        }
        entries->first_ns = MIN(entries->first_ns, first_ns);
        entries->last_ns = MAX(entries->last_ns, last_ns);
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

/* Each step of finding an entry misses the CPU's cache, so those of later entries are begun meanwhile. */
static void prefetch(const struct profile_entries *entries, const struct profile_entry *next, size_t n_left)
{
        if (n_left <= 2 * PREFETCH_AHEAD)
                return;

        uint32_t guess = entries->guesses.items[next[PREFETCH_AHEAD].stack];
        __builtin_prefetch(&entries->guesses.items[next[2 * PREFETCH_AHEAD].stack]);
        if (guess < entries->profile->entries.count) {
                __builtin_prefetch(&entries->profile->entries.items[guess]);
                __builtin_prefetch(&entries->profile->entries.items[guess].period);
        }
}

int profile_entries_add(struct profile_entries *entries, const struct profile_entry *more, size_t count)
{
        int r = 0;

        while (entries->guesses.count < entries->profile->stacks.count)
                if (array_append(&entries->guesses, UINT32_MAX) < 0)
                        return -ENOMEM;
        for (size_t i = 0; r >= 0 && i < count; i++) {
                prefetch(entries, &more[i], count - i);
                r = more[i].state == STATE_RUNNING ? add_entry(entries, more[i]) : add_sleep(entries, more[i]);
        }
        return r;
}

void profile_entries_done(struct profile_entries *entries)
{
        interner_done(&entries->keys);
        array_done(&entries->guesses);
}

static void sum_entries(struct profile *profile)
{
        ARRAY_FOREACH(event, &profile->events) {
                event->samples = event->period = event->unknown_samples = 0;
                memset(event->period_by_state, 0, sizeof(event->period_by_state));
        }
        ARRAY_FOREACH(entry, &profile->entries) {
                struct profile_event *event = &profile->events.items[entry->event];
                const struct profile_location *leaf = profile_stack_location(profile, entry->stack, 0);

                event->samples += entry->samples;
                event->period = saturating_add(event->period, entry->period);
                event->period_by_state[entry->state] =
                        saturating_add(event->period_by_state[entry->state], entry->period);
                if (!profile->functions.items[profile_location_frame(profile, leaf, 0)->function].known)
                        event->unknown_samples += entry->samples;
        }
}

int profile_total_events(struct profile *profile)
{
        _cleanup_free_ uint32_t *new_index = calloc(profile->events.count + 1, sizeof(*new_index));
        uint32_t count = 0;

        if (!new_index)
                return -ENOMEM;
        sum_entries(profile);
        ARRAY_FOREACH(event, &profile->events) {
                new_index[event - profile->events.items] = count;
                if (event->samples == 0)
                        continue;
                event->selected_samples = event->selected_samples ?: event->samples;
                event->selected_period = event->selected_period ?: event->period;
                /* The samples that a filter kept are taken to have had the periods of all. */
                event->sum_of_squares *= (double)event->period / (double)event->selected_period;
                profile->events.items[count++] = *event;
        }
        profile->events.count = count;
        ARRAY_FOREACH(entry, &profile->entries)
                entry->event = new_index[entry->event];
        return 0;
}

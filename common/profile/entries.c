#include "entries.h"

#include "tally-queue.h"

#define PREFETCH_AHEAD ((size_t)8)
#define SLOTS_MIN 64U
#define ROW_BYTES 128U

/* Roughly. Each stack, location and task also has slots in hash tables, and a location has frames. */
static bool is_too_large(const struct profile_entries *entries)
{
        const struct profile *profile = entries->profile;
        size_t n_rows = profile->stacks.count + profile->locations.count + 2 * profile->tasks.count;

        return n_rows * ROW_BYTES + profile->stack_locations.capacity * sizeof(uint32_t) +
                       profile->entries.capacity * sizeof(struct profile_entry) +
                       entries->n_slots * sizeof(uint64_t) >
               PROFILE_MAX_BYTES - TALLIES_MAX_BYTES;
}

struct time_span profile_bucket_of(const struct profile_options *options, uint64_t width_ns, uint64_t time_ns)
{
        uint64_t start_ns = time_ns - time_ns % width_ns;
        struct time_span bucket = { start_ns, saturating_add(start_ns, width_ns) };
        size_t next = BISECT(i, 0, options->n_cuts, options->cuts_ns[i] <= time_ns);

        if (next > 0)
                bucket.since_ns = MAX(bucket.since_ns, options->cuts_ns[next - 1]);
        if (next < options->n_cuts)
                bucket.until_ns = MIN(bucket.until_ns, options->cuts_ns[next]);
        return bucket;
}

static struct time_span bucket_of(const struct profile_entries *entries, uint64_t time_ns)
{
        return profile_bucket_of(entries->options, entries->profile->bucket_ns, time_ns);
}

static inline uint32_t hash_of(const struct profile_entry *entry)
{
        const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
        uint64_t hash = ((uint64_t)entry->task << 32 | entry->stack) * odd;

        hash = ((hash ^ hash >> 29) + (uint64_t)entry->event * STATE_COUNT + entry->state) * odd;
        return (uint32_t)(((hash ^ hash >> 29) + entry->wall_ns) * odd >> 32);
}

static inline uint64_t start_of(const struct profile_entries *entries, const struct profile_entry *entry)
{
        return entries->profile->bucket_ns > 0 ? bucket_of(entries, entry->wall_ns).since_ns : 0;
}

static int grow(struct profile_entries *entries)
{
        size_t n_slots = MAX(2 * entries->n_slots, SLOTS_MIN);
        uint64_t *slots = calloc(n_slots, sizeof(*slots));
        if (!slots)
                return -ENOMEM;

        for (size_t i = 0; i < entries->n_slots; i++) {
                size_t place = entries->slots[i] >> 32 & (n_slots - 1);

                if (entries->slots[i] == 0)
                        continue;
                while (slots[place] != 0)
                        place = (place + 1) & (n_slots - 1);
                slots[place] = entries->slots[i];
        }
        free(entries->slots);
        entries->slots = slots;
        entries->n_slots = n_slots;
        return 0;
}

static int add_entry(struct profile_entries *entries, struct profile_entry entry)
{
        struct profile *profile = entries->profile;

        if (2 * profile->entries.count >= entries->n_slots && grow(entries) < 0)
                return -ENOMEM;

        entry.wall_ns = start_of(entries, &entry);
        uint64_t hash = hash_of(&entry), mask = entries->n_slots - 1, place = hash & mask;
        for (uint64_t slot; (slot = entries->slots[place]) != 0; place = (place + 1) & mask) {
                struct profile_entry *sum = &profile->entries.items[(uint32_t)slot - 1];

                if (slot >> 32 == hash && profile_entries_are_alike(sum, &entry)) {
                        profile_entry_add(sum, &entry);
                        return 0;
                }
        }

        int r = is_too_large(entries) ? -E2BIG : array_append(&profile->entries, entry);
        if (r >= 0)
                entries->slots[place] = hash << 32 | profile->entries.count;
        return r;
}

static const uint64_t *home_of(const struct profile_entries *entries, struct profile_entry entry)
{
        entry.wall_ns = start_of(entries, &entry);
        return &entries->slots[hash_of(&entry) & (entries->n_slots - 1)];
}

/* Finding an entry misses the CPU's cache twice. That is begun for later ones, so that the misses overlap. */
static void prefetch(const struct profile_entries *entries, const struct profile_entry *next, size_t n_left)
{
        if (n_left <= 2 * PREFETCH_AHEAD || entries->n_slots == 0)
                return;

        uint32_t number = (uint32_t)*home_of(entries, next[PREFETCH_AHEAD]);
        __builtin_prefetch(home_of(entries, next[2 * PREFETCH_AHEAD]));
        if (number > 0) {
                __builtin_prefetch(&entries->profile->entries.items[number - 1]);
                __builtin_prefetch(&entries->profile->entries.items[number - 1].period);
        }
}

int profile_entries_sum_anew(struct profile_entries *entries)
{
        struct profile *profile = entries->profile;
        size_t count = profile->entries.count;
        int r = 0;

        /* In place, since sums are never written ahead of the entry that is read. */
        profile->entries.count = 0;
        profile_entries_done(entries);
        for (size_t i = 0; r >= 0 && i < count; i++) {
                prefetch(entries, &profile->entries.items[i], count - i);
                r = add_entry(entries, profile->entries.items[i]);
        }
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

int profile_entries_add(struct profile_entries *entries, const struct profile_entry *more, size_t count)
{
        int r = 0;

        for (size_t i = 0; r >= 0 && i < count; i++) {
                prefetch(entries, &more[i], count - i);
                r = more[i].state == STATE_RUNNING ? add_entry(entries, more[i]) : add_sleep(entries, more[i]);
        }
        return r;
}

void profile_entries_done(struct profile_entries *entries)
{
        free(TAKE_PTR(entries->slots));
        entries->n_slots = 0;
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
                if (event->samples == 0) {
                        if (array_append(&profile->empty_events, *event) < 0)
                                return -ENOMEM;
                        continue;
                }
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

#include <inttypes.h>
#include <perfrec/profile.h>

const char *const profile_time_names[PROFILE_TIME_COUNT] = {
        [PROFILE_ON_CPU] = "on-cpu",
        [PROFILE_OFF_CPU] = "off-cpu",
        [PROFILE_WALL] = "wall",
};

const char *const profile_state_names[STATE_COUNT] = {
        [STATE_RUNNING] = "running",
        [STATE_BLOCKED] = "blocked",
        [STATE_PREEMPTED] = "preempted",
};

const char *profile_text(struct profile *profile, const char *text)
{
        size_t n_bytes = strlen(text) + 1;
        uint64_t hash = hash_bytes(0, text, n_bytes);

        for (const char *known; (known = u64map_get_pointer(&profile->texts, hash)); hash++)
                if (streq(known, text))
                        return known;

        char *copy = u64map_ensure(&profile->texts, hash, n_bytes);
        return copy ? memcpy(copy, text, n_bytes) : NULL;
}

char *format_count(uint64_t count, uint64_t folded_scale, char text[static COUNT_TEXT_BYTES])
{
        if (folded_scale > 1)
                snprintf(text, COUNT_TEXT_BYTES, "%.15g", (double)count / (double)folded_scale);
        else
                snprintf(text, COUNT_TEXT_BYTES, "%" PRIu64, count);
        return text;
}

void profile_done(struct profile *profile)
{
        array_done(&profile->binaries);
        array_done(&profile->functions);
        array_done(&profile->frames);
        array_done(&profile->locations);
        array_done(&profile->stack_locations);
        array_done(&profile->stacks);
        array_done(&profile->tasks);
        ARRAY_FOREACH(origin, &profile->origins)
                strings_done(origin);
        array_done(&profile->origins);
        array_done(&profile->events);
        array_done(&profile->empty_events);
        array_done(&profile->entries);
        coverage_done(&profile->coverage);
        u64map_done(&profile->sleeps_by_input);
        strings_done(&profile->problems);
        u64map_done_free(&profile->texts);
}

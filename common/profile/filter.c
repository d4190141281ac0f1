#include "filter.h"

#include "entries.h"

#include <ctype.h>
#include <fnmatch.h>
#include <perfrec/shorten.h>

static bool is_word_byte(char c)
{
        return isalnum((unsigned char)c) || c == '_';
}

static bool follows_word(const char *text, const char *at, const char *word)
{
        size_t length = strlen(word);

        if ((size_t)(at - text) < length || memcmp(at - length, word, length) != 0)
                return false;
        return at - length == text || !is_word_byte(*(at - length - 1));
}

/* As in C++'s operator* and vector<char*>, and Go's (*Server).Serve. */
static bool star_is_in_name(const char *text, const char *star)
{
        if (star == text)
                return false;

        const char *after = star + strspn(star, "*&");
        if (follows_word(text, star, "operator") || follows_word(text, star, "operator->"))
                return true;
        if (star[-1] == '(')
                return is_word_byte(star[1]);
        return (is_word_byte(star[-1]) || strchr(">*", star[-1])) && *after && strchr(",> ", *after) &&
               memchr(text, '<', (size_t)(star - text));
}

/* The word alone decides this. If the names in the samples did, two windows would not be filtered alike. */
static bool is_plain_name(const char *word)
{
        const char *star = strchr(word, '*'), *bracket = strchr(word, ']');

        if (word[0] == '[' && bracket && !bracket[1])
                return true;
        for (const char *next = star; next; next = strchr(next + 1, '*'))
                if (!star_is_in_name(word, next))
                        return false;
        return star;
}

bool function_patterns_match(const struct strings *patterns, const char *name)
{
        ARRAY_FOREACH(word, patterns)
                if (streq(*word, name) || name_is_short_for(*word, name) ||
                    (fnmatch(*word, name, FNM_NOESCAPE) == 0 && !is_plain_name(*word)))
                        return true;
        return false;
}

static unsigned match_name(const struct selection *selection, const char *name)
{
        return (function_patterns_match(&selection->focus, name) ? MATCHES_FOCUS : 0) |
               (function_patterns_match(&selection->ignore, name) ? MATCHES_IGNORE : 0);
}

int function_filter_mark(struct function_filter *filter, uint32_t location, const char *name,
                         const char *system_name, bool is_shown)
{
        uint64_t key = hash_text(hash_text(0, name), system_name);
        uint64_t known = u64map_get(&filter->by_name, key);

        if (known == 0) {
                known = (match_name(filter->selection, name) | match_name(filter->selection, system_name)) + 1;
                if (u64map_put(&filter->by_name, key, known) < 0)
                        return -ENOMEM;
        }
        while (filter->locations.count <= location)
                if (!array_push(&filter->locations))
                        return -ENOMEM;
        filter->locations.items[location].all |= (uint8_t)(known - 1);
        if (is_shown)
                filter->locations.items[location].shown |= (uint8_t)(known - 1);
        return 0;
}

int function_filter_mark_shown(struct function_filter *filter, const struct profile *profile, size_t first)
{
        int r = 0;

        for (size_t index = first; index < profile->locations.count; index++) {
                const struct profile_location *location = &profile->locations.items[index];

                for (uint32_t i = 0; r >= 0 && i < location->n_frames; i++) {
                        const struct profile_function *function =
                                &profile->functions.items[profile_location_frame(profile, location, i)->function];

                        r = function_filter_mark(filter, (uint32_t)index, function->name, function->system_name,
                                                 true);
                }
        }
        return r;
}

struct matches function_filter_match(const struct function_filter *filter, const struct profile *profile,
                                     uint32_t stack)
{
        const struct profile_stack *frames = &profile->stacks.items[stack];
        struct matches sum = { 0 };

        for (uint32_t i = 0; i < frames->depth; i++) {
                struct matches more = filter->locations.items[profile->stack_locations.items[frames->first + i]];

                sum.all |= more.all;
                sum.shown |= more.shown;
        }
        return sum;
}

/* What tops a sleep's stack is no function, and *lock* is not meant for [blocked]. */
static unsigned match_state(const struct selection *selection, enum profile_state state)
{
        if (state == STATE_RUNNING)
                return 0;
        return (strings_contain(&selection->focus, profile_state_frame(state)) ? MATCHES_FOCUS : 0) |
               (strings_contain(&selection->ignore, profile_state_frame(state)) ? MATCHES_IGNORE : 0);
}

bool function_filter_keeps(const struct function_filter *filter, unsigned matches, enum profile_state state)
{
        return (matches | match_state(filter->selection, state)) ==
               (filter->selection->focus.count > 0 ? MATCHES_FOCUS : 0);
}

void function_filter_apply(const struct function_filter *filter, const struct matches *stacks,
                           struct profile *profile)
{
        size_t count = 0;

        ARRAY_FOREACH(event, &profile->events)
                profile->filtered.samples += event->samples;
        ARRAY_FOREACH(entry, &profile->entries) {
                struct matches matches = stacks[entry->stack];
                unsigned all = matches.all | match_state(filter->selection, entry->state);
                bool is_kept = function_filter_keeps(filter, matches.all, entry->state);

                profile->filtered.focused += all & MATCHES_FOCUS ? entry->samples : 0;
                profile->filtered.ignored += all & MATCHES_IGNORE ? entry->samples : 0;
                if (is_kept != function_filter_keeps(filter, matches.shown, entry->state))
                        profile->filtered.by_hidden_frames += entry->samples;
                if (is_kept)
                        profile->entries.items[count++] = *entry;
        }
        profile->entries.count = count;
}

void function_filter_done(struct function_filter *filter)
{
        u64map_done(&filter->by_name);
        array_done(&filter->locations);
}

int profile_filter_folded(struct profile *profile, const struct selection *selection)
{
        _cleanup_(function_filter_done) struct function_filter filter = { .selection = selection };
        _cleanup_free_ struct matches *stacks = calloc(profile->stacks.count + 1, sizeof(*stacks));

        if (!stacks || function_filter_mark_shown(&filter, profile, 0) < 0)
                return -ENOMEM;
        for (uint32_t i = 0; i < profile->stacks.count; i++)
                stacks[i] = function_filter_match(&filter, profile, i);
        function_filter_apply(&filter, stacks, profile);
        return profile_total_events(profile);
}

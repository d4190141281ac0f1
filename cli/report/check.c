/* Whether the profiles can answer what a report asks of them. */
#include "report/call-tree.h"
#include "report/report.h"

#include <perfrec/file.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>

#define BINARIES_NAMED 5U
#define SUGGESTION_COLUMNS 100U

/* What is known of one binary's lines. */
struct lined {
        const struct profile_binary *binary;
        uint64_t samples;
        bool in_stacks, has_lines;
};

static int compare_lined(const void *left, const void *right)
{
        const struct lined *a = left, *b = right;

        return (a->samples < b->samples) - (a->samples > b->samples) ?: strcmp(a->binary->name, b->binary->name);
}

static void look_for_lines(const struct profile *profile, struct lined *binaries)
{
        for (size_t i = 0; i < profile->binaries.count; i++)
                binaries[i].binary = &profile->binaries.items[i];
        ARRAY_FOREACH(entry, &profile->entries)
                for (uint32_t depth = 0; depth < profile->stacks.items[entry->stack].depth; depth++) {
                        const struct profile_location *location =
                                profile_stack_location(profile, entry->stack, depth);
                        struct lined *lined = &binaries[location->binary];

                        lined->in_stacks = true;
                        lined->has_lines |= profile_location_frame(profile, location, 0)->line > 0;
                        lined->samples += depth == 0 ? entry->samples : 0;
                }
        qsort(binaries, profile->binaries.count, sizeof(*binaries), compare_lined);
}

static int note_missing_lines(struct strings *notes, const char *title, const struct profile *profile)
{
        _cleanup_free_ struct lined *binaries = calloc(profile->binaries.count, sizeof(*binaries));
        _cleanup_(u64map_done) struct u64map names = { 0 };
        char list[PATH_MAX] = "";
        bool has_files = false;

        if (!binaries)
                return -ENOMEM;
        look_for_lines(profile, binaries);
        for (size_t i = 0; i < profile->binaries.count; i++) {
                const struct profile_binary *binary = binaries[i].binary;

                if (!binaries[i].in_stacks || binaries[i].has_lines || streq(binary->path, PROFILE_UNKNOWN) ||
                    u64map_get(&names, (uintptr_t)binary->name))
                        continue;
                if (u64map_put(&names, (uintptr_t)binary->name, 1) < 0)
                        return -ENOMEM;
                has_files |= binary->kind == BINARY_FILE;
                if (names.count <= BINARIES_NAMED)
                        text_copy(list, sizeof(list),
                                  PATH_FORMAT("%s%s%.255s", list, *list ? ", " : "", binary->name));
        }
        if (names.count == 0)
                return 0;
        return strings_addf(
                notes, "%sThere are no lines for %s%s, so whole functions are shown%s", title, list,
                names.count > BINARIES_NAMED ? PATH_FORMAT(" and %zu more", names.count - BINARIES_NAMED) : "",
                has_files ? ". Lines take DWARF: build with -g, or install the debug package" : "");
}

struct search {
        const struct strings *pattern;
        struct suggestion near;
        const char *holder; /* the shortest name that has the word in it, as a method is in its class */
};

/* Returns 1 if a stack has the function. */
static int search_profile(struct search *search, const struct profile *profile, bool no_inline)
{
        _cleanup_free_ bool *seen = calloc(profile->functions.count + 1, sizeof(bool));

        if (!seen)
                return -ENOMEM;
        ARRAY_FOREACH(entry, &profile->entries)
                for (uint32_t depth = 0; depth < profile->stacks.items[entry->stack].depth; depth++) {
                        const struct profile_location *location =
                                profile_stack_location(profile, entry->stack, depth);

                        for (uint32_t i = no_inline ? location->n_frames - 1 : 0; i < location->n_frames; i++) {
                                uint32_t function = profile_location_frame(profile, location, i)->function;

                                if (!seen[function] &&
                                    function_matches(search->pattern, &profile->functions.items[function]))
                                        return 1;
                                seen[function] = true;
                        }
                }
        for (size_t i = 0; i < profile->functions.count; i++) {
                const char *name = profile->functions.items[i].name;

                if (!seen[i])
                        continue;
                suggestion_offer(&search->near, name);
                if (strcasestr(name, search->near.word) &&
                    (!search->holder || strlen(name) < strlen(search->holder)))
                        search->holder = name;
        }
        return 0;
}

static int check_function(const struct report *report, char *word, struct error *error)
{
        const struct profiling *profiling = &report->profiling;
        struct search search = { .pattern = &(struct strings){ .items = &word, .count = 1 }, .near.word = word };

        int r = search_profile(&search, &profiling->profile, report->no_inline)
                        ?: search_profile(&search, &profiling->baseline, report->no_inline);
        if (r != 0)
                return r < 0 ? error_no_memory(error) : 0;

        const char *near = *search.near.best ? search.near.best : search.holder;
        if (!near)
                return error_set(error, -ENODATA, "--callers: No selected stack has a function '%s'%s",
                                 TEXT_ESCAPED(word),
                                 report->no_inline && profiling->profile.folded_scale == 0
                                         ? "; if it is inlined, add --inline"
                                         : "");
        return error_set(error, -ENODATA, "--callers: No selected stack has a function '%s'; did you mean '%s'%s?",
                         TEXT_ESCAPED(word), NAME_SHORTENED(near, SUGGESTION_COLUMNS),
                         search.holder && !streq(search.holder, near)
                                 ? PATH_FORMAT(" or '%s'", NAME_SHORTENED(search.holder, SUGGESTION_COLUMNS))
                                 : "");
}

int report_check_profiles(struct report *report, struct error *error)
{
        struct profiling *profiling = &report->profiling;
        bool folded = profiling->profile.folded_scale > 0;

        if (folded && grouping_count(report->grouping) > 0)
                return error_set(error, -EINVAL, "Folded stacks have no tasks or binaries to group by");
        if (folded && report->lines)
                return error_set(error, -EINVAL, "Folded stacks have no lines; give --lines a recording");
        ARRAY_FOREACH(word, &report->callers_of) {
                int r = check_function(report, *word, error);
                if (r < 0)
                        return r;
        }
        if (report->lines && (note_missing_lines(&profiling->notes, "", &profiling->profile) < 0 ||
                              (profiling->has_baseline &&
                               note_missing_lines(&profiling->notes, "Baseline: ", &profiling->baseline) < 0)))
                return error_no_memory(error);
        return 0;
}

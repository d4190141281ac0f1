#include "query/filtered.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>

#define WORDS_SHOWN 5U

static const char *flags_of(const struct selection *selection)
{
        if (selection->focus.count > 0 && selection->ignore.count > 0)
                return "--focus and --ignore";
        return selection->focus.count > 0 ? "--focus" : "--ignore";
}

static char *join(const struct strings *words, char text[static PATH_MAX])
{
        *text = '\0';
        for (size_t i = 0; i < MIN(words->count, WORDS_SHOWN + 1); i++)
                path_format(text, "%s%.100s", i > 0 ? PATH_FORMAT("%s, ", text) : "",
                            i == WORDS_SHOWN ? "..." : words->items[i]);
        return text;
}
#define JOINED(words) join(words, (char[PATH_MAX]){ 0 })

/* The name with the fewest typing errors, and the shortest that has the word in it, as a method is in its class. */
static int add_near_names(struct strings *near, const struct profile *profile, const char *word)
{
        struct suggestion suggestion = { .word = word };
        const char *holder = NULL;

        ARRAY_FOREACH(function, &profile->functions) {
                suggestion_offer(&suggestion, function->name);
                if (strlen(word) > 1 && strcasestr(function->name, word) &&
                    (!holder || strlen(function->name) < strlen(holder)))
                        holder = function->name;
        }

        const char *const names[] = { suggestion.best, holder ?: "" };
        for (size_t i = 0; i < ELEMENTSOF(names); i++)
                if (*names[i] && !streq(names[i], word) && !strings_contain(near, names[i]) &&
                    strings_add(near, NAME_SHORTENED(names[i], 100)) < 0)
                        return -ENOMEM;
        return 0;
}

static int list_unnamed(const struct profile *profile, struct strings *unnamed)
{
        ARRAY_FOREACH(binary, &profile->binaries)
                if (binary->missing != NAMES_NOT_MISSING && unnamed->count <= WORDS_SHOWN &&
                    !strings_contain(unnamed, binary->name) && strings_add(unnamed, binary->name) < 0)
                        return -ENOMEM;
        return 0;
}

static int refuse_words(const char *flag, const struct strings *words, const struct profile *profile,
                        struct error *error)
{
        _cleanup_(strings_done) struct strings near = { 0 }, unnamed = { 0 };

        for (size_t i = 0; i < MIN(words->count, WORDS_SHOWN); i++)
                if (add_near_names(&near, profile, words->items[i]) < 0)
                        return error_no_memory(error);
        if (list_unnamed(profile, &unnamed) < 0)
                return error_no_memory(error);
        return error_set(error, -ENODATA, "No sample matches %s %s%s", flag, JOINED(words),
                         near.count > 0      ? PATH_FORMAT("; did you mean %s?", JOINED(&near))
                         : unnamed.count > 0 ? PATH_FORMAT("; names are missing for %s", JOINED(&unnamed))
                                             : "");
}

int filtered_explain(const struct selection *selection, const struct profile *profile, struct error *error)
{
        const char *hidden = profile->filtered.by_hidden_frames > 0
                                     ? ", counting inlined functions and a runtime's own frames"
                                     : "";

        if (selection->focus.count > 0 && profile->filtered.focused == 0)
                return refuse_words("--focus", &selection->focus, profile, error);
        if (profile->filtered.ignored == profile->filtered.samples)
                return error_set(error, -ENODATA, "Every sample matches --ignore %s%s", JOINED(&selection->ignore),
                                 hidden);
        return error_set(error, -ENODATA, "Every sample that matches --focus %s also matches --ignore %s%s",
                         JOINED(&selection->focus), JOINED(&selection->ignore), hidden);
}

int filtered_explain_query(const struct query *query, struct error *error)
{
        const struct symbolizer_options symbols = { .folders = query->symbol_folders };
        const struct profile_options options = { .runtime_frames = true, .parallel = true };
        _cleanup_(symbolizer_freep) struct symbolizer *symbolizer = NULL;
        _cleanup_(profile_done) struct profile profile = { 0 };
        struct selection selection = query->selection;
        char *every_event = (char[]){ "*" };

        if (!selection_filters_functions(&selection))
                return 0;
        if (symbolizer_new(&symbols, &symbolizer) < 0)
                return error_no_memory(error);
        /* Time off the CPU counts only if events are named. */
        if (selection.events.count == 0)
                selection.events = (struct strings){ .items = &every_event, .count = 1 };

        int r = profile_build(&(struct replay_part){ query->inputs.items, query->inputs.count, &selection }, 1,
                              &options, symbolizer, &profile, error);
        if (r < 0 || profile.filtered.samples == 0)
                return r;
        if (profile.entries.count > 0)
                return error_set(error, -ENODATA, "With %s, only samples of other events are left, such as %s",
                                 flags_of(&selection), profile.events.items[0].name);
        return filtered_explain(&selection, &profile, error);
}

int filtered_add_count(struct strings *notes, const struct selection *selection, uint64_t n_kept,
                       uint64_t n_selected)
{
        if (!selection_filters_functions(selection) || n_selected == 0)
                return 0;
        return strings_addf(notes, "%s kept %.2f%% of the selected samples: %" PRIu64 " of %" PRIu64,
                            flags_of(selection), 100.0 * (double)n_kept / (double)n_selected, n_kept, n_selected);
}

/* The counts of folded stacks may be anything, such as microseconds. */
static int add_kept(struct strings *notes, const struct selection *selection, const struct profile *profile,
                    const struct profile_event *event)
{
        if (event->selected_period == 0)
                return 0;
        return strings_addf(notes, "%s kept %.2f%% of the selection's %s%s: %s of %s%s", flags_of(selection),
                            100.0 * (double)event->period / (double)event->selected_period, event->name,
                            profile_event_suffix(event), FORMAT_COUNT(profile, event->samples),
                            FORMAT_COUNT(profile, event->selected_samples),
                            profile->folded_scale > 0 ? "" : " samples");
}

/* Otherwise a function would seem new whose names are gone from the baseline. */
static int add_doubt(struct strings *notes, const struct profile *profile)
{
        _cleanup_(strings_done) struct strings unnamed = { 0 };

        int r = list_unnamed(profile, &unnamed);
        if (r < 0 || unnamed.count == 0)
                return r;
        return strings_addf(notes, "--focus cannot match where names are missing: in %s", JOINED(&unnamed));
}

int filtered_add_notes(struct strings *notes, const struct selection *selection, const struct profile *profile)
{
        struct error unmatched;
        int r = 0;

        if (profile->filtered.samples == 0)
                return 0;
        ARRAY_FOREACH(event, &profile->events)
                r = r ?: add_kept(notes, selection, profile, event);
        if (r >= 0 && selection->focus.count > 0 && profile->filtered.focused == 0)
                r = add_doubt(notes, profile);
        if (r >= 0 && selection->ignore.count > 0 && profile->filtered.ignored == 0)
                r = refuse_words("--ignore", &selection->ignore, profile, &unmatched) == -ENOMEM
                            ? -ENOMEM
                            : strings_add(notes, unmatched.text);
        if (r >= 0 && profile->filtered.by_hidden_frames > 0)
                r = strings_addf(notes,
                                 "In %" PRIu64
                                 " samples, %s matched a function that is inlined or a runtime's own; "
                                 "--inline and --runtime-frames show those",
                                 profile->filtered.by_hidden_frames,
                                 selection->focus.count > 0 && selection->ignore.count > 0 ? "--focus or --ignore"
                                                                                           : flags_of(selection));
        return r;
}

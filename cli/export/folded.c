#include "export/folded.h"

#include <inttypes.h>
#include <perfrec/interner.h>
#include <perfrec/text.h>

/* Stacks that differ only in addresses, threads or binaries are one line. */
struct folding {
        struct interner lines; /* each a row of pointers to the profile's texts */
        ARRAY(uint64_t) weights;
        uint64_t unit_period; /* what a count of 1 stands for */
        uint64_t remainder;   /* of the lines so far, so that rounding does not add up */
        struct buffer line;
        struct u64map escaped; /* by the pointer to a text */
};

static void folding_done(struct folding *folding)
{
        interner_done(&folding->lines);
        array_done(&folding->weights);
        buffer_done(&folding->line);
        u64map_done_free(&folding->escaped);
}

static int fold_entry(struct folding *folding, const struct profile *profile, const struct profile_entry *entry)
{
        struct buffer *line = &folding->line;
        uint32_t index;

        buffer_clear(line);
        buffer_append_u64(line, (uintptr_t)profile->tasks.items[entry->task].process);
        for (uint32_t depth = profile->stacks.items[entry->stack].depth; depth-- > 0;) {
                const struct profile_location *location = profile_stack_location(profile, entry->stack, depth);

                for (uint32_t i = location->n_frames; i-- > 0;)
                        buffer_append_u64(line,
                                          (uintptr_t)profile->functions
                                                  .items[profile_location_frame(profile, location, i)->function]
                                                  .name);
        }

        if (entry->state != STATE_RUNNING)
                buffer_append_u64(line, (uintptr_t)profile_state_frame(entry->state));

        int r = buffer_status(line) ?: interner_add(&folding->lines, line->data, line->size, &index);
        if (r == 0)
                folding->weights.items[index] = saturating_add(folding->weights.items[index], entry->period);
        return r > 0 ? array_append(&folding->weights, entry->period) : r;
}

/* A semicolon becomes \x3b, so a name that is spelled that way has its backslash escaped. NULL without memory. */
static const char *escape(struct folding *folding, const char *text)
{
        _cleanup_(buffer_done) struct buffer distinct = { 0 };
        char *result = u64map_get_pointer(&folding->escaped, (uintptr_t)text);
        if (result)
                return result;

        text_append_distinct(&distinct, text);
        buffer_append_zeroes(&distinct, 1);
        result = distinct.failed
                         ? NULL
                         : u64map_ensure(&folding->escaped, (uintptr_t)text, distinct.size * strlen("\\xNN"));
        if (!result)
                return NULL;

        char *end = result;
        for (const char *at = (const char *)distinct.data; *at; at++)
                if (*at == ';' || startswith(at, "\\x3b"))
                        end = stpcpy(end, *at == ';' ? "\\x3b" : "\\x5c");
                else
                        *end++ = *at;
        return result;
}

static int print_line(struct folding *folding, uint32_t index, FILE *stream)
{
        size_t n_bytes;
        const uint64_t *texts = interner_key(&folding->lines, index, &n_bytes);

        for (size_t i = 0; i < n_bytes / sizeof(*texts); i++) {
                const char *name = escape(folding, u64map_pointer(texts[i]));
                if (!name)
                        return -ENOMEM;
                if (i > 0)
                        fputc_unlocked(';', stream);
                fputs_unlocked(name, stream);
        }
        uint64_t period = saturating_add(folding->weights.items[index], folding->remainder);
        fprintf(stream, " %" PRIu64 "\n", period / folding->unit_period);
        folding->remainder = period % folding->unit_period;
        return 0;
}

/* At one rate that is a sample. A clock whose rate varied counts in samples of the highest, and any other event
 * counts itself, since the kernel varies its period all the time. */
static uint64_t unit_period_of(const struct profile_event *event)
{
        if (event->time != PROFILE_EVENTS)
                return NS_PER_US;
        return event->nanoseconds || profile_event_is_steady(event) ? event->min_period : 1;
}

int export_folded(const struct profiling *profiling, FILE *stream, struct error *error)
{
        _cleanup_(folding_done) struct folding folding = { 0 };
        uint32_t event;

        int r = profiling_choose_event(profiling, &event, NULL, error);
        if (r < 0)
                return r;

        folding.unit_period = unit_period_of(&profiling->profile.events.items[event]);
        folding.remainder = folding.unit_period / 2;
        ARRAY_FOREACH(entry, &profiling->profile.entries)
                if (r >= 0 && entry->event == event)
                        r = fold_entry(&folding, &profiling->profile, entry);
        for (uint32_t i = 0; r >= 0 && i < folding.weights.count; i++)
                r = print_line(&folding, i, stream);
        return r < 0 ? error_no_memory(error) : 0;
}

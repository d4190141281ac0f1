/* The text above and below a report's tables. */
#include "query/notes.h"
#include "query/paragraph.h"
#include "query/when.h"
#include "report/report.h"

#include <inttypes.h>
#include <math.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

char *format_rate(double rate, enum measure measure, char text[static FIGURE_TEXT_BYTES])
{
        static const char *const prefixes[] = { "", "k", "M", "G", "T" };
        size_t prefix = 0;

        while (prefix + 1 < ELEMENTSOF(prefixes) &&
               rate >= (measure == MEASURE_CPUS && prefix == 0 ? 99999.5 : 999.95)) {
                rate /= 1000;
                prefix++;
        }

        int n_decimals = rate >= 999.95 ? 0 : rate >= 99.995 ? 1 : rate >= 9.9995 || prefix > 0 ? 2 : 3;
        if (rate > 0 && rate < 0.0005)
                snprintf(text, FIGURE_TEXT_BYTES, "<0.001");
        else
                snprintf(text, FIGURE_TEXT_BYTES, "%.*f%s", n_decimals, rate, prefixes[prefix]);
        return text;
}

/* What the samples come to, in brackets. Empty if nothing is known. */
static const char *describe_sum(const struct report_section *section, enum side side, char text[static PATH_MAX])
{
        const struct profile_event *event = side == SIDE_PROFILE ? section->event : section->baseline;
        bool is_clock = event->nanoseconds && event->time == PROFILE_EVENTS, has_rate = section_has_rates(section);
        uint64_t rounded_ns = event->period - (event->period > NS_PER_MS ? event->period % NS_PER_MS : 0);

        if (event->bytes)
                return path_format(text, " (%s of growth)", FORMAT_SIZE(event->period));
        if (!is_clock && !has_rate)
                return "";
        return path_format(text, " (%s%s%s)",
                           is_clock ? PATH_FORMAT("%s of CPU time", FORMAT_DURATION(rounded_ns)) : "",
                           is_clock && has_rate ? ", " : "",
                           has_rate ? PATH_FORMAT("%s %s",
                                                  FORMAT_RATE(section_rate(section, NULL, side, event->period),
                                                              section->rates.measure),
                                                  section->rates.unit)
                                    : "");
}

static void print_event(const struct report *report, const struct report_section *section, enum side side)
{
        const struct profile *profile =
                side == SIDE_PROFILE ? &report->profiling.profile : &report->profiling.baseline;
        const struct profile_event *event = side == SIDE_PROFILE ? section->event : section->baseline;
        struct paragraph paragraph = { .n_columns = report->n_columns };
        bool is_folded = profile->folded_scale > 0; /* its counts may be anything, such as microseconds */
        char sum[PATH_MAX];

        paragraph_add(&paragraph, PATH_FORMAT("%s%s%s:", side == SIDE_PROFILE ? "" : "Compared with ",
                                              TEXT_ESCAPED(event->name), profile_event_suffix(event)));
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(event->time, state))
                        paragraph_add(&paragraph,
                                      PATH_FORMAT("%.3fs %s,", ns_to_seconds(event->period_by_state[state]),
                                                  profile_state_names[state]));
        paragraph_add(&paragraph, PATH_FORMAT("%s %s%s,", FORMAT_COUNT(profile, event->samples),
                                              is_folded ? "in all" : "samples", describe_sum(section, side, sum)));
        paragraph_add(&paragraph, PATH_FORMAT("%s in unknown code%s", FORMAT_COUNT(profile, event->unknown_samples),
                                              is_folded ? "" : ","));
        if (!is_folded)
                paragraph_add(&paragraph, PATH_FORMAT("%" PRIu64 " lost%s%s", profile->lost_samples,
                                                      profile->events.count > 1 ? " of all events" : "",
                                                      profile->first_wall_ns > 0 ? ";" : ""));
        if (profile->first_wall_ns > 0)
                paragraph_add(&paragraph, PATH_FORMAT("%s to %s", FORMAT_WHEN(profile->first_wall_ns),
                                                      FORMAT_WHEN(profile->last_wall_ns)));
        putchar('\n');
}

static struct change whole_change(const struct report_section *section)
{
        return comparison_judge(&section->comparison, section->event->period, section->baseline->period);
}

struct notation report_notation(const struct report_section *section)
{
        static const char *const multiples[] = { "", "thousands of ", "millions of ", "billions of " };
        struct change whole = whole_change(section);
        double largest = MAX(whole.value[SIDE_PROFILE], whole.value[SIDE_BASELINE]);
        struct notation notation = { .factor = 1, .multiple = "" };

        if (section->comparison.measure == MEASURE_PERCENT)
                return (struct notation){ .factor = 1, .n_decimals = 2, .multiple = "" };
        for (size_t i = 1; i < ELEMENTSOF(multiples) && largest * notation.factor >= 10000; i++)
                notation = (struct notation){ .factor = notation.factor / 1000, .multiple = multiples[i] };
        notation.n_decimals = (int)MIN(MAX(3 - floor(log10(largest * notation.factor + 0.001) + 0.5), 1), 5);
        return notation;
}

char *format_ratio(struct change change, char text[static FIGURE_TEXT_BYTES])
{
        double after = change.value[SIDE_PROFILE], before = change.value[SIDE_BASELINE];

        if (after > 0 && before > 0)
                snprintf(text, FIGURE_TEXT_BYTES, "%.*fx", after / before < 100 ? 2 : 0, after / before);
        else
                snprintf(text, FIGURE_TEXT_BYTES, "%s", after > 0 ? "new" : before > 0 ? "gone" : "-");
        return text;
}

static void print_comparison(const struct report *report, const struct report_section *section)
{
        struct change whole = whole_change(section);
        struct notation notation = report_notation(section);
        struct paragraph paragraph = { .n_columns = report->n_columns };

        print_event(report, section, SIDE_BASELINE);
        if (section->comparison.measure == MEASURE_PERCENT)
                paragraph_add(&paragraph,
                              PATH_FORMAT("In shares of each side's total%s.",
                                          report->profiling.normalize ? "" : ", since the input has no times"));
        else
                paragraph_add(&paragraph,
                              PATH_FORMAT("In %s%s: %.*f, against %.*f before (%s).", notation.multiple,
                                          section->comparison.unit, notation.n_decimals,
                                          whole.value[SIDE_PROFILE] * notation.factor, notation.n_decimals,
                                          whole.value[SIDE_BASELINE] * notation.factor, FORMAT_RATIO(whole)));
        paragraph_add(&paragraph,
                      PATH_FORMAT("A change with a ~ is within sampling noise%s.",
                                  report->profiling.profile.folded_scale > 0 ? ", if the counts are samples" : ""));
        putchar('\n');
}

void report_print_heading(const struct report *report, const struct report_section *section)
{
        if (section->event != report->profiling.profile.events.items)
                putchar('\n');
        print_event(report, section, SIDE_PROFILE);
        if (section->baseline)
                print_comparison(report, section);
}

static void print_notes(const struct report *report, const char *before, const char *after)
{
        const struct strings *notes = &report->profiling.notes;
        size_t count = MIN(notes->count, MAX(report->limit, NOTES_SHOWN));

        for (size_t i = 0; i < count; i++)
                printf("%sNote: %s\n", i == 0 ? before : "", TEXT_ESCAPED(notes->items[i]));
        if (count < notes->count)
                printf("%zu more notes with --limit none\n", notes->count - count);
        if (count > 0)
                fputs(after, stdout);
}

void report_print_leading_notes(const struct report *report)
{
        print_notes(report, "", "\n");
}

void report_print_notes(const struct report *report)
{
        print_notes(report, "\n", "");
}

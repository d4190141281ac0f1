#include "query/notes.h"
#include "query/when.h"
#include "report/report.h"

#include <inttypes.h>
#include <math.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

static double seconds(uint64_t ns)
{
        return (double)ns / (double)NS_PER_S;
}

static void print_event(const char *title, const struct profile *profile, const struct profile_event *event)
{
        printf("%s%s%s: ", title, TEXT_ESCAPED(event->name), profile_event_suffix(event));
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(event->time, state))
                        printf("%.3fs %s, ", seconds(event->period_by_state[state]), profile_state_names[state]);
        printf("%s samples", FORMAT_COUNT(profile, event->samples));
        if (event->nanoseconds && event->time == PROFILE_EVENTS)
                printf(" (%s)", FORMAT_DURATION(event->period -
                                                (event->period > NS_PER_MS ? event->period % NS_PER_MS : 0)));
        printf(", %s in unknown code", FORMAT_COUNT(profile, event->unknown_samples));
        if (profile->folded_scale == 0)
                printf(", %" PRIu64 " lost%s", profile->lost_samples,
                       profile->events.count > 1 ? " of all events" : "");
        if (profile->first_wall_ns > 0)
                printf("; %s to %s", FORMAT_WHEN(profile->first_wall_ns), FORMAT_WHEN(profile->last_wall_ns));
        putchar('\n');
}

/* How the values of a comparison are printed, so that small rates and large ones keep their digits. */
struct notation {
        double factor;
        int n_decimals;
        const char *multiple;
};

static struct change whole_change(const struct report_section *section)
{
        return comparison_judge(&section->comparison, section->event->period, section->baseline->period);
}

static struct notation notation_of(const struct report_section *section)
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

static char *format_ratio(struct change change, char text[static QUANTITY_TEXT_BYTES])
{
        double after = change.value[SIDE_PROFILE], before = change.value[SIDE_BASELINE];

        if (after > 0 && before > 0)
                snprintf(text, QUANTITY_TEXT_BYTES, "%.*fx", after / before < 100 ? 2 : 0, after / before);
        else
                snprintf(text, QUANTITY_TEXT_BYTES, "%s", after > 0 ? "new" : before > 0 ? "gone" : "-");
        return text;
}
#define FORMAT_RATIO(change) format_ratio(change, (char[QUANTITY_TEXT_BYTES]){ 0 })

static void print_comparison(const struct report *report, const struct report_section *section)
{
        struct change whole = whole_change(section);
        struct notation notation = notation_of(section);

        print_event("Compared with ", &report->profiling.baseline, section->baseline);
        if (section->comparison.measure == MEASURE_PERCENT)
                printf("In shares of each side's total%s.",
                       report->profiling.normalize ? "" : ", since the input has no times");
        else
                printf("In %s%s: %.*f, against %.*f before (%s).", notation.multiple, section->comparison.unit,
                       notation.n_decimals, whole.value[SIDE_PROFILE] * notation.factor, notation.n_decimals,
                       whole.value[SIDE_BASELINE] * notation.factor, FORMAT_RATIO(whole));
        printf(" A change with a ~ is within sampling noise%s.\n",
               report->profiling.profile.folded_scale > 0 ? ", if the counts are samples" : "");
}

static void print_weight(const struct report_section *section, const struct weight sides[static SIDE_COUNT])
{
        if (!section->baseline) {
                printf("%6.2f%% ", sides[SIDE_PROFILE].percent);
                return;
        }

        struct change change = weights_change(&section->comparison, sides);
        struct notation notation = notation_of(section);
        double after = change.value[SIDE_PROFILE] * notation.factor,
               before = change.value[SIDE_BASELINE] * notation.factor;

        printf(section->comparison.measure == MEASURE_PERCENT ? "%6.*f%% " : "%7.*f ", notation.n_decimals, after);
        printf("%+8.*f%c %7s  ", notation.n_decimals, after - before,
               change.within_noise && after + before > 0 ? '~' : ' ', FORMAT_RATIO(change));
}

static void print_columns(enum profile_time time, bool compared)
{
        static const char *const titles[STATE_COUNT] = { "RUNNING", "BLOCKED", "PREEMPTED" };

        printf(compared ? "\n   SELF   CHANGE    RATIO    TOTAL   CHANGE    RATIO  " : "\n   SELF   TOTAL ");
        if (time == PROFILE_EVENTS)
                printf(compared ? "  SAMPLES  BASELINE " : "  SAMPLES ");
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        printf("%11s ", titles[state]);
        if (time != PROFILE_EVENTS && compared)
                printf("%11s ", "BASELINE");
        puts(" FUNCTION");
}

/* Samples are a function's own. Time includes its callees', since every sleep is in the scheduler. */
static void print_amounts(const struct profile *profile, const struct rank *rank, enum profile_time time,
                          bool compared)
{
        if (time == PROFILE_EVENTS) {
                printf("%9s ", FORMAT_COUNT(profile, rank->self[SIDE_PROFILE].samples));
                if (compared)
                        printf("%9s ", FORMAT_COUNT(profile, rank->self[SIDE_BASELINE].samples));
                return;
        }
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        printf("%10.3fs ", seconds(rank->total[SIDE_PROFILE].period_by_state[state]));
        if (compared)
                printf("%10.3fs ", seconds(rank->total[SIDE_BASELINE].period));
}

static void print_rank(const struct report *report, const struct report_section *section, const struct rank *rank)
{
        bool grouped = report->grouping.keys[0] != GROUP_NONE;

        if (!rank->function && !grouped)
                return;
        if (!rank->function)
                putchar('\n');
        print_weight(section, rank->self);
        print_weight(section, rank->total);
        print_amounts(&report->profiling.profile, rank, section->event->time, section->baseline);

        _cleanup_free_ char *function = text_escape_whole(rank->function ?: "");
        if (!rank->function)
                printf(" %s %s\n", group_key_names[report->grouping.keys[0]],
                       *RANK_GROUP(rank, report->grouping.keys[0])
                               ? TEXT_ESCAPED(RANK_GROUP(rank, report->grouping.keys[0]))
                               : "(none)");
        else if (!rank->known || !*rank->binary || report->grouping.keys[0] == GROUP_BINARY)
                printf(" %s%s\n", grouped ? "  " : "", function ?: "?");
        else
                printf(" %s%-40s  %s\n", grouped ? "  " : "", function ?: "?", TEXT_ESCAPED(rank->binary));
}

void report_print_section(const struct report *report, const struct report_section *section)
{
        const struct profile *profile = &report->profiling.profile;

        print_event(section->event == profile->events.items ? "" : "\n", profile, section->event);
        if (section->baseline)
                print_comparison(report, section);
        print_columns(section->event->time, section->baseline);
        ARRAY_FOREACH(rank, &section->ranking.ranks)
                print_rank(report, section, rank);
        if (section->n_hidden > 0)
                printf("\n%" PRIu64 " more with --limit none\n", section->n_hidden);
}

void report_print_notes(const struct report *report)
{
        const struct strings *notes = &report->profiling.notes;
        size_t count = MIN(notes->count, MAX(report->limit, NOTES_SHOWN));

        for (size_t i = 0; i < count; i++)
                printf("%sNote: %s\n", i == 0 ? "\n" : "", TEXT_ESCAPED(notes->items[i]));
        if (count < notes->count)
                printf("%zu more notes with --limit none\n", notes->count - count);
}

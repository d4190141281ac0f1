#include "query/when.h"
#include "report/report.h"

#include <inttypes.h>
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
        printf("%" PRIu64 " samples", event->samples);
        if (event->nanoseconds && event->time == PROFILE_EVENTS)
                printf(" (%s)", FORMAT_DURATION(event->period -
                                                (event->period > NS_PER_MS ? event->period % NS_PER_MS : 0)));
        printf(", %" PRIu64 " in unknown code, %" PRIu64 " lost%s", event->unknown_samples, profile->lost_samples,
               profile->events.count > 1 ? " of all events" : "");
        if (profile->first_wall_ns > 0)
                printf("; %s to %s", FORMAT_WHEN(profile->first_wall_ns), FORMAT_WHEN(profile->last_wall_ns));
        putchar('\n');
}

static void print_share(const struct weight sides[static SIDE_COUNT], bool with_change)
{
        printf("%6.2f%% ", sides[SIDE_PROFILE].percent);
        if (with_change)
                printf("%+7.2f ", sides[SIDE_PROFILE].percent - sides[SIDE_BASELINE].percent);
}

static void print_columns(enum profile_time time, bool compared)
{
        static const char *const titles[STATE_COUNT] = { "RUNNING", "BLOCKED", "PREEMPTED" };

        printf(compared ? "\n   SELF  CHANGE   TOTAL  CHANGE " : "\n   SELF   TOTAL ");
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
static void print_amounts(const struct rank *rank, enum profile_time time, bool compared)
{
        if (time == PROFILE_EVENTS) {
                printf("%9" PRIu64 " ", rank->self[SIDE_PROFILE].samples);
                if (compared)
                        printf("%9" PRIu64 " ", rank->self[SIDE_BASELINE].samples);
                return;
        }
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        printf("%10.3fs ", seconds(rank->total[SIDE_PROFILE].period_by_state[state]));
        if (compared)
                printf("%10.3fs ", seconds(rank->total[SIDE_BASELINE].period));
}

static void print_rank(const struct report *report, enum profile_time time, const struct rank *rank)
{
        bool compared = report->profiling.has_baseline, grouped = report->grouping != GROUP_NONE;

        if (!rank->function && !grouped)
                return;
        if (!rank->function)
                putchar('\n');
        print_share(rank->self, compared);
        print_share(rank->total, compared);
        print_amounts(rank, time, compared);

        if (!rank->function)
                printf(" %s %s\n", grouping_names[report->grouping],
                       *rank->group ? TEXT_ESCAPED(rank->group) : "(none)");
        else if (!rank->known || report->grouping == GROUP_BINARY)
                printf(" %s%s\n", grouped ? "  " : "", TEXT_ESCAPED(rank->function));
        else
                printf(" %s%-40s  %s\n", grouped ? "  " : "", TEXT_ESCAPED(rank->function),
                       TEXT_ESCAPED(rank->binary));
}

void report_print_section(const struct report *report, const struct report_section *section)
{
        const struct profile *profile = &report->profiling.profile;

        print_event(section->event == profile->events.items ? "" : "\n", profile, section->event);
        if (section->baseline)
                print_event("Compared with ", &report->profiling.baseline, section->baseline);
        print_columns(section->event->time, section->baseline);
        ARRAY_FOREACH(rank, &section->ranking.ranks)
                print_rank(report, section->event->time, rank);
        if (section->n_hidden > 0)
                printf("\n%" PRIu64 " more with --limit none\n", section->n_hidden);
}

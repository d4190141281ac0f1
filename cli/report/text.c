/* A report's table. In a terminal, names are shortened to fit; anywhere else they are whole. */
#include "report/report.h"

#include <ctype.h>
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>

#define NAME_COLUMNS 40U /* before the binary or the line */
#define NAME_MIN_COLUMNS 20U
#define BINARY_COLUMNS 18U
#define GAP_COLUMNS 2U
#define LEVEL_COLUMNS 3U
#define LEVELS_MAX 16U /* side by side */
#define LEVELS_KEPT 1024U
/* Of a run of frames with the same samples, the ends are shown. */
#define RUN_END_ROWS 16U
#define RUN_MAX_ROWS 48U

struct table {
        const struct report *report;
        const struct report_section *section;
        bool has_self, has_amounts, has_hosts;
        const char *rate_title;     /* NULL without such columns */
        size_t n_figure_columns;    /* before the names */
        size_t room;                /* for the names; SIZE_MAX if there is no end to it */
        size_t n_first_key_columns; /* in a list of groups alone */
        bool goes_on[LEVELS_KEPT];  /* at each level of a tree, whether a branch is still to come */
};

static bool has_self_rate(const struct table *table)
{
        /* Every sleep is in the scheduler, so that would be all zeroes. */
        return table->rate_title && !profile_time_has_sleeps(table->section->event->time);
}

static void append(char text[static PATH_MAX], const char *more)
{
        size_t length = strlen(text);

        snprintf(text + length, PATH_MAX - length, "%s", more);
}

static void append_weight_titles(const struct table *table, const char *title, bool has_rate, char *text)
{
        append(text, PATH_FORMAT("%7s ", title));
        if (table->section->baseline)
                append(text, "  CHANGE    RATIO  ");
        else if (table->section->event->bytes)
                append(text, "      SIZE ");
        else if (has_rate)
                append(text, PATH_FORMAT("%7s ", table->rate_title));
}

static size_t format_titles(const struct table *table, char text[static PATH_MAX])
{
        static const char *const titles[STATE_COUNT] = { "RUNNING", "BLOCKED", "PREEMPTED" };
        enum profile_time time = table->section->event->time;

        *text = '\0';
        if (table->has_self)
                append_weight_titles(table, "SELF", has_self_rate(table), text);
        append_weight_titles(table, "TOTAL", table->rate_title, text);
        if (table->has_amounts && time == PROFILE_EVENTS)
                append(text, table->report->profiling.profile.folded_scale > 0 ? "    COUNT " : "  SAMPLES ");
        for (enum profile_state state = 0; table->has_amounts && state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        append(text, PATH_FORMAT("%9s ", titles[state]));
        if (table->has_amounts && table->section->baseline)
                append(text, " BASELINE ");
        append(text, " ");
        return strlen(text);
}

static void print_weight(const struct table *table, const struct rank *rank,
                         const struct weight sides[static SIDE_COUNT], bool has_rate)
{
        const struct report_section *section = table->section;

        if (!section->baseline) {
                printf("%6.2f%% ", sides[SIDE_PROFILE].percent);
                if (section->event->bytes)
                        printf("%10s ", FORMAT_SIZE(sides[SIDE_PROFILE].period));
                else if (has_rate)
                        printf("%7s ",
                               FORMAT_RATE(section_rate(section, rank, SIDE_PROFILE, sides[SIDE_PROFILE].period),
                                           section->rates.measure));
                return;
        }

        struct comparison comparison = rank_comparison(rank, &section->comparison);
        struct change change = weights_change(&comparison, sides);
        struct notation notation = report_notation(section);
        double after = change.value[SIDE_PROFILE] * notation.factor,
               before = change.value[SIDE_BASELINE] * notation.factor;

        printf(comparison.measure == MEASURE_PERCENT ? "%6.*f%% " : "%7.*f ", notation.n_decimals, after);
        printf("%+8.*f%c %7s  ", notation.n_decimals, after - before,
               change.within_noise && after + before > 0 ? '~' : ' ', FORMAT_RATIO(change));
}

static void print_seconds(uint64_t ns)
{
        double seconds = ns_to_seconds(ns);

        printf("%8.*fs ", seconds < 9999 ? 3 : 0, seconds);
}

/* Samples are a function's own. Time includes its callees', since every sleep is in the scheduler. */
static void print_amounts(const struct table *table, const struct rank *rank)
{
        const struct profile *profile = &table->report->profiling.profile;
        enum profile_time time = table->section->event->time;

        if (time == PROFILE_EVENTS) {
                printf("%9s ", FORMAT_COUNT(profile, rank->self[SIDE_PROFILE].samples));
                if (table->section->baseline)
                        printf("%9s ", FORMAT_COUNT(profile, rank->self[SIDE_BASELINE].samples));
                return;
        }
        for (enum profile_state state = 0; state < STATE_COUNT; state++)
                if (shows_state(time, state))
                        print_seconds(rank->total[SIDE_PROFILE].period_by_state[state]);
        if (table->section->baseline)
                print_seconds(rank->total[SIDE_BASELINE].period);
}

static void print_figures(const struct table *table, const struct rank *rank)
{
        if (table->has_self)
                print_weight(table, rank, rank->self, has_self_rate(table));
        print_weight(table, rank, rank->total, table->rate_title);
        if (table->has_amounts)
                print_amounts(table, rank);
        putchar(' ');
}

/* Returns the width. */
static size_t print_fitted(const struct table *table, const char *text, size_t room, bool is_function)
{
        _cleanup_free_ char *whole = table->room == SIZE_MAX ? text_escape_whole(text) : NULL;
        char fitted[SHORT_NAME_BYTES];
        const char *shown = whole
                                    ?: is_function ? name_shorten(text, room, fitted)
                                                   : text_shorten(text, room, fitted);

        fputs(shown, stdout);
        return text_columns(shown);
}

static void pad(size_t used, size_t n_columns)
{
        printf("%*s", (int)(saturating_sub(n_columns, used) + GAP_COLUMNS), "");
}

static const char *name_group(const struct table *table, const struct rank *group, size_t index,
                              char text[static PATH_MAX])
{
        enum group_key key = table->report->grouping.keys[index];

        return path_format(text, "%s%s%s", group_or_none(RANK_GROUP(group, key)),
                           key == GROUP_PID && table->has_hosts ? " on " : "",
                           key == GROUP_PID && table->has_hosts ? group_or_none(group->task->host) : "");
}
#define NAME_GROUP(table, group, index) name_group(table, group, index, (char[PATH_MAX]){ 0 })

static void print_group(const struct table *table, const struct rank *group)
{
        struct grouping grouping = table->report->grouping;
        size_t n_keys = grouping_count(grouping), used = 0;

        for (size_t i = 0; i < n_keys; i++) {
                bool is_last = i + 1 == n_keys;

                if (!table->report->no_functions)
                        used += (size_t)printf("%s%s ", i > 0 ? ", " : "", group_key_names[grouping.keys[i]]);

                size_t room = saturating_sub(table->room, used);
                used += print_fitted(table, NAME_GROUP(table, group, i), is_last ? room : room / 2, false);
                if (table->report->no_functions && !is_last) {
                        pad(used, table->n_first_key_columns);
                        used = MAX(used, table->n_first_key_columns) + GAP_COLUMNS;
                }
        }
}

/* The lines that lead to a row of a tree. Those of the outer levels give way to their number. Returns the width. */
static size_t print_guides(struct table *table, uint32_t level, enum joint joint)
{
        static const char *const joints[] = { [JOINT_FORK] = "|- ", [JOINT_LAST] = "`- " };
        size_t n_fitting =
                MIN(MAX(saturating_sub(table->room, NAME_MIN_COLUMNS + 8) / LEVEL_COLUMNS, 2U), LEVELS_MAX);
        size_t used = grouping_count(table->report->grouping) > 0 ? (size_t)printf("  ") : 0;

        if (level == 0)
                return used;

        size_t n_outer = (level - 1) / n_fitting * n_fitting;
        if (n_outer > 0)
                used += (size_t)printf("+%zu ", n_outer);
        for (size_t i = n_outer; i < level; i++) {
                bool *goes_on = &table->goes_on[MIN(i, LEVELS_KEPT - 1)];

                used += LEVEL_COLUMNS;
                if (i + 1 == level && joint != JOINT_NONE)
                        *goes_on = joint == JOINT_FORK;
                fputs(i + 1 == level && joint != JOINT_NONE ? joints[joint] : *goes_on ? "|  " : "   ", stdout);
        }
        return used;
}

/* The whole path if it leaves room for a name. */
static const char *format_line(const struct table *table, const struct rank *rank, size_t room,
                               char text[static PATH_MAX])
{
        const char *slash = strrchr(rank->file, '/');
        bool is_whole = table->room == SIZE_MAX || !slash ||
                        NAME_COLUMNS + GAP_COLUMNS + strlen(rank->file) + sizeof(":12345") <= room;

        return path_format(text, "%.4000s:%" PRIu32, is_whole ? rank->file : slash + 1, rank->line);
}

/* A line is worth shortening the name for, and a binary is not. */
static void print_function(struct table *table, const struct rank *rank)
{
        size_t used = print_guides(table, rank->level, rank->joint), room = saturating_sub(table->room, used);
        size_t n_aligned = MIN(NAME_COLUMNS, saturating_sub(table->room, GAP_COLUMNS + BINARY_COLUMNS));
        char text[PATH_MAX];

        if (rank->n_summed > 0) {
                print_fitted(table,
                             PATH_FORMAT("[%" PRIu32 " other%s]", rank->n_summed, rank->n_summed > 1 ? "s" : ""),
                             room, false);
                return;
        }

        /* In a narrow tree they would be all over the place. */
        bool has_binary = rank->known && !grouping_has(table->report->grouping, GROUP_BINARY) &&
                          (!report_has_tree(table->report) || table->room >= NAME_COLUMNS + NAME_COLUMNS);
        const char *place = rank->file ? format_line(table, rank, room, text) : has_binary ? rank->binary : "";
        size_t n_place = text_columns(TEXT_ESCAPED(place));
        if (rank->file)
                n_place = MIN(n_place, room / 2);
        used += print_fitted(table, rank->function, rank->file ? saturating_sub(room, n_place + GAP_COLUMNS) : room,
                             true);
        if (!*place || used + GAP_COLUMNS + n_place > table->room)
                return;
        pad(used, MIN(n_aligned, table->room - GAP_COLUMNS - n_place));
        print_fitted(table, place, n_place, false);
}

static void print_rank(struct table *table, const struct rank *rank)
{
        if (!rank->function && grouping_count(table->report->grouping) == 0)
                return;
        if (!rank->function && !table->report->no_functions)
                putchar('\n');
        print_figures(table, rank);
        if (rank->function)
                print_function(table, rank);
        else
                print_group(table, rank);
        putchar('\n');
}

static bool has_same_samples(const struct rank *above, const struct rank *rank)
{
        return above->function && rank->function && rank->joint == JOINT_NONE && rank->depth == above->depth + 1 &&
               rank->total[SIDE_PROFILE].period == above->total[SIDE_PROFILE].period &&
               rank->total[SIDE_BASELINE].period == above->total[SIDE_BASELINE].period;
}

static void print_ranks(struct table *table)
{
        const struct rank *ranks = table->section->ranking.ranks.items;
        size_t count = table->section->ranking.ranks.count;

        for (size_t start = 0, end; start < count; start = end) {
                for (end = start + 1; end < count && has_same_samples(&ranks[end - 1], &ranks[end]);)
                        end++;
                for (size_t i = start; i < end; i++) {
                        if (i == start + RUN_END_ROWS && end - start > RUN_MAX_ROWS && !table->report->unlimited) {
                                printf("%*s", (int)table->n_figure_columns, "");
                                print_guides(table, ranks[i].level, JOINT_NONE);
                                printf("[%zu more frames]\n", end - RUN_END_ROWS - i);
                                i = end - RUN_END_ROWS;
                        }
                        print_rank(table, &ranks[i]);
                }
        }
}

static void print_name_titles(const struct table *table)
{
        const struct report *report = table->report;
        size_t n_keys = grouping_count(report->grouping);

        if (!report->no_functions)
                fputs(report->tree              ? "FUNCTION AND CALLEES"
                      : report_has_tree(report) ? "FUNCTION AND CALLERS"
                                                : "FUNCTION",
                      stdout);
        for (size_t i = 0; report->no_functions && i < n_keys; i++) {
                const char *name = group_key_names[report->grouping.keys[i]];

                for (const char *letter = name; *letter; letter++)
                        putchar(toupper((unsigned char)*letter));
                if (i + 1 < n_keys)
                        pad(strlen(name), table->n_first_key_columns);
        }
        putchar('\n');
}

static bool has_several_hosts(const struct profiling *profiling)
{
        const struct profile *profiles[] = { &profiling->profile, &profiling->baseline };

        for (size_t i = 0; i < ELEMENTSOF(profiles); i++)
                ARRAY_FOREACH(task, &profiles[i]->tasks)
                        if (!streq(task->host, profiling->profile.tasks.items[0].host))
                                return true;
        return false;
}

static size_t measure_first_key(const struct table *table)
{
        size_t n_columns = strlen(group_key_names[table->report->grouping.keys[0]]);

        ARRAY_FOREACH(group, &table->section->ranking.ranks)
                n_columns = MAX(n_columns, text_columns(TEXT_ESCAPED(NAME_GROUP(table, group, 0))));
        return MIN(n_columns, table->room / 2);
}

/* The figures that matter least give way to the names. */
static void lay_out(struct table *table, char titles[static PATH_MAX])
{
        const struct report *report = table->report;
        const struct profile_event *event = table->section->event;
        size_t wanted = NAME_MIN_COLUMNS + (report_has_tree(report) || report->lines ? BINARY_COLUMNS : 0);

        table->has_self = !report->no_functions || grouping_has(report->grouping, GROUP_BINARY);
        table->has_amounts = !report_has_tree(report) || profile_time_has_sleeps(event->time);
        table->has_hosts = !grouping_has(report->grouping, GROUP_HOST) && has_several_hosts(&report->profiling);
        if (section_has_rates(table->section))
                table->rate_title = !event->nanoseconds                    ? "PER_SEC"
                                    : profile_time_has_sleeps(event->time) ? "THREADS"
                                                                           : "CPUS";
        if (format_titles(table, titles) + wanted > report->n_columns)
                table->has_amounts = false;
        if (format_titles(table, titles) + wanted > report->n_columns && table->section->by_total)
                table->has_self = false;
        table->n_figure_columns = format_titles(table, titles);
        table->room = report->n_columns == SIZE_MAX
                              ? SIZE_MAX
                              : MAX(saturating_sub(report->n_columns, table->n_figure_columns), NAME_MIN_COLUMNS);
        if (report->no_functions)
                table->n_first_key_columns = measure_first_key(table);
}

void report_print_table(const struct report *report, const struct report_section *section)
{
        struct table table = { .report = report, .section = section };
        char titles[PATH_MAX];
        bool has_sums = false;

        if (section->ranking.ranks.count == 0) {
                puts("\nNo stack of this event has the function.");
                return;
        }
        lay_out(&table, titles);
        printf("\n%s", titles);
        print_name_titles(&table);
        print_ranks(&table);
        ARRAY_FOREACH(rank, &section->ranking.ranks)
                has_sums |= rank->n_summed > 0;
        if (has_sums)
                puts("\nSmall branches are summed as [N others]; --limit none shows them");
        if (section->n_hidden > 0)
                printf("\n%" PRIu64 " more%s with --limit none\n", section->n_hidden,
                       report_has_tree(report) ? " groups" : "");
}

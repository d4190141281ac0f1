#include "query/paragraph.h"
#include "query/when.h"
#include "waits/waits.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>

#define FIGURE_COLUMNS 19U
#define COMPARED_FIGURE_COLUMNS 38U
#define LEVEL_COLUMNS 2U
#define NAME_MIN_COLUMNS 20U
#define FUNCTIONS_SHOWN 6U
#define SET_APART_FUNCTIONS_SHOWN 3U
/* Of the first cause. A smaller cause gets one line, and a smaller row is shown only if it is the first of its
 * kind. */
#define ROW_MIN_SHARE 0.01

static const char *plural(uint64_t count)
{
        return count == 1 ? "" : "s";
}

static size_t count_figure_columns(const struct waits *waits)
{
        return waits->report.profiling.has_baseline ? COMPARED_FIGURE_COLUMNS : FIGURE_COLUMNS;
}

static void print_side(const struct waits *waits, enum side side)
{
        const struct profile *profile = waits->sites.sides[side].profile;
        struct time_span extent = coverage_extent(&profile->coverage);
        struct paragraph paragraph = { .n_columns = waits->report.n_columns };

        paragraph_add(&paragraph,
                      PATH_FORMAT("%s %.3fs of waits,", side == SIDE_PROFILE ? "In all" : "Compared with",
                                  ns_to_seconds(waits->waited_ns[side])));
        paragraph_add(&paragraph,
                      PATH_FORMAT("%s%s", sleeps_wording(profile->sleeps).words, extent.since_ns > 0 ? ";" : ""));
        if (extent.since_ns > 0)
                paragraph_add(&paragraph,
                              PATH_FORMAT("%s to %s", FORMAT_WHEN(extent.since_ns), FORMAT_WHEN(extent.until_ns)));
        putchar('\n');
}

static void print_titles(const struct waits *waits, const char *last)
{
        bool in_shares = waits->comparison.measure == MEASURE_PERCENT;

        printf("\n%10s %7s", "WAITED", in_shares ? "SHARE" : "THREADS");
        if (waits->report.profiling.has_baseline)
                printf(" %9s %8s", "CHANGE", "RATIO");
        printf("  %s\n", last);
}

static void print_figures(const struct waits *waits, const struct wait_row *row)
{
        struct change change = waits_change(waits, row->ns);
        bool in_shares = waits->comparison.measure == MEASURE_PERCENT;
        double seconds = ns_to_seconds(row->ns[SIDE_PROFILE]), value = change.value[SIDE_PROFILE];

        printf("%9.*fs ", seconds < 9999 ? 3 : 0, seconds);
        if (!in_shares)
                printf("%7s", FORMAT_RATE(value, MEASURE_CPUS));
        else
                printf("%7s", row->is_set_apart ? "" : PATH_FORMAT("%.2f%%", value));
        if (waits->report.profiling.has_baseline && in_shares && row->is_set_apart)
                printf("%19s", "");
        else if (waits->report.profiling.has_baseline)
                printf(" %+9.3f %8s", value - change.value[SIDE_BASELINE], FORMAT_RATIO(change));
        putchar(' ');
}

/* Whole seconds that hold the span, in a form that --since and --until take. */
static void add_when(struct paragraph *line, const struct waits *waits, struct time_span when)
{
        struct time_span window = waits->report.profiling.profile.coverage.extent;
        bool is_one_day =
                strncmp(FORMAT_WHEN(window.since_ns), FORMAT_WHEN(window.until_ns), strlen("2026-12-25")) == 0;
        enum when_form form = is_one_day ? WHEN_CLOCK : WHEN_DATE;

        paragraph_add(line, PATH_FORMAT("between %s", FORMAT_WHEN_AS(when.since_ns, form, 0)));
        paragraph_add(line, PATH_FORMAT("and %s)", FORMAT_WHEN_AS(when.until_ns + NS_PER_S - 1, form, 0)));
}

static void add_waiter(struct paragraph *line, const struct waits *waits, const struct wait_row *row)
{
        struct workload workload = workload_from_cgroup(row->cgroup);

        paragraph_add(line, TEXT_ESCAPED(row->process ?: workload.is_unit ? workload.unit : row->cgroup));
        if (row->process && *workload.unit)
                paragraph_add(line, PATH_FORMAT("in %s", TEXT_ESCAPED(workload.unit)));
        if (waits->report.profiling.profile.coverage.machines.count > 1)
                paragraph_add(line, PATH_FORMAT("on %s", TEXT_ESCAPED(group_or_none(row->host))));
        if (!row->process)
                paragraph_add(line, row->cause == CAUSE_CPU_QUOTA ? "(its throttled time)" : "(its CPU pressure)");
        else if (row->n_threads > 0)
                paragraph_add(line, PATH_FORMAT("(%" PRIu32 " thread%s%s", row->n_threads, plural(row->n_threads),
                                                row->is_passing ? "," : ")"));
        if (row->is_passing)
                add_when(line, waits, row->when);
}

static void add_function(struct paragraph *line, const char *name, bool is_first)
{
        size_t room = MAX(saturating_sub(line->n_columns, line->indent + strlen("< ")), NAME_MIN_COLUMNS);

        paragraph_add(line, PATH_FORMAT("%s%s", is_first ? "" : "< ", NAME_SHORTENED(name, room)));
}

static void add_place(struct paragraph *line, const struct waits *waits, const struct wait_row *row)
{
        uint32_t limit = waits->report.unlimited ? UINT32_MAX
                         : row->is_set_apart     ? SET_APART_FUNCTIONS_SHOWN
                                                 : FUNCTIONS_SHOWN;

        if (row->call || row->n_functions == 0)
                add_function(line, row->call ?: PROFILE_UNKNOWN, true);
        for (uint32_t i = 0; i < MIN(row->n_functions, limit); i++)
                add_function(line, row->functions[i], i == 0 && !row->call);
        if (row->queue_ns > 0) {
                paragraph_add(line, PATH_FORMAT("(%.3fs of it queued behind that,", ns_to_seconds(row->queue_ns)));
                paragraph_add(line, PATH_FORMAT("in %s)", TEXT_ESCAPED(row->queue->call ?: "a lock")));
        }
}

static void print_row(const struct waits *waits, const struct wait_row *row)
{
        size_t n_blanks = row->is_set_apart ? 0 : (row->level - ROW_CAUSE) * LEVEL_COLUMNS;
        size_t start = count_figure_columns(waits) + n_blanks;
        struct paragraph line = { .n_columns = waits->report.n_columns,
                                  .indent = start + 1 + LEVEL_COLUMNS,
                                  .used = start };

        print_figures(waits, row);
        printf("%*s", (int)n_blanks, "");
        if (row->level == ROW_CAUSE)
                paragraph_add(&line, cause_wordings[row->cause].words);
        if (row->level == ROW_WAITER || row->is_set_apart)
                add_waiter(&line, waits, row);
        if (row->is_set_apart)
                paragraph_add(&line, PATH_FORMAT("%s, %s%s", cause_wordings[row->cause].words,
                                                 reason_wordings[row->reason].words, row->process ? ":" : ""));
        if (row->level == ROW_PLACE && row->process)
                add_place(&line, waits, row);
        putchar('\n');
}

/* Returns how many it left out. */
static uint64_t print_causes(const struct waits *waits)
{
        uint64_t n_shown[ROW_LEVELS + 1] = { 0 }, n_hidden = 0;
        bool is_shown[ROW_LEVELS] = { [ROW_SECTION] = true };

        print_titles(waits, "CAUSE, WHO WAITED, AND WHERE");
        ARRAY_FOREACH(row, &waits->rows) {
                enum row_level level = row->level;

                if (row->is_set_apart)
                        break;
                bool is_small = row->scores[n_shown[level] > 0 ? level : ROW_CAUSE] <
                                ROW_MIN_SHARE * waits->rows.items[0].scores[ROW_CAUSE];
                is_shown[level] = level == ROW_CAUSE || waits->report.unlimited ||
                                  (is_shown[level - 1] && n_shown[level] < waits->report.limit && !is_small);
                n_shown[level + 1] = 0;
                n_shown[level]++;
                n_hidden += !is_shown[level] && row_is_leaf(row);
                if (level == ROW_CAUSE && n_shown[level] > 1)
                        putchar('\n');
                if (is_shown[level])
                        print_row(waits, row);
        }
        return n_hidden;
}

static uint64_t print_set_apart(const struct waits *waits)
{
        uint64_t count = 0;

        ARRAY_FOREACH(row, &waits->rows) {
                if (row->is_set_apart && count == 0)
                        printf("\nSet apart, since they seem to hold up no work: %.3fs\n",
                               ns_to_seconds(waits->set_apart_ns[SIDE_PROFILE]));
                if (row->is_set_apart && count++ < waits->report.limit)
                        print_row(waits, row);
        }
        return saturating_sub(count, waits->report.limit);
}

static void print_hidden(uint64_t count)
{
        if (count > 0)
                printf("%" PRIu64 " more with --limit none\n", count);
}

void waits_print(const struct waits *waits)
{
        print_side(waits, SIDE_PROFILE);
        if (waits->report.profiling.has_baseline)
                print_side(waits, SIDE_BASELINE);
        if (waits->rows.count > 0 && !waits->rows.items[0].is_set_apart)
                print_hidden(print_causes(waits));
        else if (waits->report.profiling.profile.sleeps == SLEEPS_NONE)
                puts("\nThe files do not tell what threads waited for.");
        else
                puts("\nNo wait that holds up work was found.");
        print_hidden(print_set_apart(waits));
        report_print_notes(&waits->report);
}

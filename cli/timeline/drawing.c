/* Draws a chart in ASCII, which any terminal, locale and ticket system keeps. Colour only adds to that. */
#include "query/paragraph.h"
#include "timeline/timeline.h"

#include <math.h>
#include <perfrec/file.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>

/* The largest spike is to fit below the chart on 24 lines. */
#define ROWS_MAX(terminal) ((terminal).n_lines < 40 ? 8U : 12U)
#define CELL_WIDTH_MAX 6U
#define LINE_BYTES 1024U
#define DAY_S 86400

#define SPIKE_SIGN '|'
#define GAP_SIGN '?'

static const char signs[CHART_GROUPS_MAX + 1] = "#o+x=%@*";
static const int colours[CHART_GROUPS_MAX] = { 34, 33, 32, 35, 36, 31, 94, 92 };
static const char bars[] = "_.:=#";
/* They fit into the margin, also with a digit if there can be many. */
static const char *const tags[SYMPTOM_KINDS] = {
        [SYMPTOM_OOM_KILL] = "OOM",           [SYMPTOM_THROTTLING] = "quota", [SYMPTOM_STEAL] = "steal",
        [SYMPTOM_MEMORY_PRESSURE] = "memory", [SYMPTOM_SWAPPING] = "swap",    [SYMPTOM_MEMORY_GROWTH] = "size",
        [SYMPTOM_AVAILABLE_MEMORY] = "avail", [SYMPTOM_IO_PRESSURE] = "io",   [SYMPTOM_CPU_PRESSURE] = "cpu",
};

struct drawing {
        const struct overview *overview;
        const struct chart *chart;
        struct terminal terminal;
        uint32_t cell_width, n_rows;
        double row_cpus;
        double peaks[LINE_BYTES]; /* how high each column's spikes reach */
};

static char sign_of(const struct chart *chart, size_t group)
{
        return (char)(chart->groups[group].name ? signs[group] : '.');
}

static void print_line(const struct drawing *drawing, const char *line, size_t length)
{
        while (length > 0 && line[length - 1] == ' ')
                length--;
        for (size_t at = 0, count; at < length; at += count) {
                const char *sign = drawing->terminal.has_colour ? strchr(signs, line[at]) : NULL;

                count = MIN(strspn(line + at, (char[]){ line[at], '\0' }), length - at);
                if (sign)
                        printf("\033[%dm%.*s\033[0m", colours[sign - signs], (int)count, line + at);
                else
                        printf("%.*s", (int)count, line + at);
        }
}

static uint32_t column_of(const struct chart *chart, uint64_t time_ns)
{
        return (uint32_t)MIN(saturating_sub(time_ns, chart->start_ns) / NS_PER_S / chart->step_s,
                             chart->n_columns - 1);
}

static double total_of(const struct chart *chart, uint32_t column)
{
        double cpus = 0;

        for (size_t i = 0; i < chart->n_groups; i++)
                cpus += chart->groups[i].load[column];
        return cpus;
}

/* The columns at the ends reach beyond the window. */
static bool has_gap_in(const struct chart *chart, uint32_t column)
{
        return column > 0 && column + 1 < chart->n_columns && chart->recorded[column] < 0.99;
}

/* A column shows its average, in which a short spike would vanish. */
static void find_peaks(struct drawing *drawing)
{
        const struct chart *chart = drawing->chart;

        ARRAY_FOREACH(spike, &drawing->overview->spikes) {
                uint64_t length_ns = spike->span.until_ns - spike->span.since_ns;
                uint32_t column = column_of(chart, spike->span.since_ns + length_ns / 2);
                uint64_t since_ns = chart->start_ns + (uint64_t)column * chart->step_s * NS_PER_S;
                uint64_t within_ns = saturating_sub(MIN(spike->span.until_ns, since_ns + chart->step_s * NS_PER_S),
                                                    MAX(spike->span.since_ns, since_ns));
                double share = (double)within_ns / 1e9 / fmax(chart->recorded[column] * chart->step_s, 1);

                if (share < 0.8 && spike_has_cpu(spike))
                        drawing->peaks[column] =
                                fmax(drawing->peaks[column], total_of(chart, column) + spike->cpus * (1 - share));
        }
}

/* Every second row has a round number. */
static void choose_rows(struct drawing *drawing)
{
        static const double rounds[] = { 1, 2, 2.5, 4, 5 };
        double highest = 0.05, peak = 0;

        for (uint32_t column = 0; column < drawing->chart->n_columns; column++) {
                highest = fmax(highest, total_of(drawing->chart, column));
                peak = fmax(peak, drawing->peaks[column]);
        }
        /* Spikes must not flatten the rest. */
        highest = fmax(highest, fmin(peak, 2 * highest));
        for (size_t i = 0; drawing->row_cpus * (ROWS_MAX(drawing->terminal) + 0.5) <= highest; i++) {
                size_t decade = i / ELEMENTSOF(rounds);

                drawing->row_cpus = rounds[i % ELEMENTSOF(rounds)] * pow(10, (double)decade) / 200;
        }
        drawing->n_rows = ALIGN_TO((uint32_t)lround(highest / drawing->row_cpus), 2);
}

static char sign_at(const struct drawing *drawing, uint32_t column, uint32_t row)
{
        const struct chart *chart = drawing->chart;
        double low = row * drawing->row_cpus, high = low + drawing->row_cpus, middle = (low + high) / 2;
        double top = 0, most = 0;
        char sign = ' ';

        if (chart->recorded[column] == 0)
                return row == 0 ? GAP_SIGN : ' ';
        for (size_t i = 0; i < chart->n_groups; i++) {
                double bottom = fmax(top, low);

                top += chart->groups[i].load[column];
                if (fmin(top, high) - bottom > most) {
                        most = fmin(top, high) - bottom;
                        sign = sign_of(chart, i);
                }
        }
        if (top >= middle)
                return sign;
        if (drawing->peaks[column] > 0 && middle <= fmax(drawing->peaks[column], top + drawing->row_cpus))
                return row + 1 == drawing->n_rows && drawing->peaks[column] > high + drawing->row_cpus / 2
                               ? '^'
                               : SPIKE_SIGN;
        return row == 0 && top > 0 ? '_' : ' ';
}

static void print_rows(const struct drawing *drawing)
{
        char line[LINE_BYTES + 1] = "";

        for (uint32_t row = drawing->n_rows; row-- > 0;) {
                uint32_t length = drawing->chart->n_columns * drawing->cell_width;

                for (uint32_t at = 0; at < length; at++)
                        line[at] = sign_at(drawing, at / drawing->cell_width, row);
                printf("%*s |", (int)CHART_MARGIN - 2,
                       row % 2 ? PATH_FORMAT("%g", (row + 1) * drawing->row_cpus) : "");
                print_line(drawing, line, length);
                putchar('\n');
        }
}

/* Returns whether it is the first column at or after a round time. */
static bool label_column(const struct drawing *drawing, uint32_t column, uint32_t tick_s, char label[static 32])
{
        const struct timeline *timeline = &drawing->overview->timeline;
        const struct chart *chart = drawing->chart;
        time_t local_s = local_seconds(timeline, chart->start_ns + (uint64_t)column * chart->step_s * NS_PER_S);
        struct tm fields = { 0 };

        gmtime_r(&local_s, &fields);
        if (timeline->coverage.lacks_wall_clock)
                snprintf(label, 32, "%llds", (long long)local_s);
        else if (tick_s >= DAY_S || (tick_s >= 60 && local_s % DAY_S < chart->step_s))
                strftime(label, 32, "%b %d", &fields);
        else if (tick_s >= 60)
                strftime(label, 32, "%H:%M", &fields);
        else
                strftime(label, 32, "%T", &fields);
        return local_s % tick_s < chart->step_s;
}

static void print_time_axis(const struct drawing *drawing)
{
        const struct chart *chart = drawing->chart;
        uint32_t width = drawing->cell_width, length = chart->n_columns * width, n_labelled = 0;
        uint32_t tick_s = round_step_s((7 + width) / width * chart->step_s, chart->step_s);
        char axis[LINE_BYTES], labels[LINE_BYTES], label[32];

        if (tick_s < 60)
                tick_s = round_step_s((9 + width) / width * chart->step_s, chart->step_s);
        memset(axis, '-', sizeof(axis));
        memset(labels, ' ', sizeof(labels));
        for (uint32_t column = 0; column < chart->n_columns; column++) {
                uint32_t at = column * width;

                if (has_gap_in(chart, column))
                        memset(axis + at, GAP_SIGN, width);
                if (!label_column(drawing, column, tick_s, label) || at < n_labelled ||
                    CHART_MARGIN + at + strlen(label) > drawing->terminal.n_columns)
                        continue;
                axis[at] = (char)(axis[at] == '-' ? '+' : axis[at]);
                n_labelled = at + (uint32_t)strlen(label);
                memcpy(labels + at, label, n_labelled - at);
        }
        printf("%*s +%.*s\n", (int)CHART_MARGIN - 2, "CPUs", (int)length, axis);
        printf("%*s%.*s\n", (int)CHART_MARGIN, "", (int)n_labelled, labels);
}

static char bar_at(const struct vital_row *row, uint32_t column)
{
        double value = row->values[column],
               base = row->kind == SYMPTOM_MEMORY_GROWTH && row->low < row->high ? row->low : 0;
        double share = (value - base) / (row->full - base);

        if (isnan(value) || value < row->full / 1000)
                return ' ';
        if (row->kind == SYMPTOM_OOM_KILL)
                return 'X';
        return bars[MIN((size_t)(share * (double)strlen(bars)), strlen(bars) - 1)];
}

/* From the second row of a kind on, it has a number. */
static char *tag_of(const struct vital_rows *rows, const struct vital_row *row, char text[static 32])
{
        size_t number = 1;

        for (const struct vital_row *other = rows->items; other < row; other++)
                number += other->kind == row->kind;
        snprintf(text, 32, "%s%.0zu", tags[row->kind], number > 1 ? number : 0);
        return text;
}
#define TAG_OF(rows, row) tag_of(rows, row, (char[32]){ 0 })

static void print_vitals(const struct drawing *drawing)
{
        const struct chart *chart = drawing->chart;
        char line[LINE_BYTES];

        ARRAY_FOREACH(row, &chart->vitals) {
                uint32_t length = 0;

                for (uint32_t at = 0; at < chart->n_columns * drawing->cell_width; at++)
                        if ((line[at] = bar_at(row, at / drawing->cell_width)) != ' ')
                                length = at + 1;
                printf("%*s |%.*s\n", (int)CHART_MARGIN - 2, TAG_OF(&chart->vitals, row), (int)length, line);
        }
}

static void print_vitals_legend(const struct drawing *drawing)
{
        const struct vital_rows *rows = &drawing->chart->vitals;
        struct paragraph paragraph = { drawing->terminal.n_columns, 2, 0 };
        bool has_host = drawing->overview->timeline.coverage.machines.count > 1;

        ARRAY_FOREACH(row, rows) {
                const char *who = SUBJECT_TEXT(&row->subject), *high = SYMPTOM_VALUE(row->kind, row->high);
                bool is_level = row->kind == SYMPTOM_MEMORY_GROWTH || row->kind == SYMPTOM_AVAILABLE_MEMORY;
                const char *key = PATH_FORMAT(
                        "%s: %s%s%s%s%s%s%s", TAG_OF(rows, row), *who ? who : symptom_kind_title(row->kind),
                        has_host ? " on " : "", has_host ? TEXT_ESCAPED(row->subject.host) : "",
                        *who && row->kind == SYMPTOM_THROTTLING ? " throttled" : "",
                        row->kind == SYMPTOM_OOM_KILL ? ""
                        : is_level                    ? PATH_FORMAT(" %s to ", SYMPTOM_VALUE(row->kind, row->low))
                                                      : " up to ",
                        row->kind == SYMPTOM_OOM_KILL ? "" : high, row < rows->items + rows->count - 1 ? ";" : "");

                paragraph_add(&paragraph, TEXT_SHORTENED(key, paragraph.n_columns - paragraph.indent));
        }
        if (rows->count > 0)
                putchar('\n');
}

/* Each spike's number is at its start. The larger ones are drawn last. */
static void print_marks(const struct drawing *drawing)
{
        const struct overview *overview = drawing->overview;
        uint32_t length = 0;
        char line[LINE_BYTES];

        memset(line, ' ', sizeof(line));
        for (size_t i = overview->spikes.count; i-- > 0;) {
                struct time_span span = overview->spikes.items[i].span;
                uint32_t first = column_of(drawing->chart, span.since_ns) * drawing->cell_width;
                uint32_t end = (column_of(drawing->chart, span.until_ns - 1) + 1) * drawing->cell_width;

                for (uint32_t at = first; at < end; at++)
                        line[at] = (char)(line[at] == ' ' ? '^' : line[at]);
                if (i < MIN(overview->n_shown, 9))
                        line[first] = (char)('1' + i);
                length = MAX(length, end);
        }
        if (length > 0)
                printf("%*s  %.*s\n", (int)CHART_MARGIN - 2, "spikes", (int)length, line);
}

/* Returns the columns that the line then has. */
static size_t print_key(const struct drawing *drawing, size_t used, char sign, const char *printable)
{
        size_t width = 4 + text_columns(printable);

        if (used > 0 && used + width > drawing->terminal.n_columns) {
                putchar('\n');
                used = 0;
        }
        printf("  ");
        print_line(drawing, (char[]){ sign, '\0' }, 1);
        printf(" %s", printable);
        return used + width;
}

static void print_legend(const struct drawing *drawing)
{
        const struct chart *chart = drawing->chart;
        bool has_gap = false, has_peak = false;
        size_t used = 0;

        for (size_t i = 0; i < chart->n_groups; i++)
                used = print_key(drawing, used, sign_of(chart, i),
                                 PATH_FORMAT("%s %.3f",
                                             TEXT_SHORTENED(chart->groups[i].name ?: "all others",
                                                            drawing->terminal.n_columns - 14),
                                             chart->groups[i].cpus));
        for (uint32_t column = 0; column < chart->n_columns; column++) {
                has_gap |= has_gap_in(chart, column);
                has_peak |= drawing->peaks[column] > 0;
        }
        if (has_peak)
                used = print_key(drawing, used, SPIKE_SIGN, "a short spike");
        if (has_gap)
                print_key(drawing, used, GAP_SIGN, "a gap in the recording");
        putchar('\n');
}

void chart_print(const struct overview *overview, const struct chart *chart, struct terminal terminal)
{
        struct drawing drawing = { overview, chart, terminal,
                                   .cell_width = MIN((terminal.n_columns - CHART_MARGIN) / chart->n_columns,
                                                     CELL_WIDTH_MAX) };

        if (chart->step_s > 1)
                find_peaks(&drawing);
        choose_rows(&drawing);
        print_rows(&drawing);
        print_time_axis(&drawing);
        print_vitals(&drawing);
        print_marks(&drawing);
        print_legend(&drawing);
        print_vitals_legend(&drawing);
}

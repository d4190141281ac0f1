/* Draws the strip: bars of the CPU use and of vital signs, and their axis. */
#include "top/top.h"

#include <math.h>
#include <perfrec/file.h>

#define BAR_ROWS 3U
#define SCALE_COLUMNS 8U
#define STRIP_MIN_WIDTH 30U
/* Vital signs need labels beside them. They get a line for each few that the screen has beyond these. */
#define LABEL_COLUMNS_MIN 34U
#define LABEL_COLUMNS_MAX 60U
#define VITALS_MIN_WIDTH 72U
#define VITALS_AFTER_LINES 12U
#define LINES_PER_VITAL 4U
#define VITAL_ROWS_MAX 8U
#define TRIFLE 0.02

struct bars {
        size_t margin;
        uint32_t count;
        struct time_span spans[LINE_COLUMNS_MAX];
};

/* How much of this row the bar fills, in eighths. */
static const char *bar_cell(double height, size_t row)
{
        static const char *const blocks[] = { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
        static const char *const plain[] = { " ", "_", "_", ".", ".", ":", ":", "#", "#" };

        if (height < 0)
                return row == 0 ? "/" : " ";

        long eighths = lround(fmin(fmax(height - (double)row, 0), 1) * 8);
        return (locale_has_utf8() ? blocks : plain)[eighths == 0 && row == 0 && height > 0 ? 1 : eighths];
}

static const char *axis_cell(const struct top *top, struct time_span span)
{
        bool shown = time_spans_meet(span, top->window);

        ARRAY_FOREACH(spike, &top->strip.spikes) {
                struct time_span marked = spike->span;

                if (spike->is_step)
                        marked.until_ns = marked.since_ns + 1;
                if (time_spans_meet(span, marked))
                        return shown ? "*" : "^";
        }

        uint64_t recorded_ns = strip_sum(&top->strip, span).recorded_us * NS_PER_US;
        /* The bar of a column that was recorded in part hides its gap. */
        return shown ? "=" : recorded_ns > 0 && recorded_ns + NS_PER_S <= span.until_ns - span.since_ns ? "/" : "-";
}

/* The time before the oldest file gets no room. */
static struct time_span drawn_span(const struct top *top)
{
        struct time_span span = top->strip.span;
        uint64_t first_ns = MIN(top->files.extent.since_ns, top->window.since_ns) / NS_PER_S * NS_PER_S;

        if (first_ns > span.since_ns && first_ns < span.until_ns)
                span.since_ns = first_ns;
        return span;
}

static void put_scale(struct lines *lines, const struct bars *bars, const char *label, const char *figure)
{
        size_t column = saturating_sub(bars->margin, strlen(figure) + 1);

        lines_put_cut(lines, label, saturating_sub(column, 1));
        lines_pad(lines, column);
        lines_put(lines, "%s ", figure);
}

static void add_cpu(const struct top *top, const struct bars *bars, struct lines *lines)
{
        double cpus[LINE_COLUMNS_MAX], most = 0.1;
        char cells[4 * LINE_COLUMNS_MAX], *end;

        for (size_t i = 0; i < bars->count; i++) {
                struct strip_second sum = strip_sum(&top->strip, bars->spans[i]);

                cpus[i] = sum.recorded_us > 0 ? (double)sum.cpu_us / (double)sum.recorded_us : -1;
                most = fmax(most, cpus[i]);
        }
        for (size_t row = BAR_ROWS; row-- > 0;) {
                if (bars->count > 0)
                        put_scale(lines, bars, "",
                                  row == BAR_ROWS - 1 ? PATH_FORMAT("%.*f", most < 1000 ? 2 : 0, most)
                                  : row > 0           ? "CPUs"
                                                      : "0");
                *(end = cells) = '\0';
                for (size_t i = 0; i < bars->count; i++)
                        end = stpcpy(end, bar_cell(cpus[i] / most * BAR_ROWS, row));
                lines_put(lines, "%s", cells);
                lines_end(lines, STYLE_BARS);
        }
}

static void add_vital(const struct top *top, const struct bars *bars, const struct vital_row *row,
                      uint32_t n_values, struct lines *lines)
{
        bool is_available = row->kind == SYMPTOM_AVAILABLE_MEMORY,
             has_host = top->strip.vitals.coverage.machines.count > 1;
        const char *subject = SUBJECT_TEXT(&row->subject);
        char cells[4 * LINE_COLUMNS_MAX] = "", *end = cells;

        put_scale(lines, bars,
                  PATH_FORMAT("%s%s%s%s%.64s", symptom_kind_title(row->kind), *subject ? " " : "", subject,
                              has_host ? " on " : "", has_host ? row->subject.host : ""),
                  SYMPTOM_VALUE(row->kind, is_available ? row->low : row->high));
        for (size_t i = 0; i < n_values; i++) {
                double height = row->values[i] / row->full;

                /* The lowest bar would make a trifle look like an eighth. */
                end = stpcpy(end, height >= TRIFLE ? bar_cell(height, 0) : " ");
        }
        lines_put(lines, "%s", cells);
        lines_end(lines, is_available || row->kind == SYMPTOM_MEMORY_GROWTH ? STYLE_SIZES : STYLE_TROUBLE);
}

static void add_vitals(struct top *top, const struct bars *bars, size_t n_rows, struct lines *lines)
{
        _cleanup_(signs_narrowed_done) struct timeline narrowed = { 0 };
        _cleanup_(vital_rows_done) struct vital_rows rows = { 0 };
        struct time_span spans[LINE_COLUMNS_MAX];
        uint32_t count = 0;

        for (; count < bars->count && bars->spans[count].since_ns < top->strip.vitals_until_ns; count++)
                spans[count] = (struct time_span){ bars->spans[count].since_ns,
                                                   MIN(bars->spans[count].until_ns, top->strip.vitals_until_ns) };
        lines->failed |= signs_narrow(&top->strip.vitals, &top_view(top)->scope.row, &narrowed) < 0 ||
                         vital_rows_build(&narrowed, (struct columns){ spans, count }, n_rows, &rows) < 0;
        ARRAY_FOREACH(row, &rows)
                add_vital(top, bars, row, count, lines);
}

static void add_axis(const struct top *top, const struct bars *bars, struct time_span drawn, struct lines *lines)
{
        static const char legend[] = "= shown  ^ spike  / not recorded";
        bool with_date = drawn.until_ns - drawn.since_ns >= NS_PER_DAY;
        const char *last = FORMAT_TIME(top, drawn.until_ns, with_date);
        char cells[LINE_COLUMNS_MAX + 1] = "", *end = cells;

        for (size_t i = 0; i < bars->count; i++)
                end = stpcpy(end, axis_cell(top, bars->spans[i]));
        lines_put(lines, "%-*s%s", (int)bars->margin, bars->margin > sizeof(legend) ? legend : "", cells);
        lines_end(lines, STYLE_PLAIN);

        if (bars->count > 0) {
                lines_put(lines, "%*s%s", (int)bars->margin, "", FORMAT_TIME(top, drawn.since_ns, with_date));
                if (bars->margin <= sizeof(legend) && bars->count >= sizeof(legend) + 2 * strlen(last) + 4) {
                        lines_pad(lines, bars->margin + (bars->count - strlen(legend)) / 2);
                        lines_put(lines, "%s", legend);
                }
                lines_pad(lines, saturating_sub(lines->width, strlen(last)));
                lines_put(lines, "%s", last);
        }
        lines_end(lines, STYLE_PLAIN);
}

void top_draw_strip(struct top *top, struct lines *lines)
{
        if (lines->height < STRIP_MIN_HEIGHT || lines->width < STRIP_MIN_WIDTH)
                return;

        bool has_vitals = top->strip.vitals.vitals.count > 0 && lines->width >= VITALS_MIN_WIDTH;
        struct bars bars = { .margin = has_vitals ? MIN(MAX(lines->width / 3, LABEL_COLUMNS_MIN), LABEL_COLUMNS_MAX)
                                                  : SCALE_COLUMNS };
        struct time_span drawn = drawn_span(top);

        bars.count = top->strip.seconds ? (uint32_t)(lines->width - bars.margin) : 0;
        for (size_t i = 0; i < bars.count; i++)
                bars.spans[i] = strip_column_span(drawn, i, bars.count);
        add_cpu(top, &bars, lines);
        if (has_vitals)
                add_vitals(top, &bars, MIN((lines->height - VITALS_AFTER_LINES) / LINES_PER_VITAL, VITAL_ROWS_MAX),
                           lines);
        add_axis(top, &bars, drawn, lines);
}

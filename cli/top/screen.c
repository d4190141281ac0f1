/* What a screen says, as lines for the terminal and for a pipe alike. */
#include "top/top.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/workload.h>

#define NO_UNIT "[no unit]"
#define NOTES_SHOWN 2U
#define MESSAGE_LINES 5U

static const char *const keys[] = {
        "Up Down PgUp PgDn Home End   select a row; also k and j",
        "Tab          the next unit; from callers to callees",
        "Enter        a unit's or process's functions; a function's callers and callees",
        "Esc          drop the filter, or else go back; also Backspace",
        "< >          one window earlier or later; also Left and Right",
        "[ ]          ten windows earlier or later",
        "+ -          a wider or narrower window, from 1s to 1h",
        "l            back to live",
        "n p          the next or previous spike",
        "/            show only the rows that have some text",
        "t            sort functions by total, or by self again",
        "s            save this time, of this unit or process, as a file for perf",
        "i            all notes on what the figures lack",
        "q            quit",
        "",
        "Figures are in CPUs: 1.00 is one CPU that is busy for all of the window.",
        "SELF is spent in the function itself, and TOTAL also in all that it calls.",
        "Under the bars, = is the window, ^ a spike, and * both. / was not recorded.",
        "THROTTLED is the share of the time in which a CPU quota held the unit back.",
        "PRESSURE is that in which a task waited for a CPU, memory or I/O; the worst.",
        "MEMORY is the most in the window, and GROWTH how far that is above its start.",
        "Beside the bars of a vital sign is the figure of the worst bar.",
};

char *top_format_time(const struct top *top, uint64_t time_ns, bool with_date, char text[static WHEN_TEXT_BYTES])
{
        uint64_t tenths = (time_ns + 50 * NS_PER_MS) / (100 * NS_PER_MS);

        if (!top->files.lacks_wall_clock)
                return when_format(tenths * 100 * NS_PER_MS, with_date ? WHEN_DATE : WHEN_CLOCK, tenths % 10 != 0,
                                   text);
        snprintf(text, WHEN_TEXT_BYTES, "%.3f", (double)time_ns / NS_PER_S);
        return text;
}

static void add_title(const struct top *top, struct lines *lines, bool interactive)
{
        uint64_t width_ns = top->window.until_ns - top->window.since_ns;

        if (top->live && !top->files.recording)
                lines_put(lines, "Nothing is being recorded  ");
        else if (top->live && top->files.paused)
                lines_put(lines, "The recording is paused  ");
        else if (top->live && interactive)
                lines_put(lines, "Live, every %s  ", FORMAT_DURATION(top_interval_ns(top)));
        else if (top->files.in_folders && interactive)
                lines_put(lines, "Past  ");
        lines_put(lines, "%s to %s (%s)", FORMAT_TIME(top, top->window.since_ns, lines->width >= 72),
                  FORMAT_TIME(top, top->window.until_ns, width_ns >= NS_PER_DAY),
                  FORMAT_DURATION(ALIGN_TO(width_ns, NS_PER_MS)));
        lines_end(lines, STYLE_TITLE);
}

static void add_subject(struct top *top, struct lines *lines)
{
        static const char *const titles[] = { [SCREEN_UNITS] = "Processes",
                                              [SCREEN_FUNCTIONS] = "Functions",
                                              [SCREEN_CALLS] = "Callers and callees" };
        const struct top_view *view = top_view(top);
        const struct row *scope = &view->scope.row;

        lines_put(lines, "%s", top->depth == 0 ? "Units and processes" : titles[view->screen]);
        if (scope->kind == ROW_PROCESS) {
                lines_put(lines, " in %" PRIu32 " ", scope->pid);
                lines_put_cut(lines, scope->name, lines->width / 3);
        } else if (scope->kind == ROW_UNIT) {
                lines_put(lines, " in ");
                lines_put_cut(lines, *scope->unit ? scope->unit : NO_UNIT, lines->width / 2);
        }
        if (top->recorded_ns > 0)
                lines_put(lines, ": %.2f CPUs", top_cpus(top, top->scope_ns));
        if (*view->filter)
                lines_put(lines, ", filter: %s", view->filter);
        if (top->signs.machines.count > 0 && top->signs.span.until_ns != top->window.until_ns) {
                const char *text =
                        PATH_FORMAT("  vital signs up to %s", FORMAT_TIME(top, top->signs.span.until_ns, false));

                lines_pad(lines, saturating_sub(lines->width, strlen(text)));
                lines_put(lines, "%s", text);
        }
        lines_end(lines, STYLE_TITLE);
}

static size_t binary_column(const struct lines *lines)
{
        return lines->width < 60 ? lines->width + 1
                                 : lines->width - MIN(MAX(lines->width / 5, strlen("[kernel.kallsyms]")), 30);
}

static void add_heading(struct top *top, struct lines *lines)
{
        enum top_screen screen = top_view(top)->screen;

        if (screen == SCREEN_UNITS) {
                lines_put(lines, " %7s %8s  ", "CPUS", "PID");
                top_put_columns(top, lines, "UNIT OR PROCESS", top_choose_columns(top, lines->width), NULL);
        } else {
                bool by_total = top->by_total || screen == SCREEN_CALLS;

                lines_put(lines, " %7s %7s  FUNCTION", by_total ? "SELF" : "*SELF", by_total ? "*TOTAL" : "TOTAL");
                lines_pad(lines, binary_column(lines));
                lines_put(lines, "BINARY");
        }
        lines_end(lines, STYLE_HEADING);
}

/* A little is not shown as nothing. */
static void put_cpus(const struct top *top, struct lines *lines, uint64_t cpu_ns)
{
        double cpus = top_cpus(top, cpu_ns);

        if (cpu_ns > 0 && cpus < 0.005)
                lines_put(lines, "%7s ", "<0.01");
        else
                lines_put(lines, "%7.2f ", cpus);
}

static const char *task_name(const struct top *top, const struct row *row, char text[static PATH_MAX])
{
        const struct subject cgroup = { .cgroup = row->name };

        if (row->kind == ROW_ALL || row->kind == ROW_UNIT)
                return row->kind == ROW_ALL ? "[all]" : *row->unit ? row->unit : NO_UNIT;
        if (row->kind == ROW_MORE)
                return path_format(text, "  [%" PRIu32 " more]", row->n_processes);

        /* The row above names the unit. */
        const char *name = row->kind == ROW_PROCESS ? row->name : *workload_from_cgroup(row->name).container ? SUBJECT_TEXT(&cgroup) : strrchr(row->name, '/') ?: row->name;
        return path_format(text, "  %.500s%s%.500s", name, top->several_hosts ? " on " : "",
                           top->several_hosts ? row->host : "");
}

static void put_task(const struct top *top, struct lines *lines, const struct row *row, unsigned columns)
{
        if (row->kind == ROW_CGROUP)
                lines_put(lines, "%7s ", "");
        else
                put_cpus(top, lines, row->total_ns);
        lines_put(lines, "%8s  ", row->kind == ROW_PROCESS ? PATH_FORMAT("%" PRIu32, row->pid) : "");
        top_put_columns(top, lines, task_name(top, row, (char[PATH_MAX]){ 0 }), columns, row);
}

static void put_function(const struct top *top, struct lines *lines, const struct row *row)
{
        put_cpus(top, lines, row->self_ns);
        put_cpus(top, lines, row->total_ns);
        lines_put(lines, " %s", row->kind == ROW_CALLER ? "  caller " : row->kind == ROW_CALLEE ? "  callee " : "");
        lines_put_function(lines, row->name, saturating_sub(binary_column(lines), lines->column + 1));
        lines_pad(lines, binary_column(lines));
        lines_put(lines, "%s", row->binary);
}

static const char *why_empty(struct top *top, char text[static PATH_MAX])
{
        const struct top_view *view = top_view(top);
        struct time_span extent = top->files.extent;

        if (*top->failure.text)
                return top->failure.text;
        if (extent.until_ns == 0)
                return "No file of a recording was found";
        if (top->recorded_ns == 0 && !time_spans_meet(top->window, extent))
                return path_format(text, "Nothing was recorded in this time; the files reach from %s to %s",
                                   FORMAT_TIME(top, extent.since_ns, true),
                                   FORMAT_TIME(top, extent.until_ns, true));
        if (top->recorded_ns == 0)
                return "Nothing was recorded in this time";
        if (top->scope_ns == 0)
                return "Nothing that is selected was sampled in this time";
        return view->screen == SCREEN_CALLS ? "The function was not sampled in this time" : "No row has this text";
}

static void add_rows(struct top *top, struct lines *lines, size_t room, bool interactive)
{
        size_t *first = &top_view(top)->first_shown, count = top->rows.count;
        size_t n_left_out = top->selected + 1 >= count ? top->n_functions_left_out : 0;
        bool tells_rest = room > 1 && (interactive ? n_left_out > 0 : count > room);
        unsigned columns = top_choose_columns(top, lines->width);

        room -= tells_rest;
        *first = MIN(MIN(*first, top->selected), saturating_sub(count, room));
        *first = MAX(*first, saturating_sub(top->selected + 1, room));
        top->n_rows_shown = room;

        if (count == 0)
                lines_add_wrapped(lines, why_empty(top, (char[PATH_MAX]){ 0 }), room, STYLE_NOTE);
        for (size_t i = *first; i < MIN(count, *first + room); i++) {
                bool selected = interactive && i == top->selected;

                lines_put(lines, selected ? ">" : " ");
                if (top_view(top)->screen == SCREEN_UNITS)
                        put_task(top, lines, &top->rows.items[i], columns);
                else
                        put_function(top, lines, &top->rows.items[i]);
                lines_end(lines, selected ? STYLE_SELECTED : STYLE_PLAIN);
        }
        if (tells_rest) {
                if (interactive)
                        lines_put(lines, "%zu more functions; / finds them", n_left_out);
                else
                        lines_put(lines, "%zu more rows; set LINES, or use --json", count - room);
                lines_end(lines, STYLE_PLAIN);
        }
}

static void add_footer(struct top *top, struct lines *lines, bool interactive)
{
        size_t n_notes = top->notes.count;

        for (size_t i = 0; i < MIN(n_notes, NOTES_SHOWN) && lines->height >= STRIP_MIN_HEIGHT / 2; i++) {
                if (i + 1 == NOTES_SHOWN && n_notes > NOTES_SHOWN)
                        lines_put(lines, "%zu more notes; %s shows them", n_notes - i,
                                  interactive ? "i" : "--json");
                else
                        lines_put(lines, "%s", top->notes.items[i]);
                lines_end(lines, STYLE_NOTE);
        }
        if (!interactive || lines->height < 3)
                return;

        lines_add_wrapped(lines, top->message.text, MIN(MESSAGE_LINES, lines->height / 4), STYLE_TITLE);
        if (top->typing)
                lines_put(lines, "Filter: %s_", top_view(top)->filter);
        else if (lines->width >= 80)
                lines_put(lines,
                          "Enter/Esc  <> time  +- span  l live  n/p spike  / filter  s save  ? keys  q quit");
        else
                lines_put(lines, "? keys  q quit");
        lines_end(lines, STYLE_HEADING);
}

static void add_overlay(const struct top *top, struct lines *lines)
{
        lines_put(lines, "%s; any key goes back", top->overlay == OVERLAY_KEYS ? "Keys" : "Notes");
        lines_end(lines, STYLE_HEADING);
        for (size_t i = 0; top->overlay == OVERLAY_KEYS && i < ELEMENTSOF(keys); i++)
                lines_add_wrapped(lines, *keys[i] ? keys[i] : " ", 2, STYLE_PLAIN);
        if (top->overlay == OVERLAY_NOTES)
                ARRAY_FOREACH(note, &top->notes)
                        lines_add_wrapped(lines, *note, lines->height, STYLE_PLAIN);
        if (top->overlay == OVERLAY_NOTES && top->notes.count == 0)
                lines_add_wrapped(lines, "There are none", 1, STYLE_PLAIN);
}

int top_draw(struct top *top, struct lines *lines, bool interactive)
{
        _cleanup_(lines_done) struct lines footer = { .width = lines->width, .height = lines->height };

        if (top->overlay != OVERLAY_NONE) {
                add_overlay(top, lines);
                return lines->failed ? -ENOMEM : 0;
        }

        add_footer(top, &footer, interactive);
        if (lines->height > 1)
                add_title(top, lines, interactive);
        top_draw_strip(top, lines);
        if (lines->height >= STRIP_MIN_HEIGHT * 3 / 4)
                top_draw_machine(top, lines);
        if (lines->height >= 6) {
                add_subject(top, lines);
                add_heading(top, lines);
        }

        size_t end = saturating_sub(lines->height, footer.all.count);
        add_rows(top, lines, MAX(saturating_sub(end, lines->all.count), 1), interactive);
        while (interactive && lines->all.count < end && !lines->failed)
                lines_end(lines, STYLE_PLAIN);
        ARRAY_FOREACH(line, &footer.all) {
                lines_put(lines, "%s", line->text);
                lines_end(lines, line->style);
        }
        return lines->failed || footer.failed ? -ENOMEM : 0;
}

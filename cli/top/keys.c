/* What each key does. */
#include "top/top.h"

#include <curses.h>
#include <perfrec/quantity.h>

#define ESCAPE 0x1b
#define DELETE 0x7f
#define CONTROL(letter) ((letter)&0x1f)
#define LEAP_WINDOWS 10U
/* A search of other time may place a spike a little differently. */
#define SAME_SPIKE_NS (1500 * NS_PER_MS)

static const uint32_t widths_s[] = { 1, 2, 5, 10, 30, 60, 300, 900, 3600 };

static void select_row(struct top *top, size_t index)
{
        if (top->rows.count == 0)
                return;

        /* The rows may borrow from the one that was selected. */
        if (row_keep(&top_view(top)->selected, &top->rows.items[MIN(index, top->rows.count - 1)]) < 0 ||
            top_make_table(top) < 0) {
                top_rows_done(&top->rows);
                error_no_memory(&top->message);
        }
}

static void select_next_section(struct top *top)
{
        const struct row *rows = top->rows.items;
        size_t index = top->selected + 1;

        while (index < top->rows.count && rows[index].kind != ROW_UNIT &&
               (rows[index].kind < ROW_FUNCTION || rows[index].kind == rows[index - 1].kind))
                index++;
        select_row(top, index < top->rows.count ? index : 0);
}

static void open_row(struct top *top)
{
        select_row(top, top->selected);
        if (top->rows.count == 0)
                return;

        const struct top_view *old = top_view(top);
        struct row scope = old->scope.row, row = old->selected.row;
        struct top_view view = { .screen = row.kind == ROW_MORE      ? SCREEN_UNITS
                                           : row.kind < ROW_FUNCTION ? SCREEN_FUNCTIONS
                                                                     : SCREEN_CALLS };

        if (old->screen == SCREEN_CALLS && row.kind == ROW_FUNCTION)
                return;
        if (row.kind == ROW_MORE || row.kind == ROW_CGROUP)
                row = (struct row){ .kind = ROW_UNIT, .unit = row.unit };
        row.kind = MIN(row.kind, ROW_FUNCTION);
        row = row_make(row);
        if (row_keep(&view.function, &row) < 0 ||
            row_keep(&view.scope, row.kind == ROW_FUNCTION ? &scope : &row) < 0) {
                top_view_done(&view);
                error_no_memory(&top->message);
                return;
        }

        /* A long walk among callers and callees forgets its middle. */
        if (top->depth + 1 == TOP_VIEWS_MAX) {
                struct top_view *middle = &top->views[TOP_VIEWS_MAX / 2];

                top_view_done(middle);
                memmove(middle, middle + 1, (size_t)(top_view(top) - middle) * sizeof(*middle));
                top->depth--;
        }
        top->views[++top->depth] = view;
}

static void go_back(struct top *top)
{
        struct top_view *view = top_view(top);

        if (*view->filter) {
                *view->filter = '\0';
        } else if (top->depth > 0) {
                top_view_done(view);
                top->depth--;
        }
}

static void show(struct top *top, uint64_t since_ns, uint64_t width_ns)
{
        top->window = (struct time_span){ since_ns, since_ns + width_ns };
        top->live = top->at_spike = false;
}

static void go_to_end(struct top *top, uint64_t width_ns)
{
        top->at_spike = false;
        if (top->files.in_folders)
                top_go_live(top, width_ns);
        else
                show(top, saturating_sub(top->files.extent.until_ns, width_ns), width_ns);
}

static uint64_t whole_second(uint64_t time_ns)
{
        return time_ns - time_ns % NS_PER_S;
}

static void move_window(struct top *top, bool backward, uint64_t n_windows)
{
        struct time_span window = top->window;
        uint64_t width_ns = ALIGN_TO(window.until_ns - window.since_ns, NS_PER_S);
        uint64_t by_ns = MIN(width_ns, NS_PER_DAY) * n_windows;
        uint64_t since_ns =
                whole_second(backward ? saturating_sub(window.since_ns, by_ns) : window.since_ns + by_ns);

        /* The files may have changed while the window stood still. */
        if (top_files_search(&top->files, top->files.searched, &top->message) < 0)
                return;

        struct time_span extent = top->files.extent;
        uint64_t last_ns = ALIGN_TO(saturating_sub(extent.until_ns, width_ns), NS_PER_S);
        if (backward && (window.since_ns <= extent.since_ns || extent.until_ns == 0))
                error_set(&top->message, 0, "Nothing earlier is stored");
        else if (!backward && (top->live || (!top->files.in_folders && window.until_ns >= extent.until_ns)))
                error_set(&top->message, 0, "Nothing later is stored");
        else if (!backward && top->files.in_folders && since_ns + 2 * NS_PER_S >= last_ns)
                go_to_end(top, width_ns);
        else
                show(top, MAX(MIN(since_ns, last_ns), whole_second(extent.since_ns)), width_ns);
}

static void resize_window(struct top *top, bool wider)
{
        uint64_t old_ns = top->window.until_ns - top->window.since_ns, width_ns = 0;

        for (size_t i = 0; i < ELEMENTSOF(widths_s); i++)
                if (wider ? width_ns == 0 && widths_s[i] * NS_PER_S > old_ns : widths_s[i] * NS_PER_S < old_ns)
                        width_ns = widths_s[i] * NS_PER_S;
        if (width_ns == 0) {
                error_set(&top->message, 0,
                          wider ? "For more than an hour, give --last or --since" : "This is the narrowest window");
                return;
        }

        uint64_t middle_ns = top->window.since_ns + old_ns / 2;
        if (top->live)
                top_go_live(top, width_ns);
        else
                show(top, whole_second(saturating_sub(middle_ns, width_ns / 2)), width_ns);
}

static void go_to_spike(struct top *top, bool backward)
{
        struct time_span window = top->window;
        struct spike_search search = { .scope = &top_view(top)->scope.row,
                                       .time_ns = backward ? window.until_ns : window.since_ns,
                                       .backward = backward,
                                       .first = strip_span_for(top->strip.span, window, &top->files, top->live) };

        if (top->at_spike)
                search.time_ns =
                        backward ? saturating_sub(window.since_ns, SAME_SPIKE_NS) : window.since_ns + SAME_SPIKE_NS;
        if (spike_search_run(search, &top->files, &window, &top->message) < 0)
                return;
        show(top, window.since_ns, window.until_ns - window.since_ns);
        top->at_spike = true;
}

static bool is_enter(int key)
{
        return key == '\n' || key == '\r' || key == KEY_ENTER;
}

static bool is_backspace(int key)
{
        return key == KEY_BACKSPACE || key == DELETE || key == CONTROL('H');
}

/* Returns false for a key that ends the typing, and keeps its meaning. */
static bool type(struct top *top, int key)
{
        struct top_view *view = top_view(top);
        size_t length = strlen(view->filter);

        top->typing = key < KEY_MIN || is_backspace(key);
        if (is_enter(key)) {
                top->typing = false;
                return true;
        }
        if (key == ESCAPE || key == CONTROL('U')) {
                top->typing = key != ESCAPE;
                length = 0;
        } else if (is_backspace(key)) {
                while (length > 0 && (view->filter[--length] & 0xc0) == 0x80)
                        continue;
        } else if (!top->typing) {
                return false;
        } else if (key >= ' ' && length + 1 < sizeof(view->filter)) {
                view->filter[length++] = (char)key;
        }
        view->filter[length] = '\0';
        strings_done(&view->selected.texts);
        view->selected.row.key = 0;
        return true;
}

static void take_row_key(struct top *top, int key)
{
        size_t page = MAX(top->n_rows_shown, 1);

        if (key == KEY_UP || key == 'k' || key == KEY_PPAGE)
                select_row(top, saturating_sub(top->selected, key == KEY_PPAGE ? page : 1));
        else if (key == KEY_DOWN || key == 'j' || key == KEY_NPAGE)
                select_row(top, top->selected + (key == KEY_NPAGE ? page : 1));
        else if (key == KEY_HOME || key == KEY_END)
                select_row(top, key == KEY_HOME ? 0 : SIZE_MAX);
        else if (key == '\t')
                select_next_section(top);
        else if (is_enter(key))
                open_row(top);
        else if (key == ESCAPE || is_backspace(key))
                go_back(top);
}

static bool is_one_of(int key, const char *characters)
{
        return key > 0 && key < DELETE && strchr(characters, key);
}

static bool moves_in_time(int key)
{
        return key == KEY_LEFT || key == KEY_RIGHT || is_one_of(key, "<>,.[]");
}

bool top_key_needs_reading(const struct top *top, int key)
{
        if (top->typing)
                return key >= KEY_MIN;
        return !moves_in_time(key) && !is_one_of(key, "+=-lq");
}

bool top_key_may_be_slow(const struct top *top, int key)
{
        if (top->typing || top->overlay != OVERLAY_NONE)
                return false;
        return is_one_of(key, "npNs") ||
               (top_is_wide(top) && (moves_in_time(key) || is_enter(key) || is_one_of(key, "+=-l")));
}

bool top_take_key(struct top *top, int key)
{
        top->message.text[0] = '\0';
        if (top->overlay != OVERLAY_NONE) {
                top->overlay = OVERLAY_NONE;
                return key != 'q';
        }
        if (top->typing && type(top, key))
                return true;

        if (moves_in_time(key))
                move_window(top, key == KEY_LEFT || is_one_of(key, "<,["), is_one_of(key, "[]") ? LEAP_WINDOWS : 1);
        else if (key == '+' || key == '=' || key == '-')
                resize_window(top, key != '-');
        else if (key == 'l')
                go_to_end(top, top->live_width_ns);
        else if (key == 'n' || key == 'p' || key == 'N')
                go_to_spike(top, key != 'n');
        else if (key == 's')
                (void)top_save(top, &top->message);
        else if (key == 't')
                top->by_total = !top->by_total;
        else if (key == '/')
                top->typing = true;
        else if (key == '?' || key == 'h' || key == 'i')
                top->overlay = key == 'i' ? OVERLAY_NOTES : OVERLAY_KEYS;
        else
                take_row_key(top, key);
        return key != 'q';
}

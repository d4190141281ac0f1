/* The state of perfrec top, and its parts. */
#pragma once

#include "top/lines.h"
#include "top/signs.h"
#include "top/strip.h"

#define TOP_WIDTH_DEFAULT_NS (10 * NS_PER_S)
#define TOP_VIEWS_MAX 64U
#define TOP_FILTER_BYTES 128
#define STRIP_MIN_HEIGHT 16U

enum top_screen {
        SCREEN_UNITS,
        SCREEN_FUNCTIONS,
        SCREEN_CALLS,
};

/* One screen on the way from the units to a function. */
struct top_view {
        enum top_screen screen;
        struct kept_row scope, function;
        struct kept_row selected; /* without texts until the user moves; the first row is selected then */
        char filter[TOP_FILTER_BYTES];
        size_t first_shown;
};

/* A part of the window. A live window drops old slices and reads new ones, so no sample is read twice. */
struct slice {
        struct time_span span;
        /* One of these is empty. */
        struct timeline timeline;
        struct profile profile;
        struct top_rows rows;
        uint64_t rows_key; /* of the view that they are for; 0 if there are none */
};

/* What the refreshes cost, in CPU time. */
struct top_costs {
        uint64_t following_ns,
                followed_ns; /* for the timelines since the last refresh, and the time that they hold */
        uint64_t last_ns;    /* for the rest of that refresh */
        uint64_t pause_ns;   /* the least time between two refreshes */
};

struct top {
        struct top_files files;
        struct top_view views[TOP_VIEWS_MAX];
        size_t depth; /* of the view that is shown */
        bool by_total;
        bool for_json; /* all processes get a row, and no strip is drawn */

        struct time_span window;
        bool live, at_spike;
        bool unplaced; /* it has become live, and the end of the files is yet to be found */
        uint64_t live_width_ns;

        /* What has been read. */
        ARRAY(struct slice) slices;
        uint64_t profile_key; /* of the scope of their profiles; 0 if they have timelines */
        struct replay_bookmark bookmark;
        struct strip strip;
        bool was_recording;
        bool incomplete;       /* the window reaches into time that is yet to be recorded */
        uint64_t extra_lag_ns; /* behind a daemon that has been late */
        struct top_costs costs;
        struct error failure; /* why the window could not be read */

        /* What is shown. The rows borrow from the slices, the strip and the view. */
        struct top_rows rows;
        struct top_signs signs;
        size_t selected, n_functions_left_out;
        uint64_t recorded_ns, scope_ns, lost_samples;
        size_t n_problems;
        bool several_hosts;
        struct strings notes;

        enum {
                OVERLAY_NONE,
                OVERLAY_KEYS,
                OVERLAY_NOTES,
        } overlay;
        bool typing;          /* the filter */
        struct error message; /* the answer to the last key */
        size_t n_rows_shown;
};

static inline struct top_view *top_view(struct top *top)
{
        return &top->views[top->depth];
}

/* Whether reading the window may take long enough to be noticed. */
static inline bool top_is_wide(const struct top *top)
{
        return top->window.until_ns - top->window.since_ns >= NS_PER_MINUTE;
}

static inline void top_view_done(struct top_view *view)
{
        strings_done(&view->scope.texts);
        strings_done(&view->function.texts);
        strings_done(&view->selected.texts);
}

/* window.c */

/* Places the first window. One that is open at its end follows the recording only if that is allowed. */
int top_start(struct top *top, bool may_follow, struct error *error);
/* Makes the window live, with this width. */
void top_go_live(struct top *top, uint64_t width_ns);
/* Reads what the window and the view lack, and makes the table. If asked, it first moves a live window on. */
int top_read(struct top *top, bool advance, struct error *error);
/* Returns 1 if the strip or its vital signs were read anew, and the table with them. */
int top_read_strip(struct top *top, struct error *error);
/* How often a live window moves, and how long until the next refresh, which may be TIME_NEVER. */
uint64_t top_interval_ns(const struct top *top);
uint64_t top_wait_ns(const struct top *top);
void top_done(struct top *top);

/* table.c: from the slices to the rows and the notes that are shown. */
int top_make_table(struct top *top);
/* 0 if nothing was recorded. */
double top_cpus(const struct top *top, uint64_t cpu_ns);

/* keys.c: takes a character or one of ncurses' keys. Returns false to quit. */
bool top_take_key(struct top *top, int key);
/* Whether the key acts on the table, or on the strip, as it is after the keys before. */
bool top_key_needs_reading(const struct top *top, int key);
bool top_key_may_be_slow(const struct top *top, int key);

/* save.c: the answer names the files, or the failure. */
int top_save(struct top *top, struct error *answer);

/* terminal.c: a descriptor of the keyboard, or a negative errno if the output cannot show a screen. */
int top_open_keyboard(void);
/* Returns once the user has quit, a signal has set the files' flag to cancel, or the terminal has gone. */
int top_run_terminal(struct top *top, int keyboard_fd, struct error *error);

/* screen.c: fills the lines, and scrolls to the selected row. */
int top_draw(struct top *top, struct lines *lines, bool interactive);

char *top_format_time(const struct top *top, uint64_t time_ns, bool with_date, char text[static WHEN_TEXT_BYTES]);
#define FORMAT_TIME(top, time_ns, with_date) top_format_time(top, time_ns, with_date, (char[WHEN_TEXT_BYTES]){ 0 })

/* bars.c: the strip, if there is room for it. */
void top_draw_strip(struct top *top, struct lines *lines);

/* signs-text.c */
void top_draw_machine(const struct top *top, struct lines *lines);
/* A mask of the columns of vital signs that the table needs and has room for. */
unsigned top_choose_columns(const struct top *top, size_t width);
/* Ends a line with the name, which is cut where a figure needs the room, and these columns. Without a row, they
 * have their headings. */
void top_put_columns(const struct top *top, struct lines *lines, const char *name, unsigned columns,
                     const struct row *row);

/* json.c */
void top_print_json(struct top *top);

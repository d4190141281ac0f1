/* Lines of text that fit a terminal, whatever the names in them and the locale. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/buffer.h>

#define LINE_COLUMNS_MAX 500U

enum line_style {
        STYLE_PLAIN,
        STYLE_TITLE,
        STYLE_BARS,
        STYLE_SIZES,
        STYLE_TROUBLE,
        STYLE_HEADING,
        STYLE_SELECTED,
        STYLE_NOTE,
        STYLE_COUNT,
};

struct line {
        char *text;
        enum line_style style;
};

/* All zeroes but for the first two fields is empty. */
struct lines {
        size_t width, height; /* what goes beyond is dropped */
        ARRAY(struct line) all;
        bool failed; /* for want of memory */

        struct buffer text; /* of the line in hand */
        size_t column;
};

bool locale_has_utf8(void);

/* These add to the line in hand, and take untrusted text. */
void lines_put(struct lines *lines, const char *format, ...) _printf_(2, 3);
/* A text that loses its end, or a function's name that keeps its method, if it has more than so many columns. */
void lines_put_cut(struct lines *lines, const char *text, size_t n_columns);
void lines_put_function(struct lines *lines, const char *name, size_t n_columns);
/* Adds spaces up to this column. */
void lines_pad(struct lines *lines, size_t column);
void lines_end(struct lines *lines, enum line_style style);

/* Adds whole lines, at most so many. */
void lines_add_wrapped(struct lines *lines, const char *text, size_t n_lines, enum line_style style);
void lines_done(struct lines *lines);

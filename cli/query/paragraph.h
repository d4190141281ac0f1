/* Text that flows into the lines of standard output. */
#pragma once

#include <perfrec/macro.h>

struct paragraph {
        size_t n_columns; /* SIZE_MAX for one line */
        size_t indent, used;
};

/* Of standard output; SIZE_MAX if that is no terminal. */
size_t terminal_columns(void);

/* A line breaks only between two phrases. They are escaped already. */
void paragraph_add(struct paragraph *paragraph, const char *phrase);
/* Escapes the text, and prints it as a paragraph of words. */
void paragraph_print(size_t n_columns, size_t indent, const char *text);

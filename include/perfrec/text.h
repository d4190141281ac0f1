/* Handling of text that people typed or that untrusted users chose. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/macro.h>

/* Copies the text with control characters and invalid UTF-8 as \xNN, cut to fit. Returns the target. */
char *text_escape(const char *text, char *target, size_t target_bytes);
#define TEXT_ESCAPED(text) text_escape(text, (char[1024]){ 0 }, 1024)
/* The same for a text of any length, in new memory. NULL without it. */
char *text_escape_whole(const char *text);

/* Escapes likewise, and also a backslash that could pass for an escape, so that different texts stay different.
 * Adds no NUL. */
void text_append_distinct(struct buffer *target, const char *text);

/* Copies as much as fits, always with a NUL, and zeroes the rest. */
void text_copy(char *target, size_t target_bytes, const char *text);

/* Frees the target and puts a copy of the text in its place. Without memory it stays as it was. */
int text_replace(char **target, const char *text);

/* Cuts white space off both ends, in place. */
char *text_strip(char *text);

/* Finds, among the candidates offered one by one, the one nearest to a misspelled word. One that is not close
 * enough to have been meant is passed over. */
struct suggestion {
        const char *word;
        char best[128]; /* empty if none was close */
        size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);

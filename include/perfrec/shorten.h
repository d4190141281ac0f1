/* Short forms of names: those that fit a terminal, and those that people type. */
#pragma once

#include <perfrec/macro.h>

#define SHORT_NAME_BYTES 2048

/* Escapes a function's name, and makes it no wider than so many columns. What goes first is the arguments of
 * templates, then the namespace from its start, and last the end of the method. Returns the target. */
char *name_shorten(const char *name, size_t n_columns, char target[static SHORT_NAME_BYTES]);
#define NAME_SHORTENED(name, n_columns) name_shorten(name, n_columns, (char[SHORT_NAME_BYTES]){ 0 })

/* The same for a path or a group's name, which loses its middle. */
char *text_shorten(const char *text, size_t n_columns, char target[static SHORT_NAME_BYTES]);
#define TEXT_SHORTENED(text, n_columns) text_shorten(text, n_columns, (char[SHORT_NAME_BYTES]){ 0 })

/* Whether the word is the function's name without some outer scopes, or without the arguments of its templates, as
 * gdb takes it. With :: before it, the word has all scopes. What name_shorten() made counts too, unless its end was
 * cut. */
bool name_is_short_for(const char *word, const char *name);

/* The width of a text that is escaped already. It may be too high in a locale without UTF-8. */
size_t text_columns(const char *printable);

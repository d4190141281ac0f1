/* The syntax within a line of configuration: blanks, letter case, quotes and comments. */
#pragma once

#include <perfrec/error.h>

/* In place: drops a byte order mark at the start, and makes no-break spaces plain ones. */
void ini_text_clean(char *line);
/* In place: lower case, and - for _. */
void ini_text_fold(char *word);
/* In place: takes off blanks, a trailing comment, and the quotes round the value or round what follows its =. */
int ini_text_value(char *text, char **ret, struct error *error);

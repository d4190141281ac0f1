/* What editors, keyboards and web pages do to a line of configuration, undone. */
#pragma once

#include <perfrec/error.h>

/* In place: unusual spaces become plain ones, and invisible marks, such as a BOM, go. */
void ini_text_clean(char *line);
/* In place: lower case, and - for _. */
void ini_text_fold(char *word);
/* In place: takes off blanks, a trailing comment, and the quotes round the value or round what follows its =. */
int ini_text_value(char *text, char **ret, struct error *error);

/* What dump and capture share, which both hand a cut to a person. */
#pragma once

#include "cli.h"

#include <perfrec/cut.h>

/* For a group whose context is the struct cut. */
extern const struct flag cut_flags[];

/* Says that perf will not read the file from a pipe, if the target is one. Call it first, since perf hangs up. */
void cut_note_pipe(const char *target);

/* What an answer lacks, in one line each. */
#pragma once

#include "query/query.h"

#include <perfrec/profile.h>

/* As many as a terminal gets unasked. */
#define NOTES_SHOWN 20U

/* What the files lack of the query's window, and their own notes, such as of a lowered rate. */
int notes_add_coverage(struct strings *notes, const struct query *query, const struct coverage *coverage);
/* Each binary whose names are missing, the most sampled first. There may be many, so these go last. */
int notes_add_names(struct strings *notes, const struct profile *profile);
/* Both, for a file that was just written. */
int notes_add_file(struct strings *notes, const struct query *query, int fd, struct symbolizer *symbolizer,
                   const atomic_bool *cancel);
/* Only the gaps of such a file, for which its samples need not be read. */
int notes_add_file_gaps(struct strings *notes, int fd);

void notes_log(const struct strings *notes);

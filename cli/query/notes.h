/* What an answer lacks, in one line each. */
#pragma once

#include "query/query.h"

#include <perfrec/profile.h>

/* As many binaries without names as a terminal is told of. */
#define NOTES_BINARIES_SHOWN 20U

/* Where the query's window reaches beyond the time that was recorded. */
int notes_add_edges(struct strings *notes, const struct query *query, struct time_span recorded);
/* Gaps, the files' own notes, and so many of the binaries whose names are missing. */
int notes_add_profile(struct strings *notes, const struct profile *profile, uint64_t max_binaries);
/* The same for a file that was just written, read as a report would read it. */
int notes_add_file(struct strings *notes, int fd, const struct symbolizer_options *symbols, uint64_t max_binaries);

void notes_log(const struct strings *notes);

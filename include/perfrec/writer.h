/* Writes perf.data files, one after another, that are valid after every single write. See docs/format.md. */
#pragma once

#include <perfrec/description.h>

/* The most that one compressed record holds. */
#define WRITER_FRAME_MAX_BYTES (256U * 1024U)

struct writer;

/* NULL without memory. The compressor and the buffers last from one file to the next. */
struct writer *writer_new(void);
void writer_free(struct writer *writer);
DEFINE_CLEANUP(struct writer *, writer_free)

/* Starts a file in an empty, seekable descriptor, which stays the caller's. The file is valid once this has
 * succeeded. The clock pair is its first instant. A file that was not ended is left as it is. */
int writer_begin(struct writer *writer, int fd, struct description *description, struct clock_pair start,
                 struct error *error);

/* Adds whole records, none older than those of earlier commits. On failure the file holds none of them and
 * stays valid, but takes nothing more, not even its end. */
int writer_commit(struct writer *writer, const void *records, size_t n_bytes);

/* Adds the summary of the records, the end fact and every feature section. On failure the file stays valid, as an
 * open one. */
int writer_end(struct writer *writer, const struct file_summary *summary, struct error *error);

/* The length of the file so far. */
uint64_t writer_file_bytes(const struct writer *writer);

/* Ends a file that some writer left open, with these last facts and exactly these sections. On failure the file
 * is still a valid open one. -EBADMSG if it was not. */
int writer_end_abandoned(int fd, const struct strings *facts, const struct feature_set *features);

/* Returns 0 if the file is whole and ended, or has no checksums that could tell, and 1 if it is torn or open.
 * -ENODATA if not even its start has reached the disk. One that seems sound counts as torn only in its last commit.
 */
int writer_find_tear(int fd, bool seems_sound);
/* Cuts a torn file back to its last whole commit, which as a rule leaves it open, and then returns 1. */
int writer_repair(int fd, bool seems_sound);

/* Finds the files that a selection needs, and reads what their heads say. */
#pragma once

#include <perfrec/reader.h>
#include <perfrec/selection.h>
#include <perfrec/summary.h>
#include <sys/stat.h>

#define DEFAULT_RECORDING "default"

static inline uint64_t file_identity_of(const struct stat *status)
{
        return hash_bytes(status->st_dev, &status->st_ino, sizeof(status->st_ino));
}

struct time_span {
        uint64_t since_ns, until_ns;
};

/* A file or, if the wall clock stepped within it, the part between two steps. */
struct input {
        char *path;
        int fd;                  /* held for the first files, so that retention cannot take them away; else -1 */
        uint64_t identity;       /* of the inode */
        struct strings facts;    /* empty for perf's files */
        char *host;              /* untrusted; empty if unknown */
        uint64_t boot;           /* equal for files whose times and pids can be compared */
        struct clock_pair clock; /* wall_ns is 0 if unknown */
        uint64_t start_ns,
                end_ns;        /* the time covered; 0 and TIME_NEVER if unknown, as the end of an open file is */
        uint64_t flushed_ns;   /* an open file is complete up to here, however old its last record; or 0 */
        struct time_span part; /* a side that reaches the file's own is 0 */
        struct summary_place summary;
        bool ours;
        struct replay_bookmark *bookmark; /* borrowed, and NULL as a rule; see replay.h */
};

/* All zeroes is an empty list. It is kept in order: boot by boot, and by start within each. */
struct inputs {
        struct input *items;
        size_t count, capacity;
        struct strings problems; /* a message for each file in a folder that could not be read */
        /* What the files that were seen cover, selected or not; 0 if unknown. */
        uint64_t oldest_wall_ns, newest_wall_ns;
        /* Of the files that the selection ruled out: some of the hosts, labels and recordings that they have
         * instead. */
        struct strings other_hosts, other_labels, other_recordings;
        bool has_wanted_host, has_wanted_labels; /* some file has the host and the recording; and the labels too */
        bool has_unseen_dates;                   /* of a bucket, which therefore may cover more than that */
};

/* Adds a file, or all in and below a folder, unless the selection rules them out. Of a recording's folder it opens
 * only the files around the window, and of a bucket one recording of the selected hosts. Links inside a folder lead
 * only to files. */
int inputs_add(struct inputs *inputs, const char *path, const struct selection *selection, struct error *error);
/* The same for a regular file that is open. The descriptor is duplicated, and the name is for messages. */
int inputs_add_fd(struct inputs *inputs, int fd, const char *name, const struct selection *selection,
                  struct error *error);
void inputs_done(struct inputs *inputs);

/* How many inputs from this index on belong to one boot. */
size_t inputs_count_boot(const struct inputs *inputs, size_t first);

/* The selection's window on this input's sample clock. An open side is 0 or TIME_NEVER. */
struct time_span input_window(const struct input *input, const struct selection *selection);
/* The part of that window that the input covers, which may be empty. */
struct time_span input_overlap(const struct input *input, const struct selection *selection);
/* Returns a new descriptor, also if the file has been closed and renamed since. -ENOENT if it was deleted. */
int input_open(const struct input *input);
/* Whether a writer has the file open. Only then is the status filled in. */
bool input_is_being_written(const struct input *input, struct stat *ret_status);

/* All that describes the data: the header, attrs, ids and features, or the records that stand for them in a pipe.
 */
#pragma once

#include "splitter.h"

#include <perfrec/reader.h>

/* Fills in the file, and points the splitter, which has only its descriptor, at the data. The first damage that
 * leaves the data readable is described in feature_damage, and is no failure. */
int head_read(struct splitter *splitter, struct reader_file *file, struct error *feature_damage,
              struct error *error);

/* The rest is shared by the two formats. */

#define PIPE_HEADER_BYTES 16U

struct section {
        uint64_t offset, size;
};

struct disk_header {
        uint64_t magic, size, attr_size;
        struct section attrs, data, event_types;
        uint32_t features[8]; /* absent from the oldest files */
};

struct head {
        struct splitter *splitter;
        struct reader_file *file;
        struct error *feature_damage, *error;
        size_t n_ids;
        uint64_t attrs_end; /* 0 in pipe format */

        /* Most sections are small and follow each other, so one read serves many. */
        struct section ahead;
        uint8_t ahead_bytes[4096];
};

int head_read_file(struct head *head, const struct disk_header *header);
/* Once the listed events have their names and groups. */
int head_read_unlisted_events(struct head *head);
int head_read_pipe(struct head *head);

/* Without a name, it gets that of its attr. */
int head_add_event(struct head *head, const void *attr_bytes, size_t n_bytes, const char *name);
/* Counts ids against the limit, before they are read. */
int head_count_ids(struct head *head, uint64_t n_bytes);
/* Gives them to the event added last. */
int head_add_ids(struct head *head, const uint8_t *ids, size_t n_bytes);
/* Notes damage that leaves the data readable. Any other failure stays one. */
int head_tolerate(struct head *head, int r, const struct error *cause);

/* Where things go in a file, and the order of writes that keeps it valid: the moving table of docs/format.md. */
#pragma once

#include <perfrec/features.h>
#include <perfrec/own-record.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define FILE_MAGIC UINT64_C(0x32454c4946524550)
#define PAD_BYTES OWN_RECORD_MIN_BYTES

struct extent {
        uint64_t offset, n_bytes;
};

struct file_header {
        uint64_t magic, header_bytes, attr_entry_bytes;
        struct extent attrs, data, event_types;
        uint64_t features[4];
};

/* Ends the checksum of a commit, which has taken the bytes before its pad and those after it. */
static inline uint64_t commit_checksum(XXH64_state_t *state, const struct own_pad *pad)
{
        XXH64_update(state, pad, offsetof(struct own_pad, checksum));
        return XXH64_digest(state);
}

/* The feature sections of a file, by bit. NULL for those that it lacks. */
struct layout_sections {
        const struct buffer *of[FEATURE_COUNT];
};

/* The descriptor is borrowed. All zeroes is ready for layout_create() or layout_resume(). */
struct layout {
        int fd;
        uint64_t data_offset, data_end; /* as readers see them */
        uint64_t file_bytes;            /* without the commit under way */
        uint64_t staged_offset;         /* where the staged bytes will go */
        struct buffer staged;           /* records of the commit under way, which callers may append to */
        struct buffer table;            /* that of the open file */
        uint32_t table_bits;
        XXH64_state_t checksum; /* of what the commit under way has written */
};

/* Takes the sections of these bits that the set has. */
void layout_sections_add(struct layout_sections *sections, const struct feature_set *set, uint32_t bits);

/* Writes the start of a file, with these first records. */
int layout_create(struct layout *layout, int fd, const struct file_events *events,
                  const struct layout_sections *sections, const struct buffer *records);
/* Takes up an open file, which can then only be closed. -EBADMSG if its data does not end in a pad. */
int layout_resume(struct layout *layout, int fd);

/* Adds records to the commit under way. Readers see nothing of them yet. */
int layout_append(struct layout *layout, const void *records, size_t n_bytes);
/* Writes the staged bytes out if there are many. */
int layout_spill(struct layout *layout);

/* Both show the staged records to readers. */
int layout_commit(struct layout *layout);
int layout_close(struct layout *layout, const struct layout_sections *sections);
/* Takes back what a failed commit or close has written, as far as the disk allows. The file is valid either way. */
int layout_roll_back(struct layout *layout);

void layout_done(struct layout *layout);

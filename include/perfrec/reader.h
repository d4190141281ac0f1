/* Streams the records of any perf.data file: ours or perf's, closed or open, of either byte order. */
#pragma once

#include <perfrec/features.h>
#include <perfrec/record.h>

/* A file past these limits is refused with -EFBIG. */
#define READER_MAX_EVENTS 16384U
#define READER_MAX_IDS (4U << 20)
#define READER_MAX_FEATURE_BYTES (256U << 20) /* of all sections together */
/* The memory in which records wait for their turn. Past it the oldest goes out early, perhaps out of order. */
#define READER_MAX_WAITING_BYTES (256U << 20)

#define READER_NO_EVENT UINT32_MAX

enum reader_order {
        READER_FILE_ORDER,
        /* As far as the file's rounds allow, and stable. A record without a time stays behind the one before it,
         * while time 0 goes first. FINISHED_ROUND is left out. */
        READER_TIME_ORDER,
};

/* What opening found. It does not change afterwards. */
struct reader_file {
        struct file_events events;   /* one or more, each with a name; attrs are cut or zero-filled to ATTR_BYTES */
        struct feature_set features; /* in our byte order; without the unknown and the unreadable */
        uint64_t data_offset;
        uint64_t data_bytes; /* as the header said at opening; 0 in pipe format and if unfinished */
        uint64_t file_bytes; /* 0 unless it is a regular file */
        bool swapped;        /* written in the other byte order */
        bool pipe_format;
        bool unfinished; /* the writer never stored the size, so the data is taken to run to the end of the file */
};

/* One record in our byte order, aligned to 8, long enough for its type, with a NUL in each of its strings.
 * A build-id in MMAP2 is no longer than BUILD_ID_MAX_BYTES. Of a type that we do not know, only the header and the
 * trailer are swapped. Raw sample data never is. */
struct reader_record {
        struct perf_event_header *header; /* the caller may change the bytes, but not the size */
        uint64_t offset;               /* in the file, of this record or of the compressed one that completed it */
        uint64_t time_ns;              /* 0 if it has none */
        uint32_t event;                /* an index, or READER_NO_EVENT for perf's own and some unknown types */
        uint32_t body_bytes;           /* the size without the trailer */
        struct sample sample;          /* only for PERF_RECORD_SAMPLE */
        struct record_trailer trailer; /* for all others; absent fields are as in struct sample */
};

struct reader;

/* Reads the header, attrs, ids and features, and no data. -EBADMSG if they are damaged or this is no perf.data
 * file, -EOPNOTSUPP for an AUX trace or a part of a perf.data directory. The error does not name the path. */
int reader_open(int dir_fd, const char *path, enum reader_order order, struct reader **ret, struct error *error);
/* Borrows the descriptor until reader_free(). A file is read from its start, and its position is left alone.
 * A pipe must carry the pipe format. */
int reader_open_fd(int fd, enum reader_order order, struct reader **ret, struct error *error);
void reader_free(struct reader *reader);
DEFINE_CLEANUP(struct reader *, reader_free)

const struct reader_file *reader_file(const struct reader *reader);

/* Returns 1 with a record that lasts until the next call, or 0 at the end. Compressed records come out as their
 * content. An open file ends where it did at opening.
 *
 * A failure comes after every record that precedes it in the file, and is final. -EBADMSG is damage, and the error
 * gives its offset and cause. Damage to the features alone is reported in this way after the last record. */
int reader_next(struct reader *reader, struct reader_record *ret, struct error *error);

/* For one of our own files, in file order, once reader_next() has returned 0. Returns 1 if there have been commits
 * since, with which reader_next() then goes on, and else 0. Errors are as there. */
int reader_follow(struct reader *reader, struct error *error);

/* Once reader_next() has returned 0 or failed: the offset in the file up to which the data is sound. In a file
 * caught in the middle of a commit, that is the end of the grown pad, beyond the size that the header gives. */
uint64_t reader_sound_end(const struct reader *reader);

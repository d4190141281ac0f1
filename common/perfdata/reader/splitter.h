/* Cuts the data of a file into records, and opens the compressed ones. */
#pragma once

#include "window.h"

#include <byteswap.h>
#include <perfrec/buffer.h>
#include <perfrec/error.h>
#include <perfrec/record.h>
#include <zstd.h>

#define SPLITTER_NO_END UINT64_MAX

struct splitter {
        int fd;
        bool seekable, swapped;
        uint64_t offset; /* in the file, of the first byte in the input window */
        uint64_t end;    /* of the data, or SPLITTER_NO_END */

        struct block_pool pool;
        struct window input;
        struct window content; /* decompressed */
        struct window spill;   /* copies of records that were not aligned */

        ZSTD_DCtx *zstd;
        ZSTD_inBuffer payload; /* in the input window, which rests while decompressing is set */
        uint64_t payload_record_offset;
        bool decompressing, output_pending;

        uint64_t record_offset; /* of the record last taken, or of the one that could not be */
        uint64_t plain_offset;  /* of the last record that was not compressed */
};

/* A whole, aligned record, of which only the header is in our byte order. */
struct raw_record {
        struct perf_event_header *header;
        struct block *block;
        bool compressed;
};

/* These return 1, or 0 at the end of the data. Errors give the cause, and record_offset the place. */
int splitter_next(struct splitter *splitter, struct raw_record *ret, struct error *error);
/* The header of the next record in the file itself, which is then whole in the input window. */
int splitter_peek(struct splitter *splitter, struct perf_event_header *ret, struct error *error);

/* At the end of the data, moves that end. Returns 1. */
int splitter_extend(struct splitter *splitter, uint64_t end, struct error *error);

/* Takes bytes that are no record. They are appended to the buffer unless it is NULL. */
int splitter_take_bytes(struct splitter *splitter, uint64_t n_bytes, struct buffer *buffer, struct error *error);
/* Takes the TRACING_DATA record just peeked at, and the bytes that follow it, which go to the buffer likewise. */
int splitter_take_tracing_data(struct splitter *splitter, const struct perf_event_header *header,
                               struct buffer *buffer, struct error *error);
void splitter_done(struct splitter *splitter);

static inline uint32_t load_u32(const void *bytes, bool swapped)
{
        uint32_t value;

        memcpy(&value, bytes, sizeof(value));
        return swapped ? bswap_32(value) : value;
}

static inline uint64_t load_u64(const void *bytes, bool swapped)
{
        uint64_t value;

        memcpy(&value, bytes, sizeof(value));
        return swapped ? bswap_64(value) : value;
}

static inline int error_aux_trace(struct error *error)
{
        return error_set(error, -EOPNOTSUPP, "AUX traces (Intel PT, CoreSight, Arm SPE) are not supported");
}

/* Makes perf.data files byte by byte, in either order and with no code of the writer or the reader. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/record.h>

#define FORGE_FIELDS                                                                                               \
        (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)
#define FORGE_SAMPLE_BYTES 48U
#define FORGE_PID 0x10203U
#define FORGE_TID 0x40506U
#define FORGE_CPU 3U
/* There are two events, cpu-clock and page-faults, with two ids each. */
#define FORGE_ID(event, cpu) (UINT64_C(0x100000000) + UINT64_C(10) * (event) + (cpu))

/* All zeroes makes an ordinary little-endian file. */
struct forge {
        bool big_endian, old_magic, pipe_format, unfinished;
        bool narrow_bitmap;   /* of 32-bit longs */
        uint32_t attr_bytes;  /* 0 for 128 */
        uint64_t sample_type; /* 0 for FORGE_FIELDS */
        struct buffer data;
        struct buffer features[64]; /* present unless empty */

        struct buffer file; /* the result */
        uint64_t data_offset;
};

/* Appends a number of this many bytes. */
void forge_put(const struct forge *forge, struct buffer *target, size_t width, uint64_t value);
/* Appends numbers to the data. Each digit is the width of one. */
#define forge_fields(forge, widths, ...) forge_put_all(forge, &(forge)->data, widths, (uint64_t[]){ __VA_ARGS__ })
void forge_put_all(const struct forge *forge, struct buffer *target, const char *widths, const uint64_t *values);
/* Appends a string as feature sections have it. */
void forge_put_string(const struct forge *forge, struct buffer *target, const char *text);
void forge_put_attr(const struct forge *forge, struct buffer *target, uint32_t event);

/* A record is what is appended to the data between these two. */
size_t forge_begin(struct forge *forge, uint32_t type, uint16_t misc);
void forge_end(struct forge *forge, size_t start);
/* Ends a record with the trailer of FORGE_FIELDS. */
void forge_end_with_trailer(struct forge *forge, size_t start, uint32_t event, uint64_t time_ns);

void forge_sample(struct forge *forge, uint32_t event, uint64_t time_ns, uint64_t ip);
void forge_round(struct forge *forge);
/* Replaces the data from this offset on with one unfinished frame, cut into records of this type. */
void forge_compress(struct forge *forge, size_t start, uint32_t type, size_t piece_bytes);

void forge_build(struct forge *forge);
void forge_done(struct forge *forge);

/* Finds the event of a record, checks the record against its type, and parses it. */
#pragma once

#include <perfrec/reader.h>

#define TRAILER_FIELDS                                                                                             \
        (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |           \
         PERF_SAMPLE_IDENTIFIER)

/* Where an attr puts things, in words; 0 if it does not. The header of a sample is word 0, and the last word of any
 * other record is word 1. */
struct event_layout {
        uint8_t sample_id, sample_time;
        uint8_t trailer_id, trailer_time, trailer_words;
};

struct decoder {
        const struct file_events *events;
        struct event_layout *layouts; /* one per event */
        struct u64map ids;            /* to the index of the event, plus one */
};

enum record_tail {
        TAIL_BYTES,
        TAIL_STRING,
        TAIL_WORDS,
};

/* What lies between the header and the trailer. */
struct record_layout {
        const char *name;
        const char *fields;   /* a digit for the width of each number, or a dot for four bytes that have no order */
        uint32_t fixed_bytes; /* of the header and those fields */
        enum record_tail tail;
};

/* NULL for a sample and for types that we do not know. */
const struct record_layout *record_layout(uint32_t type);

int decoder_init(struct decoder *decoder, const struct file_events *events, struct error *error);
void decoder_done(struct decoder *decoder);

/* READER_NO_EVENT if the record names none, or has no room for its trailer. With swapped, all but the header is
 * still in the other byte order. */
uint32_t decoder_find_event(const struct decoder *decoder, const struct perf_event_header *record, bool swapped);
/* The time of a record that decoder_parse() accepts. False if it has none. */
bool decoder_find_time(const struct decoder *decoder, const struct perf_event_header *record, uint32_t event,
                       uint64_t *ret_ns);
/* Fills in all but the offset. */
int decoder_parse(const struct decoder *decoder, struct perf_event_header *record, uint32_t event,
                  struct reader_record *ret, struct error *error);

/* Turns all but the header into our byte order. Stays inside a damaged record, and leaves it damaged. */
void decoder_swap(const struct decoder *decoder, struct perf_event_header *record, uint32_t event);

/* Finds the event of a record, checks the record against its type, and parses it. */
#pragma once

#include "splitter.h"

#include <perfrec/reader.h>

#define TRAILER_FIELDS                                                                                             \
        (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |           \
         PERF_SAMPLE_IDENTIFIER)

/* Where an attr puts things, in words; 0 if it does not. The header of a sample is word 0, and the last word of any
 * other record is word 1. */
struct event_layout {
        uint8_t sample_id, sample_time;
        uint8_t trailer_id, trailer_time, trailer_words;
        uint8_t plain_words; /* of a sample, without its frames; 0 if anything else in it varies in size */
        uint8_t frame_count;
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
static inline uint32_t decoder_find_event(const struct decoder *decoder, const struct perf_event_header *record,
                                          bool swapped)
{
        const uint64_t *words = (const uint64_t *)record;
        bool sample = record->type == PERF_RECORD_SAMPLE;
        uint32_t n_words = record->size / 8U, event = 0;
        uint32_t place = sample ? decoder->layouts[0].sample_id : decoder->layouts[0].trailer_id;

        if (record->type >= RECORD_USER_FIRST || place >= n_words)
                return READER_NO_EVENT;
        if (decoder->events->count > 1 && place > 0) {
                uint64_t id = load_u64(&words[sample ? place : n_words - place], swapped);
                uint64_t entry = u64map_get(&decoder->ids, id);

                /* perf leaves the id 0 in the records that it makes up. */
                if (entry == 0 && id != 0)
                        return READER_NO_EVENT;
                event = (uint32_t)saturating_sub(entry, 1);
        }
        return sample || decoder->layouts[event].trailer_words < n_words ? event : READER_NO_EVENT;
}

/* The time of a record that decoder_parse() accepts. False if it has none. */
static inline bool decoder_find_time(const struct decoder *decoder, const struct perf_event_header *record,
                                     uint32_t event, uint64_t *ret_ns)
{
        if (event == READER_NO_EVENT)
                return false;

        bool sample = record->type == PERF_RECORD_SAMPLE;
        uint32_t place = sample ? decoder->layouts[event].sample_time : decoder->layouts[event].trailer_time;
        if (place == 0)
                return false;
        *ret_ns = ((const uint64_t *)record)[sample ? place : record->size / 8U - place];
        return true;
}

/* True for most sound samples, and for nothing that decoder_parse() would refuse. It is much cheaper. */
static inline bool decoder_is_plain_sample(const struct decoder *decoder, const struct perf_event_header *record,
                                           uint32_t event)
{
        if (record->type != PERF_RECORD_SAMPLE || event == READER_NO_EVENT)
                return false;

        const struct event_layout *layout = &decoder->layouts[event];
        uint32_t n_words = record->size / 8U;
        return layout->plain_words > 0 && layout->plain_words <= n_words &&
               (layout->frame_count == 0 ||
                ((const uint64_t *)record)[layout->frame_count] <= n_words - layout->plain_words);
}

/* Fills in all but the offset. */
int decoder_parse(const struct decoder *decoder, struct perf_event_header *record, uint32_t event,
                  struct reader_record *ret, struct error *error);

/* Turns all but the header into our byte order. Stays inside a damaged record, and leaves it damaged. */
void decoder_swap(const struct decoder *decoder, struct perf_event_header *record, uint32_t event);

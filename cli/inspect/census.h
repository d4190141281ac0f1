/* What one pass over a perf.data file counts, for info and verify. */
#pragma once

#include <perfrec/accounts.h>
#include <perfrec/reader.h>
#include <perfrec/vital-entry.h>

#define CENSUS_MAX_FACT_BYTES (16U << 20)

/* All zeroes is empty. */
struct census {
        struct reader *reader;
        int fd; /* valid with the reader */
        uint64_t n_samples, n_throttles;
        uint64_t n_stalls; /* samples of unlisted events, which are not among the others */
        uint64_t *samples_by_event;
        uint64_t first_sample_ns, last_sample_ns; /* 0 without timed samples */
        uint64_t sum_of_lost, sum_of_lost_samples;

        bool ours; /* it has facts or accounts */
        struct strings facts;
        size_t fact_bytes;
        struct accounts accounts;
        struct buffer vitals; /* the payloads */
};

static inline bool census_is_stall(const struct census *census, const struct reader_record *sample)
{
        return reader_file(census->reader)->events.items[sample->event].is_unlisted;
}

/* "-" is standard input. */
int census_open(struct census *census, const char *path, struct error *error);
/* Like reader_next() in the file's order, and counts the record. */
int census_next(struct census *census, struct reader_record *ret, struct error *error);
void census_done(struct census *census);

/* perf's files have no accounts, so theirs are made from their records. */
struct account_row census_totals(const struct census *census);
/* The sum of the causes, unless damage has cut off the last accounts. */
uint64_t census_lost(const struct census *census);
/* A fact that holds a time. False if it is absent or no number. */
bool census_time_fact(const struct census *census, const char *key, uint64_t *ret_ns);
/* "closed", "open", "recovered" or "unfinished". */
const char *census_state(const struct census *census);

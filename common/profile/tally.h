/* The samples of one input, or of a stretch of a large one, counted by chain and task. Any thread can make a tally,
 * and adding it to a profile then takes a small part of that time. */
#pragma once

#include "chains.h"
#include "stack-copies.h"
#include "tasks.h"

struct tally {
        struct tally *next; /* for its user */
        const struct input *input;
        struct chains chains;
        struct task_keys tasks;
        ARRAY(struct profile_event) events; /* as in the file; none if that was deleted. It owns the names */
        /* Their stacks are chains, and several may be alike. A sleep is alone in one, with the time of its end. */
        ARRAY(struct profile_entry) entries;
        uint64_t first_ns, last_ns; /* of the samples, by summary_clock_ns() */

        /* The rest is about the whole input, as the events' figures are, and counts only in its last tally. */
        bool is_last;
        struct time_span covered;
        struct account_row accounts;
        uint64_t hidden_sleeps, hidden_stalls;
        enum profile_sleeps sleeps;
        struct strings problems;
};

struct tally_order {
        const struct input *input;
        const struct selection *selection;
        uint64_t n_bytes; /* its share of the progress */
        const struct profile_options *options;
        bool joins_addresses; /* as in the chains */
        struct unwind_tables *tables;
        const _Atomic uint64_t *bucket_ns; /* which the profile's buckets have reached */
        /* Owns the tally, also if it fails. That ends the reading, and leaves the error alone. */
        int (*take)(void *context, struct tally *tally);
        void *context;
};

int tally_input(const struct tally_order *order, struct error *error);
size_t tally_bytes(const struct tally *tally);
void tally_free(struct tally *tally);
DEFINE_CLEANUP(struct tally *, tally_free)

/* A recording's writer thread and its queue. One thread feeds it, and is never made to wait for the disk. */
#pragma once

#include "store/store.h"
#include <perfrec/accounts.h>
#include <perfrec/description.h>

/* The feeder bounds the queue's bytes by dropping samples. This bounds what it queues regardless, such as accounts:
 * a call that finds so many waiting gives its file up. */
#define OUTPUT_JOBS_MAX 4096U

struct output;

/* Creates the recording's folder, and has the store finalize what a crash left there. It waits a second at most
 * for a stalled disk, and then succeeds. */
int output_start(struct store *store, const char *recording, struct output **ret, struct error *error);
/* Writes what is queued, but gives up at the deadline. Gives the last value of output_samples_unwritten().
 * Returns the error that cost the last file its end, if any. */
int output_stop(struct output *output, uint64_t deadline_ns, uint64_t *n_unwritten);

/* The eventfd is written when the thread has finished, and for output_notify_when_served(), until the stop. */
void output_set_notify_fd(struct output *output, int fd);

/* For a caller that must not wait: the thread writes what is queued and ends. Nothing more may be queued. Once
 * output_is_finished(), output_stop() returns at once; so it does with a deadline of now. */
void output_finish(struct output *output);
bool output_is_finished(const struct output *output);

/* These three only queue. The clock pair is the file's first instant. */
int output_begin_file(struct output *output, struct description *description, struct clock_pair start);
/* Takes the records, which become one commit, and leaves an empty buffer, if possible a used one. */
int output_write(struct output *output, struct buffer *records);
/* Takes the summary's build-ids. */
int output_end_file(struct output *output, struct file_summary *summary);

/* A ticket stands for all that has been queued so far. It is served once that is written, or has failed. */
uint64_t output_ticket(const struct output *output);
bool output_has_served(const struct output *output, uint64_t ticket);
/* Has the eventfd written once all that has been queued so far is served, which may be at once. */
void output_notify_when_served(struct output *output);

/* The memory that the queue holds. One atomic load. */
size_t output_queued_bytes(const struct output *output);

/* A file that cannot be created, refuses a write or has been deleted is given up: it is kept as far as it got, and
 * the rest of its records are counted with accounts_add_unwritten(). This call moves those counts to the caller.
 * Returns true if the file last begun is among those given up, so that the caller should begin another. */
bool output_take_back(struct output *output, struct accounts *accounts);

/* The error of the last attempt to write, or 0. Any thread may ask. */
int output_error(const struct output *output);
/* The samples handed over so far that never reached the disk. Any thread may ask. */
uint64_t output_samples_unwritten(const struct output *output);

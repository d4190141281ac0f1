#pragma once

#include <perfrec/inputs.h>
#include <perfrec/own-record.h>

/* A file is read once for each, so later ones are ignored. */
#define CLOCK_STEPS_MAX 64U

/* Fills in all but the path and the descriptor. The error does not name the file. */
int input_read_head(struct input *input, int fd, struct error *error);
void input_done(struct input *input);

/* Returns 0 if the input has been deleted, and else 1. The error names the file. */
int input_open_reader(const struct input *input, int *ret_fd, struct reader **ret, struct error *error);
/* Leaves the time alone unless the record has the fact. */
void record_read_end_fact(const struct perf_event_header *record, uint64_t *end_ns);
/* Whether the fact has this key, and two numbers. */
bool fact_read_pair(const char *fact, const char *key, uint64_t *ret_first, uint64_t *ret_second);
/* Narrows the input to the part of its file that follows so many steps of the wall clock. */
void input_take_part(struct input *input, uint32_t n_steps);

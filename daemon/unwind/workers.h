/* Threads that share a list of jobs with their caller. The caller waits for them, so whatever belongs to it stands
 * still while they read it. */
#pragma once

#include <stddef.h>

struct workers;

/* Threads start when there is first enough work for them. NULL without memory. */
struct workers *workers_new(size_t max_threads);
void workers_free(struct workers *workers);

/* Calls the function once for each index below the count, and returns when all are done. */
void workers_run(struct workers *workers, size_t count, void (*function)(void *context, size_t index),
                 void *context);

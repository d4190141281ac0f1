/* The running perfrecd-frames, with the memory that it shares and its function table. It belongs to one job. */
#pragma once

#include "runtimes/function-store.h"
#include "work/helper-process.h"
#include "work/thread.h"

/* All zeroes but for the setup is one that has not been started. */
struct frames_helper {
        const struct runtimes_setup *setup;
        _Atomic(uint64_t) cpu_ns, steady_cpu_ns; /* the second for batches without a new function */
        atomic_int store_error;
        atomic_uint n_unreaped;
        _Atomic(uint64_t) next_warning_ns;

        uint64_t serial; /* rises when one ends, with all that it knew */
        struct helper *process;
        struct frames_memory *memory;
        struct function_store *functions;
};

/* Unless it runs. */
int frames_helper_start(struct frames_helper *helper);
/* Ends one that has died between requests, so that no process gets the blame. */
void frames_helper_check(struct frames_helper *helper);
/* Does not wait for it. */
void frames_helper_end(struct frames_helper *helper);
/* Once the pool has stopped. */
void frames_helper_done(struct frames_helper *helper);

/* Returns 0 if there is a reply. Otherwise the helper has been ended, with -ETIMEDOUT if it was held up in a read.
 * The descriptor may be -1. */
int frames_helper_ask(struct frames_helper *helper, const struct frames_request *request, int fd,
                      struct frames_reply *ret);

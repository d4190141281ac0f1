/* What the parts of the store share. */
#pragma once

#include "store/finalize-job.h"
#include "store/folder-writer.h"
#include "store/symbol-budget.h"
#include "work/thread.h"

struct store {
        atomic_uint references;
        char *store_path;
        _Atomic(uint64_t) locked_key;       /* of the device and inode of the folder that has our lock */
        _Atomic(uint64_t) waiting_since_ns; /* TIME_NEVER unless a folder is being opened */
        pthread_t thread;
        atomic_bool knows_unclaimed; /* the filter has those of earlier runs */

        /* The thread's own. */
        struct file_index file_index;
        struct symbol_budget symbols;
        struct finalize_jobs jobs;
        int lock_fd, logged_error;
        uint64_t round_ns; /* when the next is due */

        pthread_mutex_t mutex; /* never held while waiting for the disk */
        pthread_cond_t wakeup, answered;
        STAILQ_HEAD(, store_call) calls;
        struct finalize_jobs arrivals; /* not in the index yet */
        size_t n_jobs;                 /* in both queues */
        ARRAY(struct folder_writer) writers;
        struct reserve reserve;
        struct store_health health;
        bool round_due, stopping;
};

/* Runs the function on the store's thread, and waits for its result. -ESHUTDOWN once the store is stopping. */
int store_call(struct store *store, int (*function)(struct store *store, void *context), void *context);
/* For that thread: brings the store within its limits, and answers the request, which may be NULL. */
void store_do_round(struct store *store, struct room_request *request);
void store_publish_unclaimed(struct store *store);

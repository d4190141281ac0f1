/* Cuts one window out of the store into a trigger's folder, as a job of the pool. */
#pragma once

#include "store/store.h"
#include "trigger/growth.h"
#include "work/pool.h"
#include "work/thread.h"
#include <perfrec/inputs.h>

/* From its start until it is done, only the job may change it. */
struct save {
        struct job job;
        struct store *store;
        char folder[NAME_MAX + 1]; /* in the store */
        char recording_path[PATH_MAX], symbols_path[PATH_MAX];
        char cgroup[PATH_MAX]; /* that the trigger watches, as a selection has it */
        uint64_t kinds;        /* as in a struct spikes_request */
        struct time_span window;
        struct clock_pair fired;
        char raised_path[PATH_MAX]; /* of a capture that stands in for the recording during its span, or empty */
        struct time_span raised;
        int32_t compression_level;
        struct retention keep;
        struct strings facts;

        uint64_t room_bytes; /* that keep-free leaves for it */
        int result;
        struct error error;
        struct store_file file;
        uint64_t start_wall_ns, n_samples, n_bytes;
        char growth[SPIKES_TEXT_BYTES]; /* a sentence on what grew; may be empty */

        pthread_t worker;
        _Atomic(uint64_t) first_cpu_ns, last_cpu_ns; /* readings of the worker's clock, 0 until they are taken */
        _Atomic(uint64_t) helper_cpu_ns;
        atomic_bool is_done;
        int notify_fd;
};

/* The eventfd is written when it is done. */
int save_start(struct save *save, struct pool *pool, int notify_fd);
/* What it has used so far. */
uint64_t save_cpu_ns(const struct save *save);
/* Not between its start and its end. */
void save_free(struct save *save);
DEFINE_CLEANUP(struct save *, save_free)

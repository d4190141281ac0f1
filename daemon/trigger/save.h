/* Cuts one window out of the store into a trigger's folder, on a thread of its own. */
#pragma once

#include "keeper/keeper.h"
#include <perfrec/clock.h>
#include <perfrec/inputs.h>
#include <pthread.h>

/* The thread has all of it to itself until the descriptor is readable. */
struct save {
        struct keeper *keeper;
        char folder[NAME_MAX + 1]; /* in the store */
        char recording_path[PATH_MAX];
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

        _Atomic(uint64_t) final_cpu_ns;
        pthread_t thread;
        int finished_fd;
};

/* NULL sets errno. */
struct save *save_new(void);
int save_start(struct save *save);
/* What its thread has used so far. From its start until it is joined. */
uint64_t save_cpu_ns(const struct save *save);
/* Not while its thread runs. */
void save_free(struct save *save);
DEFINE_CLEANUP(struct save *, save_free)

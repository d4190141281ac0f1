/* One ring of one CPU, as the manager, its drain thread and the merge share it. */
#pragma once

#include "drain/batch.h"
#include "drain/ring.h"

/* The recording number of the rings that all recordings share. */
#define SIDE_BAND 0U

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each thread has cache lines of its own. */
struct tap {
        atomic_uint references;
        uint32_t cpu, recording;
        int fd;      /* of the dummy event that owns the ring */
        uint64_t id; /* the kernel's, for that event */
        struct share *share;
        atomic_bool closing;       /* its events are closed: drain it once more and let it go */
        atomic_bool was_full;      /* the kernel may know of a loss that no record has told yet */
        atomic_bool was_throttled; /* on the idle task, where no tick may come to end that */
        atomic_bool has_switches;  /* switch records have been sent to it */

        /* The drain thread's. */
        struct ring ring;
        struct tap *next_new;
        struct record_shortfall shortfall; /* yet to be sent, if it has a size */
        bool has_overflowed;               /* during this drain */

        /* The merge thread's. */
        _Alignas(64) struct batch *first, *last;
        uint64_t lost_by_records, lost_counted;
};

/* Takes the descriptor, which may be -1, and the ring, even when it fails. NULL without memory. */
struct tap *tap_new(uint32_t cpu, uint32_t recording, int fd, struct ring ring, struct share *share);
struct tap *tap_ref(struct tap *tap);
void tap_unref(struct tap *tap);

struct tap_client {
        /* Takes the batch. */
        void (*deliver)(void *context, struct batch *batch);
        /* Shown each new mapping of a file before the merge sees it. */
        void (*mapped)(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping);
        uint64_t (*now_ns)(void *context);
        void *context;
        /* Told likewise of each exec. May be NULL. */
        void (*execed)(void *context, uint32_t pid);
};

/* Empties the ring into batches or, when the share is spent, into counts. Returns the bytes that it found. */
size_t tap_drain(struct tap *tap, const struct tap_client *client);

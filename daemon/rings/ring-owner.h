/* A ring on one CPU, and the dummy event that owns it. It outlives the events that write to it, so that they can be
 * replaced with no gap. It belongs to the manager's thread. */
#pragma once

#include "events/event.h"
#include "rings/drain.h"
#include "runtimes/bpf.h"

struct ring_owner {
        uint32_t references;
        struct ring *ring;
        struct drain *drain;
        bool is_drained;

        uint64_t n_lost_by_closed_events;
        ARRAY(uint64_t) recent_ids; /* of the events that have been enabled on it, oldest first */

        /* The event through which the BPF program writes to the ring, once it does. */
        struct perf_event_attr attr; /* the dummy's */
        struct runtime_bpf *bpf;
        int output_fd;
        uint32_t output;
};

/* Opens the dummy event that owns the ring, disabled. */
int ring_owner_open(const struct event *owner, uint32_t cpu, size_t ring_bytes, uint32_t recording,
                    struct share *share, struct drain *drain, struct ring_owner **ret, struct error *error);
struct ring_owner *ring_owner_ref(struct ring_owner *ring_owner);
void ring_owner_unref(struct ring_owner *ring_owner);
/* Hands the ring to the drain, and enables the side-band's event. Until then, the last reference frees the ring at
 * once, so that its locked memory does not crowd out a smaller one that is tried next. */
int ring_owner_start(struct ring_owner *ring_owner);
/* Lets the BPF program write to the ring, for as long as that lasts. Returns the number of its output. */
int ring_owner_open_output(struct ring_owner *ring_owner, struct runtime_bpf *bpf);
/* The records that the dummy event and the BPF program have lost. Each of the latter stands for a sample. */
uint64_t ring_owner_read_lost(const struct ring_owner *ring_owner);
/* Stands still once its CPU has been offline, which ends a CPU's events for good. */
uint64_t ring_owner_read_enabled_ns(const struct ring_owner *ring_owner);

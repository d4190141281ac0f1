/* A ring on one CPU, and the dummy event that owns it. It outlives the events that write to it, so that they can be
 * replaced with no gap. It belongs to the manager's thread. */
#pragma once

#include "drain/drain.h"
#include "events/event.h"

struct outlet {
        uint32_t references;
        struct tap *tap;
        struct drain *drain;

        uint64_t n_lost_by_closed_events;
};

/* Opens the dummy event that owns the ring, disabled, and hands the ring to the drain. */
int outlet_open(const struct event *owner, uint32_t cpu, size_t ring_bytes, uint32_t recording, struct share *share,
                struct drain *drain, struct outlet **ret, struct error *error);
struct outlet *outlet_ref(struct outlet *outlet);
void outlet_unref(struct outlet *outlet);
int outlet_enable(struct outlet *outlet);
/* The records of its own that the dummy event has lost. */
uint64_t outlet_read_lost(const struct outlet *outlet);
/* Stands still once its CPU has been offline, which ends a CPU's events for good. */
uint64_t outlet_read_enabled_ns(const struct outlet *outlet);

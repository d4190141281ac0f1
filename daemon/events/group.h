/* One event or group, open on one CPU, and the ring that it writes to. Both belong to the manager's thread. */
#pragma once

#include "drain/drain.h"
#include "events/event.h"

/* A ring outlives the events that write to it, so that they can be replaced with no gap. */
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

struct group {
        uint32_t references;
        struct outlet *outlet;
        uint64_t key; /* equal for groups that would record the same */
        uint64_t read_format;
        uint32_t n_events;
        struct {
                int fd;
                uint64_t id;
        } events[];
};

uint64_t group_key(const struct event *leader, uint64_t cgroup_id);
/* The members follow the leader. It starts out disabled. */
int group_open(const struct event *leader, struct outlet *outlet, int cgroup_fd, uint64_t cgroup_id,
               struct group **ret, struct error *error);
struct group *group_ref(struct group *group);
void group_unref(struct group *group);
DEFINE_CLEANUP(struct group *, group_unref)
int group_set_enabled(struct group *group, bool enabled);
/* The samples that found the ring full. 0 before Linux 6.0. */
uint64_t group_read_lost(const struct group *group);

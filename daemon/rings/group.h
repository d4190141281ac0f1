/* One event or group, open on one CPU. It belongs to the manager's thread. */
#pragma once

#include "events/multiplexing.h"
#include "rings/ring-owner.h"

struct group {
        uint32_t references;
        struct ring_owner *ring_owner;
        uint64_t key; /* equal for groups that would record the same */
        uint64_t read_format;
        uint64_t enabled_ns, running_ns; /* when it was last judged */
        uint32_t n_events;
        struct {
                int fd, bpf_link_fd;
                uint64_t id;
                struct perf_event_attr attr;
        } events[];
};

uint64_t group_key(const struct event *leader, uint64_t cgroup_id);
/* The members follow the leader. It starts out disabled. */
int group_open(const struct event *leader, struct ring_owner *ring_owner, int cgroup_fd, uint64_t cgroup_id,
               struct group **ret, struct error *error);
struct group *group_ref(struct group *group);
void group_unref(struct group *group);
DEFINE_CLEANUP(struct group *, group_unref)
int group_set_enabled(struct group *group, bool enabled);
/* Has the BPF program run at the samples that are to be unwound, or with NULL no longer. */
int group_set_bpf(struct group *group, struct runtime_bpf *bpf);
/* Starts the timers of its clocks again, if the kernel has throttled them. */
void group_unthrottle(const struct group *group);
/* The samples that found the ring full. 0 before Linux 6.0. */
uint64_t group_read_lost(const struct group *group);
/* How it has run since it was last judged. Asking interrupts its CPU, unless it needs no counter. */
enum running group_judge_running(struct group *group);

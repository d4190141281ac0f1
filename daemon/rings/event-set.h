/* The open events and rings of one recording, or of the side-band, on every CPU.
 *
 * An event set is never changed. For a reload, a hotplug or a new rate, its successor is opened beside it and
 * shares every ring and event that is still wanted; so those are not disturbed, and a failure leaves all as it was.
 */
#pragma once

#include "rings/drain-threads.h"
#include "rings/group.h"

/* The route of a dummy event whose records show which processes are in the recording's cgroup, or when threads
 * switch. */
#define ROUTE_WITNESS UINT32_MAX

struct event_set;

struct event_set_request {
        uint32_t recording;
        const struct event_list *events; /* empty for the side-band, which its rings' owners record */
        const struct event *owner;
        size_t ring_bytes;
        struct cpuset cpus;
        int cgroup_fd; /* or -1 */
        uint64_t cgroup_id;
        struct share *share;
        struct drain_threads *drains;
        /* Both or neither: an event that reports the cgroup's tasks, and the event set to whose rings it writes. */
        const struct event *witness;
        const struct event_set *side_band;
        /* NULL, or an event that reports every switch on these CPUs, whatever the cgroup: a thread may wake
         * anywhere. */
        const struct event *switches;
        struct cpuset switch_cpus;
};

/* What is new starts out disabled. A CPU that turns out to be offline is left out. The predecessor may be NULL.
 * -ENOBUFS if the rings cannot be locked in memory. */
int event_set_open(const struct event_set_request *request, const struct event_set *predecessor,
                   struct event_set **ret, struct error *error);
void event_set_free(struct event_set *set);
DEFINE_CLEANUP(struct event_set *, event_set_free)

int event_set_enable(struct event_set *set, struct error *error);
void event_set_disable(struct event_set *set);
/* See group_set_bpf(). It goes on after a failure. */
int event_set_set_bpf(struct event_set *set, struct runtime_bpf *bpf);
/* Adds the kernel's ids to a plan's routes. */
int event_set_add_routes(const struct event_set *set, struct u64map *routes);
/* Reports what each ring has lost so far, if anything: all of them, or those that have been nearly full since the
 * last time. */
void event_set_read_losses(const struct event_set *set, bool all,
                           void (*report)(void *context, struct ring *ring, uint64_t n_lost), void *context);

/* Restarts the clocks on those CPUs that the stream has marked. */
void event_set_unthrottle(const struct event_set *set);
/* How the group that this event leads has run on all CPUs, since it was last judged. */
enum running event_set_judge_running(const struct event_set *set, uint32_t event);

struct cpuset event_set_cpus(const struct event_set *set);
/* The CPUs on which the side-band's events still work. Asking interrupts a CPU, so those that are known to have
 * stayed online are not asked. */
struct cpuset event_set_living_cpus(struct event_set *set, const struct cpuset *stayed);
/* Closes the events of the other CPUs, so that a successor opens them anew. */
void event_set_keep_cpus(struct event_set *set, const struct cpuset *cpus);

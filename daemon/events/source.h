/* The open events and rings of one recording, or of the side-band, on every CPU.
 *
 * A source is never changed. For a reload, a hotplug or a new rate, its successor is opened beside it and shares
 * every ring and event that is still wanted; so those are not disturbed, and a failure leaves all as it was. */
#pragma once

#include "drain/crew.h"
#include "events/group.h"
#include "stream/stream.h"

struct source;

struct source_request {
        uint32_t recording;
        const struct event_list *events; /* empty for the side-band, which its rings' owners record */
        const struct event *owner;
        size_t ring_bytes;
        struct cpuset cpus;
        int cgroup_fd; /* or -1 */
        uint64_t cgroup_id;
        struct share *share;
        struct crew *crew;
        /* Both or neither: an event that reports the cgroup's tasks, and the source to whose rings it writes. */
        const struct event *witness;
        const struct source *side_band;
        /* NULL, or an event that reports every switch on these CPUs, whatever the cgroup: a thread may wake
         * anywhere. */
        const struct event *switches;
        struct cpuset switch_cpus;
};

/* What is new starts out disabled. A CPU that turns out to be offline is left out. The predecessor may be NULL.
 * -ENOBUFS if the rings cannot be locked in memory. */
int source_open(const struct source_request *request, const struct source *predecessor, struct source **ret,
                struct error *error);
void source_free(struct source *source);
DEFINE_CLEANUP(struct source *, source_free)

int source_enable(struct source *source, struct error *error);
void source_disable(struct source *source);
/* Adds the kernel's ids to a plan's routes. */
int source_add_routes(const struct source *source, struct u64map *routes);
/* Tells the stream what the rings have lost: all of them, or those that have been nearly full since the last time.
 */
void source_post_losses(const struct source *source, struct stream *stream, bool all);

/* Restarts the clocks on those CPUs that the stream has marked. */
void source_unthrottle(const struct source *source);
/* How the group that this event leads has run on all CPUs, since it was last judged. */
enum running source_judge_running(const struct source *source, uint32_t event);

struct cpuset source_cpus(const struct source *source);
/* The CPUs on which the side-band's events still work. Asking interrupts a CPU, so those that are known to have
 * stayed online are not asked. */
struct cpuset source_living_cpus(struct source *source, const struct cpuset *stayed);
/* Closes the events of the other CPUs, so that a successor opens them anew. */
void source_keep_cpus(struct source *source, const struct cpuset *cpus);

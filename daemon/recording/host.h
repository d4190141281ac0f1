/* What all recordings share: the CPUs, the side-band events, the store, the binaries, and the threads from the
 * drains to the merge. The folders before this one never see it, and get its parts as arguments. */
#pragma once

#include "binaries/binaries.h"
#include "proc/isolation.h"
#include "rings/event-set.h"
#include "runtimes/runtimes.h"
#include "store/store.h"
#include "stream/stream.h"
#include "vitals/monitor.h"

struct host {
        int root_fd;
        uint32_t n_possible_cpus, n_present_cpus; /* the highest of each, plus one */
        struct cpuset cpus;                       /* those whose side-band events work */
        struct isolation isolation;
        bool reads_cgroups; /* from /proc, since samples would have none, or the wrong ones */
        struct strings command_line;

        struct store *store;
        struct pool *pool;
        struct binaries *binaries;
        struct runtimes *runtimes;
        struct scanner *scanner;
        struct monitor *monitor;
        struct merge_queue *queue;
        struct drain_threads *drains;
        struct stream *stream;

        struct event_list side_band_events;
        size_t side_band_ring_bytes;
        struct share *side_band_share;
        struct event_set *side_band;

        int notify_fd;
        /* The kernel's count of uevents, and what it was when each of these was last done. */
        int uevent_count_fd;
        uint64_t uevents_at_module_check;
        _Atomic(uint64_t) uevents_at_cpu_check;
        uint64_t uevents_awaited; /* the merge thread's */
};

/* Learns what the machine is like, and starts nothing. host_done() must follow, even after a failure. */
int host_init(struct host *host, char *const *argv, struct error *error);
/* Other threads write the eventfd whenever they have news for the manager. It must never be closed, since a job
 * that is stuck may outlast host_done(). */
int host_start(struct host *host, const char *store_path, int notify_fd, struct error *error);
/* Stops the merge, after which recorders may be freed. */
void host_halt(struct host *host);
/* Every recording must have been freed. */
void host_done(struct host *host, uint64_t deadline_ns);

/* To be called just before each tick. */
void host_watch(struct host *host);
/* Has the CPUs checked, though no uevent has come: a suspend takes CPUs offline and back, which need not send one.
 */
void host_doubt_cpus(struct host *host);
/* To be called at each tick, and whenever the eventfd is written, since the merge may be waiting for it. Returns 1
 * if CPUs have come or gone, and then gives those whose events have lived through it. */
int host_follow_cpus(struct host *host, struct cpuset *ret_unaffected, struct error *error);

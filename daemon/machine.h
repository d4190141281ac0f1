/* What all recordings share: the CPUs, the side-band events, and the threads from the drains to the merge. */
#pragma once

#include "events/source.h"
#include "isolation.h"
#include "keeper/keeper.h"
#include "symbols/archivist.h"
#include "symbols/kernel-copier.h"

struct machine {
        int root_fd;
        uint32_t n_possible_cpus, n_present_cpus; /* the highest of each, plus one */
        struct cpuset cpus;                       /* those whose side-band events work */
        struct isolation isolation;
        bool reads_cgroups; /* from /proc, since samples would have none, or the wrong ones */
        struct strings command_line;

        struct keeper *keeper;
        struct archivist *archivist;
        struct kernel_copier *kernel_copier;
        struct resolver *resolver;
        struct scanner *scanner;
        struct jit_follower *jit;
        struct unwinder *unwinder;
        struct hub *hub;
        struct crew *crew;
        struct stream *stream;

        struct event_list side_band_events;
        size_t side_band_ring_bytes;
        struct share *side_band_share;
        struct source *side_band;

        int notify_fd;
        /* The kernel's count of uevents, and what it was when each of these was last done. */
        int uevent_count_fd;
        uint64_t uevents_at_module_check;
        _Atomic(uint64_t) uevents_at_cpu_check;
        uint64_t uevents_awaited; /* the merge thread's */
};

/* Learns what the machine is like, and starts nothing. machine_done() must follow, even after a failure. */
int machine_init(struct machine *machine, char *const *argv, struct error *error);
/* The eventfd is that of stream_new(). */
int machine_start(struct machine *machine, const char *store_path, int notify_fd, struct error *error);
/* Stops the merge, after which recorders may be freed. */
void machine_halt(struct machine *machine);
/* Every recording must have been freed. */
void machine_done(struct machine *machine, uint64_t deadline_ns);

/* To be called at each tick, from the start to the end. It serves as the timer of threads that have none. */
void machine_tend(struct machine *machine, uint64_t now_ns);
/* To be called just before each tick. */
void machine_watch(struct machine *machine);
/* Has them checked, though no uevent has come: a suspend takes CPUs offline and back, which need not send one. */
void machine_doubt_cpus(struct machine *machine);
/* To be called at each tick, and whenever the eventfd is written, since the merge may be waiting for it. Returns 1
 * if CPUs have come or gone, and then gives those whose events have lived through it. */
int machine_follow_cpus(struct machine *machine, struct cpuset *ret_unaffected, struct error *error);

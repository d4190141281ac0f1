/* The thread that empties the rings of one CPU. */
#pragma once

#include "drain/hub.h"
#include "drain/tap.h"
#include "resolve/scanner.h"
#include <perfrec/cpuset.h>

/* A side-band ring, one per recording, and as many again while they are replaced. */
#define DRAIN_TAPS_MAX 256U

struct drain;

/* The scanner may be NULL. Else it is asked for the cgroup of each process that calls exec, before that can exit.
 */
int drain_start(struct hub *hub, struct resolver *resolver, struct scanner *scanner, uint32_t cpu,
                struct drain **ret);
void drain_stop(struct drain *drain);

/* To be called before any event writes to the ring. The drain holds the tap until it is closing.
 * -ENOSPC past DRAIN_TAPS_MAX. */
int drain_add(struct drain *drain, struct tap *tap);
/* Has the ring drained once more and let go. */
void drain_remove(struct drain *drain, struct tap *tap);
/* Returns when the thread has let go of the removed taps, or at the deadline. */
void drain_await_removals(const struct drain *drain, uint64_t deadline_ns);
int drain_move(struct drain *drain, const struct cpuset *cpus);
uint64_t drain_cpu_ns(const struct drain *drain);

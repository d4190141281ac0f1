/* The thread that empties the rings of one CPU. */
#pragma once

#include "binaries/binaries.h"
#include "proc/scanner.h"
#include "rings/merge-queue.h"
#include "rings/ring.h"
#include <perfrec/cpuset.h>

/* A side-band ring, one per recording, and as many again while they are replaced. */
#define DRAIN_RINGS_MAX 256U

#define DRAIN_NICE (-15)

/* Of its thread, before the CPU's number. */
#define DRAIN_NAME_PREFIX "drain/"

struct drain;

/* The scanner may be NULL. Else it is asked for the cgroup of each process that calls exec, before that can exit.
 */
int drain_start(struct merge_queue *queue, struct binaries *binaries, struct scanner *scanner, uint32_t cpu,
                struct drain **ret);
void drain_stop(struct drain *drain);

/* To be called before any event writes to the ring. The drain holds the ring until it is closing.
 * -ENOSPC past DRAIN_RINGS_MAX. */
int drain_add(struct drain *drain, struct ring *ring);
/* Has the ring drained once more and let go. */
void drain_remove(struct drain *drain, struct ring *ring);
int drain_move(struct drain *drain, const struct cpuset *cpus);

/* The drain threads of all CPUs, and where each of them runs. */
#pragma once

#include "rings/drain.h"

struct drain_threads;

/* Starts no thread yet. The scanner is that of drain_start(). */
int drain_threads_new(struct merge_queue *queue, struct binaries *binaries, struct scanner *scanner,
                      uint32_t n_cpus, struct drain_threads **ret);
void drain_threads_free(struct drain_threads *drains);

/* Gives a CPU that is online a drain, if it has none, and puts that in its place. */
int drain_threads_add(struct drain_threads *drains, uint32_t cpu);
struct drain *drain_threads_drain(const struct drain_threads *drains, uint32_t cpu);

/* Moves starved drains off their CPUs. */
void drain_threads_rescue(struct drain_threads *drains, uint64_t now_ns);
/* Lets those that were moved long ago try their own CPUs again. */
void drain_threads_move_back(struct drain_threads *drains, uint64_t now_ns);

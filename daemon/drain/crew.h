/* The drain threads of all CPUs, and where each of them runs. */
#pragma once

#include "drain/drain.h"

struct crew;

/* Starts no thread yet. The scanner is that of drain_start(). */
int crew_new(struct hub *hub, struct resolver *resolver, struct scanner *scanner, uint32_t n_cpus,
             struct crew **ret);
void crew_free(struct crew *crew);

/* Gives a CPU that is online a drain, if it has none, and puts that in its place. */
int crew_staff(struct crew *crew, uint32_t cpu);
struct drain *crew_drain(const struct crew *crew, uint32_t cpu);
/* What all the drains have used so far. */
uint64_t crew_cpu_ns(const struct crew *crew);

/* Moves starved drains off their CPUs. */
void crew_rescue(struct crew *crew, uint64_t now_ns);
/* Lets those that were moved long ago try their own CPUs again. */
void crew_send_home(struct crew *crew, uint64_t now_ns);

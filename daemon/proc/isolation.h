/* The CPUs that isolcpus= and nohz_full= keep free of disturbance. They are not sampled unless a recording names
 * them.
 *
 * They keep their side-band events, or a task that calls exec there would have the wrong name elsewhere. Those have
 * no timer, and cost only the task that forks, maps code or exits. */
#pragma once

#include <perfrec/cpuset.h>
#include <perfrec/u64map.h>

struct isolation {
        struct cpuset cpus; /* both kinds */
        struct cpuset nohz_full;
        struct u64map topology_inodes; /* by CPU, when last looked at */
};

void isolation_read(int root_fd, struct isolation *ret);
void isolation_done(struct isolation *isolation);

/* Takes this thread off those CPUs, and with it the threads and processes that it starts. If it may run nowhere
 * else, someone has put it there on purpose. */
void isolation_leave(const struct isolation *isolation, const struct cpuset *online, uint32_t n_possible_cpus);
/* Those that have not been offline since the last call, found out without interrupting them. */
struct cpuset isolation_stayed_online(struct isolation *isolation, int root_fd);

#include "rings/drain-threads.h"
#include <perfrec/log.h>
#include <sched.h>

#define EXILE_NS NS_PER_MINUTE

struct post {
        struct drain *drain;
        uint64_t away_until_ns; /* 0 while it is in its place */
};

struct drain_threads {
        struct merge_queue *queue;
        struct binaries *binaries;
        struct scanner *scanner;
        struct rate_limit log_limit;
        uint32_t n_cpus;
        struct post posts[];
};

int drain_threads_new(struct merge_queue *queue, struct binaries *binaries, struct scanner *scanner,
                      uint32_t n_cpus, struct drain_threads **ret)
{
        struct drain_threads *drains = calloc(1, sizeof(*drains) + n_cpus * sizeof(struct post));
        if (!drains)
                return -ENOMEM;

        drains->queue = queue;
        drains->binaries = binaries;
        drains->scanner = scanner;
        drains->n_cpus = n_cpus;
        *ret = drains;
        return 0;
}

/* The CPUs that the manager's thread may use, but for one. It has left the isolated ones. */
static struct cpuset usable_cpus(const struct drain_threads *drains, uint32_t except_cpu)
{
        cpu_set_t mask[CPUS_MAX / CPU_SETSIZE] = { 0 };
        struct cpuset usable = { 0 };

        sched_getaffinity(0, sizeof(mask), mask);
        for (uint32_t cpu = 0; cpu < drains->n_cpus; cpu++)
                if (cpu != except_cpu && CPU_ISSET_S(cpu, sizeof(mask), mask))
                        cpuset_add(&usable, cpu);
        return usable;
}

/* A drain works wherever it runs, so a refused move is no failure. */
static void place(struct drain_threads *drains, uint32_t cpu)
{
        struct cpuset usable = usable_cpus(drains, CPUS_MAX), own = { 0 };

        cpuset_add(&own, cpu);
        (void)drain_move(drains->posts[cpu].drain, cpuset_has(&usable, cpu) ? &own : &usable);
        drains->posts[cpu].away_until_ns = 0;
}

void drain_threads_free(struct drain_threads *drains)
{
        if (!drains)
                return;

        /* One that is starved could not end. */
        struct cpuset here = { 0 };
        cpuset_add(&here, (uint32_t)MAX(sched_getcpu(), 0));
        for (uint32_t cpu = 0; cpu < drains->n_cpus; cpu++)
                if (drains->posts[cpu].drain) {
                        (void)drain_move(drains->posts[cpu].drain, &here);
                        drain_stop(drains->posts[cpu].drain);
                }
        free(drains);
}

int drain_threads_add(struct drain_threads *drains, uint32_t cpu)
{
        if (!drains->posts[cpu].drain) {
                int r = drain_start(drains->queue, drains->binaries, drains->scanner, cpu,
                                    &drains->posts[cpu].drain);
                if (r < 0)
                        return r;
        }
        place(drains, cpu);
        return 0;
}

struct drain *drain_threads_drain(const struct drain_threads *drains, uint32_t cpu)
{
        return drains->posts[cpu].drain;
}

void drain_threads_rescue(struct drain_threads *drains, uint64_t now_ns)
{
        /* After SIGSTOP every drain is late, though none is starved. */
        if (now_ns < merge_queue_continued_ns(drains->queue) + OVERDUE_NS)
                return;

        for (uint32_t cpu = 0; cpu < drains->n_cpus; cpu++) {
                struct post *post = &drains->posts[cpu];
                if (!post->drain || !merge_queue_is_overdue(drains->queue, cpu, now_ns))
                        continue;

                struct cpuset others = usable_cpus(drains, cpu);
                if (drain_move(post->drain, &others) < 0)
                        continue;
                post->away_until_ns = now_ns + EXILE_NS;
                if (rate_limit_allows(&drains->log_limit, now_ns, NS_PER_HOUR))
                        log_info("The thread that drains CPU %u was kept from running, and moves to other CPUs for "
                                 "a while.",
                                 cpu);
        }
}

void drain_threads_move_back(struct drain_threads *drains, uint64_t now_ns)
{
        for (uint32_t cpu = 0; cpu < drains->n_cpus; cpu++)
                if (drains->posts[cpu].away_until_ns > 0 && now_ns >= drains->posts[cpu].away_until_ns)
                        place(drains, cpu);
}

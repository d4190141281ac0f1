#include "drain/crew.h"
#include <perfrec/log.h>
#include <sched.h>

#define EXILE_NS NS_PER_MINUTE

struct post {
        struct drain *drain;
        uint64_t away_until_ns; /* 0 while it is in its place */
};

struct crew {
        struct hub *hub;
        struct resolver *resolver;
        struct scanner *scanner;
        struct rate_limit log_limit;
        uint32_t n_cpus;
        struct post posts[];
};

int crew_new(struct hub *hub, struct resolver *resolver, struct scanner *scanner, uint32_t n_cpus,
             struct crew **ret)
{
        struct crew *crew = calloc(1, sizeof(*crew) + n_cpus * sizeof(struct post));
        if (!crew)
                return -ENOMEM;

        crew->hub = hub;
        crew->resolver = resolver;
        crew->scanner = scanner;
        crew->n_cpus = n_cpus;
        *ret = crew;
        return 0;
}

/* The CPUs that the manager's thread may use, but for one. It has left the isolated ones. */
static struct cpuset usable_cpus(const struct crew *crew, uint32_t except_cpu)
{
        cpu_set_t mask[CPUS_MAX / CPU_SETSIZE] = { 0 };
        struct cpuset usable = { 0 };

        sched_getaffinity(0, sizeof(mask), mask);
        for (uint32_t cpu = 0; cpu < crew->n_cpus; cpu++)
                if (cpu != except_cpu && CPU_ISSET_S(cpu, sizeof(mask), mask))
                        cpuset_add(&usable, cpu);
        return usable;
}

/* A drain works wherever it runs, so a refused move is no failure. */
static void place(struct crew *crew, uint32_t cpu)
{
        struct cpuset usable = usable_cpus(crew, CPUS_MAX), own = { 0 };

        cpuset_add(&own, cpu);
        (void)drain_move(crew->posts[cpu].drain, cpuset_has(&usable, cpu) ? &own : &usable);
        crew->posts[cpu].away_until_ns = 0;
}

void crew_free(struct crew *crew)
{
        if (!crew)
                return;

        /* One that is starved could not end. */
        struct cpuset here = { 0 };
        cpuset_add(&here, (uint32_t)MAX(sched_getcpu(), 0));
        for (uint32_t cpu = 0; cpu < crew->n_cpus; cpu++)
                if (crew->posts[cpu].drain) {
                        (void)drain_move(crew->posts[cpu].drain, &here);
                        drain_stop(crew->posts[cpu].drain);
                }
        free(crew);
}

int crew_staff(struct crew *crew, uint32_t cpu)
{
        if (!crew->posts[cpu].drain) {
                int r = drain_start(crew->hub, crew->resolver, crew->scanner, cpu, &crew->posts[cpu].drain);
                if (r < 0)
                        return r;
        }
        place(crew, cpu);
        return 0;
}

struct drain *crew_drain(const struct crew *crew, uint32_t cpu)
{
        return crew->posts[cpu].drain;
}

uint64_t crew_cpu_ns(const struct crew *crew)
{
        uint64_t used_ns = 0;

        for (uint32_t cpu = 0; cpu < crew->n_cpus; cpu++)
                if (crew->posts[cpu].drain)
                        used_ns += drain_cpu_ns(crew->posts[cpu].drain);
        return used_ns;
}

void crew_rescue(struct crew *crew, uint64_t now_ns)
{
        for (uint32_t cpu = 0; cpu < crew->n_cpus; cpu++) {
                struct post *post = &crew->posts[cpu];
                if (!post->drain || !hub_is_overdue(crew->hub, cpu, now_ns))
                        continue;

                struct cpuset others = usable_cpus(crew, cpu);
                if (drain_move(post->drain, &others) < 0)
                        continue;
                post->away_until_ns = now_ns + EXILE_NS;
                if (rate_limit_allows(&crew->log_limit, now_ns, NS_PER_HOUR))
                        log_info("The thread that drains CPU %u was kept from running, and moves to other CPUs for "
                                 "a while.",
                                 cpu);
        }
}

void crew_send_home(struct crew *crew, uint64_t now_ns)
{
        for (uint32_t cpu = 0; cpu < crew->n_cpus; cpu++)
                if (crew->posts[cpu].away_until_ns > 0 && now_ns >= crew->posts[cpu].away_until_ns)
                        place(crew, cpu);
}

#include "proc/isolation.h"
#include <perfrec/file.h>
#include <sched.h>
#include <sys/stat.h>

void isolation_read(int root_fd, struct isolation *ret)
{
        *ret = (struct isolation){ 0 };

        /* Either file is absent, or says "(null)", on a machine that isolates nothing. */
        (void)cpuset_read(root_fd, "sys/devices/system/cpu/isolated", &ret->cpus);
        (void)cpuset_read(root_fd, "sys/devices/system/cpu/nohz_full", &ret->nohz_full);
        CPUSET_FOREACH(cpu, &ret->nohz_full)
                cpuset_add(&ret->cpus, cpu);
        (void)isolation_stayed_online(ret, root_fd);
}

void isolation_done(struct isolation *isolation)
{
        u64map_done(&isolation->topology_inodes);
}

void isolation_leave(const struct isolation *isolation, const struct cpuset *online, uint32_t n_possible_cpus)
{
        cpu_set_t mask[CPUS_MAX / CPU_SETSIZE] = { 0 };

        if (cpuset_count(&isolation->cpus) == 0 || sched_getaffinity(0, sizeof(mask), mask) < 0)
                return;

        /* The kernel shows only the part of the mask that is online. It refuses a mask that has no such part. */
        for (uint32_t cpu = 0; cpu < n_possible_cpus; cpu++)
                if (cpuset_has(&isolation->cpus, cpu))
                        CPU_CLR_S(cpu, sizeof(mask), mask);
                else if (!cpuset_has(online, cpu))
                        CPU_SET_S(cpu, sizeof(mask), mask);
        (void)sched_setaffinity(0, sizeof(mask), mask);
}

/* The kernel removes a CPU's topology folder when the CPU goes offline, and makes a new one when it comes back. */
struct cpuset isolation_stayed_online(struct isolation *isolation, int root_fd)
{
        struct cpuset stayed = { 0 };

        CPUSET_FOREACH(cpu, &isolation->cpus) {
                uint64_t before = u64map_remove(&isolation->topology_inodes, cpu);
                struct stat status;

                if (fstatat(root_fd, PATH_FORMAT("sys/devices/system/cpu/cpu%u/topology", cpu), &status, 0) < 0)
                        continue;
                if (status.st_ino == before)
                        cpuset_add(&stayed, cpu);
                (void)u64map_put(&isolation->topology_inodes, cpu, status.st_ino);
        }
        return stayed;
}

/* Sets of CPUs, and the kernel's list syntax for them: "0-3,8". All zeroes is the empty set. */
#pragma once

#include <perfrec/macro.h>

#define CPUS_MAX 8192U

struct cpuset {
        uint64_t words[CPUS_MAX / 64];
};

#define CPUSET_FOREACH(cpu, set)                                                                                   \
        for (uint32_t cpu = cpuset_next(set, 0); cpu < CPUS_MAX; cpu = cpuset_next(set, cpu + 1))

static inline bool cpuset_has(const struct cpuset *set, uint32_t cpu)
{
        return cpu < CPUS_MAX && (set->words[cpu / 64] >> (cpu % 64) & 1);
}

static inline void cpuset_add(struct cpuset *set, uint32_t cpu)
{
        set->words[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

/* The first member from this CPU on, or CPUS_MAX. */
uint32_t cpuset_next(const struct cpuset *set, uint32_t cpu);
uint32_t cpuset_count(const struct cpuset *set);
/* The highest member plus one. */
uint32_t cpuset_end(const struct cpuset *set);
bool cpuset_equal(const struct cpuset *a, const struct cpuset *b);
/* Where the empty set stands for "any CPU". */
bool cpuset_allows(const struct cpuset *set, uint32_t cpu);

/* Commas or blanks separate. An empty text is the empty set. -ERANGE from CPUS_MAX on. */
int cpuset_parse(const char *text, struct cpuset *ret);
/* In the same syntax. NULL without memory. */
char *cpuset_format(const struct cpuset *set);
int cpuset_read(int dir_fd, const char *path, struct cpuset *ret);

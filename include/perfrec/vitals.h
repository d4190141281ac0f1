/* Vital signs: what the kernel counts of a machine, of its units and containers, and of processes that grow. */
#pragma once

#include <perfrec/array.h>

/* Files have these numbers. */
enum vital {
        /* Counters. A pressure is the time in which some task was stalled, and all times are microseconds. */
        VITAL_CPU_PRESSURE,      /* of the machine or a cgroup */
        VITAL_MEMORY_PRESSURE,   /* the same */
        VITAL_IO_PRESSURE,       /* the same */
        VITAL_OOM_KILLS,         /* the same */
        VITAL_STEAL,             /* of the machine, summed over its CPUs */
        VITAL_SWAPPED_IN,        /* bytes, of the machine */
        VITAL_SWAPPED_OUT,       /* the same */
        VITAL_THROTTLED,         /* of the cgroup that has the quota, summed over the CPUs */
        VITAL_PERIODS,           /* of that quota, in which the cgroup ran; only within minutes after throttling */
        VITAL_THROTTLED_PERIODS, /* those in which it was throttled */

        /* Levels, in bytes. */
        VITAL_MEMORY_AVAILABLE, /* of the machine */
        VITAL_MEMORY,           /* of a cgroup, without the file cache that is easy to drop */
        VITAL_MEMORY_LIMIT,     /* of the machine, or of a cgroup that has one */
        VITAL_RESIDENT,         /* of a process */
        VITAL_COUNT,
};

static inline bool vital_is_level(enum vital vital)
{
        return vital >= VITAL_MEMORY_AVAILABLE;
}

/* Unlike the others, these of a cgroup bear on those in it, since its quota holds them back. */
static inline bool vital_is_of_quota(enum vital vital)
{
        return vital == VITAL_THROTTLED || vital == VITAL_PERIODS || vital == VITAL_THROTTLED_PERIODS;
}

/* A counter grew by the value in these seconds, and stood still where it has no point. A level reached the value at
 * their end, and stayed about there until its next point begins. A level of 0 ends a cgroup or a process. */
struct vital_point {
        uint32_t second, n_seconds; /* from the timeline's start; it lasts 1 or more */
        uint64_t value;
};

/* One vital sign of one machine, cgroup or process. The texts are untrusted, and never NULL. */
struct vital_series {
        enum vital vital;
        const char *host;
        const char *cgroup;  /* empty for the machine */
        const char *process; /* empty unless it has a pid */
        uint32_t pid;
        ARRAY(struct vital_point) points; /* one or more, in order; they do not overlap */
};

/* All zeroes is empty. */
struct vitals {
        struct vital_series *items;
        size_t count, capacity;
};

/* As JSON has it, such as "cpu_pressure". */
const char *vital_name(enum vital vital);

/* The order of a timeline's series: by host, cgroup, pid, process and vital. */
int vital_series_compare(const void *left, const void *right);
/* That of a cgroup, or with an empty one of the machine. NULL if there is none. */
const struct vital_series *vitals_find(const struct vitals *vitals, const char *host, const char *cgroup,
                                       enum vital vital);

/* These times are nanoseconds from the timeline's start. */

/* How much a counter grew, with its share of a point that the span cuts. Spans that meet add up. NULL gives 0. */
uint64_t vital_series_growth(const struct vital_series *series, uint64_t since_ns, uint64_t until_ns);
/* A level at an instant, on a straight line within a point; a limit changes at the point's end. Before the first
 * point it is that point's value, and NULL gives 0. */
uint64_t vital_series_level(const struct vital_series *series, uint64_t time_ns);

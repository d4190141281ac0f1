/* Finds the stretches that stand out in one row of numbers. It knows nothing of tasks or clocks. */
#pragma once

#include <math.h>
#include <perfrec/array.h>

/* A spike is at least so high, and has at least so much CPU time above the usual level. */
#define SPIKE_MIN_CPUS 0.1
#define SPIKE_MIN_EXCESS_S 0.75

/* CPU use in the wholly recorded seconds, one after the other. All positions count those seconds. */
struct series {
        uint32_t count;
        const uint32_t *seconds; /* of the timeline, for each position */
        const double *sums;      /* the CPU seconds before each position, up to the count itself */
        double *scratch;         /* as long as the sums */
        double period_s;         /* the CPU time that a sample stands for, on average */
        const float *coarseness; /* for each position, 1 or more: how much noisier a lowered rate makes it */
};

struct range {
        uint32_t first, end;
};

struct stretch {
        struct range range;    /* the seconds that are mostly in it */
        struct range measured; /* those that its height is of */
        struct range usual;
        double since, until;     /* with the fractions of the seconds at its edges */
        double cpus, noise_cpus; /* the latter is a deviation of the former */
};

struct stretches {
        struct stretch *items;
        size_t count, capacity;
};

static inline uint32_t range_length(struct range range)
{
        return range.end - range.first;
}

/* The range is not empty. */
static inline double series_mean(const struct series *series, uint32_t first, uint32_t end)
{
        return (series->sums[end] - series->sums[first]) / (end - first);
}

/* A window of 1, 2, 4 and up to 512 seconds is compared with the four times as many before it. */
#define N_WIDTHS 10U
#define BASELINE_WIDTHS 4U

/* Levels are compared by their square roots, whose sampling noise is the same at any level. Near zero a root is so
 * steep that single requests would outweigh a burst, which the offset prevents. */
#define ROOT_OFFSET_CPUS 0.2

static inline double root_of(double cpus)
{
        return sqrt(cpus + ROOT_OFFSET_CPUS);
}

struct noise {
        double limits[N_WIDTHS]; /* the largest rise of the root that noise explains, for each width */
        uint32_t n_widths;       /* that are worth a search */
        double median_cpus;
};

struct noise noise_measure(const struct series *series, struct range range);

/* Its part for a range of 2 to so many seconds. It sets no limits if the range is all noise. */
#define SHORT_RANGE_S 80U
void noise_fit_levels(const struct series *series, struct range range, struct noise *noise);

/* Appends. */
int series_search(const struct series *series, struct stretches *stretches);

/* Timelines of made-up load, the same for the same seed. */
#pragma once

#include <perfrec/spikes.h>

#define MADE_START_NS (UINT64_C(1800000000) * NS_PER_S)

enum load_kind {
        LOAD_SPINNING, /* it never sleeps, so each second has the same samples but for one */
        LOAD_POISSON,
        LOAD_WANDERING, /* by a sixth of its level, and it takes `scale_s` to forget where it was */
        LOAD_DAILY,     /* by half of its level */
        LOAD_REQUESTS,  /* at random times, each of a random length that is `scale_s` on average */
        LOAD_CHURN,     /* the same, each in a new process */
        LOAD_ERRATIC,   /* anywhere from nothing to twice its level, anew each second */
        LOAD_ON_OFF,    /* one thread that runs or sleeps by chance, anew after each `scale_s`, which is 1/N */
};

/* Names are compared as pointers, and so are hosts. */
struct load {
        const char *name; /* NULL ends a list */
        uint32_t pid;
        enum load_kind kind;
        double cpus;
        double since_s, until_s; /* an end of 0 is the timeline's */
        double scale_s;
        const char *host;
};

struct scene {
        uint64_t seed;
        uint32_t n_seconds;
        double hz;                   /* 0 is 99 */
        double slow_since_s, slow_s; /* in this time it is 10 Hz */
        double gap_since_s, gap_s;
        double max_cpus; /* if the loads want more, each gets its share */
};

/* From 0 up to 1. It advances the state. */
double made_uniform(uint64_t *state);
/* If the loads name hosts, each is recorded while one of its loads runs. */
struct timeline made_timeline(struct scene scene, const struct load *loads);

/* The machine's PMUs, and the events and terms that sysfs describes for them. */
#pragma once

#include "events/syntax.h"
#include <perfrec/generic-events.h>

#include <perfrec/cpuset.h>
#include <perfrec/strings.h>

struct pmu {
        char name[EVENT_WORD_BYTES];
        uint32_t type;
        bool is_core;       /* it counts what a CPU executes, and has the generic hardware events */
        struct cpuset cpus; /* empty for everywhere */
        struct strings events;
};

/* All zeroes is an empty list. */
struct pmus {
        struct pmu *items;
        size_t count, capacity;
        int root_fd; /* borrowed */
        bool hybrid; /* there are several kinds of core */
};

/* The caller frees the list, also on failure. */
int pmus_read(int root_fd, struct pmus *pmus, struct error *error);
void pmus_done(struct pmus *pmus);
const struct pmu *pmus_find(const struct pmus *pmus, const char *name);

/* The name as sysfs spells it, or NULL. Letter case is ignored. */
const char *pmu_find_event(const struct pmu *pmu, const char *name);
/* Makes a generic hardware, cache or raw code count on this core PMU. */
void pmu_claim_code(const struct pmus *pmus, const struct pmu *pmu, struct event_code *code);

struct pmu_event {
        struct event_code code;
        uint64_t default_period; /* 0 if sysfs gives none */
        bool counts_cycles;
};

/* Encodes PMU/TERMS/. The name, which may be NULL, counts as one more term. Sampling terms are passed over. */
int pmu_encode(const struct pmus *pmus, const struct pmu *pmu, const char *name, const struct terms *terms,
               struct pmu_event *ret, struct error *error);

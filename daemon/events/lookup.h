/* What one name in an event list stands for on this machine. */
#pragma once

#include "events/pmu.h"

struct match {
        char name[EVENT_TEXT_BYTES];
        struct pmu_event counted;
        const struct pmu *pmu; /* NULL if it is tied to none */
};

struct matches {
        struct match *items;
        size_t count, capacity;
};

/* Several match a pattern of tracepoints, a name that several PMUs have, and a hardware event of a hybrid machine.
 * The caller frees the list, also on failure. */
int matches_find(const struct pmus *pmus, const struct event_spec *spec, struct matches *matches,
                 struct error *error);
void matches_done(struct matches *matches);

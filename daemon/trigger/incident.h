/* One firing of a trigger, from that instant until its window is on the disk and can be saved. */
#pragma once

#include "config/trigger-config.h"
#include "recording/capture.h"
#include "trigger/save.h"
#include <sys/queue.h>

/* Its owner may take it off the list at any time, and must when it is told. */
struct incident_waiter {
        LIST_ENTRY(incident_waiter) link;
        /* The path is NULL after a failure. */
        void (*tell)(struct incident_waiter *waiter, const char *path, const struct error *error);
};

struct incident {
        struct captures *captures;
        struct trigger_config config; /* its own, so that it outlasts a reload */
        struct clock_pair fired;
        uint64_t end_ns;
        struct capture *raised; /* at a higher rate, or of memory; NULL if the recording alone is saved */
        struct strings facts;
        uint64_t n_merged;
        LIST_HEAD(, incident_waiter) waiters;
};

/* Where a trigger's files go, relative to the store. */
#define TRIGGER_FOLDER(name) PATH_FORMAT(CAPTURES_FOLDER "/%s", name)

/* NULL without memory. If the rate cannot be raised, the incident goes on without, and its file says so. */
struct incident *incident_new(struct captures *captures, const struct trigger_config *config,
                              struct clock_pair fired, const char *reason, bool may_raise);
void incident_free(struct incident *incident);
DEFINE_CLEANUP(struct incident *, incident_free)

void incident_merge(struct incident *incident, const char *reason);
/* Hurries its window to the disk. True once all of it is in files, or a stalled disk has used up the patience. */
bool incident_ripen(const struct incident *incident, uint64_t now_ns);
/* NULL without memory. */
struct save *incident_make_save(const struct incident *incident, struct store *store, const char *cgroup_mount);

/* The configured triggers, and their incidents on the way to the disk. All of this runs on the manager's thread. */
#pragma once

#include "trigger/incident.h"
#include "trigger/watcher.h"

/* Since the daemon started. */
struct trigger_counts {
        uint64_t n_fired, n_merged, n_refused, n_saved, n_failed;
};

struct trigger {
        struct trigger_config config;
        struct watcher watcher;
        struct firing firing;
        struct trigger_counts counts;
        uint64_t failed_ns; /* when its last save failed, or 0 if that did not */
        struct error failure;
        struct rate_limit refusal_log_limit;
};

struct triggers {
        const struct host *host;
        struct captures *captures;
        char cgroup_mount[PATH_MAX], memory_mount[PATH_MAX]; /* as in struct surroundings */
        ARRAY(struct trigger *) all;
        ARRAY(struct incident *) incidents; /* oldest first */

        struct incident *saving; /* one of those, or NULL */
        struct save *save;
        uint64_t past_saves_cpu_ns;
        uint64_t close_deadline_ns; /* 0 until the daemon stops */
};

/* A trigger that keeps its name keeps its counts and its cooldown. Incidents under way go on as they began. */
int triggers_configure(struct triggers *triggers, const struct config *config, struct error *error);
struct trigger *triggers_find(const struct triggers *triggers, const char *name);
/* The newest that has yet to be saved, or NULL. */
struct incident *triggers_find_incident(const struct triggers *triggers, const struct trigger *trigger);

/* Returns the verdict, and explains a refusal. */
enum verdict triggers_fire(struct triggers *triggers, struct trigger *trigger, const char *reason,
                           struct error *refusal);

/* To be called each tick. */
void triggers_watch(struct triggers *triggers, uint64_t now_ns);
/* The CPU time of all saves so far. */
uint64_t triggers_saving_cpu_ns(const struct triggers *triggers);
/* To be called at each tick, and when the host's eventfd is written. Ends a save that is done, and starts the next.
 */
void triggers_advance(struct triggers *triggers, uint64_t now_ns);
/* Ends the window of every incident now, and fires no more. */
void triggers_close(struct triggers *triggers);
/* After that: all is saved, or the disk has had its time. */
bool triggers_are_finished(const struct triggers *triggers, uint64_t now_ns);
/* After the waiters have gone, and before the recordings and the captures do. */
void triggers_done(struct triggers *triggers);

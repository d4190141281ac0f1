/* What makes a trigger fire by itself: its thresholds and its schedule. */
#pragma once

#include "config/trigger-config.h"
#include "trigger/policy.h"

/* All zeroes is one that has checked nothing yet. */
struct watcher {
        struct meter meters[GAUGES_OF_TIME];
        uint64_t shares_ppm[GAUGES_OF_TIME]; /* the last, in the threshold's terms */
        struct schedule schedule;
        uint64_t checked_ns, cgroup_id;
        struct error problem; /* why a gauge cannot be read now, or empty */
        bool has_complained;
};

struct surroundings {
        int root_fd;
        const char *cgroup_mount; /* empty if there is no cgroup2 */
        const char *memory_mount; /* of the memory controller's version 1, or empty */
        uint32_t n_cpus;
};

/* Both are to be called each tick. They return true with the reason if the trigger should fire. Memory stays above
 * its threshold, so it is no reason until the last firing has cooled down. */
bool watcher_check_gauges(struct watcher *watcher, const struct trigger_config *config,
                          const struct surroundings *surroundings, uint64_t cooled_ns, uint64_t now_ns,
                          struct error *reason);
bool watcher_check_schedule(struct watcher *watcher, const struct trigger_config *config, struct error *reason);

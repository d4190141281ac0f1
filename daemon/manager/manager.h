/* The main thread: starts the recordings, and answers signals and timers until they have ended. */
#pragma once

#include "control/server.h"
#include "manager/clock-watch.h"
#include "manager/service.h"
#include "recording/budget.h"
#include "recording/capture-limits.h"
#include "recording/capture.h"
#include "trigger/triggers.h"

struct manager {
        const struct config *config; /* the first, or else the one below */
        struct config reloaded;
        struct host host;
        struct recordings recordings;
        struct captures captures;
        struct triggers triggers;
        struct capture_quota capture_quota;
        struct budget budget;
        struct clock_watch clock_watch;
        struct service service;
        struct listener listener;
        struct server *server;      /* NULL until it is ready, and without a socket */
        LIST_HEAD(, flush) flushes; /* the calls that wait for the disk */
        uint64_t born_ns;
        sd_event *loop;
        sd_event_source *flush_timer; /* for a flush that has to keep its distance from the last */
        int notify_fd, cgroup_watch_fd;
        uint64_t start_ns, end_ns;
        bool ready, stopping, reload_pending;
        int exit_status;
        struct rate_limit failure_log_limit, trim_limit;
};

/* Appends them to a JSON array. */
void warnings_describe(json_object *list, const struct manager *manager, const struct runtimes_health *runtimes,
                       uint64_t now_ns);
/* Fills in a warning, which also tells of those that get none of their own. */
void runtime_failure_describe(json_object *warning, const struct runtime_failure *failure, uint32_t n_unlisted);
/* Answers the calls whose wait for the disk is over. */
void flushes_advance(struct manager *manager);
/* Once it is ready. Logs the outcome too. */
int manager_reload(struct manager *manager, struct error *error);

/* Logs its failures, and returns the exit status. */
int manager_run(const struct config *config, char *const *argv);

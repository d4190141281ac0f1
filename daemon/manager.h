/* The main thread: starts the recordings, and answers signals and timers until they have ended. */
#pragma once

#include "clock-watch.h"
#include "control/server.h"
#include "recording/budget.h"
#include "recording/capture-limits.h"
#include "recording/capture.h"
#include "service.h"
#include "trigger/triggers.h"

struct manager {
        const struct config *config; /* the first, or else the one below */
        struct config reloaded;
        struct machine machine;
        struct roster roster;
        struct captures captures;
        struct triggers triggers;
        struct capture_quota capture_quota;
        struct budget budget;
        struct clock_watch clock_watch;
        struct service service;
        struct listener listener;
        struct server *server; /* NULL until it is ready, and without a socket */
        uint64_t born_ns;
        sd_event *loop;
        sd_event_source *close_poll;
        int notify_fd, cgroup_news_fd;
        uint64_t start_ns, end_ns, continued_ns;
        bool ready, stopping, reload_pending;
        int exit_status;
        struct rate_limit failure_log_limit;
};

/* Once it is ready. Logs the outcome too. */
int manager_reload(struct manager *manager, struct error *error);

/* Logs its failures, and returns the exit status. */
int manager_run(const struct config *config, char *const *argv);

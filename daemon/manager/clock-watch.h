/* Notices when the wall clock moves against the sample clock: when it is set, and over a suspend. A file has one
 * CLOCK_DATA, so new files must begin there. */
#pragma once

#include "recording/host.h"
#include <perfrec/log.h>
#include <systemd/sd-event.h>

struct clock_watch {
        struct host *host;
        struct clock_pair clock; /* as the stream was last told */
        sd_event_source *source;
        struct rate_limit limit;
};

/* Before host_start(). */
int clock_watch_start(struct clock_watch *watch, sd_event *loop, struct host *host);
void clock_watch_done(struct clock_watch *watch);
/* To be called at each tick too, for steps that came in quick succession. */
void clock_watch_check(struct clock_watch *watch);

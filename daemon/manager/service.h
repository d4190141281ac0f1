/* What the service manager is told while the daemon runs: a line of status, and that it is alive. */
#pragma once

#include "recording/recordings.h"

struct service {
        uint64_t watchdog_ns; /* 0 without one */
        uint64_t fed_stream_ns;
        struct rate_limit feed_limit, status_limit;
        char status[256];
};

void service_init(struct service *service);
void service_say_ready(struct service *service, const struct recordings *recordings);
void service_say_reloading(void);
/* To be called each tick. */
void service_watch(struct service *service, const struct recordings *recordings, uint64_t now_ns);

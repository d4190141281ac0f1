/* Accepts clients, decides who may call what, and runs the methods. All of it happens on the manager's thread. */
#pragma once

#include "control/call.h"
#include "control/listener.h"
#include <systemd/sd-event.h>

struct server;

/* The methods end with an entry that has no name. */
int server_new(sd_event *loop, const struct listener *listener, const struct method *methods,
               struct manager *manager, struct server **ret);
/* Abandons the calls that are open. */
void server_free(struct server *server);
/* To be called each tick: keeps the socket reachable. Clients that are connected stay so. */
void server_watch(struct server *server, struct listener *listener);
/* From now on, methods that change anything are refused. */
void server_wind_down(struct server *server);

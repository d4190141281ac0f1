/* One client's conversation: one call at a time, and no further one until the client has read the answer. */
#pragma once

#include "control/call.h"
#include <perfrec/quantity.h>
#include <systemd/sd-event.h>

#define REQUEST_MAX_BYTES (64 * KIB)

struct connection;

struct connection_owner {
        /* As a method_function, for the method of this qualified name. */
        int (*dispatch)(void *context, struct call *call, const char *method, json_object *parameters,
                        struct error *error);
        /* It is to be freed. */
        void (*ended)(void *context, struct connection *connection);
        void *context;
};

/* Takes the descriptor, even if it fails. */
int connection_new(sd_event *loop, int fd, const struct connection_owner *owner, struct connection **ret);
void connection_free(struct connection *connection);
/* When it last did anything, or TIME_NEVER while it waits for an answer. */
uint64_t connection_idle_since_ns(const struct connection *connection);
/* The last words to a client that is about to be dropped. */
void connection_refuse(struct connection *connection, int code, const struct error *error);

/* The listening socket: the one that the service manager passed, or else our own. */
#pragma once

#include "config/config.h"

struct listener {
        int fd;
        char *own_path;  /* NULL if it was passed */
        gid_t operators; /* the socket's group */
};

/* The store must be locked. If only the default path is unusable, that is logged and the descriptor stays -1. */
int listener_open(struct listener *listener, const struct config *config, struct error *error);
void listener_done(struct listener *listener);

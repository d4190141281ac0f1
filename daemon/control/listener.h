/* The listening socket: the one that the service manager passed, or else our own. */
#pragma once

#include "config/config.h"

struct listener {
        int fd;
        char *own_path;  /* NULL if it was passed */
        gid_t operators; /* the socket's group */
        dev_t device;    /* these two tell our own socket from whatever takes its path later */
        ino_t inode;
};

/* The store must be locked. If only the default path is unusable, that is logged and the descriptor stays -1. */
int listener_open(struct listener *listener, const struct config *config, struct error *error);
/* Makes our own socket again if it was removed and its folder exists. If so, the descriptor is a new one, and the
 * old one is returned for the caller to close. Otherwise -1. */
int listener_renew(struct listener *listener);
void listener_done(struct listener *listener);

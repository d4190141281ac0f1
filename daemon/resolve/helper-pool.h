/* Keeps one perfrecd-elf ready, replaces it when it dies or hangs, and starts another while it is busy. */
#pragma once

#include "helper.h"
#include "thread.h"
#include <perfrec/log.h>

struct helper_pool {
        pthread_mutex_t lock;
        char path[PATH_MAX];
        struct helper *idle;
        bool closed;
        struct rate_limit warnings;
};

/* The pool must start out zeroed. */
int helper_pool_open(struct helper_pool *pool, const char *path, struct error *error);
/* Stops the idle helper, and each busy one when it has answered. */
void helper_pool_close(struct helper_pool *pool);

/* Opens the path, unless it is NULL, and asks about it. Any thread may call, and waits for no other.
 * -EPIPE if two helpers in a row died or hung. The segments may be NULL. */
int helper_pool_identify(struct helper_pool *pool, enum elf_request_kind kind, const char *path,
                         struct build_id *ret, struct segments *ret_segments);

/* The debuginfod servers in $DEBUGINFOD_URLS, and the cache that all their clients share. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/strings.h>

enum served_file {
        SERVED_BINARY,
        SERVED_DEBUG_FILE,
};

struct servers;

/* Gives NULL if the user has named none. */
int servers_new(struct servers **ret);
void servers_free(struct servers *servers);

/* Returns a descriptor, or an error. The first call says who is asked. The servers may be NULL. */
int servers_fetch(struct servers *servers, const struct build_id *id, enum served_file file);
/* Appends the paths where an earlier fetch may have left the file. */
int servers_list_cached(struct strings *paths, const struct build_id *id, enum served_file file);

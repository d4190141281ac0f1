/* Tracepoints by name, from tracefs. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/error.h>

struct tracepoint {
        char name[2 * (NAME_MAX + 1)]; /* SYSTEM:NAME */
        uint64_t id;
};

struct tracepoints {
        struct tracepoint *items;
        size_t count, capacity;
};

/* Fills the list with those that match the two shell patterns, sorted. -EINVAL if there is none; any other code if
 * tracefs cannot be read. The caller frees the list, also on failure. */
int tracepoints_find(int root_fd, const char *system, const char *name, struct tracepoints *found,
                     struct error *error);
void tracepoints_done(struct tracepoints *tracepoints);

/* What remains to be done to a file that its writer has let go of. */
#pragma once

#include <perfrec/store.h>
#include <sys/queue.h>

struct chore {
        STAILQ_ENTRY(chore) link;
        struct store_file file;
        bool is_leftover; /* of an earlier run */
        char folder[];
};

STAILQ_HEAD(chores, chore);

/* To be freed with free(). NULL without memory. */
struct chore *chore_new(const char *folder, struct store_file file, bool is_leftover);
/* Finalizes the file if it is open or torn, and syncs it. This and the next wait for the disk. */
int chore_do(struct chore *chore, const char *store_path, struct error *error);
/* Syncs a file that is being written, and if asked its name and those of the folders above it. */
int sync_open_file(const char *store_path, const char *folder, uint64_t start_wall_ns, bool with_name);

/* NULL if there is none. */
struct chore *chores_pop(struct chores *chores);

/* What remains to be done to a file that its writer has let go of. */
#pragma once

#include <perfrec/store.h>
#include <sys/queue.h>

struct chore {
        STAILQ_ENTRY(chore) link;
        struct store_file file;
        char folder[];
};

STAILQ_HEAD(chores, chore);

/* To be freed with free(). NULL without memory. */
struct chore *chore_new(const char *folder, struct store_file file);
/* Finalizes the file if it is open, and syncs it. This waits for the disk. */
int chore_do(struct chore *chore, const char *store_path, struct error *error);

/* NULL if there is none. */
struct chore *chores_pop(struct chores *chores);

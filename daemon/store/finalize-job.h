/* What remains to be done to a file that its writer has let go of. */
#pragma once

#include <perfrec/store.h>
#include <sys/queue.h>

struct finalize_job {
        STAILQ_ENTRY(finalize_job) link;
        struct store_file file;
        bool is_leftover; /* of an earlier run */
        char folder[];
};

STAILQ_HEAD(finalize_jobs, finalize_job);

/* To be freed with free(). NULL without memory. */
struct finalize_job *finalize_job_new(const char *folder, struct store_file file, bool is_leftover);
/* Finalizes the file if it is open or torn, and syncs it. This and the next wait for the disk. */
int finalize_job_do(struct finalize_job *job, const char *store_path, struct error *error);
/* Syncs a file that is being written, and if asked its name and those of the folders above it. */
int sync_open_file(const char *store_path, const char *folder, uint64_t start_wall_ns, bool with_name);

/* NULL if there is none. */
struct finalize_job *finalize_job_pop(struct finalize_jobs *jobs);

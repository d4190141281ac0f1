/* Opens the file behind a mapping, makes sure that it still holds what was mapped, and finds its build-id. */
#pragma once

#include "familiar.h"
#include "foreign-files.h"
#include "helper-pool.h"
#include "symbols/archivist.h"

struct identifier {
        struct helper_pool helpers;
        struct id_cache cache;
        struct familiar_files familiar;
        struct archivist *archivist; /* may be NULL */
};

/* Where a binary was seen. */
struct sighting {
        uint32_t pid, tid;
        uint64_t start, end;
        bool scanned; /* found in /proc, so it was mapped at an unknown time before the binary's seen_ns */
};

/* Blocks for as long as a file system does. Succeeds with an id of size 0 if the file has none, or if no other
 * sighting could tell it either. */
int identify_binary(struct identifier *identifier, const struct binary *binary, const struct sighting *sighting,
                    struct file_facts *ret);

/* All on the wall clock. */
struct file_history {
        uint64_t mtime_ns, ctime_ns;
        uint64_t mapped_ns, now_ns;
        uint64_t tick_ns; /* how far a timestamp can lag behind the change */
        bool deleted;
        bool still_mapped;
};

/* Whether the file holds what it held when it was mapped. */
bool file_history_is_clean(const struct file_history *history);

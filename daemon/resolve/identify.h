/* Opens the file behind a mapping, makes sure that it still holds what was mapped, and finds its build-id. */
#pragma once

#include "helper-pool.h"
#include "id-cache.h"
#include <perfrec/mapping.h>

struct identifier {
        struct helper_pool helpers;
        struct id_cache cache;
};

/* Where a binary was seen. */
struct sighting {
        uint32_t pid, tid;
        uint64_t start, end;
};

/* Blocks for as long as a file system does. Succeeds with an id of size 0 if the file has none. */
int identify_binary(struct identifier *identifier, const struct binary *binary, const struct sighting *sighting,
                    struct build_id *ret);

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

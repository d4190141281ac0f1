/* Notices when the kernel's modules change. */
#pragma once

#include <perfrec/snapshot.h>
#include <perfrec/u64map.h>

/* All zeroes has seen no snapshot. */
struct modules {
        struct u64map keys; /* a hash of each module's name, place and build-id */
        bool known;
};

/* Remembers the modules of a snapshot of the kernel, and says whether they differ from those of the last. */
bool modules_update(struct modules *modules, const struct snapshot *snapshot);
void modules_done(struct modules *modules);

/* What the threads that write into one folder and the keeper's tell each other, under the keeper's mutex. Nothing
 * here touches a disk or reads a clock. */
#pragma once

#include "keeper/catalog.h"
#include "keeper/keeper.h"

struct tenant {
        char folder[NAME_MAX + 1];
        uint32_t n_writers;
        struct retention retention;

        bool writing;
        uint64_t open_start_wall_ns, open_bytes;
        uint64_t step_bytes; /* the most that one write has added lately */
        uint64_t room_bytes; /* how much more may be written before a round is due */
        bool refused;        /* a write has found no room since the last round */
        struct keeper_usage closed;

        uint64_t unsynced_ns;    /* since when there have been writes that may not be on the disk, or 0 */
        bool awaits_sync;        /* some came after the last sync began */
        uint64_t synced_wall_ns; /* the start of the last file whose name is known to be on the disk */
        int sync_error;

        /* Symbols are asked for ahead of the write, so perhaps before the last file was closed. */
        uint64_t closed_ns, closed_before_ns;
};

/* For the writer. Growth returns true if a round is due. */
bool tenant_grow_file(struct tenant *tenant, struct store_file file, uint64_t n_bytes, uint64_t now_ns);
void tenant_close_file(struct tenant *tenant, uint64_t now_ns);
struct keeper_usage tenant_usage(const struct tenant *tenant);

/* Symbols that it wanted before this time were for files that it has handed over. */
uint64_t tenant_horizon_ns(const struct tenant *tenant, uint64_t now_ns);
/* Before a round: has the file being written count against the budget, and keeps it from being deleted. */
void tenant_charge_open_file(struct tenant *tenant, struct catalog_folder *folder);
/* After it. Returns true if the file has meanwhile outgrown the room, so that the next round is due. */
bool tenant_take_outcome(struct tenant *tenant, const struct catalog_folder *folder);
/* After a sync of its open file that began at this time. -ENOENT if it had none by that name. */
void tenant_take_sync(struct tenant *tenant, uint64_t start_wall_ns, uint64_t began_ns, int result);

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
        struct keeper_usage closed;
        /* Symbols are asked for ahead of the write, so perhaps before the last file was closed. */
        uint64_t closed_ns, closed_before_ns;
};

/* For the writer. Growth returns true if a round is due. */
bool tenant_grow_file(struct tenant *tenant, struct store_file file, uint64_t n_bytes);
void tenant_close_file(struct tenant *tenant, uint64_t now_ns);
struct keeper_usage tenant_usage(const struct tenant *tenant);

/* Symbols that it wanted before this time were for files that it has handed over. */
uint64_t tenant_horizon_ns(const struct tenant *tenant, uint64_t now_ns);
/* Before a round: has the file being written count against the budget, and keeps it from being deleted. */
void tenant_charge_open_file(const struct tenant *tenant, struct shelf *shelf);
/* After it. Returns true if the file has meanwhile outgrown the room, so that the next round is due. */
bool tenant_take_outcome(struct tenant *tenant, const struct catalog_folder *folder);

/* What the threads that write into one folder and the store's tell each other, under the store's mutex. Nothing
 * here touches a disk or reads a clock. */
#pragma once

#include "store/file-index.h"
#include "store/store.h"

struct folder_writer {
        char folder[NAME_MAX + 1];
        uint32_t n_writers;
        struct retention retention;

        bool writing;
        uint64_t open_start_wall_ns, open_bytes;
        uint64_t step_bytes; /* the most that one write has added lately */
        uint64_t room_bytes; /* how much more may be written before a round is due */
        bool refused;        /* a write has found no room since the last round */
        struct store_usage closed;

        uint64_t unsynced_ns;    /* since when there have been writes that may not be on the disk, or 0 */
        bool awaits_sync;        /* some came after the last sync began */
        uint64_t synced_wall_ns; /* the start of the last file whose name is known to be on the disk */
        int sync_error;

        /* Symbols are asked for ahead of the write, so perhaps before the last file was closed. */
        uint64_t closed_ns, closed_before_ns;
};

/* For the writer. Growth returns true if a round is due. */
bool folder_writer_grow_file(struct folder_writer *writer, struct store_file file, uint64_t n_bytes,
                             uint64_t now_ns);
void folder_writer_close_file(struct folder_writer *writer, uint64_t now_ns);
struct store_usage folder_writer_usage(const struct folder_writer *writer);

/* Symbols that it wanted before this time were for files that it has handed over. */
uint64_t folder_writer_horizon_ns(const struct folder_writer *writer, uint64_t now_ns);
/* Before a round: has the file being written count against the budget, and keeps it from being deleted. */
void folder_writer_charge_open_file(struct folder_writer *writer, struct folder *folder);
/* After it. Returns true if the file has meanwhile outgrown the room, so that the next round is due. */
bool folder_writer_take_outcome(struct folder_writer *writer, const struct folder *folder);
/* After a sync of its open file that began at this time. -ENOENT if it had none by that name. */
void folder_writer_take_sync(struct folder_writer *writer, uint64_t start_wall_ns, uint64_t began_ns, int result);

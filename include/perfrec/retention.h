/* The limits on what the store keeps. See docs/running.md for the rules. */
#pragma once

#include <perfrec/store.h>

/* UINT64_MAX sets no limit. */
struct retention {
        uint64_t max_bytes, max_age_ns;
};

/* The free space that the store does not grow into: the larger of the two. */
struct reserve {
        uint64_t n_bytes;
        uint32_t ppm; /* of the file system's size */
};

#define RETENTION_UNLIMITED ((struct retention){ UINT64_MAX, UINT64_MAX })

#define FILES_PER_BUDGET_MIN 4U

/* How long a file may grow, so that the budget holds several. */
uint64_t retention_file_limit_bytes(struct retention retention);
uint64_t reserve_bytes(struct reserve reserve, uint64_t file_system_bytes);

/* The policy of keep-free. It limits the store's growth, and never shrinks it: where there is no room to grow, the
 * oldest files of recordings are recycled, byte for byte of what is written. So what other programs do to the free
 * space costs no history. */

/* A store may always grow to this size, or to half of what would be free without it if that is less. */
#define SMALL_STORE_BYTES (UINT64_C(64) << 20)

/* One file system, and what the store has on it. */
struct disk_space {
        uint64_t free_bytes, reserve_bytes;
        uint64_t store_bytes;            /* recordings, triggers' captures and symbols */
        uint64_t history_bytes, n_files; /* the recordings alone */
        uint64_t symbols_bytes;
        uint64_t headroom_bytes; /* what is about to be written */
        bool refused;            /* a write found no room, whatever the figures say */
};

/* All zeroes is the start. */
struct recycling {
        int64_t credit_bytes;  /* deleted and not yet written again; negative while a deletion is owed */
        int64_t allowed_bytes; /* how much the store could grow at the last step */
        uint64_t last_ns;      /* when a file was last recycled, on any steady clock */
};

/* Takes how much the store's files have grown by its own doing since the last step. */
struct recycling recycling_step(struct recycling recycling, const struct disk_space *space, int64_t grown_bytes,
                                uint64_t now_ns);
/* Whether the oldest file must go. Incoming are the symbols that are about to be written. */
bool recycling_is_due(struct recycling recycling, const struct disk_space *space, uint64_t incoming_bytes);
/* Room for symbols is made before they are written, so they use up credit and are never owed. */
void recycling_count_symbols(struct recycling *recycling, int64_t grown_bytes);
/* For any file that was deleted, whatever the reason. */
void recycling_count_deletion(struct recycling *recycling, struct disk_space *space, uint64_t n_bytes,
                              bool is_history);

/* The size up to which the store counts as small. */
uint64_t disk_small_store_bytes(const struct disk_space *space);
/* How much may be written before the next file must go. */
uint64_t disk_room_bytes(struct recycling recycling, const struct disk_space *space);
/* The most that one trigger's capture may take. */
uint64_t disk_capture_room_bytes(struct recycling recycling, const struct disk_space *space);
/* The most that may be added to the symbols. */
uint64_t disk_symbols_room_bytes(struct recycling recycling, const struct disk_space *space);
/* The size that a running capture may reach, from this one. It is temporary, so nothing is recycled for it. */
uint64_t disk_temporary_limit_bytes(const struct disk_space *space, uint64_t n_bytes);
/* Whether the free space is down to the reserve, but for what the store has freed for itself. */
bool disk_is_short(struct recycling recycling, const struct disk_space *space);

/* The limits on what the store keeps. See docs/running.md for the rules. */
#pragma once

#include <perfrec/store.h>

/* UINT64_MAX sets no limit. */
struct retention {
        uint64_t max_bytes, max_age_ns;
};

/* What is left free on the store's file system: the larger of the two. */
struct reserve {
        uint64_t n_bytes;
        uint32_t ppm; /* of the file system's size */
};

#define RETENTION_UNLIMITED ((struct retention){ UINT64_MAX, UINT64_MAX })

#define FILES_PER_BUDGET_MIN 4U

/* How long a file may grow, so that the budget holds several. */
uint64_t retention_file_limit_bytes(struct retention retention);
uint64_t reserve_bytes(struct reserve reserve, uint64_t file_system_bytes);

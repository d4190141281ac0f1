/* Which files a folder keeps. */
#pragma once

#include <stdint.h>

/* UINT64_MAX sets no limit. */
struct retention {
        uint64_t max_bytes, max_age_ns;
};

/* What is left free on the store's file system: the larger of the two. */
struct reserve {
        uint64_t n_bytes;
        uint32_t ppm; /* of the file system's size */
};

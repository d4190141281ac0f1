/* Holding files open is a convenience, and must leave the descriptors to the events. */
#pragma once

#include <perfrec/macro.h>
#include <sys/resource.h>

static inline size_t descriptors_to_spare(size_t n_wanted)
{
        struct rlimit limit = { 0 };

        getrlimit(RLIMIT_NOFILE, &limit);
        return (size_t)MIN(n_wanted, limit.rlim_cur / 32);
}

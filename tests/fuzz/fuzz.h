/* What the fuzzers share. */
#pragma once

#include <perfrec/file.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes);

static inline void require(bool condition)
{
        if (!condition)
                abort();
}

/* Returns the descriptor of a nameless file with these bytes. */
static inline int file_of(const void *data, size_t n_bytes)
{
        int fd = memfd_create("input", MFD_CLOEXEC);

        require(fd >= 0 && file_pwrite_all(fd, data, n_bytes, 0) >= 0);
        return fd;
}

#include "runtimes/reader/target.h"
#include <perfrec/file.h>

int target_memory_read(const struct target *target, uint64_t address, void *ret, size_t n_bytes)
{
        return file_pread_all(target->memory_fd, ret, n_bytes, address);
}

#include <perfrec/retention.h>

#define PPM UINT64_C(1000000)

uint64_t retention_file_limit_bytes(struct retention retention)
{
        return retention.max_bytes == UINT64_MAX ? UINT64_MAX : MAX(retention.max_bytes / FILES_PER_BUDGET_MIN, 1);
}

uint64_t reserve_bytes(struct reserve reserve, uint64_t file_system_bytes)
{
        uint64_t share_bytes = file_system_bytes / PPM * reserve.ppm + file_system_bytes % PPM * reserve.ppm / PPM;

        return MAX(reserve.n_bytes, share_bytes);
}

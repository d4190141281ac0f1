#include "runtimes/reader/reader.h"

static int attach(_unused_ void *state, _unused_ struct target *target,
                  _unused_ const struct runtime_binary *binary, _unused_ struct attachment *ret)
{
        return -EPROTONOSUPPORT;
}

const struct runtime_reader hotspot_reader = { .state_bytes = 1, .attach = attach };

#pragma once

#include "sample.bpf.h"

static __always_inline __u32 v8_read_frames(const void *layout, const struct user_thread *thread, void *out)
{
        return 0;
}

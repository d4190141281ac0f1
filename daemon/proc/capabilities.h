/* Our own capabilities. */
#pragma once

#include <perfrec/macro.h>
#include <sys/capability.h>

/* A set of capabilities is a mask of these. */
#define CAPABILITY_BIT(capability) (UINT64_C(1) << (capability))

DEFINE_CLEANUP(cap_t, cap_free)

static inline uint64_t capabilities_permitted(void)
{
        _cleanup_(cap_freep) cap_t capabilities = cap_get_proc();
        uint64_t set = 0;

        for (cap_value_t capability = 0; capability < (cap_value_t)cap_max_bits(); capability++) {
                cap_flag_value_t value;

                if (cap_get_flag(capabilities, capability, CAP_PERMITTED, &value) == 0 && value == CAP_SET)
                        set |= CAPABILITY_BIT(capability);
        }
        return set;
}

static inline bool capability_is_held(cap_value_t capability)
{
        return capabilities_permitted() & CAPABILITY_BIT(capability);
}

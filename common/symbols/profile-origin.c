#include "profile-origin.h"

#include <perfrec/own-record.h>

static bool tells_origin(const char *fact)
{
        static const char *const prefixes[] = { FACT_MACHINE_ID "=", FACT_BOOT_ID "=", FACT_LABEL };

        for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++)
                if (strncmp(fact, prefixes[i], strlen(prefixes[i])) == 0)
                        return true;
        return false;
}

int profile_origin(struct profile *profile, struct u64map *known, const struct input *input, uint64_t *ret)
{
        _cleanup_(strings_done) struct strings origin = { 0 };
        uint64_t key = 0;

        for (size_t i = 0; i < input->facts.count; i++) {
                const char *fact = input->facts.items[i];
                if (!tells_origin(fact))
                        continue;
                if (strings_add(&origin, fact) < 0)
                        return -ENOMEM;
                key = hash_bytes(key, fact, strlen(fact));
        }
        for (uint64_t found; (found = u64map_get(known, key)) != 0; key++)
                if (strings_equal(&origin, &profile->origins.items[found - 1])) {
                        *ret = found - 1;
                        return 0;
                }

        if (array_append(&profile->origins, origin) < 0)
                return -ENOMEM;
        origin = (struct strings){ 0 };
        *ret = profile->origins.count - 1;
        return u64map_put(known, key, profile->origins.count);
}

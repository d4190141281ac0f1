/* Which symbols go when they outgrow their share of the budget. Nothing here touches a disk or reads a clock. */
#pragma once

#include "store/symbol-entries.h"

enum eviction_tier {
        EVICT_UNUSED_WHOLE, /* whole binaries that no file being written needs, those needed longest ago first */
        EVICT_WHOLE,
        /* Of the user who has the most, and of that user's folder or program that has the most. So whoever fills
         * the store pays for it. */
        EVICT_NAMES,
};

struct eviction {
        enum eviction_tier tier;
        uint64_t n_bytes, horizon_ns;
        /* The names that need the room. If they belong to the largest group, they get only the room of older names
         * there that are as large. The entry may be NULL. */
        struct newcomer {
                const struct symbol_entry *entry;
                struct symbol_source source;
                uint64_t n_bytes;
        } newcomer;
};

struct eviction_victims {
        struct eviction_victim {
                struct symbol_entry *entry;
                const struct symbol_source *source;
                uint64_t n_bytes, needed_wall_ns;
                bool is_protected;
        } * items;
        size_t count, capacity;
};

/* They may free less than was asked, and the caller can then ask again. There are none if nothing may go. */
void eviction_choose(const struct symbol_entries *table, const struct eviction *eviction,
                     struct eviction_victims *ret);

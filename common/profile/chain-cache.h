/* Remembers which stack a call chain came to, since most chains recur and each frame costs a search. */
#pragma once

#include <perfrec/replay.h>

/* All zeroes is empty. */
struct chain_cache {
        struct u64map stacks;
        struct u64map held; /* sets of maps; while one is held, its address stands for its content */
};

/* A hash of a sample's addresses and of all that gives them their meaning, but for the time. */
struct chain_key {
        uint64_t low;
        uint32_t high;
};

struct chain_key chain_key_of(const struct input *input, const struct sample *sample, const struct view *view);
/* Reading the samples keeps the table out of the CPU's cache. Other work can be done while a slot is fetched. */
static inline void chain_cache_prefetch(const struct chain_cache *cache, struct chain_key key)
{
        if (cache->stacks.count > 0)
                __builtin_prefetch(&cache->stacks.slots[u64map_home(&cache->stacks, key.low)]);
}

bool chain_cache_find(const struct chain_cache *cache, struct chain_key key, uint32_t *ret_stack);
/* A full cache starts afresh. */
int chain_cache_add(struct chain_cache *cache, struct chain_key key, const struct view *view, uint32_t stack);
void chain_cache_done(struct chain_cache *cache);

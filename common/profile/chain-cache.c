#include "chain-cache.h"

/* Once for each sample, the calls into the library cost as much as the hashing. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#define STACKS_MAX (1U << 19)
#define HELD_MAX 4096U

struct chain_key chain_key_of(const struct input *input, const struct sample *sample, const struct view *view)
{
        XXH128_hash_t frames = XXH3_128bits(sample->frames, sample->n_frames * sizeof(uint64_t));
        const uint64_t all[] = {
                frames.low64,
                frames.high64,
                sample->ip,
                sample->record->misc,
                (uintptr_t)input,
                (uintptr_t)view->user.maps,
                (uintptr_t)view->kernel.maps,
        };
        XXH128_hash_t hash = XXH3_128bits(all, sizeof(all));

        /* A backfill changes in place, so no chain of such a view is kept. This keeps it from finding another's. */
        return (struct chain_key){ hash.low64,
                                   (uint32_t)hash.high64 ^ (view->user.backfill || view->kernel.backfill) };
}

bool chain_cache_find(const struct chain_cache *cache, struct chain_key key, uint32_t *ret_stack)
{
        uint64_t found = u64map_get(&cache->stacks, key.low);

        *ret_stack = (uint32_t)found - 1;
        return found != 0 && found >> 32 == key.high;
}

static int hold(struct chain_cache *cache, struct maps *maps)
{
        if (!maps || u64map_get(&cache->held, (uintptr_t)maps) != 0)
                return 0;

        int r = u64map_put_pointer(&cache->held, (uintptr_t)maps, maps);
        if (r >= 0)
                maps_ref(maps);
        return r;
}

int chain_cache_add(struct chain_cache *cache, struct chain_key key, const struct view *view, uint32_t stack)
{
        if (view->user.backfill || view->kernel.backfill)
                return 0;
        if (cache->stacks.count >= STACKS_MAX || cache->held.count >= HELD_MAX)
                chain_cache_done(cache);
        if (hold(cache, view->user.maps) < 0 || hold(cache, view->kernel.maps) < 0)
                return -ENOMEM;
        return u64map_put(&cache->stacks, key.low, (uint64_t)key.high << 32 | (stack + 1));
}

void chain_cache_done(struct chain_cache *cache)
{
        U64MAP_FOREACH(slot, &cache->held)
                maps_unref(u64map_pointer(slot->value));
        u64map_done(&cache->held);
        u64map_done(&cache->stacks);
}

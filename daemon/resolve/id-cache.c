#include "id-cache.h"

struct entry {
        struct file_version version;
        struct file_facts facts;
};

static uint64_t key_of(const struct file_version *version)
{
        return hash_bytes(0, version, sizeof(*version));
}

static void insert(struct id_cache *cache, struct entry entry)
{
        if (cache->young.count >= ID_CACHE_GENERATION_MAX) {
                u64map_done_free(&cache->old);
                cache->old = TAKE_STRUCT(cache->young);
        }

        struct entry *slot = u64map_ensure(&cache->young, key_of(&entry.version), sizeof(entry));
        if (slot)
                *slot = entry;
}

static const struct entry *find(const struct u64map *generation, const struct file_version *version)
{
        const struct entry *entry = u64map_get_pointer(generation, key_of(version));

        return entry && file_version_equal(entry->version, *version) ? entry : NULL;
}

bool id_cache_get(struct id_cache *cache, const struct file_version *version, struct file_facts *ret)
{
        LOCK_SCOPE(&cache->lock);
        const struct entry *young = find(&cache->young, version),
                           *entry = young ? young : find(&cache->old, version);
        if (!entry)
                return false;

        *ret = entry->facts;
        if (!young)
                insert(cache, *entry);
        return true;
}

void id_cache_put(struct id_cache *cache, const struct file_version *version, const struct file_facts *facts)
{
        LOCK_SCOPE(&cache->lock);
        insert(cache, (struct entry){ *version, *facts });
}

void id_cache_done(struct id_cache *cache)
{
        u64map_done_free(&cache->young);
        u64map_done_free(&cache->old);
}

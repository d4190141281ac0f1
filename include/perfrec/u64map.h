/* A hash map from any 64-bit key to a pointer or a number other than zero. All zeroes is an empty map. */
#pragma once

#include <perfrec/macro.h>

struct u64map_slot {
        uint64_t key;
        uint64_t value; /* 0 in a free slot */
};

struct u64map {
        struct u64map_slot *slots;
        size_t count, capacity;
};

/* The map must not change during the loop. */
#define U64MAP_FOREACH(slot, map)                                                                                  \
        for (const struct u64map_slot *slot = u64map_next(map, NULL); slot; slot = u64map_next(map, slot))

static inline size_t u64map_home(const struct u64map *map, uint64_t key)
{
        return (size_t)(((key ^ (key >> 29)) * UINT64_C(0x9e3779b97f4a7c15)) >> 32) & (map->capacity - 1);
}

/* The slot that holds the key, or the free one where it would go. */
static inline struct u64map_slot *u64map_probe(const struct u64map *map, uint64_t key)
{
        size_t i = u64map_home(map, key);
        while (map->slots[i].value != 0 && map->slots[i].key != key)
                i = (i + 1) & (map->capacity - 1);
        return &map->slots[i];
}

/* 0 if the key is absent. */
static inline uint64_t u64map_get(const struct u64map *map, uint64_t key)
{
        return map->count > 0 ? u64map_probe(map, key)->value : 0;
}

static inline void *u64map_pointer(uint64_t value)
{
        return (void *)(uintptr_t)value;
}

static inline void *u64map_get_pointer(const struct u64map *map, uint64_t key)
{
        return u64map_pointer(u64map_get(map, key));
}

int u64map_put(struct u64map *map, uint64_t key, uint64_t value);
int u64map_put_pointer(struct u64map *map, uint64_t key, const void *value);
/* Finds the key's object, or adds a zeroed one that u64map_done_free() releases. NULL without memory. */
void *u64map_ensure(struct u64map *map, uint64_t key, size_t object_bytes);
/* Returns the value that the key had, or 0. */
uint64_t u64map_remove(struct u64map *map, uint64_t key);
const struct u64map_slot *u64map_next(const struct u64map *map, const struct u64map_slot *previous);
void u64map_done(struct u64map *map);
/* Also calls free() on each value. */
void u64map_done_free(struct u64map *map);

/* Makes a key of longer data. Pass 0, or an earlier result to continue it. Not cryptographic. */
uint64_t hash_bytes(uint64_t seed, const void *data, size_t n_bytes);
uint64_t hash_text(uint64_t seed, const char *text);

#include <perfrec/u64map.h>

static int grow(struct u64map *map)
{
        struct u64map grown = { .count = map->count, .capacity = map->capacity ? map->capacity * 2 : 8 };

        grown.slots = calloc(grown.capacity, sizeof(*grown.slots));
        if (!grown.slots)
                return -ENOMEM;

        U64MAP_FOREACH(slot, map)
                *u64map_probe(&grown, slot->key) = *slot;
        free(map->slots);
        *map = grown;
        return 0;
}

int u64map_put(struct u64map *map, uint64_t key, uint64_t value)
{
        if (map->count * 2 >= map->capacity && grow(map) < 0)
                return -ENOMEM;

        struct u64map_slot *slot = u64map_probe(map, key);
        map->count += slot->value == 0;
        *slot = (struct u64map_slot){ key, value };
        return 0;
}

int u64map_put_pointer(struct u64map *map, uint64_t key, const void *value)
{
        return u64map_put(map, key, (uintptr_t)value);
}

void *u64map_ensure(struct u64map *map, uint64_t key, size_t object_bytes)
{
        void *known = u64map_get_pointer(map, key);
        if (known)
                return known;

        _cleanup_free_ void *object = calloc(1, object_bytes);
        if (!object || u64map_put_pointer(map, key, object) < 0)
                return NULL;
        return TAKE_PTR(object);
}

uint64_t u64map_remove(struct u64map *map, uint64_t key)
{
        uint64_t value = u64map_get(map, key);
        if (value == 0)
                return 0;

        /* Later entries of the run move up, so that no probe stops short at the hole. */
        size_t mask = map->capacity - 1, hole = (size_t)(u64map_probe(map, key) - map->slots);
        for (size_t i = (hole + 1) & mask; map->slots[i].value != 0; i = (i + 1) & mask)
                if (((i - u64map_home(map, map->slots[i].key)) & mask) >= ((i - hole) & mask)) {
                        map->slots[hole] = map->slots[i];
                        hole = i;
                }
        map->slots[hole].value = 0;
        map->count--;
        return value;
}

const struct u64map_slot *u64map_next(const struct u64map *map, const struct u64map_slot *previous)
{
        for (size_t i = previous ? (size_t)(previous - map->slots) + 1 : 0; i < map->capacity; i++)
                if (map->slots[i].value != 0)
                        return &map->slots[i];
        return NULL;
}

void u64map_done(struct u64map *map)
{
        free(map->slots);
        *map = (struct u64map){ 0 };
}

void u64map_done_free(struct u64map *map)
{
        U64MAP_FOREACH(slot, map)
                free(u64map_pointer(slot->value));
        u64map_done(map);
}

uint64_t hash_bytes(uint64_t seed, const void *data, size_t n_bytes)
{
        const uint8_t *bytes = data;
        uint64_t hash = seed ^ UINT64_C(0xcbf29ce484222325);

        for (size_t i = 0; i < n_bytes; i++)
                hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
        hash = (hash ^ (hash >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
        return hash ^ (hash >> 29);
}

uint64_t hash_text(uint64_t seed, const char *text)
{
        return hash_bytes(seed, text, strlen(text));
}

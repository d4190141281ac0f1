#include <perfrec/interner.h>

/* A word at a time, since every sample's stack comes through here. */
static uint64_t hash_key(const uint8_t *key, size_t n_bytes)
{
        uint64_t hash = n_bytes, word;

        for (; n_bytes >= sizeof(word); key += sizeof(word), n_bytes -= sizeof(word)) {
                memcpy(&word, key, sizeof(word));
                hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
                hash ^= hash >> 29;
        }
        return hash_bytes(hash, key, n_bytes);
}

const void *interner_key(const struct interner *interner, uint32_t number, size_t *ret_bytes)
{
        size_t start = number > 0 ? interner->ends.items[number - 1] : 0;

        *ret_bytes = interner->ends.items[number] - start;
        return *ret_bytes > 0 ? (const void *)(interner->keys.data + start) : "";
}

int interner_add(struct interner *interner, const void *key, size_t n_bytes, uint32_t *ret_number)
{
        uint64_t hash = hash_key(key, n_bytes);

        /* Of two keys with one hash, the later takes the next value. */
        for (uint64_t found; (found = u64map_get(&interner->by_hash, hash)) != 0; hash++) {
                size_t known_bytes;
                const void *known = interner_key(interner, (uint32_t)(found - 1), &known_bytes);

                if (known_bytes == n_bytes && memcmp(known, key, n_bytes) == 0) {
                        *ret_number = (uint32_t)(found - 1);
                        return 0;
                }
        }

        buffer_append(&interner->keys, key, n_bytes);
        if (interner->keys.failed || interner->ends.count == UINT32_MAX ||
            array_append(&interner->ends, interner->keys.size) < 0 ||
            u64map_put(&interner->by_hash, hash, interner->ends.count) < 0)
                return -ENOMEM;
        *ret_number = (uint32_t)interner->ends.count - 1;
        return 1;
}

size_t interner_bytes(const struct interner *interner)
{
        return interner->by_hash.capacity * sizeof(struct u64map_slot) + interner->keys.capacity +
               interner->ends.capacity * sizeof(size_t);
}

void interner_done(struct interner *interner)
{
        u64map_done(&interner->by_hash);
        buffer_done(&interner->keys);
        array_done(&interner->ends);
}

/* Numbers distinct keys, from 0 on, in the order in which they first come. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/buffer.h>
#include <perfrec/u64map.h>

/* All zeroes is empty. */
struct interner {
        struct u64map by_hash;
        struct buffer keys;
        ARRAY(size_t) ends;
};

/* Returns 1 if the key is new, 0 if it is known, or -ENOMEM. A struct that serves as a key must have no padding. */
int interner_add(struct interner *interner, const void *key, size_t n_bytes, uint32_t *ret_number);
/* It lasts until the next addition, and is aligned only as far as the sizes of all keys are. */
const void *interner_key(const struct interner *interner, uint32_t number, size_t *ret_bytes);
size_t interner_bytes(const struct interner *interner);
void interner_done(struct interner *interner);

#include <perfrec/array.h>

void *array_push_untyped(void *items_pointer, size_t *count, size_t *capacity, size_t item_bytes)
{
        char *items;
        memcpy(&items, items_pointer, sizeof(items));

        if (*count == *capacity) {
                size_t grown = *capacity ? *capacity * 2 : 4;
                items = reallocarray(items, grown, item_bytes);
                if (!items)
                        return NULL;
                memcpy(items_pointer, &items, sizeof(items));
                *capacity = grown;
        }
        return memset(items + (*count)++ * item_bytes, 0, item_bytes);
}

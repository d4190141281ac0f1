/* A growing array of any type. All zeroes is an empty array. */
#pragma once

#include <perfrec/macro.h>

#define ARRAY(type)                                                                                                \
        struct {                                                                                                   \
                type *items;                                                                                       \
                size_t count, capacity;                                                                            \
        }

#define ARRAY_FOREACH(item, array)                                                                                 \
        for (__typeof__(*(array)->items) *item = (array)->items; item && item < (array)->items + (array)->count;   \
             item++)

/* Appends a zeroed element and returns it, or NULL without memory. Earlier elements may move. */
#define array_push(array)                                                                                          \
        ((__typeof__((array)->items))array_push_untyped(&(array)->items, &(array)->count, &(array)->capacity,      \
                                                        sizeof(*(array)->items)))

/* Appends a value. Returns 0 or -ENOMEM. */
#define array_append(array, ...)                                                                                   \
        __extension__({                                                                                            \
                __typeof__(array) array_ = (array);                                                                \
                __typeof__(array_->items) slot_ = array_push(array_);                                              \
                if (slot_)                                                                                         \
                        *slot_ = (__VA_ARGS__);                                                                    \
                slot_ ? 0 : -ENOMEM;                                                                               \
        })

#define array_sort(array, compare)                                                                                 \
        ((array)->count > 1 ? qsort((array)->items, (array)->count, sizeof(*(array)->items), compare) : (void)0)

/* The first index in a range for which the test fails, or else the range's end. All that pass must come first. */
#define BISECT(index, first, end, ...)                                                                             \
        __extension__({                                                                                            \
                size_t low_ = (first), high_ = (end);                                                              \
                while (low_ < high_) {                                                                             \
                        size_t index = low_ + (high_ - low_) / 2;                                                  \
                        if (__VA_ARGS__)                                                                           \
                                low_ = index + 1;                                                                  \
                        else                                                                                       \
                                high_ = index;                                                                     \
                }                                                                                                  \
                low_;                                                                                              \
        })

#define array_done(array) (free((array)->items), (void)memset((array), 0, sizeof(*(array))))

void *array_push_untyped(void *items_pointer, size_t *count, size_t *capacity, size_t item_bytes);

/* Reads bytes that anyone may have written. A failure is remembered, and leaves nothing to read. */
#pragma once

#include <perfrec/macro.h>

struct cursor {
        const uint8_t *next; /* NULL for a section that is absent */
        size_t n_left;
        bool failed;
};

static inline const uint8_t *take_bytes(struct cursor *cursor, uint64_t n_bytes)
{
        if (n_bytes > cursor->n_left) {
                *cursor = (struct cursor){ .failed = true };
                return NULL;
        }
        cursor->next += n_bytes;
        cursor->n_left -= (size_t)n_bytes;
        return cursor->next - n_bytes;
}

static inline uint64_t take_number(struct cursor *cursor)
{
        uint64_t value = 0;

        for (unsigned n_bits = 0; n_bits < 64 && cursor->n_left > 0; n_bits += 7) {
                uint64_t byte = *cursor->next++;

                cursor->n_left--;
                value |= (byte & 0x7f) << n_bits;
                if (byte < 0x80)
                        return value;
        }
        *cursor = (struct cursor){ .failed = true };
        return 0;
}

static inline const char *take_text(struct cursor *cursor, size_t max_bytes)
{
        size_t length = cursor->n_left > 0 ? strnlen((const char *)cursor->next, cursor->n_left) : 0;

        return (const char *)take_bytes(cursor, length < max_bytes ? length + 1 : UINT64_MAX);
}

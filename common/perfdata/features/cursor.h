/* Reads a section front to back. A read past the end gives zero and is remembered, so a run of reads needs one
 * check. */
#pragma once

#include <perfrec/buffer.h>

struct cursor {
        uint8_t *next;
        size_t left_bytes;
        bool swapping; /* reverses each integer in place before reading it */
        bool damaged;
};

struct cursor cursor_make(const struct buffer *section);
/* Passes over this many items. Returns where they start, which may be unaligned, or NULL. */
void *cursor_take(struct cursor *cursor, uint64_t count, size_t item_bytes);
uint16_t cursor_u16(struct cursor *cursor);
uint32_t cursor_u32(struct cursor *cursor);
uint64_t cursor_u64(struct cursor *cursor);
/* Text that ends within this many bytes. Empty on failure. */
const char *cursor_padded(struct cursor *cursor, size_t n_bytes);
/* The same after its length. */
const char *cursor_string(struct cursor *cursor);

/* Counts down the items of a list, and stops at the first damage however large the count is. */
static inline bool cursor_more(const struct cursor *cursor, uint64_t *n_left)
{
        return !cursor->damaged && (*n_left)-- > 0;
}

static inline int cursor_status(const struct cursor *cursor)
{
        return cursor->damaged ? -EBADMSG : 0;
}

#include "cursor.h"

struct cursor cursor_make(const struct buffer *section)
{
        return (struct cursor){ .next = section->data, .left_bytes = section->size };
}

void *cursor_take(struct cursor *cursor, uint64_t count, size_t item_bytes)
{
        uint8_t *start = cursor->next;

        if (cursor->damaged || !start || count > cursor->left_bytes / item_bytes) {
                cursor->damaged = true;
                return NULL;
        }
        cursor->next += count * item_bytes;
        cursor->left_bytes -= count * item_bytes;
        return start;
}

static void cursor_integer(struct cursor *cursor, void *value, size_t n_bytes)
{
        uint8_t *bytes = cursor_take(cursor, 1, n_bytes);
        if (!bytes)
                return;

        for (size_t i = 0; cursor->swapping && i < n_bytes / 2; i++) {
                uint8_t low = bytes[i];

                bytes[i] = bytes[n_bytes - 1 - i];
                bytes[n_bytes - 1 - i] = low;
        }
        memcpy(value, bytes, n_bytes);
}

uint16_t cursor_u16(struct cursor *cursor)
{
        uint16_t value = 0;

        cursor_integer(cursor, &value, sizeof(value));
        return value;
}

uint32_t cursor_u32(struct cursor *cursor)
{
        uint32_t value = 0;

        cursor_integer(cursor, &value, sizeof(value));
        return value;
}

uint64_t cursor_u64(struct cursor *cursor)
{
        uint64_t value = 0;

        cursor_integer(cursor, &value, sizeof(value));
        return value;
}

const char *cursor_padded(struct cursor *cursor, size_t n_bytes)
{
        const char *text = cursor_take(cursor, n_bytes, 1);

        if (text && memchr(text, '\0', n_bytes))
                return text;
        cursor->damaged = true;
        return "";
}

const char *cursor_string(struct cursor *cursor)
{
        return cursor_padded(cursor, cursor_u32(cursor));
}

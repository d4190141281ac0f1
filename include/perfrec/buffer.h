/* Growing bytes. A failed append is remembered, so a run of appends needs one check. All zeroes is empty. */
#pragma once

#include <perfrec/macro.h>

struct buffer {
        uint8_t *data;
        size_t size, capacity;
        bool failed;
};

/* Makes room for more bytes and returns where they go, without counting them in. NULL without memory. */
void *buffer_reserve(struct buffer *buffer, size_t n_bytes);
void buffer_append(struct buffer *buffer, const void *data, size_t n_bytes);
void buffer_append_zeroes(struct buffer *buffer, size_t n_bytes);
void buffer_append_u32(struct buffer *buffer, uint32_t value);
void buffer_append_u64(struct buffer *buffer, uint64_t value);
/* Seven bits to a byte, the lowest first. Protocol Buffers call it a varint. */
void buffer_append_uleb128(struct buffer *buffer, uint64_t value);
/* Appends the text and its NUL. */
void buffer_append_string(struct buffer *buffer, const char *text);
/* Overwrites bytes appended earlier, such as a count that was not known then. */
void buffer_patch(struct buffer *buffer, size_t offset, const void *data, size_t n_bytes);
void buffer_done(struct buffer *buffer);

static inline void buffer_clear(struct buffer *buffer)
{
        buffer->size = 0;
        buffer->failed = false;
}

static inline int buffer_status(const struct buffer *buffer)
{
        return buffer->failed ? -ENOMEM : 0;
}

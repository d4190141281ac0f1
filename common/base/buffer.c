#include <perfrec/buffer.h>

#define ULEB128_MAX_BYTES 10U

void *buffer_reserve(struct buffer *buffer, size_t n_bytes)
{
        if (buffer->failed)
                return NULL;

        if (!buffer->data || n_bytes > buffer->capacity - buffer->size) {
                size_t capacity = MAX(MAX(buffer->size + n_bytes, buffer->capacity * 2), 64);
                uint8_t *data = n_bytes < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
                if (!data) {
                        buffer->failed = true;
                        return NULL;
                }
                buffer->data = data;
                buffer->capacity = capacity;
        }
        return buffer->data + buffer->size;
}

void buffer_append(struct buffer *buffer, const void *data, size_t n_bytes)
{
        void *room = buffer_reserve(buffer, n_bytes);
        if (!room || n_bytes == 0)
                return;
        memcpy(room, data, n_bytes);
        buffer->size += n_bytes;
}

void buffer_append_zeroes(struct buffer *buffer, size_t n_bytes)
{
        void *room = buffer_reserve(buffer, n_bytes);
        if (!room)
                return;
        memset(room, 0, n_bytes);
        buffer->size += n_bytes;
}

void buffer_append_u32(struct buffer *buffer, uint32_t value)
{
        buffer_append(buffer, &value, sizeof(value));
}

void buffer_append_u64(struct buffer *buffer, uint64_t value)
{
        buffer_append(buffer, &value, sizeof(value));
}

void buffer_append_uleb128(struct buffer *buffer, uint64_t value)
{
        uint8_t *bytes = buffer_reserve(buffer, ULEB128_MAX_BYTES);
        if (!bytes)
                return;

        size_t n_bytes = 0;
        for (; value >= 0x80; value >>= 7)
                bytes[n_bytes++] = (uint8_t)(value | 0x80);
        bytes[n_bytes++] = (uint8_t)value;
        buffer->size += n_bytes;
}

void buffer_append_string(struct buffer *buffer, const char *text)
{
        buffer_append(buffer, text, strlen(text) + 1);
}

void buffer_patch(struct buffer *buffer, size_t offset, const void *data, size_t n_bytes)
{
        if (!buffer->failed)
                memcpy(buffer->data + offset, data, n_bytes);
}

void buffer_done(struct buffer *buffer)
{
        free(buffer->data);
        *buffer = (struct buffer){ 0 };
}

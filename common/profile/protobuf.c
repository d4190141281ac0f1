#include "protobuf.h"

enum {
        WIRE_VARINT = 0,
        WIRE_BYTES = 2,
        WIRE_TYPE_BITS = 3,
        VARINT_MAX_BYTES = 10,
};

void protobuf_varint(struct buffer *message, uint64_t value)
{
        uint8_t *bytes = buffer_reserve(message, VARINT_MAX_BYTES);
        if (!bytes)
                return;

        size_t n_bytes = 0;
        for (; value >= 0x80; value >>= 7)
                bytes[n_bytes++] = (uint8_t)(value | 0x80);
        bytes[n_bytes++] = (uint8_t)value;
        message->size += n_bytes;
}

void protobuf_number(struct buffer *message, unsigned field, uint64_t value)
{
        if (value == 0)
                return;
        protobuf_varint(message, field << WIRE_TYPE_BITS | WIRE_VARINT);
        protobuf_varint(message, value);
}

void protobuf_bytes(struct buffer *message, unsigned field, const void *data, size_t n_bytes)
{
        protobuf_varint(message, field << WIRE_TYPE_BITS | WIRE_BYTES);
        protobuf_varint(message, n_bytes);
        if (n_bytes > 0)
                buffer_append(message, data, n_bytes);
}

void protobuf_nest(struct buffer *message, unsigned field, struct buffer *inner)
{
        protobuf_bytes(message, field, inner->data, inner->size);
        message->failed |= inner->failed;
        buffer_clear(inner);
}

#include "protobuf.h"

enum {
        WIRE_VARINT = 0,
        WIRE_BYTES = 2,
        WIRE_TYPE_BITS = 3,
};

void protobuf_number(struct buffer *message, unsigned field, uint64_t value)
{
        if (value == 0)
                return;
        buffer_append_uleb128(message, field << WIRE_TYPE_BITS | WIRE_VARINT);
        buffer_append_uleb128(message, value);
}

void protobuf_bytes(struct buffer *message, unsigned field, const void *data, size_t n_bytes)
{
        buffer_append_uleb128(message, field << WIRE_TYPE_BITS | WIRE_BYTES);
        buffer_append_uleb128(message, n_bytes);
        if (n_bytes > 0)
                buffer_append(message, data, n_bytes);
}

void protobuf_nest(struct buffer *message, unsigned field, struct buffer *inner)
{
        protobuf_bytes(message, field, inner->data, inner->size);
        message->failed |= inner->failed;
        buffer_clear(inner);
}

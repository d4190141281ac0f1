/* Appends fields in the wire format of Protocol Buffers. */
#pragma once

#include <perfrec/buffer.h>

/* Leaves out a zero, which is the default. */
void protobuf_number(struct buffer *message, unsigned field, uint64_t value);
void protobuf_bytes(struct buffer *message, unsigned field, const void *data, size_t n_bytes);
/* Moves an inner message or packed numbers into a field, along with any failure, and empties the inner buffer. */
void protobuf_nest(struct buffer *message, unsigned field, struct buffer *inner);

/* Objects, arrays and strings in V8's heap. */
#include "v8.h"

#include <perfrec/quantity.h>

#define PAGE_BYTES 4096U
#define BYTE_ARRAY_MAX_BYTES MIB
/* Below this, maps are made once and stay where they are. */
#define FIRST_JAVASCRIPT_TYPE 1024U

#define FIRST_NONSTRING_TYPE 128U
#define STRING_REPRESENTATION_MASK 7U
#define STRING_IS_ONE_BYTE 8U
#define STRING_IS_UNCACHED 16U
#define STRING_PARTS_MAX 32U

enum {
        STRING_SEQUENTIAL = 0,
        STRING_CONS = 1,
        STRING_EXTERNAL = 2,
        STRING_SLICED = 3,
        STRING_THIN = 5
};

static int read_type(struct v8_reading *reading, uint64_t map, uint16_t *ret)
{
        __typeof__(&reading->v8->maps[0]) known = &reading->v8->maps[map / 8 % V8_MAPS_REMEMBERED];

        if (map % 8 != 1)
                return -ESTALE;
        if (known->address == map) {
                *ret = known->type;
                return 0;
        }

        int r = target_read(reading->target, map - 1 + V8_MAP_INSTANCE_TYPE, ret, sizeof(*ret));
        if (r >= 0 && *ret < FIRST_JAVASCRIPT_TYPE)
                *known = (__typeof__(*known)){ map, *ret };
        return r;
}

int v8_object_read_any(struct v8_reading *reading, uint64_t pointer, struct v8_object *ret)
{
        *ret = (struct v8_object){ .address = pointer & ~UINT64_C(3) };
        if (pointer % 2 != 1 || ret->address % 8 != 0 || ret->address == 0)
                return -ESTALE;

        size_t in_page_bytes = PAGE_BYTES - ret->address % PAGE_BYTES;
        int r = target_read(reading->target, ret->address, ret->words, sizeof(ret->words));
        if (r == -EFAULT && in_page_bytes < sizeof(ret->words))
                r = target_read(reading->target, ret->address, ret->words, in_page_bytes);
        return r ?: read_type(reading, ret->words[0], &ret->type);
}

int v8_object_read(struct v8_reading *reading, uint64_t pointer, uint16_t type, struct v8_object *ret)
{
        return v8_object_read_any(reading, pointer, ret) ?: ret->type == type ? 0 : -ESTALE;
}

int v8_array_read(struct v8_reading *reading, uint64_t pointer, const uint16_t types[2], struct v8_object *ret)
{
        return v8_object_read_any(reading, pointer, ret)
                       ?: ret->type != 0 && (ret->type == types[0] || ret->type == types[1]) ? 0
                                                                                             : -ESTALE;
}

int v8_array_item(struct v8_reading *reading, const struct v8_object *array, uint32_t index, uint64_t *ret)
{
        uint64_t offset = V8_ARRAY_ITEMS + UINT64_C(8) * index;

        if (index >= v8_smi(v8_word(array, V8_ARRAY_LENGTH)))
                return -ESTALE;
        if (offset >= sizeof(array->words))
                return target_read(reading->target, array->address + offset, ret, sizeof(*ret));
        *ret = v8_word(array, offset);
        return 0;
}

int v8_bytes_read(struct v8_reading *reading, const struct v8_object *holder, size_t offset, struct v8_bytes *ret)
{
        struct v8_object array;

        int r = v8_array_read(reading, v8_word(holder, offset), reading->v8->byte_array_types, &array);
        if (r < 0)
                return r;

        size_t size = v8_smi(v8_word(&array, V8_ARRAY_LENGTH));
        if (size > BYTE_ARRAY_MAX_BYTES)
                return -E2BIG;

        _cleanup_free_ uint8_t *data = malloc(size + 1);
        r = data ? target_read(reading->target, array.address + V8_ARRAY_ITEMS, data, size) : -ENOMEM;
        if (r < 0)
                return r;
        /* The collector may have moved it in the meantime. */
        if (target_word(reading->target, holder->address + offset) != v8_word(holder, offset))
                return -ESTALE;
        *ret = (struct v8_bytes){ .data = TAKE_PTR(data), .size = size };
        return 0;
}

bool v8_bytes_next(struct v8_bytes *bytes, uint64_t *ret)
{
        uint64_t value = 0;

        for (unsigned shift = 0; shift < 64 && bytes->at < bytes->size; shift += 7) {
                uint8_t byte = bytes->data[bytes->at++];

                value |= (uint64_t)(byte & 0x7f) << shift;
                if (byte < 0x80) {
                        *ret = value;
                        return true;
                }
        }
        return false;
}

static int read_units(struct target *target, uint64_t characters, bool is_one_byte, uint32_t start, uint16_t *units,
                      uint32_t n_units)
{
        size_t unit_bytes = is_one_byte ? 1 : 2;

        int r = target_read(target, characters + start * unit_bytes, units, n_units * unit_bytes);
        for (uint32_t i = n_units; r >= 0 && is_one_byte && i > 0; i--)
                units[i - 1] = ((const uint8_t *)units)[i - 1];
        return r ?: (int)n_units;
}

/* As far as the flat string goes that has the first of the units. */
static int read_part(struct v8_reading *reading, struct v8_object string, uint32_t start, uint16_t *units,
                     uint32_t n_units)
{
        for (unsigned depth = 0; depth < STRING_PARTS_MAX; depth++) {
                uint32_t length = v8_word32(&string, V8_STRING_LENGTH);
                uint64_t first = string.words[2], second = string.words[3];
                bool is_one_byte = string.type & STRING_IS_ONE_BYTE;
                unsigned representation = string.type & STRING_REPRESENTATION_MASK;

                if (string.type >= FIRST_NONSTRING_TYPE || start >= length)
                        return -ESTALE;
                n_units = MIN(n_units, length - start);
                if (representation == STRING_SEQUENTIAL)
                        return read_units(reading->target, string.address + 16, is_one_byte, start, units, n_units);
                if (representation == STRING_EXTERNAL)
                        return string.type & STRING_IS_UNCACHED
                                       ? -ENODATA
                                       : read_units(reading->target, second, is_one_byte, start, units, n_units);

                int r = v8_object_read_any(reading, first, &string);
                if (r >= 0 && representation == STRING_SLICED)
                        start += v8_smi(second);
                if (r >= 0 && representation == STRING_CONS && start >= v8_word32(&string, V8_STRING_LENGTH)) {
                        start -= v8_word32(&string, V8_STRING_LENGTH);
                        r = v8_object_read_any(reading, second, &string);
                }
                if (r < 0)
                        return r;
        }
        return -ENODATA;
}

int v8_string_read(struct v8_reading *reading, uint64_t pointer, uint32_t start, uint16_t *units,
                   uint32_t max_units)
{
        struct v8_object string;

        int r = pointer % 2 == 0 ? -ENODATA : v8_object_read_any(reading, pointer, &string);
        if (r < 0)
                return r;
        if (string.type >= FIRST_NONSTRING_TYPE)
                return -ENODATA;

        uint32_t n_units = (uint32_t)MIN(max_units, saturating_sub(v8_word32(&string, V8_STRING_LENGTH), start));
        for (uint32_t n_read = 0, n_parts = 0; n_read < n_units; n_read += (uint32_t)r, n_parts++) {
                r = n_parts < STRING_PARTS_MAX
                            ? read_part(reading, string, start + n_read, units + n_read, n_units - n_read)
                            : -ENODATA;
                if (r < 0)
                        return r;
        }
        return (int)n_units;
}

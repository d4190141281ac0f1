/* Reads DWARF's little-endian numbers. Past the end they are all 0, so a run of reads needs one check. */
#pragma once

#include <perfrec/macro.h>

struct dwarf_cursor {
        const uint8_t *at, *end;
        bool failed;
};

static inline size_t dwarf_bytes_left(const struct dwarf_cursor *cursor)
{
        return (size_t)(cursor->end - cursor->at);
}

/* Moves past so many bytes, and returns a cursor for them. */
static inline struct dwarf_cursor dwarf_take_block(struct dwarf_cursor *cursor, uint64_t n_bytes)
{
        const uint8_t *start = cursor->at;

        cursor->failed |= n_bytes > dwarf_bytes_left(cursor);
        cursor->at = cursor->failed ? cursor->end : start + n_bytes;
        return (struct dwarf_cursor){ cursor->failed ? cursor->end : start, cursor->at, cursor->failed };
}

/* Of 1 to 8 bytes. */
static inline uint64_t dwarf_take_unsigned(struct dwarf_cursor *cursor, unsigned n_bytes)
{
        struct dwarf_cursor block = dwarf_take_block(cursor, n_bytes);
        uint64_t value = 0;

        while (block.end > block.at)
                value = value << 8 | *--block.end;
        return value;
}

static inline uint64_t sign_extend(uint64_t value, unsigned n_bits)
{
        uint64_t sign = UINT64_C(1) << MIN(n_bits - 1, 63U);

        return (value ^ sign) - sign;
}

static inline uint64_t dwarf_take_signed(struct dwarf_cursor *cursor, unsigned n_bytes)
{
        return sign_extend(dwarf_take_unsigned(cursor, n_bytes), 8 * n_bytes);
}

static inline uint64_t dwarf_take_leb128(struct dwarf_cursor *cursor, bool is_signed)
{
        uint64_t value = 0;

        for (unsigned n_bits = 0; n_bits < 64; n_bits += 7) {
                uint64_t byte = dwarf_take_unsigned(cursor, 1);

                value |= (byte & 0x7f) << n_bits;
                if (byte < 0x80)
                        return is_signed ? sign_extend(value, n_bits + 7) : value;
        }
        cursor->failed = true;
        return 0;
}

static inline uint64_t dwarf_take_uleb128(struct dwarf_cursor *cursor)
{
        return dwarf_take_leb128(cursor, false);
}

static inline uint64_t dwarf_take_sleb128(struct dwarf_cursor *cursor)
{
        return dwarf_take_leb128(cursor, true);
}

/* The three formats of a code object's table of lines. CPython describes them in Objects/lnotab_notes.txt and,
 * since 3.11, in its notes on locations. */
#include "python.h"

struct decoder {
        const uint8_t *next, *end;
        uint32_t offset_bytes, line; /* unsigned, since a forged table may overflow them */
        struct python_line_range *ranges;
        size_t n_ranges;
        uint32_t last_line;
};

static void add_range(struct decoder *decoder, uint32_t n_bytes, uint32_t line)
{
        if (n_bytes == 0)
                return;
        if (decoder->n_ranges == 0 || line != decoder->last_line)
                decoder->n_ranges++;
        decoder->last_line = line;
        decoder->offset_bytes += n_bytes;
        if (decoder->ranges)
                decoder->ranges[decoder->n_ranges - 1] = (struct python_line_range){ decoder->offset_bytes, line };
}

static uint32_t sign_extend(uint8_t byte)
{
        return byte < 128 ? byte : byte - 256U;
}

/* 3.9 has pairs: after so many bytes, the line changes by so much. The last line goes on to the end. */
static void decode_lnotab(struct decoder *decoder)
{
        for (; decoder->end - decoder->next >= 2; decoder->next += 2) {
                add_range(decoder, decoder->next[0], decoder->line);
                decoder->line += sign_extend(decoder->next[1]);
        }
        add_range(decoder, UINT32_MAX - decoder->offset_bytes, decoder->line);
}

/* 3.10 has pairs too: for so many bytes, the line changes by so much, or there is none. */
static void decode_linetable(struct decoder *decoder)
{
        for (; decoder->end - decoder->next >= 2; decoder->next += 2) {
                bool has_line = decoder->next[1] != 128;

                if (has_line)
                        decoder->line += sign_extend(decoder->next[1]);
                add_range(decoder, decoder->next[0], has_line ? decoder->line : 0);
        }
}

/* Six bits a byte, with the sign in the lowest bit of all. */
static uint32_t read_signed_varint(struct decoder *decoder)
{
        uint32_t value = 0;

        for (unsigned shift = 0; shift < 32 && decoder->next < decoder->end; shift += 6) {
                uint8_t byte = *decoder->next++;

                value |= (byte & 63U) << shift;
                if (!(byte & 64))
                        break;
        }
        return value & 1 ? -(value >> 1) : value >> 1;
}

enum {
        LOCATION_ONE_LINE = 10, /* and the next two, which add 1 and 2 to the line; the short forms add nothing */
        LOCATION_NO_COLUMNS = 13,
        LOCATION_LONG = 14,
        LOCATION_NONE = 15,
};

/* Only the first byte of an entry has its top bit set, so the columns need not be decoded. */
static void decode_locations(struct decoder *decoder)
{
        while (decoder->next < decoder->end) {
                uint32_t byte = *decoder->next++, form = byte >> 3 & 15;

                if (!(byte & 128))
                        continue;
                if (form == LOCATION_NO_COLUMNS || form == LOCATION_LONG)
                        decoder->line += read_signed_varint(decoder);
                else if (form >= LOCATION_ONE_LINE && form != LOCATION_NONE)
                        decoder->line += form - LOCATION_ONE_LINE;
                add_range(decoder, 2 * ((byte & 7) + 1), form == LOCATION_NONE ? 0 : decoder->line);
        }
}

size_t python_decode_lines(unsigned minor_version, const uint8_t *table, size_t n_bytes, uint32_t first_line,
                           struct python_line_range *ret)
{
        struct decoder decoder = { .next = table, .end = table + n_bytes, .line = first_line, .ranges = ret };

        if (minor_version == 9)
                decode_lnotab(&decoder);
        else if (minor_version == 10)
                decode_linetable(&decoder);
        else
                decode_locations(&decoder);
        return decoder.n_ranges;
}

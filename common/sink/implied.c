#include "implied.h"

static const struct segment *find_code_segment(const struct mapping *piece)
{
        const struct segments *segments = &piece->binary->segments;

        if (mapping_is_data(piece) || binary_state(piece->binary) != BINARY_IDENTIFIED)
                return NULL;

        for (const struct segment *segment = segments->items; segment < segments->items + segments->count;
             segment++)
                if (segment->executable && piece->file_offset - segment->file_offset < segment->n_bytes)
                        return segment;
        return NULL;
}

static int add_segment(struct maps **maps, struct binary *binary, uint64_t base, const struct segment *segment)
{
        struct mapping mapping = {
                .start = base + segment->distance_bytes,
                .end = base + segment->distance_bytes + segment->n_bytes,
                .file_offset = segment->file_offset,
                .prot = PROT_READ,
                .flags = MAP_PRIVATE,
                .binary = binary,
        };
        if (segment->executable || mapping.start < base || mapping.end <= mapping.start)
                return 0;

        /* Nothing reports an unmapping, so of two files that claim a place the older is taken to be gone. */
        const struct mapping *rival = maps_next(*maps, mapping.start);
        if (rival && rival->start < mapping.end && rival->binary->seen_ns > binary->seen_ns)
                return 0;
        return maps_insert(maps, &mapping);
}

static int add_file(struct maps **maps, const struct mapping *piece)
{
        const struct segment *code = find_code_segment(piece);
        if (!code)
                return 0;

        uint64_t distance_bytes = code->distance_bytes + (piece->file_offset - code->file_offset);
        if (distance_bytes > piece->start)
                return 0;

        const struct segments *segments = &piece->binary->segments;
        int r = 0;
        for (uint32_t i = 0; r >= 0 && i < segments->count; i++)
                r = add_segment(maps, piece->binary, piece->start - distance_bytes, &segments->items[i]);
        return r;
}

int implied_mappings(const struct space *space, struct maps **ret)
{
        int r = 0;

        for (struct mapping piece = { 0 }; r >= 0 && space_next(space, piece.end, &piece);)
                r = add_file(ret, &piece);
        for (struct mapping piece = { 0 }; r >= 0 && *ret && space_next(space, piece.end, &piece);)
                r = maps_remove(ret, piece.start, piece.end);
        return r;
}

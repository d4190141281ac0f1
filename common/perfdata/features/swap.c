/* Sections of the other byte order. A swapping cursor turns each integer that it reads, so to walk is to swap. */
#include "section.h"
#include "table.h"

#include <perfrec/feature-parse.h>
#include <stddef.h>

/* What follows the bracket that closes this list. */
static const char *layout_after_list(const char *layout)
{
        for (int depth = 1; depth > 0; layout++)
                depth += (*layout == '[') - (*layout == ']');
        return layout;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the table's layouts nest, whatever the input. */
static void walk_layout(struct cursor *cursor, const char *layout)
{
        while (*layout && *layout != ']')
                switch (*layout++) {
                case 'h':
                        cursor_u16(cursor);
                        break;
                case 'w':
                        cursor_u32(cursor);
                        break;
                case 'q':
                        cursor_u64(cursor);
                        break;
                case 's':
                        cursor_string(cursor);
                        break;
                default:
                        for (uint64_t n = cursor_u32(cursor); cursor_more(cursor, &n);)
                                walk_layout(cursor, layout);
                        layout = layout_after_list(layout);
                }
}

static void walk_repeated(struct cursor *cursor, uint64_t count, const char *layout)
{
        while (cursor_more(cursor, &count))
                walk_layout(cursor, layout);
}

/* Bit fields fill the same bytes in both orders, but each from its other end. */
static void swap_attr_flags(uint8_t flags[static 8])
{
        for (size_t i = 0; i < 8; i++) {
                unsigned reversed = 0;

                for (unsigned bit = 0; bit < 8; bit++)
                        reversed |= ((unsigned)flags[i] >> bit & 1) << (7 - bit);
                flags[i] = (uint8_t)reversed;
        }

        /* precise_ip is a number of two bits, the last of byte 1 and the first of byte 2, which has come out
         * reversed. */
        const bool big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
        const uint8_t last_bit = big_endian ? 0x01 : 0x80, first_bit = big_endian ? 0x80 : 0x01;

        if (!(flags[1] & last_bit) != !(flags[2] & first_bit)) {
                flags[1] ^= last_bit;
                flags[2] ^= first_bit;
        }
}

void feature_swap_attr(void *attr, size_t n_bytes)
{
        struct cursor cursor = { .next = attr, .left_bytes = n_bytes, .swapping = true };

        walk_layout(&cursor, "wwqqqq"); /* type to read_format */
        uint8_t *flags = cursor_take(&cursor, 8, 1);
        if (flags)
                swap_attr_flags(flags);
        walk_layout(&cursor, "wwqqqqwwqwhhww"); /* wakeup_events to the word after aux_sample_size */
        walk_repeated(&cursor, cursor.left_bytes / sizeof(uint64_t), "q"); /* sig_data, config3 and so on */
}

void feature_walk_build_id(struct cursor *cursor, const struct feature_set *set)
{
        (void)set;
        while (!cursor->damaged && cursor->left_bytes > 0) {
                walk_layout(cursor, "wh");
                uint16_t entry_bytes = cursor_u16(cursor);
                cursor_u32(cursor);
                cursor_take(cursor, sizeof(struct build_id_header) - offsetof(struct build_id_header, id), 1);
                cursor_padded(cursor, saturating_sub(entry_bytes, sizeof(struct build_id_header)));
        }
}

void feature_walk_event_desc(struct cursor *cursor, const struct feature_set *set)
{
        uint64_t n_events = cursor_u32(cursor);
        uint32_t attr_bytes = cursor_u32(cursor);

        (void)set;
        while (cursor_more(cursor, &n_events)) {
                void *attr = cursor_take(cursor, attr_bytes, 1);
                if (attr)
                        feature_swap_attr(attr, attr_bytes);

                uint32_t n_ids = cursor_u32(cursor);
                cursor_string(cursor);
                walk_repeated(cursor, n_ids, "q");
        }
}

/* The section has grown twice: by the ids of cores and packages, and then by dies. */
void feature_walk_cpu_topology(struct cursor *cursor, const struct feature_set *set)
{
        struct feature_cpus cpus = { 0 };

        cursor->damaged = feature_parse_nrcpus(set, &cpus) < 0;
        walk_layout(cursor, "[s][s]");
        if (cursor->left_bytes > 0)
                walk_repeated(cursor, cpus.n_available, "ww");
        if (cursor->left_bytes > 0) {
                walk_layout(cursor, "[s]");
                walk_repeated(cursor, cpus.n_available, "w");
        }
}

void feature_walk_mem_topology(struct cursor *cursor, const struct feature_set *set)
{
        (void)set;
        walk_layout(cursor, "qq");
        for (uint64_t n_nodes = cursor_u64(cursor); cursor_more(cursor, &n_nodes);) {
                walk_layout(cursor, "qq");
                uint64_t n_bits = cursor_u64(cursor);
                walk_repeated(cursor, n_bits / 64 + (n_bits % 64 > 0), "q");
        }
}

int feature_swap(struct feature_set *set, enum feature feature)
{
        if (!feature_set_has(set, feature))
                return -ENODATA;

        const struct feature_type *type = &feature_types[feature];
        struct cursor cursor = cursor_make(&set->sections[feature]);

        cursor.swapping = true;
        if (type->walk)
                type->walk(&cursor, set);
        else if (type->layout)
                walk_layout(&cursor, type->layout);

        int r = type->walk || type->layout ? cursor_status(&cursor) : -EOPNOTSUPP;
        if (r < 0)
                feature_set_drop(set, feature);
        return r;
}

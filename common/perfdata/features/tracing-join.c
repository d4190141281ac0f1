/* TRACING_DATA holds two counted lists of formats: ftrace's own, and the others by subsystem. A subsystem or a
 * format may appear twice, so two sections are joined list by list. */
#include "table.h"

#define MAGIC_BYTES 10U

struct list {
        uint32_t count;
        const uint8_t *start, *items, *end;
};

static void skip_text(struct cursor *cursor)
{
        cursor_padded(cursor, cursor->damaged ? 0 : strnlen((const char *)cursor->next, cursor->left_bytes) + 1);
}

static void skip_file(struct cursor *cursor)
{
        cursor_take(cursor, cursor_u64(cursor), 1);
}

static void skip_subsystem(struct cursor *cursor)
{
        skip_text(cursor);
        for (uint64_t n = cursor_u32(cursor); cursor_more(cursor, &n);)
                skip_file(cursor);
}

static struct list take_list(struct cursor *cursor, void (*skip_item)(struct cursor *))
{
        struct list list = { .start = cursor->next };

        list.count = cursor_u32(cursor);
        list.items = cursor->next;
        for (uint64_t n = list.count; cursor_more(cursor, &n);)
                skip_item(cursor);
        list.end = cursor->next;
        return list;
}

static int find_lists(const struct buffer *section, struct list ret[static 2])
{
        struct cursor cursor = cursor_make(section);

        cursor_take(&cursor, MAGIC_BYTES, 1);
        skip_text(&cursor);                 /* the version */
        cursor_take(&cursor, 1 + 1 + 4, 1); /* the byte order, and the sizes of a long and of a page */
        for (int i = 0; i < 2; i++) {       /* header_page and header_event */
                skip_text(&cursor);
                skip_file(&cursor);
        }
        ret[0] = take_list(&cursor, skip_file);
        ret[1] = take_list(&cursor, skip_subsystem);
        return cursor_status(&cursor);
}

int feature_set_join_tracing(struct feature_set *set, const struct feature_set *from)
{
        const struct buffer *section = &set->sections[FEATURE_TRACING_DATA];
        _cleanup_(buffer_done) struct buffer joined = { 0 };
        struct list ours[2], theirs[2];

        if (find_lists(section, ours) < 0 || find_lists(&from->sections[FEATURE_TRACING_DATA], theirs) < 0)
                return -EBADMSG;

        buffer_append(&joined, section->data, (size_t)(ours[0].start - section->data));
        for (size_t i = 0; i < ELEMENTSOF(ours); i++) {
                buffer_append_u32(&joined, ours[i].count + theirs[i].count);
                buffer_append(&joined, ours[i].items, (size_t)(ours[i].end - ours[i].items));
                buffer_append(&joined, theirs[i].items, (size_t)(theirs[i].end - theirs[i].items));
        }
        buffer_append(&joined, ours[1].end, (size_t)(section->data + section->size - ours[1].end));
        return joined.failed ? -ENOMEM : feature_set_put(set, FEATURE_TRACING_DATA, joined.data, joined.size);
}

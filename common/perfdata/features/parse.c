#include "section.h"
#include "table.h"

#include <perfrec/cpuset.h>
#include <perfrec/feature-parse.h>

static struct cursor section_cursor(const struct feature_set *set, enum feature feature)
{
        return cursor_make(&set->sections[feature]);
}

/* An absent section reads as an empty one, so it takes this to tell it from a damaged one. */
static int section_status(const struct feature_set *set, enum feature feature, const struct cursor *cursor)
{
        return feature_set_has(set, feature) ? cursor_status(cursor) : -ENODATA;
}

int feature_parse_string(const struct feature_set *set, enum feature feature, const char **ret)
{
        struct cursor cursor = section_cursor(set, feature);
        const char *text = cursor_string(&cursor);

        int r = section_status(set, feature, &cursor);
        if (r >= 0)
                *ret = text;
        return r;
}

int feature_parse_nrcpus(const struct feature_set *set, struct feature_cpus *ret)
{
        struct cursor cursor = section_cursor(set, FEATURE_NRCPUS);
        struct feature_cpus cpus;

        cpus.n_available = cursor_u32(&cursor);
        cpus.n_online = cursor_u32(&cursor);
        cursor.damaged |= cpus.n_available > CPUS_MAX || cpus.n_online > cpus.n_available;

        int r = section_status(set, FEATURE_NRCPUS, &cursor);
        if (r >= 0)
                *ret = cpus;
        return r;
}

static int parse_event(struct cursor *cursor, uint32_t attr_bytes, struct file_events *events)
{
        struct perf_event_attr attr = { 0 };

        const void *stored = cursor_take(cursor, attr_bytes, 1);
        if (stored)
                memcpy(&attr, stored, MIN(attr_bytes, ATTR_BYTES));

        uint64_t n_ids = cursor_u32(cursor);
        struct file_event *event = file_events_add(events, &attr, cursor_string(cursor));
        if (!event)
                return -ENOMEM;

        while (cursor_more(cursor, &n_ids))
                if (array_append(&event->ids, cursor_u64(cursor)) < 0)
                        return -ENOMEM;
        return 0;
}

int feature_parse_event_desc(const struct feature_set *set, struct file_events *ret)
{
        _cleanup_(file_events_done) struct file_events events = { 0 };
        struct cursor cursor = section_cursor(set, FEATURE_EVENT_DESC);
        uint64_t n_events = cursor_u32(&cursor);
        uint32_t attr_bytes = cursor_u32(&cursor);

        cursor.damaged |= attr_bytes < PERF_ATTR_SIZE_VER0;
        while (cursor_more(&cursor, &n_events))
                if (parse_event(&cursor, attr_bytes, &events) < 0)
                        return -ENOMEM;

        int r = section_status(set, FEATURE_EVENT_DESC, &cursor);
        if (r >= 0)
                *ret = TAKE_STRUCT(events);
        return r;
}

/* Groups come in the order of their leaders, and do not overlap. */
static int parse_groups(struct cursor *cursor, struct file_events *events)
{
        uint64_t first_free = 0;

        for (uint64_t n = cursor_u32(cursor); cursor_more(cursor, &n);) {
                const char *name = cursor_string(cursor);
                uint64_t index = cursor_u32(cursor);
                uint32_t size = cursor_u32(cursor);

                if (size == 0 || index < first_free || index + size > events->count)
                        return -EBADMSG;
                first_free = index + size;
                if (size == 1)
                        continue;

                struct file_event *leader = &events->items[index];
                leader->group_size = size;
                free(TAKE_PTR(leader->group_name));
                if (streq(name, UNNAMED_GROUP))
                        continue;
                leader->group_name = strdup(name);
                if (!leader->group_name)
                        return -ENOMEM;
        }
        return 0;
}

int feature_parse_group_desc(const struct feature_set *set, struct file_events *events)
{
        _cleanup_(file_events_done) struct file_events grouped = { 0 };
        struct cursor cursor = section_cursor(set, FEATURE_GROUP_DESC);

        int r = file_events_copy(events, &grouped);
        if (r >= 0)
                r = parse_groups(&cursor, &grouped);
        if (r >= 0)
                r = section_status(set, FEATURE_GROUP_DESC, &cursor);
        if (r < 0)
                return r;

        /* The events stay where they are, for callers that point to them. */
        for (size_t i = 0; i < events->count; i++) {
                free(events->items[i].group_name);
                events->items[i].group_name = TAKE_PTR(grouped.items[i].group_name);
                events->items[i].group_size = grouped.items[i].group_size;
        }
        return 0;
}

static int parse_build_id(struct cursor *cursor, struct build_id_list *list)
{
        struct build_id_header header;

        const void *stored = cursor_take(cursor, 1, sizeof(header));
        if (!stored)
                return -EBADMSG;
        memcpy(&header, stored, sizeof(header));

        const char *path = cursor_padded(cursor, saturating_sub(header.size_bytes, sizeof(header)));
        size_t id_bytes = header.misc & BUILD_ID_MISC_HAS_SIZE ? header.id_bytes : BUILD_ID_MAX_BYTES;
        if (cursor->damaged || id_bytes > BUILD_ID_MAX_BYTES)
                return -EBADMSG;

        unsigned mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
        if (mode != PERF_RECORD_MISC_KERNEL && mode != PERF_RECORD_MISC_USER)
                return 0;

        struct build_id id = build_id_make(header.id, id_bytes);
        return build_id_list_add(list, &id, mode == PERF_RECORD_MISC_KERNEL, path);
}

int feature_parse_build_ids(const struct feature_set *set, struct build_id_list *ret)
{
        _cleanup_(build_id_list_done) struct build_id_list list = { 0 };
        struct cursor cursor = section_cursor(set, FEATURE_BUILD_ID);

        int r = section_status(set, FEATURE_BUILD_ID, &cursor);
        while (r >= 0 && cursor.left_bytes > 0)
                r = parse_build_id(&cursor, &list);
        if (r < 0)
                return r;

        *ret = TAKE_STRUCT(list);
        return 0;
}

int feature_parse_sample_time(const struct feature_set *set, uint64_t *ret_first_ns, uint64_t *ret_last_ns)
{
        struct cursor cursor = section_cursor(set, FEATURE_SAMPLE_TIME);
        uint64_t first_ns = cursor_u64(&cursor);
        uint64_t last_ns = cursor_u64(&cursor);

        int r = section_status(set, FEATURE_SAMPLE_TIME, &cursor);
        if (r < 0)
                return r;

        *ret_first_ns = first_ns;
        *ret_last_ns = last_ns;
        return 0;
}

int feature_parse_clock_data(const struct feature_set *set, clockid_t *ret_clock_id, struct clock_pair *ret_pair)
{
        struct cursor cursor = section_cursor(set, FEATURE_CLOCK_DATA);
        uint32_t version = cursor_u32(&cursor);
        uint32_t clock_id = cursor_u32(&cursor);
        uint64_t wall_ns = cursor_u64(&cursor);
        uint64_t sample_ns = cursor_u64(&cursor);

        int r = section_status(set, FEATURE_CLOCK_DATA, &cursor);
        if (r < 0)
                return r;
        if (version != CLOCK_DATA_VERSION)
                return -EOPNOTSUPP;

        *ret_clock_id = (clockid_t)clock_id;
        *ret_pair = (struct clock_pair){ .wall_ns = wall_ns, .sample_ns = sample_ns };
        return 0;
}

/* The head of the pipe format, which is a series of records. */
#include "head.h"

#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <stddef.h>

static int head_take_attr(struct head *head, const uint8_t *body, size_t n_bytes)
{
        size_t attr_bytes = PERF_ATTR_SIZE_VER0;

        if (n_bytes >= attr_bytes)
                attr_bytes = MAX(attr_bytes,
                                 load_u32(body + offsetof(struct perf_event_attr, size), head->file->swapped));
        if (attr_bytes > n_bytes)
                return error_set(head->error, -EBADMSG, "an ATTR record is shorter than its attr");

        int r = head_add_event(head, body, attr_bytes, NULL);
        if (r >= 0)
                r = head_count_ids(head, n_bytes - attr_bytes);
        return r < 0 ? r : head_add_ids(head, body + attr_bytes, n_bytes - attr_bytes);
}

static int head_take_feature(struct head *head, const uint8_t *body, size_t n_bytes)
{
        if (n_bytes < sizeof(uint64_t))
                return error_set(head->error, -EBADMSG, "a FEATURE record is too short");

        uint64_t number = load_u64(body, head->file->swapped);
        if (number >= FEATURE_COUNT || !feature_name((enum feature)number))
                return 0;
        if (feature_set_put(&head->file->features, (enum feature)number, body + sizeof(number),
                            n_bytes - sizeof(number)) < 0)
                return error_no_memory(head->error);
        return 0;
}

/* Returns 0 at the first record that is data. */
static int head_take_record(struct head *head)
{
        struct feature_set *features = &head->file->features;
        struct perf_event_header header;

        int r = splitter_peek(head->splitter, &header, head->error);
        /* The damaged record may be the first of the data, and reading that will meet it again. */
        if (r == -EBADMSG && head->file->events.count > 0)
                return 0;
        if (r <= 0)
                return r;

        const uint8_t *body = window_data(&head->splitter->input) + sizeof(header);
        switch (header.type) {
        case RECORD_TRACING_DATA:
                feature_set_drop(features, FEATURE_TRACING_DATA);
                features->present |= 1U << FEATURE_TRACING_DATA;
                r = splitter_take_tracing_data(head->splitter, &header, &features->sections[FEATURE_TRACING_DATA],
                                               head->error);
                return r < 0 ? r : 1;
        case RECORD_ATTR:
                r = head_take_attr(head, body, header.size - sizeof(header));
                break;
        case RECORD_FEATURE:
                r = head_take_feature(head, body, header.size - sizeof(header));
                break;
        case RECORD_EVENT_TYPE: /* old versions of perf put these before the tracing data */
                break;
        default:
                return 0;
        }
        if (r >= 0)
                r = splitter_take_bytes(head->splitter, header.size, NULL, head->error);
        return r < 0 ? r : 1;
}

int head_read_pipe(struct head *head)
{
        struct splitter *splitter = head->splitter;
        int r;

        head->file->pipe_format = true;
        splitter->offset = PIPE_HEADER_BYTES;
        splitter->end = splitter->seekable ? head->file->file_bytes : SPLITTER_NO_END;
        do
                r = head_take_record(head);
        while (r > 0);
        head->file->data_offset = splitter->offset;
        return r < 0 ? error_prefix(head->error, r, "at offset %" PRIu64, splitter->record_offset) : 0;
}

#include "input.h"

#include <perfrec/vital-input.h>

struct clipper {
        struct time_span window;
        vital_visitor visit;
        void *context;
        struct u64map places;              /* the index plus one, by subject and vital */
        ARRAY(struct vital_entry) earlier; /* the last of each level before the window */
};

static int keep_earlier(void *context, const struct vital_entry *entry)
{
        struct clipper *clipper = context;

        if (!vital_is_level(entry->vital) || entry->until_ns >= clipper->window.since_ns)
                return 0;

        uint64_t key = (uint64_t)entry->number * VITAL_COUNT + entry->vital;
        uint64_t place = u64map_get(&clipper->places, key);
        if (place == 0)
                return array_append(&clipper->earlier, *entry)
                               ?: u64map_put(&clipper->places, key, clipper->earlier.count);
        if (entry->until_ns >= clipper->earlier.items[place - 1].until_ns)
                clipper->earlier.items[place - 1] = *entry;
        return 0;
}

static int show_clipped(void *context, const struct vital_entry *entry)
{
        const struct clipper *clipper = context;
        struct vital_entry clipped = *entry;

        return vital_entry_clip(&clipped, clipper->window.since_ns, clipper->window.until_ns)
                       ? clipper->visit(clipper->context, &clipped)
                       : 0;
}

static int show_window(struct clipper *clipper, const void *payloads, size_t n_bytes)
{
        int r = clipper->window.since_ns > 0 ? vital_entries_parse(payloads, n_bytes, keep_earlier, clipper) : 0;

        if (r == -EBADMSG)
                r = 0;
        ARRAY_FOREACH(entry, &clipper->earlier) {
                entry->since_ns = entry->until_ns = clipper->window.since_ns;
                if (r >= 0 && entry->value > 0)
                        r = clipper->visit(clipper->context, entry);
        }
        array_done(&clipper->earlier);
        u64map_done(&clipper->places);
        if (r >= 0)
                r = vital_entries_parse(payloads, n_bytes, show_clipped, clipper);
        return r == -EBADMSG ? 0 : r;
}

static int read_records(const struct input *input, struct buffer *payloads)
{
        _cleanup_close_ int fd = -1;
        _cleanup_(reader_freep) struct reader *reader = NULL;
        struct reader_record record;
        struct error ignored;

        int r = input_open_reader(input, &fd, &reader, &ignored);
        while (r > 0 && (r = reader_next(reader, &record, &ignored)) > 0)
                vital_payloads_add(payloads, record.header);
        return r == -ENOMEM ? r : buffer_status(payloads);
}

static bool read_summary(const struct input *input, struct summary *summary)
{
        _cleanup_close_ int fd = input->summary.n_bytes > 0 ? input_open(input) : -1;

        return fd >= 0 && summary_read(summary, fd, input->summary) >= 0;
}

int input_visit_vitals(const struct input *input, const struct selection *selection, struct summary *summary,
                       bool has_summary, vital_visitor visit, void *context)
{
        struct clipper clipper = { .window = input_window(input, selection), .visit = visit, .context = context };
        struct time_span overlap = input_overlap(input, selection);
        _cleanup_(buffer_done) struct buffer payloads = { 0 };

        if (!input->ours || overlap.since_ns >= overlap.until_ns)
                return 0;
        if ((has_summary || read_summary(input, summary)) && !summary->lacks_vitals)
                return show_window(&clipper, summary->vitals, summary->vitals_bytes);
        return read_records(input, &payloads) ?: show_window(&clipper, payloads.data, payloads.size);
}

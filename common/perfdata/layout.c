#include "layout.h"

#include <perfrec/file.h>
#include <stddef.h>

#define SPILL_BYTES ((size_t)128 * 1024)

void layout_sections_add(struct layout_sections *sections, const struct feature_set *set, uint32_t bits)
{
        for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
                if ((bits & set->present) >> feature & 1)
                        sections->of[feature] = &set->sections[feature];
}

static uint32_t sections_bits(const struct layout_sections *sections)
{
        uint32_t bits = 0;

        for (unsigned i = 0; i < FEATURE_COUNT; i++)
                if (sections->of[i])
                        bits |= 1U << i;
        return bits;
}

static size_t table_bytes(uint64_t bits)
{
        return (size_t)__builtin_popcountll(bits) * sizeof(struct extent);
}

/* For sections that lie back to back from this offset on. */
static void append_table(struct buffer *target, const struct layout_sections *sections, uint64_t offset)
{
        for (unsigned i = 0; i < FEATURE_COUNT; i++)
                if (sections->of[i]) {
                        buffer_append(target, &(struct extent){ offset, sections->of[i]->size },
                                      sizeof(struct extent));
                        offset += sections->of[i]->size;
                }
}

static void append_sections(struct buffer *target, const struct layout_sections *sections)
{
        for (unsigned i = 0; i < FEATURE_COUNT; i++)
                if (sections->of[i])
                        buffer_append(target, sections->of[i]->data, sections->of[i]->size);
}

/* The target is the file from its start. Returns where the attrs are. */
static struct extent append_events(struct buffer *target, const struct file_events *events)
{
        struct extent ids = { .offset = target->size };

        ARRAY_FOREACH(event, events)
                if (!event->is_unlisted)
                        buffer_append(target, event->ids.items, event->ids.count * sizeof(uint64_t));

        uint64_t attrs_offset = target->size;
        ARRAY_FOREACH(event, events) {
                if (event->is_unlisted)
                        continue;
                ids = (struct extent){ ids.offset + ids.n_bytes, event->ids.count * sizeof(uint64_t) };
                buffer_append(target, &event->attr, ATTR_BYTES);
                buffer_append(target, &ids, sizeof(ids));
        }
        return (struct extent){ attrs_offset, target->size - attrs_offset };
}

static void append_unlisted_events(struct buffer *target, const struct file_events *events)
{
        ARRAY_FOREACH(event, events)
                if (event->is_unlisted) {
                        struct own_stall_event own = { .id = event->ids.items[0] };

                        memcpy(own.attr, &event->attr, ATTR_BYTES);
                        own_record_append(target, OWN_STALL_EVENT, &own, sizeof(own));
                }
}

static uint64_t staged_end(const struct layout *layout)
{
        return layout->staged_offset + layout->staged.size;
}

/* Ends the commit under way with a pad and these bytes, of which the first few belong to the data. Returns the size
 * of the data. */
static uint64_t stage_pad(struct layout *layout, const struct buffer *trailing, size_t data_bytes, uint32_t bits)
{
        struct buffer *staged = &layout->staged;
        size_t header_bytes = layout->staged_offset == 0 ? sizeof(struct file_header) : 0;
        struct own_pad pad = { .data_bytes = staged_end(layout) + PAD_BYTES + data_bytes - layout->data_offset,
                               .feature_bits = bits,
                               .trailing_bytes = (uint32_t)trailing->size };

        staged->failed |= trailing->failed;
        if (staged->size > header_bytes)
                XXH64_update(&layout->checksum, staged->data + header_bytes, staged->size - header_bytes);
        XXH64_update(&layout->checksum, trailing->data, trailing->size);
        pad.checksum = commit_checksum(&layout->checksum, &pad);
        XXH64_reset(&layout->checksum, 0);

        own_record_append(staged, OWN_PAD, &pad, sizeof(pad));
        buffer_append(staged, trailing->data, trailing->size);
        return pad.data_bytes;
}

static int write_unseen(struct layout *layout, const void *data, size_t n_bytes)
{
        int r = file_pwrite_all(layout->fd, data, n_bytes, layout->staged_offset);
        if (r < 0)
                return r;

        layout->staged_offset += n_bytes;
        return 0;
}

static int write_staged(struct layout *layout)
{
        int r = buffer_status(&layout->staged);
        if (r >= 0)
                r = write_unseen(layout, layout->staged.data, layout->staged.size);
        buffer_clear(&layout->staged);
        return r;
}

/* For a part of a commit that goes ahead of its pad. */
static int write_staged_early(struct layout *layout)
{
        XXH64_update(&layout->checksum, layout->staged.data, layout->staged.size);
        return write_staged(layout);
}

static int write_pad_size(const struct layout *layout, uint64_t n_bytes)
{
        uint16_t size = (uint16_t)n_bytes;

        return file_pwrite_all(layout->fd, &size, sizeof(size),
                               layout->data_end - PAD_BYTES + offsetof(struct perf_event_header, size));
}

/* Writes the staged bytes, lets the old pad swallow the old table, and then writes the header from the data's size
 * on. */
static int publish(struct layout *layout, const struct file_header *header, size_t header_end)
{
        size_t from = offsetof(struct file_header, data.n_bytes);

        int r = write_staged(layout);
        if (r < 0)
                return r;
        r = write_pad_size(layout, PAD_BYTES + layout->file_bytes - layout->data_end);
        if (r < 0)
                return r;
        r = file_pwrite_all(layout->fd, (const uint8_t *)header + from, header_end - from, from);
        if (r < 0)
                return r;

        layout->data_end = layout->data_offset + header->data.n_bytes;
        layout->file_bytes = layout->staged_offset;
        return 0;
}

int layout_create(struct layout *layout, int fd, const struct file_events *events,
                  const struct layout_sections *sections, const struct buffer *records)
{
        struct buffer *staged = &layout->staged;
        struct file_header header = {
                .magic = FILE_MAGIC,
                .header_bytes = sizeof(header),
                .attr_entry_bytes = ATTR_BYTES + sizeof(struct extent),
                .features = { sections_bits(sections) },
        };

        layout->fd = fd;
        layout->staged_offset = 0;
        layout->table_bits = sections_bits(sections);
        XXH64_reset(&layout->checksum, 0);
        buffer_clear(staged);
        buffer_clear(&layout->table);

        buffer_append_zeroes(staged, sizeof(header));
        header.attrs = append_events(staged, events);
        append_unlisted_events(staged, events);
        append_table(&layout->table, sections, staged->size);
        append_sections(staged, sections);

        /* In the middle of a commit the pad reaches past the data. perf's mapping covers that only if the data
         * starts beyond the first page. */
        layout->data_offset = MAX(ALIGN_TO(staged->size, 8), (size_t)sysconf(_SC_PAGESIZE));
        buffer_append_zeroes(staged, layout->data_offset - staged->size);
        buffer_append(staged, records->data, records->size);
        layout->data_end = layout->data_offset + stage_pad(layout, &layout->table, 0, layout->table_bits);
        layout->file_bytes = staged->size;

        header.data = (struct extent){ layout->data_offset, layout->data_end - layout->data_offset };
        buffer_patch(staged, 0, &header, sizeof(header));
        return records->failed ? -ENOMEM : write_staged(layout);
}

int layout_resume(struct layout *layout, int fd)
{
        struct file_header header;
        uint64_t pad[PAD_BYTES / sizeof(uint64_t)];

        int r = file_pread_all(fd, &header, sizeof(header), 0);
        if (r < 0)
                return r;
        if (header.magic != FILE_MAGIC || header.data.n_bytes < PAD_BYTES)
                return -EBADMSG;

        layout->fd = fd;
        layout->data_offset = header.data.offset;
        layout->data_end = header.data.offset + header.data.n_bytes;
        layout->file_bytes = layout->data_end + table_bytes(header.features[0]);

        r = file_pread_all(fd, pad, sizeof(pad), layout->data_end - PAD_BYTES);
        if (r < 0)
                return r;
        return own_record_cast((const struct perf_event_header *)pad, OWN_PAD) ? layout_roll_back(layout)
                                                                               : -EBADMSG;
}

int layout_append(struct layout *layout, const void *records, size_t n_bytes)
{
        if (n_bytes < SPILL_BYTES) {
                buffer_append(&layout->staged, records, n_bytes);
                return layout_spill(layout);
        }

        int r = write_staged_early(layout);
        XXH64_update(&layout->checksum, records, n_bytes);
        return r < 0 ? r : write_unseen(layout, records, n_bytes);
}

int layout_spill(struct layout *layout)
{
        return layout->staged.size < SPILL_BYTES ? buffer_status(&layout->staged) : write_staged_early(layout);
}

int layout_commit(struct layout *layout)
{
        struct file_header header = { .data.n_bytes = stage_pad(layout, &layout->table, 0, layout->table_bits) };

        return publish(layout, &header, offsetof(struct file_header, event_types));
}

int layout_close(struct layout *layout, const struct layout_sections *sections)
{
        _cleanup_(buffer_done) struct buffer end = TAKE_STRUCT(layout->staged);
        uint32_t bits = sections_bits(sections);
        size_t facts_bytes = end.size;

        /* The sections are written again, since some readers cannot seek back to those before the data. */
        append_table(&end, sections, layout->staged_offset + PAD_BYTES + facts_bytes + table_bytes(bits));
        append_sections(&end, sections);

        /* The pad comes first, so that the data of a closed file does not end as that of an open one. */
        struct file_header header = { .data.n_bytes = stage_pad(layout, &end, facts_bytes, bits),
                                      .features = { bits } };
        return publish(layout, &header, sizeof(header));
}

int layout_roll_back(struct layout *layout)
{
        buffer_clear(&layout->staged);
        layout->staged_offset = layout->file_bytes;
        XXH64_reset(&layout->checksum, 0);

        if (ftruncate(layout->fd, (off_t)layout->file_bytes) < 0)
                return -errno;
        return write_pad_size(layout, PAD_BYTES);
}

void layout_done(struct layout *layout)
{
        buffer_done(&layout->staged);
        buffer_done(&layout->table);
}

#include "layout.h"

#include <perfrec/file.h>
#include <perfrec/own-record.h>
#include <stddef.h>

#define FILE_MAGIC UINT64_C(0x32454c4946524550)
#define PAD_BYTES OWN_RECORD_MIN_BYTES
#define SPILL_BYTES ((size_t)128 * 1024)

struct extent {
        uint64_t offset, n_bytes;
};

struct file_header {
        uint64_t magic, header_bytes, attr_entry_bytes;
        struct extent attrs, data, event_types;
        uint64_t features[4];
};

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
                buffer_append(target, event->ids.items, event->ids.count * sizeof(uint64_t));

        uint64_t attrs_offset = target->size;
        ARRAY_FOREACH(event, events) {
                ids = (struct extent){ ids.offset + ids.n_bytes, event->ids.count * sizeof(uint64_t) };
                buffer_append(target, &event->attr, ATTR_BYTES);
                buffer_append(target, &ids, sizeof(ids));
        }
        return (struct extent){ attrs_offset, target->size - attrs_offset };
}

static uint64_t staged_end(const struct layout *layout)
{
        return layout->staged_offset + layout->staged.size;
}

/* Returns the end of the data. */
static uint64_t stage_pad_and_table(struct layout *layout)
{
        own_record_append(&layout->staged, OWN_PAD, NULL, 0);

        uint64_t data_end = staged_end(layout);
        buffer_append(&layout->staged, layout->table.data, layout->table.size);
        return data_end;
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
        buffer_clear(staged);
        buffer_clear(&layout->table);

        buffer_append_zeroes(staged, sizeof(header));
        header.attrs = append_events(staged, events);
        append_table(&layout->table, sections, staged->size);
        append_sections(staged, sections);

        /* In the middle of a commit the pad reaches past the data. perf's mapping covers that only if the data
         * starts beyond the first page. */
        layout->data_offset = MAX(ALIGN_TO(staged->size, 8), (size_t)sysconf(_SC_PAGESIZE));
        buffer_append_zeroes(staged, layout->data_offset - staged->size);
        buffer_append(staged, records->data, records->size);
        layout->data_end = stage_pad_and_table(layout);
        layout->file_bytes = staged->size;

        header.data = (struct extent){ layout->data_offset, layout->data_end - layout->data_offset };
        buffer_patch(staged, 0, &header, sizeof(header));
        return records->failed || layout->table.failed ? -ENOMEM : write_staged(layout);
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

        int r = write_staged(layout);
        return r < 0 ? r : write_unseen(layout, records, n_bytes);
}

int layout_spill(struct layout *layout)
{
        return layout->staged.size < SPILL_BYTES ? buffer_status(&layout->staged) : write_staged(layout);
}

int layout_commit(struct layout *layout)
{
        struct file_header header = { .data.n_bytes = stage_pad_and_table(layout) - layout->data_offset };

        return publish(layout, &header, offsetof(struct file_header, event_types));
}

int layout_close(struct layout *layout, const struct layout_sections *sections)
{
        struct file_header header = {
                .data.n_bytes = staged_end(layout) - layout->data_offset,
                .features = { sections_bits(sections) },
        };

        /* The sections are written again, since some readers cannot seek back to those before the data. */
        append_table(&layout->staged, sections, staged_end(layout) + table_bytes(header.features[0]));
        append_sections(&layout->staged, sections);
        return publish(layout, &header, sizeof(header));
}

int layout_roll_back(struct layout *layout)
{
        buffer_clear(&layout->staged);
        layout->staged_offset = layout->file_bytes;

        if (ftruncate(layout->fd, (off_t)layout->file_bytes) < 0)
                return -errno;
        return write_pad_size(layout, PAD_BYTES);
}

void layout_done(struct layout *layout)
{
        buffer_done(&layout->staged);
        buffer_done(&layout->table);
}

/* The head of a file that has a header and sections. */
#include "head.h"

#include <endian.h>
#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/off-cpu.h>
#include <perfrec/own-record.h>
#include <stddef.h>

#define ATTR_MAX_BYTES 4096U /* the kernel takes no more than a page */

static struct section load_section(const void *bytes, bool swapped)
{
        return (struct section){ load_u64(bytes, swapped), load_u64((const uint64_t *)bytes + 1, swapped) };
}

static bool head_holds(const struct head *head, struct section section)
{
        return section.offset <= head->file->file_bytes && section.size <= head->file->file_bytes - section.offset;
}

static int head_read_bytes(struct head *head, struct section section, void *target)
{
        struct section *ahead = &head->ahead;

        if (section.size == 0 || section.size > sizeof(head->ahead_bytes))
                return file_pread_all(head->splitter->fd, target, (size_t)section.size, section.offset);
        if (section.offset < ahead->offset || section.offset + section.size > ahead->offset + ahead->size) {
                *ahead = (struct section){ section.offset, MIN(sizeof(head->ahead_bytes),
                                                               head->file->file_bytes - section.offset) };
                if (file_pread_all(head->splitter->fd, head->ahead_bytes, (size_t)ahead->size, ahead->offset) < 0) {
                        ahead->size = 0;
                        return file_pread_all(head->splitter->fd, target, (size_t)section.size, section.offset);
                }
        }
        memcpy(target, head->ahead_bytes + (section.offset - ahead->offset), (size_t)section.size);
        return 0;
}

static int head_read_section(struct head *head, struct section section, void *target, const char *what,
                             struct error *error)
{
        int r = head_holds(head, section) ? head_read_bytes(head, section, target) : -ENODATA;

        if (r == -ENODATA)
                return error_set(error, -EBADMSG, "at offset %" PRIu64 ": the file ends before %s does",
                                 section.offset, what);
        return r < 0 ? error_set(error, r, "cannot read %s: %m", what) : 0;
}

static int head_read_ids(struct head *head, struct section section)
{
        if (section.size == 0)
                return 0;

        int r = head_count_ids(head, section.size);
        if (r < 0)
                return r;

        _cleanup_free_ uint8_t *ids = malloc((size_t)section.size);
        if (!ids)
                return error_no_memory(head->error);
        r = head_read_section(head, section, ids, "a list of event ids", head->error);
        return r < 0 ? r : head_add_ids(head, ids, (size_t)section.size);
}

static int head_read_attrs(struct head *head, struct section attrs, uint64_t entry_bytes)
{
        uint8_t entry[ATTR_MAX_BYTES + sizeof(struct section)];

        if (entry_bytes < PERF_ATTR_SIZE_VER0 + sizeof(struct section) || entry_bytes > sizeof(entry) ||
            attrs.size % entry_bytes != 0)
                return error_set(head->error, -EBADMSG,
                                 "at offset %zu: %" PRIu64 " bytes of attrs cannot have entries of %" PRIu64
                                 " bytes",
                                 offsetof(struct disk_header, attr_size), attrs.size, entry_bytes);

        size_t attr_bytes = (size_t)entry_bytes - sizeof(struct section);
        for (uint64_t done = 0; done < attrs.size; done += entry_bytes) {
                int r = head_read_section(head, (struct section){ attrs.offset + done, entry_bytes }, entry,
                                          "an attr", head->error);
                if (r >= 0)
                        r = head_add_event(head, entry, attr_bytes, NULL);
                if (r >= 0)
                        r = head_read_ids(head, load_section(entry + attr_bytes, head->file->swapped));
                if (r < 0)
                        return r;
        }
        head->attrs_end = attrs.offset + attrs.size;
        return 0;
}

int head_read_unlisted_events(struct head *head)
{
        uint8_t bytes[sizeof(struct own_record) + sizeof(struct own_stall_event)];
        const uint8_t *payload = bytes + sizeof(struct own_record);
        uint16_t kind = head->file->swapped ? bswap_16(OWN_STALL_EVENT) : OWN_STALL_EVENT;

        for (struct section place = { head->attrs_end, sizeof(bytes) };
             place.offset > 0 && place.offset + place.size <= MIN(head->file->data_offset, head->file->file_bytes);
             place.offset += place.size) {
                int r = head_read_section(head, place, bytes, "an event", head->error);
                if (r < 0 ||
                    memcmp(bytes + offsetof(struct own_record, magic), OWN_MAGIC, strlen(OWN_MAGIC)) != 0 ||
                    memcmp(bytes + offsetof(struct own_record, kind), &kind, sizeof(kind)) != 0)
                        return r;

                r = head_add_event(head, payload, ATTR_BYTES, STALL_EVENT_NAME)
                            ?: head_add_ids(head, payload + offsetof(struct own_stall_event, id), sizeof(uint64_t));
                if (r < 0)
                        return r;
        }
        return 0;
}

static int head_read_feature(struct head *head, enum feature feature, struct section section, uint64_t *total_bytes)
{
        struct buffer *buffer = &head->file->features.sections[feature];
        struct error cause;
        char what[64];

        if (head_holds(head, section)) {
                *total_bytes += section.size;
                if (*total_bytes > READER_MAX_FEATURE_BYTES)
                        return error_set(head->error, -EFBIG, "the features are larger than %u MiB",
                                         READER_MAX_FEATURE_BYTES >> 20);
                if (!buffer_reserve(buffer, (size_t)section.size))
                        return error_no_memory(head->error);
        }

        snprintf(what, sizeof(what), "the %s feature", feature_name(feature));
        int r = head_read_section(head, section, buffer->data, what, &cause);
        if (r >= 0) {
                buffer->size = (size_t)section.size;
                head->file->features.present |= 1U << feature;
        }
        return head_tolerate(head, r, &cause);
}

/* The entries of features above 31 come last in the table, so they can be ignored. */
static int head_read_features(struct head *head, uint32_t bits, uint64_t table_offset)
{
        struct section table[FEATURE_COUNT] = { 0 };
        struct section place = { table_offset, (uint64_t)__builtin_popcount(bits) * sizeof(*table) };
        uint64_t total_bytes = 0;
        struct error cause;

        if (bits == 0)
                return 0;

        int r = head_read_section(head, place, table, "the feature table", &cause);
        if (r < 0)
                return head_tolerate(head, r, &cause);

        for (const struct section *entry = table; bits != 0 && r >= 0; bits &= bits - 1, entry++) {
                enum feature feature = (enum feature)__builtin_ctz(bits);
                if (feature_name(feature))
                        r = head_read_feature(head, feature, load_section(entry, head->file->swapped),
                                              &total_bytes);
        }
        return r;
}

/* The bitmap is made of the writer's longs. Only on a big-endian writer does their width matter, and the bit of
 * HOSTNAME, which perf always sets, tells it. */
static uint32_t feature_bits(const struct disk_header *header, bool swapped)
{
        uint32_t first = load_u32(&header->features[0], swapped), second = load_u32(&header->features[1], swapped);
        bool big_endian = (BYTE_ORDER == BIG_ENDIAN) != swapped;

        return big_endian && second != 0 && (second >> FEATURE_HOSTNAME & 1) >= (first >> FEATURE_HOSTNAME & 1)
                       ? second
                       : first;
}

/* With a data size of 0, a feature table follows if there were no records, and records if the writer was killed. */
static bool head_has_table_at(struct head *head, uint64_t offset)
{
        struct section entry;

        if (file_pread_all(head->splitter->fd, &entry, sizeof(entry), offset) < 0)
                return false;
        entry = load_section(&entry, head->file->swapped);
        return entry.offset >= sizeof(struct disk_header) && head_holds(head, entry);
}

int head_read_file(struct head *head, const struct disk_header *header)
{
        struct reader_file *file = head->file;
        struct section data = load_section(&header->data, file->swapped);
        uint32_t bits = feature_bits(header, file->swapped);

        if (bits >> FEATURE_AUXTRACE & 1)
                return error_aux_trace(head->error);
        if (bits >> FEATURE_DIR_FORMAT & 1)
                return error_set(head->error, -EOPNOTSUPP,
                                 "perf.data directories (perf record --threads) are not supported");
        if (data.offset < offsetof(struct disk_header, features) || data.offset > INT64_MAX / 2 ||
            data.size > INT64_MAX / 2)
                return error_set(head->error, -EBADMSG, "at offset %zu: the data has an impossible offset or size",
                                 offsetof(struct disk_header, data));

        int r = head_read_attrs(head, load_section(&header->attrs, file->swapped),
                                load_u64(&header->attr_size, file->swapped));
        if (r < 0)
                return r;

        file->data_offset = head->splitter->offset = data.offset;
        file->data_bytes = data.size;
        file->unfinished = data.size == 0 && !head_has_table_at(head, data.offset);
        head->splitter->end = file->unfinished ? file->file_bytes : data.offset + data.size;
        return file->unfinished ? 0 : head_read_features(head, bits, head->splitter->end);
}

#include "head.h"

#include "event-name.h"

#include <endian.h>
#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <stddef.h>
#include <sys/stat.h>

#define MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2" on a little-endian machine */
#define OLD_MAGIC "PERFFILE"               /* the same bytes on every machine */
#define PIPE_HEADER_BYTES 16U
#define ATTR_MAX_BYTES 4096U /* the kernel takes no more than a page */

struct section {
        uint64_t offset, size;
};

struct disk_header {
        uint64_t magic, size, attr_size;
        struct section attrs, data, event_types;
        uint32_t features[8]; /* absent from the oldest files */
};

struct head {
        struct stream *stream;
        struct reader_file *file;
        struct error *feature_damage, *error;
        size_t n_ids;
};

static struct section load_section(const void *bytes, bool swapped)
{
        return (struct section){ load_u64(bytes, swapped), load_u64((const uint64_t *)bytes + 1, swapped) };
}

static bool head_holds(const struct head *head, struct section section)
{
        return section.offset <= head->file->file_bytes && section.size <= head->file->file_bytes - section.offset;
}

static int head_read_section(struct head *head, struct section section, void *target, const char *what,
                             struct error *error)
{
        int r = head_holds(head, section)
                        ? file_pread_all(head->stream->fd, target, (size_t)section.size, section.offset)
                        : -ENODATA;

        if (r == -ENODATA)
                return error_set(error, -EBADMSG, "at offset %" PRIu64 ": the file ends before %s does",
                                 section.offset, what);
        return r < 0 ? error_set(error, r, "cannot read %s: %m", what) : 0;
}

static int head_add_event(struct head *head, const void *attr_bytes, size_t n_bytes)
{
        struct perf_event_attr attr = { 0 };
        char name[EVENT_NAME_BYTES];

        if (head->file->events.count == READER_MAX_EVENTS)
                return error_set(head->error, -EFBIG, "the file has more than %u events", READER_MAX_EVENTS);

        memcpy(&attr, attr_bytes, MIN(n_bytes, ATTR_BYTES));
        if (head->file->swapped)
                feature_swap_attr(&attr, ATTR_BYTES);
        if (!file_events_add(&head->file->events, &attr, event_name_make_up(&attr, name)))
                return error_no_memory(head->error);
        return 0;
}

static int head_count_ids(struct head *head, uint64_t n_bytes)
{
        if (n_bytes / 8 > READER_MAX_IDS - head->n_ids)
                return error_set(head->error, -EFBIG, "the file has more than %u event ids", READER_MAX_IDS);
        head->n_ids += (size_t)(n_bytes / 8);
        return 0;
}

/* Gives them to the event added last. */
static int head_add_ids(struct head *head, const uint8_t *ids, size_t n_bytes)
{
        struct file_event *event = &head->file->events.items[head->file->events.count - 1];

        for (size_t i = 0; i < n_bytes / 8; i++)
                if (array_append(&event->ids, load_u64(ids + 8 * i, head->file->swapped)) < 0)
                        return error_no_memory(head->error);
        return 0;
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
                        r = head_add_event(head, entry, attr_bytes);
                if (r >= 0)
                        r = head_read_ids(head, load_section(entry + attr_bytes, head->file->swapped));
                if (r < 0)
                        return r;
        }
        return 0;
}

/* Notes damage that leaves the data readable. Any other failure stays one. */
static int head_tolerate(struct head *head, int r, const struct error *cause)
{
        if (r == -EBADMSG && head->feature_damage->text[0] == '\0')
                *head->feature_damage = *cause;
        if (r >= 0 || r == -EBADMSG)
                return 0;
        *head->error = *cause;
        return r;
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

        if (file_pread_all(head->stream->fd, &entry, sizeof(entry), offset) < 0)
                return false;
        entry = load_section(&entry, head->file->swapped);
        return entry.offset >= sizeof(struct disk_header) && head_holds(head, entry);
}

static int head_read_file(struct head *head, const struct disk_header *header)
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

        file->data_offset = head->stream->offset = data.offset;
        file->data_bytes = data.size;
        file->unfinished = data.size == 0 && !head_has_table_at(head, data.offset);
        head->stream->end = file->unfinished ? file->file_bytes : data.offset + data.size;
        return file->unfinished ? 0 : head_read_features(head, bits, head->stream->end);
}

static int head_take_attr(struct head *head, const uint8_t *body, size_t n_bytes)
{
        size_t attr_bytes = PERF_ATTR_SIZE_VER0;

        if (n_bytes >= attr_bytes)
                attr_bytes = MAX(attr_bytes,
                                 load_u32(body + offsetof(struct perf_event_attr, size), head->file->swapped));
        if (attr_bytes > n_bytes)
                return error_set(head->error, -EBADMSG, "an ATTR record is shorter than its attr");

        int r = head_add_event(head, body, attr_bytes);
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

        int r = stream_peek(head->stream, &header, head->error);
        if (r <= 0)
                return r;

        const uint8_t *body = window_data(&head->stream->input) + sizeof(header);
        switch (header.type) {
        case RECORD_TRACING_DATA:
                feature_set_drop(features, FEATURE_TRACING_DATA);
                features->present |= 1U << FEATURE_TRACING_DATA;
                r = stream_take_tracing_data(head->stream, &header, &features->sections[FEATURE_TRACING_DATA],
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
                r = stream_take_bytes(head->stream, header.size, NULL, head->error);
        return r < 0 ? r : 1;
}

static int head_read_pipe(struct head *head)
{
        struct stream *stream = head->stream;
        int r;

        head->file->pipe_format = true;
        stream->offset = PIPE_HEADER_BYTES;
        stream->end = stream->seekable ? head->file->file_bytes : STREAM_NO_END;
        do
                r = head_take_record(head);
        while (r > 0);
        head->file->data_offset = stream->offset;
        return r < 0 ? error_prefix(head->error, r, "at offset %" PRIu64, stream->record_offset) : 0;
}

/* Returns how much of the header there is. Of a pipe it takes no more than the pipe format has. */
static ssize_t read_header(const struct stream *stream, struct disk_header *header)
{
        size_t wanted = stream->seekable ? sizeof(*header) : PIPE_HEADER_BYTES, done = 0;

        while (done < wanted) {
                uint8_t *room = (uint8_t *)header + done;
                ssize_t n =
                        TEMP_FAILURE_RETRY(stream->seekable ? pread(stream->fd, room, wanted - done, (off_t)done)
                                                            : read(stream->fd, room, wanted - done));
                if (n < 0)
                        return -errno;
                if (n == 0)
                        break;
                done += (size_t)n;
        }
        return (ssize_t)done;
}

static int head_find_byte_order(struct head *head, const struct disk_header *header)
{
        if (memcmp(&header->magic, OLD_MAGIC, sizeof(header->magic)) == 0) {
                /* A size is small in the right order and huge in the wrong one. The pipe format has no attr_size.
                 */
                bool pipe_format = header->size == PIPE_HEADER_BYTES || bswap_64(header->size) == PIPE_HEADER_BYTES;
                head->file->swapped = (pipe_format ? header->size : header->attr_size) > UINT32_MAX;
        } else if (header->magic == MAGIC || bswap_64(header->magic) == MAGIC) {
                head->file->swapped = header->magic != MAGIC;
        } else {
                return error_set(head->error, -EBADMSG, "not a perf.data file");
        }
        head->stream->swapped = head->file->swapped;
        return 0;
}

static int head_read_either_format(struct head *head)
{
        struct disk_header header = { 0 };
        struct stat status;

        if (fstat(head->stream->fd, &status) < 0)
                return error_set(head->error, -errno, "cannot stat: %m");
        head->stream->seekable = S_ISREG(status.st_mode);

        ssize_t n_bytes = read_header(head->stream, &header);
        if (n_bytes < 0)
                return error_set(head->error, (int)n_bytes, "cannot read: %m");
        if (n_bytes == 0)
                return error_set(head->error, -EBADMSG, "the file is empty");

        /* Taken after the header, so that an open file has all that the header points at. */
        if (fstat(head->stream->fd, &status) < 0)
                return error_set(head->error, -errno, "cannot stat: %m");
        head->file->file_bytes = head->stream->seekable ? (uint64_t)status.st_size : 0;

        int r = head_find_byte_order(head, &header);
        if (r < 0)
                return r;

        uint64_t size = load_u64(&header.size, head->file->swapped);
        if (!head->stream->seekable && size > PIPE_HEADER_BYTES)
                return error_set(head->error, -ESPIPE,
                                 "only the pipe format (perf record -o -) can be read from a pipe");
        if ((uint64_t)n_bytes < MAX(MIN(size, sizeof(header)), PIPE_HEADER_BYTES))
                return error_set(head->error, -EBADMSG, "at offset %zd: the file ends before its header does",
                                 n_bytes);
        if (size == PIPE_HEADER_BYTES)
                return head_read_pipe(head);
        if (size == offsetof(struct disk_header, features))
                memset(header.features, 0, sizeof(header.features));
        else if (size < sizeof(header))
                return error_set(head->error, -EBADMSG,
                                 "at offset %zu: the header has the impossible size %" PRIu64,
                                 offsetof(struct disk_header, size), size);
        return head_read_file(head, &header);
}

/* Takes the result of decoding a feature, and drops the feature if that failed. */
static int head_judge_feature(struct head *head, enum feature feature, int r)
{
        struct error cause;

        if (r >= 0 || r == -ENODATA || r == -EOPNOTSUPP)
                return 0;
        if (r == -ENOMEM)
                return error_no_memory(head->error);
        feature_set_drop(&head->file->features, feature);
        return head_tolerate(head, error_set(&cause, -EBADMSG, "the %s feature is damaged", feature_name(feature)),
                             &cause);
}

static int take_names(struct reader_file *file)
{
        _cleanup_(file_events_done) struct file_events described = { 0 };

        int r = feature_parse_event_desc(&file->features, &described);
        if (r < 0)
                return r;
        if (described.count != file->events.count)
                return -EBADMSG;

        for (size_t i = 0; i < described.count; i++)
                if (described.items[i].name[0] != '\0') {
                        free(file->events.items[i].name);
                        file->events.items[i].name = TAKE_PTR(described.items[i].name);
                }
        return 0;
}

static int head_apply_features(struct head *head)
{
        struct feature_set *features = &head->file->features;
        int r = 0;

        for (enum feature feature = 0; feature < FEATURE_COUNT && r >= 0; feature++) {
                if (!feature_set_has(features, feature))
                        continue;
                /* perf leaves a section empty when it has nothing to say, and ends the features of a pipe with one.
                 */
                if (features->sections[feature].size == 0 && feature != FEATURE_BRANCH_STACK &&
                    feature != FEATURE_BUILD_ID)
                        feature_set_drop(features, feature);
                else if (head->file->swapped)
                        r = head_judge_feature(head, feature, feature_swap(features, feature));
        }
        if (r >= 0)
                r = head_judge_feature(head, FEATURE_EVENT_DESC, take_names(head->file));
        if (r >= 0)
                r = head_judge_feature(head, FEATURE_GROUP_DESC,
                                       feature_parse_group_desc(features, &head->file->events));
        return r;
}

int head_read(struct stream *stream, struct reader_file *file, struct error *feature_damage, struct error *error)
{
        struct head head = { stream, file, feature_damage, error, 0 };

        int r = head_read_either_format(&head);
        if (r < 0)
                return r;
        if (file->events.count == 0)
                return error_set(error, -EBADMSG, "the file has no events");
        return head_apply_features(&head);
}

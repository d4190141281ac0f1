#include "head.h"

#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <perfrec/generic-events.h>
#include <stddef.h>
#include <sys/stat.h>

#define MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2" on a little-endian machine */
#define OLD_MAGIC "PERFFILE"               /* the same bytes on every machine */

int head_add_event(struct head *head, const void *attr_bytes, size_t n_bytes, const char *name)
{
        struct perf_event_attr attr = { 0 };
        char generic[GENERIC_EVENT_NAME_BYTES];

        if (head->file->events.count == READER_MAX_EVENTS)
                return error_set(head->error, -EFBIG, "the file has more than %u events", READER_MAX_EVENTS);

        memcpy(&attr, attr_bytes, MIN(n_bytes, ATTR_BYTES));
        if (head->file->swapped)
                feature_swap_attr(&attr, ATTR_BYTES);
        if (!file_events_add(&head->file->events, &attr, name ?: generic_event_name(&attr, generic)))
                return error_no_memory(head->error);
        return 0;
}

int head_count_ids(struct head *head, uint64_t n_bytes)
{
        if (n_bytes / 8 > READER_MAX_IDS - head->n_ids)
                return error_set(head->error, -EFBIG, "the file has more than %u event ids", READER_MAX_IDS);
        head->n_ids += (size_t)(n_bytes / 8);
        return 0;
}

int head_add_ids(struct head *head, const uint8_t *ids, size_t n_bytes)
{
        struct file_event *event = &head->file->events.items[head->file->events.count - 1];

        for (size_t i = 0; i < n_bytes / 8; i++)
                if (array_append(&event->ids, load_u64(ids + 8 * i, head->file->swapped)) < 0)
                        return error_no_memory(head->error);
        return 0;
}

int head_tolerate(struct head *head, int r, const struct error *cause)
{
        if (r == -EBADMSG && head->feature_damage->text[0] == '\0')
                *head->feature_damage = *cause;
        if (r >= 0 || r == -EBADMSG)
                return 0;
        *head->error = *cause;
        return r;
}

/* Returns how much of the header there is. Of a pipe it takes no more than the pipe format has. */
static ssize_t read_header(const struct splitter *splitter, struct disk_header *header)
{
        size_t wanted = splitter->seekable ? sizeof(*header) : PIPE_HEADER_BYTES, done = 0;

        while (done < wanted) {
                uint8_t *room = (uint8_t *)header + done;
                ssize_t n = TEMP_FAILURE_RETRY(splitter->seekable
                                                       ? pread(splitter->fd, room, wanted - done, (off_t)done)
                                                       : read(splitter->fd, room, wanted - done));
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
        head->splitter->swapped = head->file->swapped;
        return 0;
}

static int head_read_either_format(struct head *head)
{
        struct disk_header header = { 0 };
        struct stat status;

        if (fstat(head->splitter->fd, &status) < 0)
                return error_set(head->error, -errno, "cannot stat: %m");
        head->splitter->seekable = S_ISREG(status.st_mode);

        ssize_t n_bytes = read_header(head->splitter, &header);
        if (n_bytes < 0)
                return error_set(head->error, (int)n_bytes, "cannot read: %m");
        if (n_bytes == 0)
                return error_set(head->error, -EBADMSG, "the file is empty");

        /* Taken after the header, so that an open file has all that the header points at. */
        if (fstat(head->splitter->fd, &status) < 0)
                return error_set(head->error, -errno, "cannot stat: %m");
        head->file->file_bytes = head->splitter->seekable ? (uint64_t)status.st_size : 0;

        int r = head_find_byte_order(head, &header);
        if (r < 0)
                return r;

        uint64_t size = load_u64(&header.size, head->file->swapped);
        if (!head->splitter->seekable && size > PIPE_HEADER_BYTES)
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

int head_read(struct splitter *splitter, struct reader_file *file, struct error *feature_damage,
              struct error *error)
{
        struct head head = { .splitter = splitter, .file = file, .feature_damage = feature_damage, .error = error };

        int r = head_read_either_format(&head);
        if (r < 0)
                return r;
        if (file->events.count == 0)
                return error_set(error, -EBADMSG, "the file has no events");
        return head_apply_features(&head) ?: head_read_unlisted_events(&head);
}

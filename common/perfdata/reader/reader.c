#include "head.h"
#include "order.h"

#include <fcntl.h>
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/own-record.h>

struct reader {
        struct reader_file file;
        struct splitter splitter;
        struct decoder decoder;
        struct order queue;
        enum reader_order order;
        bool owns_fd;

        bool stopped; /* nothing more comes from the splitter, though records may still be queued */
        int result;
        struct error failure; /* until it has stopped, any damage to the features */
};

int reader_open_fd(int fd, enum reader_order order, struct reader **ret, struct error *error)
{
        _cleanup_(reader_freep) struct reader *reader = calloc(1, sizeof(*reader));
        if (!reader)
                return error_no_memory(error);

        reader->order = order;
        reader->splitter.fd = fd;
        int r = head_read(&reader->splitter, &reader->file, &reader->failure, error);
        if (r >= 0)
                r = decoder_init(&reader->decoder, &reader->file.events, error);
        if (r < 0)
                return r;
        *ret = TAKE_PTR(reader);
        return 0;
}

int reader_open(int dir_fd, const char *path, enum reader_order order, struct reader **ret, struct error *error)
{
        _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        if (fd < 0)
                return error_set(error, -errno, "cannot open: %m");

        int r = reader_open_fd(fd, order, ret, error);
        if (r < 0)
                return r;
        (*ret)->owns_fd = true;
        TAKE_FD(fd);
        return 0;
}

void reader_free(struct reader *reader)
{
        if (!reader)
                return;
        if (reader->owns_fd)
                close(reader->splitter.fd);
        order_done(&reader->queue, &reader->splitter);
        splitter_done(&reader->splitter);
        decoder_done(&reader->decoder);
        file_events_done(&reader->file.events);
        feature_set_done(&reader->file.features);
        free(reader);
}

const struct reader_file *reader_file(const struct reader *reader)
{
        return &reader->file;
}

uint64_t reader_sound_end(const struct reader *reader)
{
        return reader->splitter.record_offset;
}

static void reader_stop(struct reader *reader, int r)
{
        reader->stopped = true;
        if (r < 0)
                reader->result =
                        error_prefix(&reader->failure, r, "at offset %" PRIu64, reader->splitter.record_offset);
        else if (reader->failure.text[0] != '\0')
                reader->result = -EBADMSG;
        order_finish(&reader->queue);
}

/* Puts the record into our byte order, and returns its event. */
static inline uint32_t reader_identify(const struct reader *reader, struct perf_event_header *record)
{
        uint32_t event = decoder_find_event(&reader->decoder, record, reader->file.swapped);

        if (reader->file.swapped)
                decoder_swap(&reader->decoder, record, event);
        return event;
}

/* Moves on to the sample that the record holds, if it is a stall. One that is malformed stays as it is, and has no
 * event. */
static uint32_t reader_unwrap(const struct reader *reader, struct raw_record *raw)
{
        const struct own_record *own = own_record_cast(raw->header, OWN_STALL);
        if (!own || own->payload_bytes < sizeof(struct sample_head) || own->payload_bytes % 8 != 0)
                return READER_NO_EVENT;

        struct perf_event_header *sample = (struct perf_event_header *)own->payload;
        *sample = (struct perf_event_header){ PERF_RECORD_SAMPLE,
                                              reader->file.swapped ? bswap_16(sample->misc) : sample->misc,
                                              (uint16_t)own->payload_bytes };
        raw->header = sample;
        return reader_identify(reader, sample);
}

/* The next record in the file. False once there is none. In time order, only its event is sure to be filled in. */
static inline bool reader_read(struct reader *reader, struct raw_record *raw, struct reader_record *ret)
{
        if (reader->stopped)
                return false;

        int r = splitter_next(&reader->splitter, raw, &reader->failure);
        if (r > 0) {
                uint32_t event = reader_identify(reader, raw->header);

                if (raw->header->type == RECORD_EVENT_TYPE)
                        event = reader_unwrap(reader, raw);
                ret->event = event;
                if (reader->order == READER_TIME_ORDER &&
                    decoder_is_plain_sample(&reader->decoder, raw->header, event))
                        return true;
                ret->offset = reader->splitter.record_offset;
                r = decoder_parse(&reader->decoder, raw->header, event, ret, &reader->failure);
                if (r >= 0)
                        return true;
        }
        reader_stop(reader, r);
        return false;
}

/* Reads on until records may be due. */
static void reader_queue(struct reader *reader)
{
        struct reader_record record;
        struct raw_record raw;
        int r = 0;

        while (r == 0 && reader_read(reader, &raw, &record))
                r = order_add(&reader->queue, &reader->splitter, &reader->decoder, &raw, record.event);
        if (r < 0)
                reader_stop(reader, error_no_memory(&reader->failure));
}

static int reader_result(const struct reader *reader, struct error *error)
{
        if (reader->result < 0)
                *error = reader->failure;
        return reader->result;
}

int reader_next(struct reader *reader, struct reader_record *ret, struct error *error)
{
        if (reader->order == READER_FILE_ORDER) {
                struct raw_record raw;
                return reader_read(reader, &raw, ret) ? 1 : reader_result(reader, error);
        }

        while (!order_take(&reader->queue, &reader->splitter, &reader->decoder, ret)) {
                if (reader->stopped)
                        return reader_result(reader, error);
                reader_queue(reader);
        }

        /* It was checked when it was queued, but the parsed form is larger than most records and was not kept. */
        int r = decoder_parse(&reader->decoder, ret->header, ret->event, ret, error);
        return r < 0 ? r : 1;
}

int reader_follow(struct reader *reader, struct error *error)
{
        const struct reader_file *file = &reader->file;
        struct splitter *splitter = &reader->splitter;
        uint64_t data_bytes;

        if (file->pipe_format || file->unfinished || splitter->plain_offset == 0)
                return 0;

        int r = file_pread_all(splitter->fd, &data_bytes, sizeof(data_bytes),
                               offsetof(struct disk_header, data.size));
        if (r < 0)
                return error_set(error, r, "cannot read the header again: %m");

        uint64_t end = saturating_add(file->data_offset, load_u64(&data_bytes, file->swapped));
        if (end <= splitter->end || end > INT64_MAX)
                return 0;

        reader->stopped = false;
        r = splitter_extend(splitter, end, &reader->failure);
        if (r < 0)
                reader_stop(reader, r);
        return r < 0 ? reader_result(reader, error) : r;
}

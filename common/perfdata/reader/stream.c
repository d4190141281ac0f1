#include "stream.h"

#include <inttypes.h>
#include <perfrec/reader.h>

#define HEADER_BYTES sizeof(struct perf_event_header)

static struct perf_event_header load_header(const struct window *window, bool swapped)
{
        struct perf_event_header header;

        memcpy(&header, window_data(window), sizeof(header));
        if (swapped)
                return (struct perf_event_header){ bswap_32(header.type), bswap_16(header.misc),
                                                   bswap_16(header.size) };
        return header;
}

static int check_size(const struct perf_event_header *header, struct error *error)
{
        if (header->size < HEADER_BYTES || (header->type < RECORD_USER_FIRST && header->size % 8 != 0))
                return error_set(error, -EBADMSG, "a record of type %" PRIu32 " has the impossible size %u",
                                 header->type, header->size);
        return 0;
}

/* Returns 1 once the input window holds this much, or 0 if the file ends first. */
static int stream_fill(struct stream *stream, size_t n_bytes, struct error *error)
{
        struct window *input = &stream->input;

        while (window_size(input) < n_bytes) {
                if (window_make_room(input, &stream->pool) < 0)
                        return error_no_memory(error);

                uint8_t *room = input->block->bytes + input->end;
                size_t room_bytes = BLOCK_BYTES - input->end;
                off_t position = (off_t)(stream->offset + window_size(input));
                ssize_t n = TEMP_FAILURE_RETRY(stream->seekable ? pread(stream->fd, room, room_bytes, position)
                                                                : read(stream->fd, room, room_bytes));
                if (n < 0)
                        return error_set(error, -errno, "cannot read: %m");
                if (n == 0)
                        return 0;
                input->end += (size_t)n;
        }
        return 1;
}

static int stream_require(struct stream *stream, size_t n_bytes, struct error *error)
{
        int r = stream_fill(stream, n_bytes, error);
        if (r == 0)
                return error_set(error, -EBADMSG, "the file is cut short after %" PRIu64 " bytes",
                                 stream->offset + window_size(&stream->input));
        return r;
}

static void stream_advance(struct stream *stream, size_t n_bytes)
{
        stream->input.start += n_bytes;
        stream->offset += n_bytes;
}

int stream_peek(struct stream *stream, struct perf_event_header *ret, struct error *error)
{
        int r;

        stream->record_offset = stream->offset;
        if (stream->offset >= stream->end)
                return 0;
        if (window_size(&stream->input) < HEADER_BYTES) {
                r = stream->end == STREAM_NO_END ? stream_fill(stream, 1, error) : 1;
                if (r > 0)
                        r = stream_require(stream, HEADER_BYTES, error);
                if (r <= 0)
                        return r;
        }

        *ret = load_header(&stream->input, stream->swapped);
        r = check_size(ret, error);
        if (r >= 0 && window_size(&stream->input) < ret->size)
                r = stream_require(stream, ret->size, error);
        if (r < 0)
                return r;

        /* In the middle of a commit, our pad has grown over the feature table and the header does not say so yet.
         */
        if (ret->size > stream->end - stream->offset && ret->type != RECORD_EVENT_TYPE)
                return error_set(error, -EBADMSG, "a record of %u bytes runs past the end of the data", ret->size);
        return 1;
}

int stream_take_bytes(struct stream *stream, uint64_t n_bytes, struct buffer *buffer, struct error *error)
{
        while (n_bytes > 0) {
                int r = stream_require(stream, 1, error);
                if (r < 0)
                        return r;

                size_t step = (size_t)MIN(n_bytes, window_size(&stream->input));
                if (buffer)
                        buffer_append(buffer, window_data(&stream->input), step);
                stream_advance(stream, step);
                n_bytes -= step;
        }
        return buffer && buffer->failed ? error_no_memory(error) : 0;
}

int stream_take_tracing_data(struct stream *stream, const struct perf_event_header *header, struct buffer *buffer,
                             struct error *error)
{
        if (header->size < HEADER_BYTES + sizeof(uint32_t))
                return error_set(error, -EBADMSG, "a TRACING_DATA record is too short");

        uint32_t n_bytes = load_u32(window_data(&stream->input) + HEADER_BYTES, stream->swapped);
        if (n_bytes > READER_MAX_FEATURE_BYTES)
                return error_set(error, -EFBIG, "the tracing data is larger than %u MiB",
                                 READER_MAX_FEATURE_BYTES >> 20);
        stream_advance(stream, header->size);
        return stream_take_bytes(stream, n_bytes, buffer, error);
}

/* Hands out the record at the start of the window, and leaves the window to the caller to advance. */
static inline int stream_hand_out(struct stream *stream, const struct window *window,
                                  const struct perf_event_header *header, struct raw_record *ret,
                                  struct error *error)
{
        ret->compressed = window == &stream->content;
        if (window->start % 8 != 0) {
                struct window *spill = &stream->spill;

                spill->start = spill->end = ALIGN_TO(spill->end, 8);
                if (window_make_room(spill, &stream->pool) < 0)
                        return error_no_memory(error);
                memcpy(window_data(spill), window_data(window), header->size);
                spill->end += header->size;
                window = spill;
        }
        ret->block = window->block;
        ret->header = (struct perf_event_header *)window_data(window);
        if (stream->swapped)
                *ret->header = *header;
        return 1;
}

static int stream_start_payload(struct stream *stream, const struct perf_event_header *header, struct error *error)
{
        const uint8_t *payload = window_data(&stream->input) + HEADER_BYTES;
        size_t n_bytes = header->size - HEADER_BYTES;

        if (header->type == RECORD_COMPRESSED2) {
                if (n_bytes < sizeof(uint64_t) || load_u64(payload, stream->swapped) > n_bytes - sizeof(uint64_t))
                        return error_set(error, -EBADMSG, "a compressed record is shorter than it claims");
                n_bytes = (size_t)load_u64(payload, stream->swapped);
                payload += sizeof(uint64_t);
        }
        if (!stream->zstd)
                stream->zstd = ZSTD_createDCtx();
        if (!stream->zstd)
                return error_no_memory(error);

        stream->payload = (ZSTD_inBuffer){ payload, n_bytes, 0 };
        stream->payload_record_offset = stream->offset;
        stream->decompressing = true;
        stream_advance(stream, header->size);
        return 0;
}

static int stream_decompress(struct stream *stream, struct error *error)
{
        struct window *content = &stream->content;

        if (window_make_room(content, &stream->pool) < 0)
                return error_no_memory(error);

        ZSTD_outBuffer output = { content->block->bytes, BLOCK_BYTES, content->end };
        size_t status = ZSTD_decompressStream(stream->zstd, &output, &stream->payload);
        if (ZSTD_isError(status))
                return error_set(error, -EBADMSG, "cannot decompress a record: %s", ZSTD_getErrorName(status));
        content->end = output.pos;
        stream->output_pending = output.pos == output.size;
        return 0;
}

static bool is_compressed(const struct perf_event_header *header)
{
        return header->type == RECORD_COMPRESSED || header->type == RECORD_COMPRESSED2;
}

/* 0 once the payload is spent. Part of a record may be left, for the next payload to complete. */
static int stream_next_content(struct stream *stream, struct raw_record *ret, struct error *error)
{
        struct window *content = &stream->content;
        int r;

        for (;;) {
                if (window_size(content) >= HEADER_BYTES) {
                        struct perf_event_header header = load_header(content, stream->swapped);

                        r = check_size(&header, error);
                        if (r < 0)
                                return r;
                        if (is_compressed(&header))
                                return error_set(error, -EBADMSG, "a compressed record holds another");
                        if (header.size <= window_size(content)) {
                                r = stream_hand_out(stream, content, &header, ret, error);
                                content->start += header.size;
                                return r;
                        }
                }
                if (stream->payload.pos == stream->payload.size && !stream->output_pending)
                        return 0;
                r = stream_decompress(stream, error);
                if (r < 0)
                        return r;
        }
}

static int stream_finish(struct stream *stream, struct error *error)
{
        if (window_size(&stream->content) == 0)
                return 0;
        stream->record_offset = stream->payload_record_offset;
        return error_set(error, -EBADMSG, "the compressed data ends inside a record");
}

int stream_next(struct stream *stream, struct raw_record *ret, struct error *error)
{
        for (;;) {
                struct perf_event_header header = { 0 };
                int r;

                if (stream->decompressing) {
                        r = stream_next_content(stream, ret, error);
                        if (r != 0)
                                return r;
                        stream->decompressing = false;
                }

                r = stream_peek(stream, &header, error);
                if (r <= 0)
                        return r < 0 ? r : stream_finish(stream, error);

                if (is_compressed(&header))
                        r = stream_start_payload(stream, &header, error);
                else if (header.type == RECORD_TRACING_DATA)
                        r = stream_take_tracing_data(stream, &header, NULL, error);
                else {
                        r = stream_hand_out(stream, &stream->input, &header, ret, error);
                        stream_advance(stream, header.size);
                }
                if (r != 0)
                        return r;
        }
}

void stream_done(struct stream *stream)
{
        window_done(&stream->input, &stream->pool);
        window_done(&stream->content, &stream->pool);
        window_done(&stream->spill, &stream->pool);
        block_pool_done(&stream->pool);
        ZSTD_freeDCtx(stream->zstd);
}

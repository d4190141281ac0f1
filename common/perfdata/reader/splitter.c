#include "splitter.h"

#include <inttypes.h>
#include <perfrec/reader.h>

#define HEADER_BYTES sizeof(struct perf_event_header)
/* Of most files only the first facts are wanted. */
#define FIRST_READ_BYTES 2048U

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
static int splitter_fill(struct splitter *splitter, size_t n_bytes, struct error *error)
{
        struct window *input = &splitter->input;

        while (window_size(input) < n_bytes) {
                bool is_first = !input->block;

                if (window_make_room(input, &splitter->pool) < 0)
                        return error_no_memory(error);

                uint8_t *room = input->block->bytes + input->end;
                size_t room_bytes = is_first ? FIRST_READ_BYTES : BLOCK_BYTES - input->end;
                off_t position = (off_t)(splitter->offset + window_size(input));
                ssize_t n = TEMP_FAILURE_RETRY(splitter->seekable ? pread(splitter->fd, room, room_bytes, position)
                                                                  : read(splitter->fd, room, room_bytes));
                if (n < 0)
                        return error_set(error, -errno, "cannot read: %m");
                if (n == 0)
                        return 0;
                input->end += (size_t)n;
        }
        return 1;
}

static int splitter_require(struct splitter *splitter, size_t n_bytes, struct error *error)
{
        int r = splitter_fill(splitter, n_bytes, error);
        if (r == 0)
                return error_set(error, -EBADMSG, "the file is cut short after %" PRIu64 " bytes",
                                 splitter->offset + window_size(&splitter->input));
        return r;
}

static void splitter_advance(struct splitter *splitter, size_t n_bytes)
{
        splitter->input.start += n_bytes;
        splitter->offset += n_bytes;
}

int splitter_peek(struct splitter *splitter, struct perf_event_header *ret, struct error *error)
{
        int r;

        splitter->record_offset = splitter->offset;
        if (splitter->offset >= splitter->end)
                return 0;
        if (window_size(&splitter->input) < HEADER_BYTES) {
                r = splitter->end == SPLITTER_NO_END ? splitter_fill(splitter, 1, error) : 1;
                if (r > 0)
                        r = splitter_require(splitter, HEADER_BYTES, error);
                if (r <= 0)
                        return r;
        }

        *ret = load_header(&splitter->input, splitter->swapped);
        r = check_size(ret, error);
        if (r >= 0 && window_size(&splitter->input) < ret->size)
                r = splitter_require(splitter, ret->size, error);
        if (r < 0)
                return r;

        /* In the middle of a commit, our pad has grown over the feature table and the header does not say so yet.
         */
        if (ret->size > splitter->end - splitter->offset && ret->type != RECORD_EVENT_TYPE)
                return error_set(error, -EBADMSG, "a record of %u bytes runs past the end of the data", ret->size);
        return 1;
}

int splitter_take_bytes(struct splitter *splitter, uint64_t n_bytes, struct buffer *buffer, struct error *error)
{
        while (n_bytes > 0) {
                int r = splitter_require(splitter, 1, error);
                if (r < 0)
                        return r;

                size_t step = (size_t)MIN(n_bytes, window_size(&splitter->input));
                if (buffer)
                        buffer_append(buffer, window_data(&splitter->input), step);
                splitter_advance(splitter, step);
                n_bytes -= step;
        }
        return buffer && buffer->failed ? error_no_memory(error) : 0;
}

int splitter_take_tracing_data(struct splitter *splitter, const struct perf_event_header *header,
                               struct buffer *buffer, struct error *error)
{
        if (header->size < HEADER_BYTES + sizeof(uint32_t))
                return error_set(error, -EBADMSG, "a TRACING_DATA record is too short");

        uint32_t n_bytes = load_u32(window_data(&splitter->input) + HEADER_BYTES, splitter->swapped);
        if (n_bytes > READER_MAX_FEATURE_BYTES)
                return error_set(error, -EFBIG, "the tracing data is larger than %u MiB",
                                 READER_MAX_FEATURE_BYTES >> 20);
        splitter_advance(splitter, header->size);
        return splitter_take_bytes(splitter, n_bytes, buffer, error);
}

/* Hands out the record at the start of the window, and leaves the window to the caller to advance. */
static inline int splitter_hand_out(struct splitter *splitter, const struct window *window,
                                    const struct perf_event_header *header, struct raw_record *ret,
                                    struct error *error)
{
        ret->compressed = window == &splitter->content;
        if (window->start % 8 != 0) {
                struct window *spill = &splitter->spill;

                spill->start = spill->end = ALIGN_TO(spill->end, 8);
                if (window_make_room(spill, &splitter->pool) < 0)
                        return error_no_memory(error);
                memcpy(window_data(spill), window_data(window), header->size);
                spill->end += header->size;
                window = spill;
        }
        ret->block = window->block;
        ret->header = (struct perf_event_header *)window_data(window);
        if (splitter->swapped)
                *ret->header = *header;
        return 1;
}

static int splitter_start_payload(struct splitter *splitter, const struct perf_event_header *header,
                                  struct error *error)
{
        const uint8_t *payload = window_data(&splitter->input) + HEADER_BYTES;
        size_t n_bytes = header->size - HEADER_BYTES;

        if (header->type == RECORD_COMPRESSED2) {
                if (n_bytes < sizeof(uint64_t) || load_u64(payload, splitter->swapped) > n_bytes - sizeof(uint64_t))
                        return error_set(error, -EBADMSG, "a compressed record is shorter than it claims");
                n_bytes = (size_t)load_u64(payload, splitter->swapped);
                payload += sizeof(uint64_t);
        }
        if (!splitter->zstd)
                splitter->zstd = ZSTD_createDCtx();
        if (!splitter->zstd)
                return error_no_memory(error);

        splitter->payload = (ZSTD_inBuffer){ payload, n_bytes, 0 };
        splitter->payload_record_offset = splitter->offset;
        splitter->decompressing = true;
        splitter_advance(splitter, header->size);
        return 0;
}

static int splitter_decompress(struct splitter *splitter, struct error *error)
{
        struct window *content = &splitter->content;

        if (window_make_room(content, &splitter->pool) < 0)
                return error_no_memory(error);

        ZSTD_outBuffer output = { content->block->bytes, BLOCK_BYTES, content->end };
        size_t status = ZSTD_decompressStream(splitter->zstd, &output, &splitter->payload);
        if (ZSTD_isError(status))
                return error_set(error, -EBADMSG, "cannot decompress a record: %s", ZSTD_getErrorName(status));
        content->end = output.pos;
        splitter->output_pending = output.pos == output.size;
        return 0;
}

static bool is_compressed(const struct perf_event_header *header)
{
        return header->type == RECORD_COMPRESSED || header->type == RECORD_COMPRESSED2;
}

/* 0 once the payload is spent. Part of a record may be left, for the next payload to complete. */
static int splitter_next_content(struct splitter *splitter, struct raw_record *ret, struct error *error)
{
        struct window *content = &splitter->content;
        int r;

        for (;;) {
                if (window_size(content) >= HEADER_BYTES) {
                        struct perf_event_header header = load_header(content, splitter->swapped);

                        r = check_size(&header, error);
                        if (r < 0)
                                return r;
                        if (is_compressed(&header))
                                return error_set(error, -EBADMSG, "a compressed record holds another");
                        if (header.size <= window_size(content)) {
                                r = splitter_hand_out(splitter, content, &header, ret, error);
                                content->start += header.size;
                                return r;
                        }
                }
                if (splitter->payload.pos == splitter->payload.size && !splitter->output_pending)
                        return 0;
                r = splitter_decompress(splitter, error);
                if (r < 0)
                        return r;
        }
}

static int splitter_finish(struct splitter *splitter, struct error *error)
{
        if (window_size(&splitter->content) == 0)
                return 0;
        splitter->record_offset = splitter->payload_record_offset;
        return error_set(error, -EBADMSG, "the compressed data ends inside a record");
}

int splitter_next(struct splitter *splitter, struct raw_record *ret, struct error *error)
{
        for (;;) {
                struct perf_event_header header = { 0 };
                int r;

                if (splitter->decompressing) {
                        r = splitter_next_content(splitter, ret, error);
                        if (r != 0)
                                return r;
                        splitter->decompressing = false;
                }

                r = splitter_peek(splitter, &header, error);
                if (r <= 0)
                        return r < 0 ? r : splitter_finish(splitter, error);

                if (is_compressed(&header))
                        r = splitter_start_payload(splitter, &header, error);
                else if (header.type == RECORD_TRACING_DATA)
                        r = splitter_take_tracing_data(splitter, &header, NULL, error);
                else {
                        r = splitter_hand_out(splitter, &splitter->input, &header, ret, error);
                        splitter->plain_offset = splitter->offset;
                        splitter_advance(splitter, header.size);
                }
                if (r != 0)
                        return r;
        }
}

/* The last record was a pad, which has grown since. What was read beyond it is out of date too. */
int splitter_extend(struct splitter *splitter, uint64_t end, struct error *error)
{
        struct perf_event_header pad = { 0 };

        splitter->input.start = splitter->input.end;
        splitter->offset = splitter->plain_offset;
        splitter->end = end;

        int r = splitter_peek(splitter, &pad, error);
        if (r > 0)
                splitter_advance(splitter, pad.size);
        return r;
}

void splitter_done(struct splitter *splitter)
{
        window_done(&splitter->input, &splitter->pool);
        window_done(&splitter->content, &splitter->pool);
        window_done(&splitter->spill, &splitter->pool);
        block_pool_done(&splitter->pool);
        ZSTD_freeDCtx(splitter->zstd);
}

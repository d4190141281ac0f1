#include "compressor.h"

#include <endian.h>
#include <perfrec/record.h>
#include <perfrec/writer.h>
#include <zstd_errors.h>

#define SKIPPABLE_HEADER_BYTES 8U
/* The record's header and the longest padding. */
#define PREFIX_MAX_BYTES (sizeof(struct perf_event_header) + SKIPPABLE_HEADER_BYTES + 8)
#define FRAME_MAX_BYTES (RECORD_MAX_BYTES - PREFIX_MAX_BYTES)
/* This much fits into one record however badly it compresses. */
#define CONTENT_SAFE_BYTES 65000U

/* The length of the whole records within the limit, or of the first if that is longer. */
static size_t records_within(const void *records, size_t n_bytes, size_t limit_bytes)
{
        size_t taken_bytes = 0;

        if (n_bytes <= limit_bytes)
                return n_bytes;
        RECORD_FOREACH(record, records, n_bytes) {
                if (taken_bytes > 0 && taken_bytes + record->size > limit_bytes)
                        break;
                taken_bytes += record->size;
        }
        return taken_bytes;
}

/* Aims an eighth below a full record, so that a frame rarely has to be made twice. */
static size_t next_content_goal(size_t content_bytes, size_t frame_bytes)
{
        uint64_t goal_bytes = (uint64_t)content_bytes * (FRAME_MAX_BYTES / 8 * 7) / frame_bytes;

        return (size_t)MIN(goal_bytes, WRITER_FRAME_MAX_BYTES);
}

/* Makes a record of the frame that lies PREFIX_MAX_BYTES into the room, and returns its size. The padding is a
 * skippable frame, and comes first because perf 6.1 misplaces whatever follows a frame with content. */
static size_t wrap_frame(uint8_t *room, size_t frame_bytes)
{
        uint32_t n_zeroes = (uint32_t)(-frame_bytes % 8);
        const uint32_t skippable[4] = { htole32(ZSTD_MAGIC_SKIPPABLE_START), htole32(n_zeroes) };
        size_t padding_bytes = n_zeroes > 0 ? SKIPPABLE_HEADER_BYTES + n_zeroes : 0;
        struct perf_event_header header = {
                .type = RECORD_COMPRESSED,
                .size = (uint16_t)(sizeof(header) + padding_bytes + frame_bytes),
        };

        memcpy(room, &header, sizeof(header));
        memcpy(room + sizeof(header), skippable, padding_bytes);
        memmove(room + sizeof(header) + padding_bytes, room + PREFIX_MAX_BYTES, frame_bytes);
        return header.size;
}

ssize_t compressor_pack(struct compressor *compressor, int level, const void *records, size_t n_bytes,
                        struct buffer *target)
{
        if (!compressor->context) {
                compressor->context = ZSTD_createCCtx();
                compressor->content_goal_bytes = WRITER_FRAME_MAX_BYTES;
        }
        uint8_t *room = buffer_reserve(target, RECORD_MAX_BYTES);
        if (!room || !compressor->context)
                return -ENOMEM;

        for (;;) {
                size_t content_bytes =
                        records_within(records, n_bytes, MAX(compressor->content_goal_bytes, CONTENT_SAFE_BYTES));
                size_t frame_bytes = ZSTD_compressCCtx(compressor->context, room + PREFIX_MAX_BYTES,
                                                       FRAME_MAX_BYTES, records, content_bytes, level);

                if (!ZSTD_isError(frame_bytes)) {
                        compressor->content_goal_bytes = next_content_goal(content_bytes, frame_bytes);
                        if (frame_bytes + PREFIX_MAX_BYTES < content_bytes) {
                                target->size += wrap_frame(room, frame_bytes);
                                return (ssize_t)content_bytes;
                        }
                } else if (ZSTD_getErrorCode(frame_bytes) != ZSTD_error_dstSize_tooSmall) {
                        return -ENOMEM;
                } else if (content_bytes > RECORD_MAX_BYTES) {
                        compressor->content_goal_bytes = content_bytes / 2;
                        continue;
                }

                buffer_append(target, records, content_bytes);
                return target->failed ? -ENOMEM : (ssize_t)content_bytes;
        }
}

void compressor_done(struct compressor *compressor)
{
        ZSTD_freeCCtx(TAKE_PTR(compressor->context));
}

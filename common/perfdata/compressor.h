/* Packs records into type 81 records, each of one zstd frame that depends on no other. */
#pragma once

#include <perfrec/buffer.h>
#include <zstd.h>

/* All zeroes is a new one. */
struct compressor {
        ZSTD_CCtx *context;
        size_t content_goal_bytes; /* how much should fit into the next record, going by the last */
};

/* Appends the first of these whole records to the target, and returns how many bytes it took, or a negative errno.
 * Records that would not shrink are appended as they are. */
ssize_t compressor_pack(struct compressor *compressor, int level, const void *records, size_t n_bytes,
                        struct buffer *target);
void compressor_done(struct compressor *compressor);

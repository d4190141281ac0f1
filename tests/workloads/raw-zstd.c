/* Stands in for libzstd where there is no cross build of it. Each frame is one block that is not compressed. */
#include <endian.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define HEAD_BYTES 12U
#define ONE_SEGMENT_WITH_SIZE 0xa0U

ZSTD_CCtx *ZSTD_createCCtx(void)
{
        return malloc(1);
}

size_t ZSTD_freeCCtx(ZSTD_CCtx *cctx)
{
        free(cctx);
        return 0;
}

size_t ZSTD_CCtx_setParameter(ZSTD_CCtx *cctx, ZSTD_cParameter param, int value)
{
        (void)cctx, (void)param, (void)value;
        return 0;
}

size_t ZSTD_compressBound(size_t srcSize)
{
        return HEAD_BYTES + srcSize;
}

unsigned ZSTD_isError(size_t code)
{
        return code == SIZE_MAX;
}

size_t ZSTD_compress2(ZSTD_CCtx *cctx, void *dst, size_t dstCapacity, const void *src, size_t srcSize)
{
        const uint32_t magic = htole32(ZSTD_MAGICNUMBER), size = htole32((uint32_t)srcSize);
        const uint32_t last_raw_block = htole32((uint32_t)srcSize << 3 | 1);
        uint8_t *frame = dst;

        if (!cctx || srcSize > ZSTD_BLOCKSIZE_MAX || dstCapacity < HEAD_BYTES + srcSize)
                return SIZE_MAX;
        memcpy(frame, &magic, 4);
        frame[4] = ONE_SEGMENT_WITH_SIZE;
        memcpy(frame + 5, &size, 4);
        memcpy(frame + 9, &last_raw_block, 3);
        memcpy(frame + HEAD_BYTES, src, srcSize);
        return HEAD_BYTES + srcSize;
}

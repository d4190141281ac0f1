/* MiniDebugInfo: the symbols that .dynsym lacks, as an ELF file in xz format in the section .gnu_debugdata. */
#include "elf-sources.h"

#include <lzma.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>

/* A browser's has about 50 MiB. Symbols shrink to a tenth or so. */
#define IMAGE_MAX_BYTES (256 * MIB)
#define RATIO_MAX 1000U
/* Enough for xz -9. Of its dictionary, no more is touched than the image has. */
#define DECODER_MAX_BYTES (80 * MIB)
#define CHUNK_BYTES (16 * KIB)

int elf_unpack_debugdata(Elf *elf, int fd, struct buffer *image)
{
        _cleanup_(lzma_end) lzma_stream stream = LZMA_STREAM_INIT;
        uint8_t packed[CHUNK_BYTES];
        GElf_Shdr header;

        if (!elf_find_section(elf, SHT_PROGBITS, ".gnu_debugdata", &header))
                return 0;

        lzma_ret state = lzma_stream_decoder(&stream, DECODER_MAX_BYTES, 0);
        while (state == LZMA_OK && image->size <= MIN(IMAGE_MAX_BYTES, MIB + stream.total_in * RATIO_MAX)) {
                if (stream.avail_in == 0) {
                        stream.next_in = packed;
                        stream.avail_in = (size_t)MIN(sizeof(packed), header.sh_size - stream.total_in);
                        if (file_pread_all(fd, packed, stream.avail_in, header.sh_offset + stream.total_in) < 0)
                                break;
                }
                stream.avail_out = CHUNK_BYTES;
                if (!(stream.next_out = buffer_reserve(image, CHUNK_BYTES)))
                        return -ENOMEM;
                state = lzma_code(&stream, LZMA_RUN);
                image->size = (size_t)stream.total_out;
        }
        /* The checksum comes last, so nothing before it can be trusted. */
        if (state != LZMA_STREAM_END)
                buffer_done(image);
        return state == LZMA_MEM_ERROR ? -ENOMEM : 0;
}

/* Takes any bytes as registers, a stack and a table, and unwinds if the table is accepted. */
#include "../../common/unwind/format.h"
#include "fuzz.h"
#include <linux/perf_event.h>

#define FRAMES_MAX 16U

struct sampled {
        uint64_t registers[UNWIND_REGISTERS_MAX], chain[4];
        uint8_t stack[640];
};

static enum unwind_place place_of(uint64_t address)
{
        return address >> 32 ? UNWIND_PLACE_NO_CODE : address >> 31 ? UNWIND_PLACE_NO_TABLE : UNWIND_PLACE_TABLE;
}

static enum unwind_place locate(void *table, uint64_t address, const struct unwind_table **ret_table,
                                uint64_t *ret_file_offset)
{
        *ret_table = table;
        *ret_file_offset = address;
        return place_of(address);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        uint64_t frames[FRAMES_MAX];
        struct unwind_table table;
        struct sampled sampled;
        size_t n_frames = 0;

        if (n_bytes <= sizeof(sampled))
                return 0;

        size_t table_bytes = n_bytes - sizeof(sampled);
        _cleanup_free_ void *bytes = malloc(table_bytes);
        memcpy(&sampled, data + table_bytes, sizeof(sampled));
        if (!bytes || unwind_table_parse(memcpy(bytes, data, table_bytes), table_bytes, &table) < 0)
                return 0;

        const struct unwind_sample sample = {
                table.arch,
                sampled.registers,
                sampled.stack,
                sizeof(sampled.stack),
                .chain = sampled.chain,
                .n_chain = ELEMENTSOF(sampled.chain),
        };
        if (unwind(&sample, locate, &table, frames, FRAMES_MAX, &n_frames) >= UNWIND_OUTCOME_COUNT ||
            n_frames == 0 || n_frames > FRAMES_MAX)
                abort();
        for (size_t i = 1; i < n_frames; i++)
                if (frames[i] != PERF_CONTEXT_USER && place_of(frames[i]) == UNWIND_PLACE_NO_CODE &&
                    place_of(frames[i] - 1) == UNWIND_PLACE_NO_CODE &&
                    place_of(frames[i] - 2) == UNWIND_PLACE_NO_CODE)
                        abort();
        return 0;
}

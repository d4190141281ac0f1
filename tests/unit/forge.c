#include "forge.h"

#include "fixture.h"

#include <zstd.h>

#define N_EVENTS 2U
#define IDS_BYTES 16U
#define HEADER_BYTES 104U

static void store(const struct forge *forge, uint8_t *target, size_t width, uint64_t value)
{
        for (size_t i = 0; i < width; i++)
                target[forge->big_endian ? width - 1 - i : i] = (uint8_t)(value >> (8 * i));
}

void forge_put(const struct forge *forge, struct buffer *target, size_t width, uint64_t value)
{
        uint8_t bytes[8];

        store(forge, bytes, width, value);
        buffer_append(target, bytes, width);
}

void forge_put_all(const struct forge *forge, struct buffer *target, const char *widths, const uint64_t *values)
{
        for (size_t i = 0; widths[i]; i++)
                forge_put(forge, target, (size_t)(widths[i] - '0'), values[i]);
}

void forge_put_string(const struct forge *forge, struct buffer *target, const char *text)
{
        forge_put(forge, target, 4, 64);
        buffer_append(target, text, strlen(text));
        buffer_append_zeroes(target, 64 - strlen(text));
}

static uint32_t attr_bytes(const struct forge *forge)
{
        return forge->attr_bytes ? forge->attr_bytes : 128;
}

void forge_put_attr(const struct forge *forge, struct buffer *target, uint32_t event)
{
        uint64_t sample_id_all = UINT64_C(1) << (forge->big_endian ? 63 - 18 : 18);
        uint64_t type = forge->sample_type ? forge->sample_type : FORGE_FIELDS;
        uint64_t config = event == 0 ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_PAGE_FAULTS;

        forge_put_all(forge, target, "4488888",
                      (uint64_t[]){ PERF_TYPE_SOFTWARE, attr_bytes(forge), config, 1000, type,
                                    PERF_FORMAT_GROUP | PERF_FORMAT_ID, sample_id_all });
        /* Two user registers, and a tail that no reader knows. */
        for (size_t offset = 48; offset < attr_bytes(forge); offset += 8)
                if (offset == offsetof(struct perf_event_attr, sample_regs_user))
                        forge_put(forge, target, 8, 3);
                else
                        forge_put(forge, target, 8, offset < 128 ? 0 : UINT64_MAX);
}

size_t forge_begin(struct forge *forge, uint32_t type, uint16_t misc)
{
        forge_fields(forge, "422", type, misc, 0);
        return forge->data.size - 8;
}

void forge_end(struct forge *forge, size_t start)
{
        assert_in_range(forge->data.size - start, 8, UINT16_MAX);
        store(forge, forge->data.data + start + 6, 2, forge->data.size - start);
}

void forge_end_with_trailer(struct forge *forge, size_t start, uint32_t event, uint64_t time_ns)
{
        forge_fields(forge, "448448", FORGE_PID, FORGE_TID, time_ns, FORGE_CPU, 0, FORGE_ID(event, 0));
        forge_end(forge, start);
}

void forge_sample(struct forge *forge, uint32_t event, uint64_t time_ns, uint64_t ip)
{
        size_t start = forge_begin(forge, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER);

        forge_fields(forge, "8844844", FORGE_ID(event, 1), ip, FORGE_PID, FORGE_TID, time_ns, FORGE_CPU, 0);
        forge_end(forge, start);
}

void forge_round(struct forge *forge)
{
        forge_end(forge, forge_begin(forge, RECORD_FINISHED_ROUND, 0));
}

void forge_compress(struct forge *forge, size_t start, uint32_t type, size_t piece_bytes)
{
        ZSTD_inBuffer input = { forge->data.data + start, forge->data.size - start, 0 };
        _cleanup_free_ uint8_t *frame = malloc(ZSTD_compressBound(input.size));
        ZSTD_outBuffer output = { frame, ZSTD_compressBound(input.size), 0 };
        ZSTD_CCtx *context = ZSTD_createCCtx();

        assert_int_equal(ZSTD_compressStream2(context, &output, &input, ZSTD_e_flush), 0);
        ZSTD_freeCCtx(context);

        forge->data.size = start;
        for (size_t done = 0; done < output.pos; done += piece_bytes) {
                size_t n_bytes = MIN(piece_bytes, output.pos - done), record = forge_begin(forge, type, 0);

                if (type == RECORD_COMPRESSED2)
                        forge_fields(forge, "8", n_bytes);
                buffer_append(&forge->data, frame + done, n_bytes);
                if (type == RECORD_COMPRESSED2)
                        buffer_append_zeroes(&forge->data, ALIGN_TO(n_bytes, 8) - n_bytes);
                forge_end(forge, record);
        }
}

static void put_ids(struct forge *forge, uint32_t event)
{
        forge_put_all(forge, &forge->file, "88", (uint64_t[]){ FORGE_ID(event, 0), FORGE_ID(event, 1) });
}

static void build_pipe(struct forge *forge)
{
        struct buffer *file = &forge->file;

        forge_put(forge, file, 8, 16);
        for (uint32_t event = 0; event < N_EVENTS; event++) {
                forge_put_all(forge, file, "422",
                              (uint64_t[]){ RECORD_ATTR, 0, 8 + attr_bytes(forge) + IDS_BYTES });
                forge_put_attr(forge, file, event);
                put_ids(forge, event);
        }
        for (size_t i = 0; i < ELEMENTSOF(forge->features); i++) {
                const struct buffer *section = &forge->features[i];

                if (section->size == 0)
                        continue;
                if (i == 1)
                        forge_put_all(forge, file, "42244",
                                      (uint64_t[]){ RECORD_TRACING_DATA, 0, 16, section->size, 0 });
                else
                        forge_put_all(forge, file, "4228",
                                      (uint64_t[]){ RECORD_FEATURE, 0, 16 + section->size, i });
                buffer_append(file, section->data, section->size);
        }
        forge->data_offset = file->size;
        buffer_append(file, forge->data.data, forge->data.size);
}

static void put_features(struct forge *forge, uint64_t bits)
{
        uint64_t offset = forge->file.size + 16 * (uint64_t)__builtin_popcountll(bits);

        for (size_t i = 0; i < ELEMENTSOF(forge->features); i++)
                if (bits >> i & 1) {
                        forge_put_all(forge, &forge->file, "88", (uint64_t[]){ offset, forge->features[i].size });
                        offset += forge->features[i].size;
                }
        for (size_t i = 0; i < ELEMENTSOF(forge->features); i++)
                buffer_append(&forge->file, forge->features[i].data, forge->features[i].size);
}

static void build_file(struct forge *forge)
{
        struct buffer *file = &forge->file;
        uint64_t entry_bytes = attr_bytes(forge) + 16, attrs_offset = HEADER_BYTES + N_EVENTS * IDS_BYTES, bits = 0;

        for (size_t i = 0; i < ELEMENTSOF(forge->features); i++)
                bits |= (uint64_t)(forge->features[i].size > 0) << i;
        forge->data_offset = attrs_offset + N_EVENTS * entry_bytes;
        forge_put_all(forge, file, "88888888",
                      (uint64_t[]){ HEADER_BYTES, entry_bytes, attrs_offset, N_EVENTS * entry_bytes,
                                    forge->data_offset, forge->unfinished ? 0 : forge->data.size, 0, 0 });
        forge_put_all(forge, file, forge->narrow_bitmap ? "44" : "8", (uint64_t[]){ bits, bits >> 32 });
        buffer_append_zeroes(file, HEADER_BYTES - file->size);

        for (uint32_t event = 0; event < N_EVENTS; event++)
                put_ids(forge, event);
        for (uint32_t event = 0; event < N_EVENTS; event++) {
                forge_put_attr(forge, file, event);
                forge_put_all(forge, file, "88", (uint64_t[]){ HEADER_BYTES + event * IDS_BYTES, IDS_BYTES });
        }
        buffer_append(file, forge->data.data, forge->data.size);
        if (!forge->unfinished)
                put_features(forge, bits);
}

void forge_build(struct forge *forge)
{
        const char *magic = forge->big_endian ? "2ELIFREP" : "PERFILE2";

        buffer_clear(&forge->file);
        buffer_append(&forge->file, forge->old_magic ? "PERFFILE" : magic, 8);
        if (forge->pipe_format)
                build_pipe(forge);
        else
                build_file(forge);
        assert_ok(buffer_status(&forge->file));
}

void forge_done(struct forge *forge)
{
        buffer_done(&forge->data);
        buffer_done(&forge->file);
        for (size_t i = 0; i < ELEMENTSOF(forge->features); i++)
                buffer_done(&forge->features[i]);
}

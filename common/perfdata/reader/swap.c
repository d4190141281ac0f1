/* Records of the other byte order. */
#include "decode.h"

#include <byteswap.h>
#include <endian.h>
#include <perfrec/own-record.h>

static void reverse_bytes(uint8_t *bytes, size_t n_bytes)
{
        for (size_t i = 0; i < n_bytes / 2; i++) {
                uint8_t byte = bytes[i];
                bytes[i] = bytes[n_bytes - 1 - i];
                bytes[n_bytes - 1 - i] = byte;
        }
}

/* Swaps as many of the fields as fit, and returns where they end. */
static uint8_t *swap_fields(uint8_t *next, const uint8_t *end, const char *fields)
{
        for (; *fields; fields++) {
                size_t width = *fields == '.' ? 4 : (size_t)(*fields - '0');
                if (width > (size_t)(end - next))
                        break;
                if (*fields != '.')
                        reverse_bytes(next, width);
                next += width;
        }
        return next;
}

/* Swaps the words from this offset on, as far as they lie inside the record. */
static void swap_words(struct perf_event_header *record, size_t offset, uint64_t n_bytes)
{
        uint64_t *words = (uint64_t *)record;
        size_t end = offset + (size_t)MIN(n_bytes, saturating_sub(record->size, offset));

        for (size_t i = offset / 8; i < end / 8; i++)
                words[i] = bswap_64(words[i]);
}

/* Mends a word of two halves that was swapped as a whole. */
static void exchange_halves(struct perf_event_header *record, size_t offset)
{
        uint64_t *words = (uint64_t *)record;

        if (offset < record->size)
                words[offset / 8] = words[offset / 8] << 32 | words[offset / 8] >> 32;
}

/* Bit fields are laid out from opposite ends of the word in the two byte orders. */
static uint64_t mirror_branch_flags(uint64_t flags)
{
        static const uint8_t widths[] = { 1, 1, 1, 1, 16, 4, 2, 4, 3 };
        uint64_t mirrored = 0;
        unsigned low = 0;

        for (size_t i = 0; i < ELEMENTSOF(widths); low += widths[i++]) {
                unsigned high = 64 - low - widths[i];
                uint64_t mask = (UINT64_C(1) << widths[i]) - 1;

                mirrored |=
                        BYTE_ORDER == LITTLE_ENDIAN ? (flags >> high & mask) << low : (flags >> low & mask) << high;
        }
        return mirrored;
}

/* Parses only these leading fields. Returns the offset of what follows them, or 0 if nothing does. */
static size_t parse_leading(const struct perf_event_attr *attr, struct perf_event_header *record, uint64_t fields,
                            struct sample *ret)
{
        struct perf_event_attr leading = *attr;

        leading.sample_type &= fields;
        if (sample_parse(&leading, record, ret) < 0)
                return 0;
        return ret->cgroup_offset < record->size ? ret->cgroup_offset : 0;
}

#define BEFORE_TID (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP)
#define BEFORE_CPU                                                                                                 \
        (BEFORE_TID | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |                     \
         PERF_SAMPLE_STREAM_ID)
#define BEFORE_RAW (BEFORE_CPU | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN)
#define BEFORE_STACK (BEFORE_RAW | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_USER)

static size_t fields_bytes(uint64_t fields)
{
        return 8 * (size_t)__builtin_popcountll(fields);
}

/* Nearly all of a sample is words. So all is swapped, and then the rest is mended from front to back. */
static void swap_sample(const struct perf_event_attr *attr, struct perf_event_header *record)
{
        uint8_t *bytes = (uint8_t *)record;
        uint64_t type = attr->sample_type;
        struct sample sample;

        swap_words(record, sizeof(*record), UINT64_MAX);
        if (type & PERF_SAMPLE_TID)
                exchange_halves(record, sizeof(*record) + fields_bytes(type & BEFORE_TID));
        if (type & PERF_SAMPLE_CPU)
                exchange_halves(record, sizeof(*record) + fields_bytes(type & BEFORE_CPU));

        size_t offset = type & PERF_SAMPLE_RAW ? parse_leading(attr, record, BEFORE_RAW, &sample) : 0;
        if (offset > 0) {
                swap_words(record, offset, 8);
                reverse_bytes(bytes + offset, sizeof(uint32_t));
                uint64_t raw_bytes = *(uint32_t *)(bytes + offset);
                swap_words(record, offset + 8, ALIGN_TO(raw_bytes + 4, 8) - 8);
        }

        offset = type & PERF_SAMPLE_STACK_USER ? parse_leading(attr, record, BEFORE_STACK, &sample) : 0;
        if (offset > 0)
                swap_words(record, offset + 8, *(uint64_t *)(bytes + offset));

        if (type & PERF_SAMPLE_BRANCH_STACK && sample_parse(attr, record, &sample) >= 0)
                for (uint32_t i = 0; i < sample.n_branches; i++) {
                        uint64_t *flags = (uint64_t *)&sample.branches[i] + 2;
                        *flags = mirror_branch_flags(*flags);
                }
}

static void swap_trailer(struct perf_event_header *record, size_t offset, uint64_t fields)
{
        swap_words(record, offset, UINT64_MAX);
        if (fields & PERF_SAMPLE_TID)
                exchange_halves(record, offset);
        if (fields & PERF_SAMPLE_CPU)
                exchange_halves(record,
                                record->size - fields_bytes(fields & (PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)));
}

static void swap_own_record(struct perf_event_header *record)
{
        struct own_record *own = (struct own_record *)record;
        const uint8_t *end = (uint8_t *)record + record->size;

        if (record->size < sizeof(*own) || memcmp(own->magic, OWN_MAGIC, sizeof(own->magic)) != 0)
                return;

        uint8_t *next = swap_fields((uint8_t *)&own->version, end, "224");
        if (own->kind == OWN_CGROUP_PATH)
                swap_fields(next, end, "8");
        if (own->kind == OWN_ACCOUNTS || own->kind == OWN_THREAD_CGROUP)
                while ((size_t)(end - next) >= sizeof(struct own_account))
                        next = swap_fields(next, end, "448");
}

void decoder_swap(const struct decoder *decoder, struct perf_event_header *record, uint32_t event)
{
        const struct record_layout *layout = record_layout(record->type);
        size_t body_bytes = record->size;

        if (event != READER_NO_EVENT) {
                const struct perf_event_attr *attr = &decoder->events->items[event].attr;

                if (record->type == PERF_RECORD_SAMPLE) {
                        swap_sample(attr, record);
                } else if (attr->sample_id_all) {
                        body_bytes -= fields_bytes(attr->sample_type & TRAILER_FIELDS);
                        swap_trailer(record, body_bytes, attr->sample_type);
                }
        }
        if (record->type == RECORD_EVENT_TYPE)
                swap_own_record(record);
        if (!layout)
                return;

        bool has_build_id = record->type == PERF_RECORD_MMAP2 && record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID;
        swap_fields((uint8_t *)(record + 1), (uint8_t *)record + body_bytes,
                    has_build_id ? "44888......44" : layout->fields);
        if (layout->tail == TAIL_WORDS)
                swap_words(record, layout->fixed_bytes, saturating_sub(body_bytes, layout->fixed_bytes));
}

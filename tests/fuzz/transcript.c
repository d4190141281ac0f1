/* What the fuzzers of the runtimes' readers share: a process that is made of a transcript, and changes to that. */
#include "transcript.h"
#include "fuzz.h"
#include "runtimes/reader/chain.h"
#include <perfrec/clock.h>

#define RECORDS_MAX 32768U

size_t LLVMFuzzerMutate(uint8_t *data, size_t n_bytes, size_t max_bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t max_bytes, unsigned seed);

struct record {
        struct record_head head;
        size_t offset; /* of its bytes */
};

/* A reader has no way to pass these on to target_memory_read(). */
static const uint8_t *input;
static struct record records[RECORDS_MAX];
static size_t n_records, next_record;

static void parse(const uint8_t *data, size_t n_bytes)
{
        input = data;
        n_records = next_record = 0;
        for (size_t offset = 0; n_records < RECORDS_MAX && n_bytes - offset >= sizeof(struct record_head);) {
                struct record *record = &records[n_records];

                memcpy(&record->head, data + offset, sizeof(record->head));
                record->offset = offset + sizeof(record->head);
                if (record->head.n_bytes > n_bytes - record->offset)
                        return;
                offset = record->offset + record->head.n_bytes;
                n_records++;
        }
}

/* The search goes on from the last answer, so an address that was read twice can have changed. Of the addresses
 * that were never read, half are not mapped, and half hold what the reader would have read next. */
int target_memory_read(_unused_ const struct target *target, uint64_t address, void *ret, size_t n_bytes)
{
        for (size_t i = 0; i < n_records; i++) {
                size_t index = (next_record + i) % n_records;
                const struct record_head *head = &records[index].head;
                uint64_t offset = address - head->value;

                if (head->kind == RECORD_MEMORY && offset <= head->n_bytes && n_bytes <= head->n_bytes - offset) {
                        memcpy(ret, input + records[index].offset + offset, n_bytes);
                        next_record = index + 1;
                        return 0;
                }
        }

        const struct record *next = &records[next_record < n_records ? next_record++ : 0];
        memset(ret, 0, n_bytes);
        memcpy(ret, input + next->offset, MIN(n_bytes, (size_t)next->head.n_bytes));
        return address & 16 ? -EIO : 0;
}

/* NULL unless the daemon could have made it. It is allocated to the byte, for the sanitizer's sake. */
static struct frames_sample *copy_sample(const struct record *record, uint32_t layout_checksum)
{
        struct frames_sample head;

        if (record->head.n_bytes < sizeof(head))
                return NULL;
        memcpy(&head, input + record->offset, sizeof(head));

        size_t raw_offset = sizeof(head) + head.n_frames * sizeof(struct unwind_frame);
        size_t n_bytes = raw_offset + head.raw_frames_bytes + head.stack_bytes;
        if (n_bytes > record->head.n_bytes || head.n_frames == 0 || head.max_frames > CHAIN_MAX_FRAMES ||
            (head.raw_frames_bytes | head.stack_bytes) % 8 != 0)
                return NULL;

        uint8_t *copy = malloc(n_bytes);
        require(copy);
        memcpy(copy, input + record->offset, n_bytes);
        /* A forged layout is one that the BPF program would have been given. */
        if (head.raw_frames_bytes > 0)
                memcpy(copy + raw_offset + sizeof(uint32_t), &layout_checksum, sizeof(layout_checksum));
        return (struct frames_sample *)copy;
}

static void read_sample(struct target *target, const struct record *record, struct function_table *table)
{
        _cleanup_free_ struct frames_sample *sample = copy_sample(record, target->layout_checksum);
        if (!sample)
                return;

        _cleanup_free_ struct frames_chain *chain = malloc(frames_chain_bytes(sample->max_frames));
        require(chain);
        target_begin_batch(target, record->head.value, clock_read_ns(CLOCK_MONOTONIC));
        target_read_sample(target, sample, table, chain);
        require(chain->n_frames <= sample->max_frames);
        for (uint32_t i = 0; i < chain->n_frames; i++)
                require(!address_is_language_frame(chain->frames[i]) ||
                        chain->frames[i] < language_frame_address(table->n_functions, 0));
}

int transcript_replay(enum runtime_kind runtime, const uint8_t *data, size_t n_bytes)
{
        _cleanup_(target_freep) struct target *target = target_new(-1, runtime);
        _cleanup_(function_table_done) struct function_table table = { 0 };

        require(target);
        parse(data, n_bytes);
        if (n_records == 0 || target_attach(target, records[0].head.value, 1) < 0)
                return 0;
        require(memchr(target->attachment.version, 0, sizeof(target->attachment.version)));
        for (size_t i = 1; i < n_records; i++)
                if (records[i].head.kind == RECORD_SAMPLE) {
                        next_record = i + 1;
                        read_sample(target, &records[i], &table);
                }
        return 0;
}

static size_t choose(unsigned *seed, size_t count)
{
        return (size_t)rand_r(seed) % count;
}

/* Attaching makes most of the reads, and gets a quarter of the changes. The samples get as many. */
static const struct record *choose_record(unsigned *seed)
{
        size_t first_sample = 0, kind = choose(seed, 4);

        while (first_sample < n_records - 1 && records[first_sample].head.kind != RECORD_SAMPLE)
                first_sample++;
        if (kind == 0)
                return &records[choose(seed, first_sample + 1)];

        size_t index = first_sample + choose(seed, n_records - first_sample);
        while (kind == 1 && index > 0 && records[index].head.kind != RECORD_SAMPLE)
                index--;
        return &records[index];
}

/* Changes the bytes of one record in place. A stale pointer is the address of some other object. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t max_bytes, unsigned seed)
{
        parse(data, n_bytes);
        if (n_records == 0)
                return LLVMFuzzerMutate(data, n_bytes, max_bytes);

        const struct record *record = choose_record(&seed);
        size_t length = record->head.n_bytes;
        if (length >= sizeof(uint64_t) && choose(&seed, 4) == 0) {
                /* V8 sets the lowest bit of a pointer. */
                uint64_t address = choose_record(&seed)->head.value | choose(&seed, 2);
                size_t place = choose(&seed, length / sizeof(address)) * sizeof(address);

                memcpy(data + record->offset + place, &address, sizeof(address));
        } else if (length > 0) {
                /* What matters in a long one is mostly near its start. */
                length = choose(&seed, 2) ? length : 1 + choose(&seed, length);
                LLVMFuzzerMutate(data + record->offset, length, length);
        }
        return n_bytes;
}

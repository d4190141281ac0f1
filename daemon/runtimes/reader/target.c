#include "runtimes/reader/target.h"
#include "runtimes/reader/chain.h"
#include <perfrec/clock.h>
#include <perfrec/exports.h>
#include <perfrec/quantity.h>

/* A process earns reads with its samples, so its share of the helper's time follows its share of the CPUs. What it
 * may save up serves the many new functions of a start. A long read counts once for each page. */
#define READS_PER_SAMPLE 128U
#define READS_MAX 40000U
#define READ_UNIT_BYTES 4096U
/* It earns room in the function table in the same way, or its tables would push all others out of the store. What
 * it may take in advance does not fill one, since the next helper starts afresh. */
#define TABLE_BYTES_PER_SAMPLE 64U
#define TABLE_DEBT_MAX_BYTES (4 * MIB)
/* Caches are trimmed between batches. This holds within one. */
#define CACHE_MAX_BYTES (8 * MIB)
/* Of malloc() and of the map. */
#define CACHE_ENTRY_OVERHEAD_BYTES 48U

static const struct runtime_reader *const readers[RUNTIME_KINDS] = {
        [RUNTIME_PYTHON] = &python_reader,
        [RUNTIME_HOTSPOT] = &hotspot_reader,
        [RUNTIME_V8] = &v8_reader,
};

struct runtime_binary {
        struct exports exports;
        struct target *target;
};

struct cache_entry {
        uint64_t n_bytes;
        uint64_t data[];
};

struct target *target_new(int memory_fd, enum runtime_kind runtime)
{
        _cleanup_close_ int fd = memory_fd;
        _cleanup_free_ void *state = calloc(1, readers[runtime]->state_bytes);
        struct target *target = state ? malloc(sizeof(*target)) : NULL;

        if (target)
                *target = (struct target){ .memory_fd = TAKE_FD(fd),
                                           .reader = readers[runtime],
                                           .state = TAKE_PTR(state),
                                           .n_reads_left = READS_MAX };
        return target;
}

void target_free(struct target *target)
{
        if (!target)
                return;
        target_drop_cache(target);
        closep(&target->memory_fd);
        free(target->state);
        free(target);
}

int target_read(struct target *target, uint64_t address, void *ret, size_t n_bytes)
{
        uint64_t n_reads = 1 + n_bytes / READ_UNIT_BYTES;

        if (n_reads > target->n_reads_left || target->table_debt_bytes > TABLE_DEBT_MAX_BYTES)
                return -EDQUOT;
        target->n_reads_left -= n_reads;
        return address > INT64_MAX || target_memory_read(target, address, ret, n_bytes) < 0 ? -EFAULT : 0;
}

uint64_t target_batch_ns(const struct target *target)
{
        return target->batch_ns;
}

uint64_t target_now_ns(const struct target *target)
{
        return target->batch_ns + saturating_sub(clock_read_ns(CLOCK_MONOTONIC), target->batch_local_ns);
}

void *target_cache_find(struct target *target, uint64_t key)
{
        struct cache_entry *entry = u64map_get_pointer(&target->cache, key);

        return entry ? entry->data : NULL;
}

void *target_cache_add(struct target *target, uint64_t key, size_t n_bytes)
{
        if (n_bytes > saturating_sub(CACHE_MAX_BYTES, target->cache_bytes))
                return NULL;

        struct cache_entry *old = u64map_get_pointer(&target->cache, key);
        _cleanup_free_ struct cache_entry *entry = calloc(1, sizeof(*entry) + n_bytes);
        if (!entry || u64map_put_pointer(&target->cache, key, entry) < 0)
                return NULL;

        entry->n_bytes = n_bytes + CACHE_ENTRY_OVERHEAD_BYTES;
        target->cache_bytes += entry->n_bytes - (old ? old->n_bytes : 0);
        free(old);
        return TAKE_PTR(entry)->data;
}

void target_drop_cache(struct target *target)
{
        u64map_done_free(&target->cache);
        target->cache_bytes = 0;
}

struct runtime_symbol runtime_binary_symbol(const struct runtime_binary *binary, const char *name)
{
        Elf64_Sym symbol;

        if (!exports_find(&binary->exports, name, &symbol))
                return (struct runtime_symbol){ 0 };
        return (struct runtime_symbol){ symbol.st_value + binary->exports.bias, symbol.st_size };
}

struct runtime_symbol runtime_binary_text(const struct runtime_binary *binary)
{
        struct runtime_symbol text = { 0 };

        for (size_t i = 0; i < binary->exports.n_segments; i++) {
                const Elf64_Phdr *segment = &binary->exports.segments[i];
                uint64_t start = segment->p_vaddr + binary->exports.bias;

                if (!(segment->p_flags & PF_X))
                        continue;
                text.address = text.address ?: start;
                text.n_bytes = start + segment->p_memsz - text.address;
        }
        return text;
}

static int read_binary(void *context, uint64_t offset, void *ret, size_t n_bytes)
{
        const struct runtime_binary *binary = context;

        return target_read(binary->target, binary->exports.loaded_at + offset, ret, n_bytes);
}

int target_attach(struct target *target, uint64_t loaded_at, uint64_t batch_ns)
{
        struct runtime_binary binary = { { .read = read_binary, .context = &binary, .loaded_at = loaded_at },
                                         target };
        struct attachment *attachment = &target->attachment;

        target->batch_ns = batch_ns;
        int r = exports_open(&binary.exports) ?: target->reader->attach(target->state, target, &binary, attachment);
        target->layout_checksum = (uint32_t)hash_bytes(0, attachment->layout, sizeof(attachment->layout));
        target->n_reads_left = READS_MAX;
        return r;
}

void target_begin_batch(struct target *target, uint64_t batch_ns, uint64_t batch_local_ns)
{
        target->batch_local_ns = batch_local_ns;
        target->batch_ns = batch_ns;
}

void target_read_sample(struct target *target, const struct frames_sample *sample, struct function_table *table,
                        struct frames_chain *ret)
{
        /* The kernel's length of the raw data comes first. */
        const uint32_t *raw = (const uint32_t *)frames_sample_raw_frames(sample);
        size_t head_bytes = sizeof(*raw) + sizeof(struct raw_frames_head);
        bool has_raw = sample->raw_frames_bytes >= head_bytes &&
                       ((const struct raw_frames_head *)(raw + 1))->checksum == target->layout_checksum;
        const struct runtime_sample input = {
                .time_ns = sample->time_ns,
                .frames = sample->frames,
                .n_frames = sample->n_frames,
                .is_complete = sample->is_complete,
                .is_resumed = sample->is_resumed,
                .registers = sample->registers,
                .stack = frames_sample_stack(sample),
                .stack_start = sample->stack_start,
                .stack_bytes = sample->stack_bytes,
                .raw_frames = has_raw ? (const uint8_t *)raw + head_bytes : NULL,
                .raw_frames_bytes = has_raw ? sample->raw_frames_bytes - head_bytes : 0,
        };
        struct chain chain = { .table = table, .out = ret, .max_frames = sample->max_frames };

        *ret = (struct frames_chain){ .end = CHAIN_END_UNREAD };
        if (target->attachment.has_layout && !has_raw)
                return;

        target->n_reads_left = MIN(target->n_reads_left + READS_PER_SAMPLE, READS_MAX);
        target->table_debt_bytes = saturating_sub(target->table_debt_bytes, TABLE_BYTES_PER_SAMPLE);

        uint64_t cost_bytes = function_table_cost_bytes(table);
        bool is_complete = target->reader->read(target->state, target, &input, &chain);
        target->table_debt_bytes += function_table_cost_bytes(table) - cost_bytes;
        if (ret->n_frames > 0)
                ret->end = chain.has_overflowed  ? CHAIN_END_TRUNCATED
                           : ret->resume.pc != 0 ? CHAIN_END_RESUME
                           : is_complete         ? CHAIN_END_COMPLETE
                                                 : CHAIN_END_TRUNCATED;
}

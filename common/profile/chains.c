#include "chains.h"

#include <perfrec/unwind.h>

/* Once for each sample, a call into the library costs as much as the hashing. */
#define XXH_INLINE_ALL
#include <xxhash.h>

struct walk {
        struct chains *chains;
        const struct input *input;
        uint64_t time_ns;
        const struct space *space; /* NULL for a guest's code */
        struct chain_run *run;     /* the last; the first is empty at the start */

        /* The addresses that belong to that run too, and what makes a location's address of them. */
        uint64_t start, end, shift;
};

static uint64_t key_of(const struct chain_code *code)
{
        const struct binary *binary = code->mapping.binary;
        /* The kernel's code lies elsewhere in each boot. */
        bool moves = binary->kind == BINARY_KERNEL || binary->kind == BINARY_MODULE;
        uint64_t words[8] = { binary->kind, binary->known_by_path, moves ? code->input->boot : 0, code->place,
                              build_id_is_function_table(&binary->id) ? code->mapping.file_offset : 0 };

        memcpy(&words[5], &binary->id, sizeof(binary->id));
        return XXH3_64bits_withSeed(binary->path, strlen(binary->path), XXH3_64bits(words, sizeof(words)));
}

static int add_jit_name(struct symbolizer *symbolizer, struct chain_code *code, uint64_t time_ns)
{
        const struct symbol_site site = { code->input, &code->mapping, code->place, time_ns };
        const char *name;

        symbolizer_lock(symbolizer);
        int r = symbolizer_find_jit_name(symbolizer, &site, &name, &code->valid.until_ns);
        if (r >= 0)
                code->key = XXH3_64bits_withSeed(name, strlen(name), code->key);
        symbolizer_unlock(symbolizer);
        code->valid.since_ns = time_ns;
        return r;
}

static int add_code(const struct walk *walk, const struct mapping *mapping, uint64_t place, uint64_t slot)
{
        struct chains *chains = walk->chains;
        struct chain_code code = {
                .input = walk->input, .mapping = *mapping, .place = place, .valid.until_ns = TIME_NEVER
        };

        code.key = key_of(&code);
        if ((binary_is_jit(mapping->binary) && add_jit_name(chains->symbolizer, &code, walk->time_ns) < 0) ||
            array_append(&chains->codes, code) < 0)
                return -ENOMEM;
        binary_ref(mapping->binary);
        if (!chains_code(chains, code.key) && u64map_put(&chains->codes_by_key, code.key, chains->codes.count) < 0)
                return -ENOMEM;
        return u64map_put(&chains->codes_by_place, slot, chains->codes.count);
}

/* While a binary is held, its pointer stands for it. */
static int find_key(const struct walk *walk, const struct mapping *mapping, uint64_t place, uint64_t *ret)
{
        const struct chains *chains = walk->chains;
        uint64_t slot = (uintptr_t)mapping->binary + place * UINT64_C(0x9e3779b97f4a7c15);
        uint64_t number = u64map_get(&chains->codes_by_place, slot);
        const struct chain_code *code = number > 0 ? &chains->codes.items[number - 1] : NULL;

        if (!code || code->mapping.binary != mapping->binary || code->place != place ||
            walk->time_ns < code->valid.since_ns || walk->time_ns >= code->valid.until_ns) {
                if (add_code(walk, mapping, place, slot) < 0)
                        return -ENOMEM;
                code = &chains->codes.items[chains->codes.count - 1];
        }
        *ret = code->key;
        return 0;
}

static void begin_run(struct walk *walk, uint64_t key)
{
        if (walk->run->count > 0)
                walk->run = chain_run_next(walk->run);
        walk->run->key = key;
        walk->run->count = 0;
        walk->end = 0;
}

static void push_nowhere(struct walk *walk, uint64_t key)
{
        begin_run(walk, key);
        walk->run->addresses[walk->run->count++] = 0;
}

static int enter_mapping(struct walk *walk, const struct mapping *mapping, uint64_t address)
{
        bool in_file = mapping->binary->kind == BINARY_FILE, in_jit = binary_is_jit(mapping->binary);
        uint64_t key;

        if (find_key(walk, mapping, in_file ? 0 : in_jit ? address : mapping->start, &key) < 0)
                return -ENOMEM;
        begin_run(walk, key);
        walk->start = mapping->start;
        walk->end = in_jit ? 0 : mapping->end;
        walk->shift = in_file ? mapping->file_offset - mapping->start : 0;
        return 0;
}

static inline int push_frame(struct walk *walk, uint64_t address)
{
        struct mapping mapping;

        if (address < walk->start || address >= walk->end) {
                /* Such addresses are mostly what code without frame pointers left on its stack. */
                if (!walk->space || !space_find(walk->space, address, &mapping) || mapping_is_data(&mapping)) {
                        push_nowhere(walk, CODE_UNMAPPED);
                        return 0;
                }
                if (enter_mapping(walk, &mapping, address) < 0)
                        return -ENOMEM;
        }
        walk->run->addresses[walk->run->count++] = address + walk->shift;
        return 0;
}

/* Most callers are in the mapping of their callee. Returns how many were. */
static uint32_t push_callers(const struct walk *walk, const uint64_t *frames, uint32_t n_frames)
{
        const uint64_t start = walk->start, end = MIN(walk->end, (uint64_t)PERF_CONTEXT_MAX - 1),
                       shift = walk->shift;
        uint64_t *addresses = walk->run->addresses + walk->run->count;
        uint32_t n = 0;

        for (; n < n_frames && frames[n] > start && frames[n] <= end; n++)
                addresses[n] = frames[n] - 1 + shift;
        walk->run->count += n;
        return n;
}

static void enter_space(struct walk *walk, const struct view *view, bool kernel, bool user)
{
        const struct space *space = kernel ? &view->kernel : user ? &view->user : NULL;

        if (space != walk->space)
                walk->end = 0;
        walk->space = space;
}

/* The kernel's own chain ends in that marker too, if it has kernel frames alone. */
static bool ends_truncated(const struct sample *sample)
{
        if (sample->n_frames == 0 || sample->frames[sample->n_frames - 1] != CHAIN_TRUNCATED)
                return false;
        for (uint32_t i = 0; i < sample->n_frames - 1; i++)
                if (sample->frames[i] == PERF_CONTEXT_USER)
                        return true;
        return false;
}

/* A file that states no limit most likely had the kernel's default. A limit of 1 asks for no stack. Frames
 * from a copy of the stack know no such limit. */
static bool is_at_limit(const struct perf_event_attr *attr, uint32_t n_addresses)
{
        uint32_t limit = attr->sample_max_stack ?: PERF_MAX_STACK_DEPTH;

        return !(attr->sample_type & PERF_SAMPLE_STACK_USER) && limit != 1 && n_addresses == limit;
}

static int walk_chain(struct walk *walk, const struct perf_event_attr *attr, const struct sample *sample,
                      const struct view *view)
{
        unsigned mode = sample->record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
        bool returns = false; /* the first address in each space is where it was interrupted */

        enter_space(walk, view, mode == PERF_RECORD_MISC_KERNEL, mode == PERF_RECORD_MISC_USER);
        const struct space *sampled_space = walk->space;
        int r = push_frame(walk, sample->ip);
        uint32_t n_addresses = 0;

        for (uint32_t i = 0; r >= 0 && i < sample->n_frames; i++) {
                uint64_t frame = sample->frames[i];

                if (frame >= PERF_CONTEXT_MAX) {
                        enter_space(walk, view, frame == PERF_CONTEXT_KERNEL, frame == PERF_CONTEXT_USER);
                        returns = false;
                        continue;
                }
                /* A chain starts with the sampled instruction again or, for a precise event, one soon after. */
                if (frame != 0 && !(n_addresses == 0 && walk->space == sampled_space))
                        r = push_frame(walk, frame - returns);
                returns = true;

                uint32_t n_callers = push_callers(walk, sample->frames + i + 1, sample->n_frames - i - 1);
                n_addresses += 1 + n_callers;
                i += n_callers;
        }
        if (is_at_limit(attr, n_addresses) || ends_truncated(sample))
                push_nowhere(walk, CODE_TRUNCATED);
        return r;
}

/* Most chains differ only in that address, so this leaves far less for the one thread that merges them. */
static int tell_sampled_place(const struct chains *chains, const struct chain_run *first, uint64_t *ret)
{
        struct chain_code *code = chains->joins_addresses ? chains_code(chains, first->key) : NULL;
        int r = 0;

        if (code && !code->has_sought_symbols) {
                const struct symbol_site site = { .input = code->input, .mapping = &code->mapping };

                code->has_sought_symbols = true;
                symbolizer_lock(chains->symbolizer);
                r = symbolizer_hold_symbols(chains->symbolizer, &site, &code->symbols);
                symbolizer_unlock(chains->symbolizer);
        }
        *ret = code && code->symbols ? object_function_number(code->symbols, first->addresses[0])
                                     : first->addresses[0];
        return r;
}

static struct chain describe_chain(struct chain_run *first, uint64_t place, size_t offset, size_t n_bytes)
{
        uint64_t address = first->addresses[0];

        first->addresses[0] = 0;
        XXH128_hash_t callers = XXH3_128bits(first, n_bytes);
        first->addresses[0] = address;
        return (struct chain){ .callers = callers.low64,
                               .check = callers.high64,
                               .hash = callers.low64 + place,
                               .offset = (uint32_t)offset,
                               .n_bytes = (uint32_t)n_bytes };
}

int chains_add(struct chains *chains, const struct input *input, const struct perf_event_attr *attr,
               const struct sample *sample, const struct view *view, uint32_t *ret)
{
        /* It is written behind the others, and stays there if it is new. */
        size_t max_bytes = (sample->n_frames + (size_t)2) * (sizeof(struct chain_run) + sizeof(uint64_t));
        struct chain_run *first = buffer_reserve(&chains->runs, max_bytes);
        struct walk walk = { .chains = chains, .input = input, .time_ns = sample->time_ns, .run = first };
        uint64_t place;

        if (!first)
                return -ENOMEM;
        first->count = 0;
        if (walk_chain(&walk, attr, sample, view) < 0 || tell_sampled_place(chains, first, &place) < 0)
                return -ENOMEM;

        size_t n_bytes = (size_t)((char *)chain_run_next(walk.run) - (char *)first);
        struct chain chain = describe_chain(first, place, chains->runs.size, n_bytes);
        uint64_t number = u64map_get(&chains->by_hash, chain.hash);

        if (number == 0 || chains->all.items[number - 1].check != chain.check) {
                if (array_append(&chains->all, chain) < 0 ||
                    u64map_put(&chains->by_hash, chain.hash, chains->all.count) < 0)
                        return -ENOMEM;
                chains->runs.size += n_bytes;
                number = chains->all.count;
        }
        *ret = (uint32_t)(number - 1);
        return 0;
}

struct chain_code *chains_code(const struct chains *chains, uint64_t key)
{
        uint64_t number = u64map_get(&chains->codes_by_key, key);

        return number > 0 ? &chains->codes.items[number - 1] : NULL;
}

void chains_done(struct chains *chains)
{
        ARRAY_FOREACH(code, &chains->codes)
                binary_unref(code->mapping.binary);
        array_done(&chains->all);
        array_done(&chains->codes);
        buffer_done(&chains->runs);
        u64map_done(&chains->by_hash);
        u64map_done(&chains->codes_by_place);
        u64map_done(&chains->codes_by_key);
}

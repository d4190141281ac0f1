/* Call chains as places in binaries, which mean the same in every process and file. Making them takes no table of
 * the profile, so any thread can. */
#pragma once

#include <perfrec/profile.h>

/* The keys of what has no mapping. */
enum {
        CODE_UNMAPPED,
        CODE_TRUNCATED, /* stands for the frames that were cut off */
};

/* A mapping or, of a JIT's code, one address while it has one name. */
struct chain_code {
        uint64_t key; /* equal wherever the same addresses have the same names */
        const struct input *input;
        struct mapping mapping; /* holds its binary */
        uint64_t place;         /* tells those of one binary apart */
        struct time_span valid;
        const struct object *symbols; /* may be NULL */
        bool has_sought_symbols;
        uint32_t binary; /* for the profile: its index there plus one, or 0 */
};

/* Frames in one piece of code. A chain is a row of these, the sampled instruction first. */
struct chain_run {
        uint64_t key, count;
        uint64_t addresses[]; /* as a location has them */
};

struct chain {
        /* Two halves of a hash of all but the sampled address, in which alone most chains differ. */
        uint64_t callers, check;
        uint64_t hash;            /* the first half plus that address, or the number of its function */
        uint32_t offset, n_bytes; /* in the runs */
        uint32_t mark;            /* for the user; 0 at first */
};

/* All zeroes but for the first two fields is empty. */
struct chains {
        struct symbolizer *symbolizer;
        /* One chain may stand for all that differ only in where their function was sampled. This has the
         * symbolizer hold symbols. */
        bool joins_addresses;
        ARRAY(struct chain) all;
        ARRAY(struct chain_code) codes;
        struct buffer runs;
        struct u64map by_hash, codes_by_place, codes_by_key; /* indexes plus one */
};

/* Past this, their user is to pass them on and start afresh. */
#define CHAINS_FULL_BYTES (4U << 20)

/* The index of a sample's chain. The attr is that of its event. */
int chains_add(struct chains *chains, const struct input *input, const struct perf_event_attr *attr,
               const struct sample *sample, const struct view *view, uint32_t *ret);
/* NULL for CODE_UNMAPPED and CODE_TRUNCATED. */
struct chain_code *chains_code(const struct chains *chains, uint64_t key);
/* Keeps the first two fields. */
void chains_done(struct chains *chains);

static inline size_t chains_bytes(const struct chains *chains)
{
        const size_t slot_bytes = 4 * sizeof(struct u64map_slot); /* a map may be three quarters empty */

        return chains->runs.size + chains->all.count * (sizeof(struct chain) + slot_bytes) +
               chains->codes.count * (sizeof(struct chain_code) + sizeof(struct binary) + 2 * slot_bytes);
}

static inline struct chain_run *chain_run_next(const struct chain_run *run)
{
        return (struct chain_run *)(run->addresses + run->count);
}

/* Its names change with time. */
static inline bool binary_is_jit(const struct binary *binary)
{
        return binary->kind == BINARY_ANONYMOUS && binary->id.size > 0 && !build_id_is_function_table(&binary->id);
}

/* What the reader of a JIT's files shares with those who ask for names. */
#pragma once

#include "jit-table.h"
#include <perfrec/buffer.h>
#include <perfrec/jit.h>

/* The empty name, which comes first. It is that of a place which code has left. */
#define NO_NAME 0U

struct jit_code {
        uint64_t start, end;
        uint64_t since_ns, until_ns; /* it came between these times */
        uint64_t stale_ns;           /* from then on, a newer map has taken the place of the one that told of it */
        uint64_t subtree_end;        /* the sorted array is a search tree, with each range's middle as its root */
        uint32_t name, order : 31;
        uint32_t exact : 1; /* the runtime itself told the time */
};

struct jit_codes {
        struct jit_code *items;
        size_t count, capacity;
};

struct jit_table {
        struct jit_codes codes; /* by their starts */
        struct buffer names;
        uint64_t known_until_ns;
        uint64_t epoch_starts_ns[JIT_EPOCHS_MAX];
        uint32_t n_epochs;

        /* What samples need, at file offsets, and a hash of each. */
        struct jit_codes sampled;
        struct u64map sampled_keys;
};

void jit_codes_sort(struct jit_codes *codes);

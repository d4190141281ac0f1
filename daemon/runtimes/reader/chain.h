/* The function table, which all processes share, and the chains whose addresses refer to it. */
#pragma once

#include "runtimes/protocol.h"
#include <perfrec/buffer.h>
#include <perfrec/u64map.h>

/* All zeroes is empty. */
struct function_table {
        struct u64map numbers; /* plus one, by a hash of the entry */
        struct u64map lines;   /* the addresses that have an entry */
        struct buffer unwritten;
        uint32_t n_functions;
        uint64_t n_written_bytes;
};

/* Appends the new entries to the file. */
int function_table_write(struct function_table *table, int fd);
/* It is time for another. Until then, this one still has room. */
bool function_table_is_full(const struct function_table *table);
/* Its bytes, with a surcharge for each entry, so that a full table costs the same whichever limit it has met. */
uint64_t function_table_cost_bytes(const struct function_table *table);
void function_table_done(struct function_table *table);

struct chain {
        struct function_table *table;
        struct frames_chain *out;
        uint32_t max_frames;
        bool has_overflowed;
};

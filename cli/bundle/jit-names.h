/* The ELF files that give perf the names of the JITs in one perf.data file. An address that a JIT has reused loses
 * its name only if samples of that file need both, so these know more than the store's.
 *
 * A function table serves all processes, so it is cut down to what the file's samples need. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/error.h>
#include <perfrec/symbol-store.h>

/* All zeroes is empty. */
struct jit_names {
        struct u64map tables;          /* by key */
        struct u64map function_tables; /* likewise */
        size_t n_bytes;                /* of those */
        uint64_t first_sample_ns, last_sample_ns;
        bool has_stack_copies;
};

/* Reads the stored copy of one JIT's files, or one more copy of a function table. */
int jit_names_add(struct jit_names *names, const struct build_id *id, int stored_fd);
/* Then learns which of their code the samples need. */
int jit_names_follow(struct jit_names *names, int data_fd, struct error *error);
/* Returns a descriptor of the bundle's file of this kind, or -ENOENT if that is not made here. */
int jit_names_make(const struct jit_names *names, const struct build_id *id, enum symbol_file file);
void jit_names_done(struct jit_names *names);

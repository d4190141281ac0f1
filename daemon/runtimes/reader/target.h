/* What perfrecd-frames keeps of one process, beside its reader's state. */
#pragma once

#include "runtimes/protocol.h"
#include <perfrec/u64map.h>

struct target {
        int memory_fd;
        const struct runtime_reader *reader;
        void *state;
        struct attachment attachment;
        uint32_t layout_checksum;
        uint64_t batch_ns, batch_local_ns, n_reads_left;
        uint64_t table_debt_bytes; /* what it has added to the function table, less what it has earned */
        struct u64map cache;
        size_t cache_bytes;
};

/* The only way to the process, which a fuzzer replaces. All of the bytes, or else a negative errno. */
int target_memory_read(const struct target *target, uint64_t address, void *ret, size_t n_bytes);

/* Takes the descriptor. NULL without memory. */
struct target *target_new(int memory_fd, enum runtime_kind runtime);
void target_free(struct target *target);
DEFINE_CLEANUP(struct target *, target_free)

/* Fails as a reader's attach does, or with -ENOEXEC if no binary is loaded there. */
int target_attach(struct target *target, uint64_t loaded_at, uint64_t batch_ns);
/* The second time is the same instant on this process's CLOCK_MONOTONIC. */
void target_begin_batch(struct target *target, uint64_t batch_ns, uint64_t batch_local_ns);
void target_drop_cache(struct target *target);

/* What the BPF program would have written at a sample of this thread. Returns the size, which may be 0. */
uint32_t target_copy_raw_frames(struct target *target, enum runtime_kind runtime, const struct user_thread *thread,
                                uint8_t ret[static RAW_FRAMES_RECORD_MAX_BYTES]);

struct function_table;

/* The chain needs room for the sample's most frames. */
void target_read_sample(struct target *target, const struct frames_sample *sample, struct function_table *table,
                        struct frames_chain *ret);

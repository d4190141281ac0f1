/* What perfrecd and perfrecd-frames say to each other. Requests and replies go over a socket, as with perfrecd-elf.
 * Samples and their chains lie in memory that the two share. */
#pragma once

#include "runtimes/reader/reader.h"

/* An upgrade can put a newer helper under a running daemon. Raise this when a message or a layout changes. */
#define FRAMES_PROTOCOL_VERSION 2U

#define CHAIN_MAX_FRAMES 1024U
#define SAMPLE_REGISTERS_MAX 33U

enum frames_request_kind {
        FRAMES_REQUEST_START = 1, /* with the shared memory, and an empty file for the function table */
        FRAMES_REQUEST_ATTACH,    /* with the process's memory */
        FRAMES_REQUEST_READ,
        FRAMES_REQUEST_DETACH,
        FRAMES_REQUEST_COPY, /* the raw frames of a blocked thread, into the place of the chains */
};

struct frames_request {
        uint32_t kind, runtime;
        uint64_t process;                  /* the serial of its image */
        uint64_t loaded_at;                /* for attaching: the address of the runtime's ELF header */
        uint64_t batch_ns, batch_local_ns; /* one instant, on the samples' clock and on the helper's */
        uint64_t n_samples;
        struct user_thread thread; /* for copying */
};

struct frames_reply {
        uint32_t version;
        int32_t status;
        uint32_t n_samples; /* the first ones, whose chains had room */
        uint32_t n_functions, table_bytes, raw_frames_bytes;
        /* Not bools, since the helper may send any bits. */
        uint8_t is_table_full, has_layout, needs_stack, padding;
        char runtime_version[RUNTIME_VERSION_BYTES];
        struct process_layout layout;
};

/* The native frames follow, then the raw frames and the stack. All sizes are multiples of 8. */
struct frames_sample {
        uint64_t time_ns, stack_start;
        uint32_t n_frames, raw_frames_bytes, stack_bytes, max_frames;
        uint32_t is_complete, is_resumed;
        uint64_t registers[SAMPLE_REGISTERS_MAX];
        struct unwind_frame frames[];
};

static inline const uint8_t *frames_sample_raw_frames(const struct frames_sample *sample)
{
        return (const uint8_t *)(sample->frames + sample->n_frames);
}

static inline const uint8_t *frames_sample_stack(const struct frames_sample *sample)
{
        return frames_sample_raw_frames(sample) + sample->raw_frames_bytes;
}

static inline size_t frames_sample_bytes(const struct frames_sample *sample)
{
        return (size_t)(frames_sample_stack(sample) - (const uint8_t *)sample) + sample->stack_bytes;
}

enum chain_end {
        CHAIN_END_UNREAD, /* the sample keeps its native frames */
        CHAIN_END_COMPLETE,
        CHAIN_END_TRUNCATED,
        CHAIN_END_RESUME,
};

struct frames_chain {
        uint32_t end, n_frames;
        struct unwind_frame resume;
        uint64_t frames[];
};

static inline size_t frames_chain_bytes(uint32_t n_frames)
{
        return sizeof(struct frames_chain) + n_frames * sizeof(uint64_t);
}

struct frames_memory {
        _Alignas(8) uint8_t samples[384 * 1024], chains[128 * 1024];
};

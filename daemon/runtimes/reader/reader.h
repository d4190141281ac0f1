/* The interface behind which each runtime is read, and all that a reader has to work with. Readers run in
 * perfrecd-frames, which has no privileges, up to a second after the sample and while the process goes on.
 *
 * Whatever comes from the process may be forged, torn or freed. A reader bounds each length, depth and loop, and
 * adds a function only after it has checked that the texts are those of a code object that was on the stack. In
 * doubt, it adds an unknown frame. */
#pragma once

#include "runtimes/raw-frames.h"
#include <perfrec/runtime.h>
#include <perfrec/unwind.h>

/* One process. */
struct target;

/* All of the bytes, or else -EFAULT. Each read is a system call. -EDQUOT once the process has had its share of
 * reads for now, so a failure says nothing that is worth remembering. */
int target_read(struct target *target, uint64_t address, void *ret, size_t n_bytes);

/* 0 if it cannot be read. */
static inline uint64_t target_word(struct target *target, uint64_t address)
{
        uint64_t word;

        return target_read(target, address, &word, sizeof(word)) < 0 ? 0 : word;
}

/* Samples are read in batches, all of which were taken before the batch began. This is when it did, on the clock of
 * the samples. So a check of the process's memory holds for as long as this stays the same. */
uint64_t target_batch_ns(const struct target *target);
/* On the same clock. It is much later than that if the helper has had to wait for a CPU. */
uint64_t target_now_ns(const struct target *target);

/* What a reader remembers of a process. An entry may be gone by the next sample, but not sooner. Adding gives
 * zeroed bytes, which take the place of any under that key, or else NULL. Bytes that have been replaced are freed
 * at once. */
void *target_cache_find(struct target *target, uint64_t key);
void *target_cache_add(struct target *target, uint64_t key, size_t n_bytes);

/* The binary that exports the runtime's symbol. Its addresses are those in the process. */
struct runtime_binary;

struct runtime_symbol {
        uint64_t address, n_bytes;
};

/* From .dynsym. All zeroes if it is not defined there. */
struct runtime_symbol runtime_binary_symbol(const struct runtime_binary *binary, const char *name);
/* From the start of the first executable segment to the end of the last. */
struct runtime_symbol runtime_binary_text(const struct runtime_binary *binary);

/* The native frames are innermost first. The unwinder follows frame pointers through code that has no table. */
struct runtime_sample {
        uint64_t time_ns;
        const struct unwind_frame *frames;
        size_t n_frames;  /* at least 1 */
        bool is_complete; /* they reach the thread's entry point */
        bool is_resumed;  /* they start at what chain_resume() gave */

        /* In the order of unwind_register_mask(), as they were in the innermost frame of all. */
        const uint64_t *registers;
        /* The copy of the stack, if the reader asks for it. */
        const uint8_t *stack;
        uint64_t stack_start;
        size_t stack_bytes;
        /* From the BPF program, if the reader has a layout; aligned to 8, and perhaps with a few bytes to spare. */
        const void *raw_frames;
        size_t raw_frames_bytes;
};

/* False if it is not in the copy. */
static inline bool sample_stack_word(const struct runtime_sample *sample, uint64_t address, uint64_t *ret)
{
        uint64_t offset = address - sample->stack_start;

        if (offset > sample->stack_bytes || sample->stack_bytes - offset < sizeof(*ret))
                return false;
        memcpy(ret, sample->stack + offset, sizeof(*ret));
        return true;
}

/* The callchain that a reader makes, innermost first. What does not fit is left out, and marked as truncated. */
struct chain;

/* What chain_function() gives if it has no room. */
#define FUNCTION_UNKNOWN UINT32_MAX

/* Returns a number, which may be remembered. The texts are UTF-8, and are cut if they are too long. The name is the
 * one that reports show, with its class or module. The file may be empty, and the line 0. */
uint32_t chain_function(struct chain *chain, const char *name, const char *file, uint32_t start_line);
/* A language frame. If it comes first in a sample in user space, it also takes the place of the sampled address. */
void chain_add_function(struct chain *chain, uint32_t function, uint32_t line);
/* One of the sample's frames, or another address in machine code. */
void chain_add_native(struct chain *chain, const struct unwind_frame *frame);
bool chain_is_full(const struct chain *chain);
/* For a reader that has unwound its own code, and come to the native caller with this return address and these
 * registers. The daemon unwinds from there, and brings the rest to the reader again if it meets generated code. */
void chain_resume(struct chain *chain, uint64_t pc, uint64_t sp, uint64_t fp);

#define RUNTIME_VERSION_BYTES 32U

/* What attaching finds out. It starts out all zeroes. */
struct attachment {
        char version[RUNTIME_VERSION_BYTES]; /* for the status, and also if that version is unknown */
        uint64_t layout[LAYOUT_MAX_BYTES / 8];
        bool has_layout;  /* the BPF program is to run, and only samples with its raw frames come to the reader */
        bool needs_stack; /* samples are to come with their copy of the stack */
};

struct runtime_reader {
        size_t state_bytes; /* for each process; they start out as zeroes, and own nothing */
        /* -EAGAIN if the runtime has not started yet, -EPROTONOSUPPORT if it is a version that cannot be read. */
        int (*attach)(void *state, struct target *target, const struct runtime_binary *binary,
                      struct attachment *ret);
        /* Adds the sample's native frames and the language's frames to the chain, in their true order. Returns
         * whether that has reached the thread's entry point, which does not count after chain_resume(). */
        bool (*read)(void *state, struct target *target, const struct runtime_sample *sample, struct chain *chain);
};

extern const struct runtime_reader python_reader, hotspot_reader, v8_reader;

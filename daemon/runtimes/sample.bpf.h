/* What a runtime's part of the BPF program has to work with. It runs at the instant of a sample, in the sampled
 * thread, and copies only what would have changed by the time that its reader looks. It is one function,
 *
 *   static __always_inline __u32 NAME_read_frames(struct scratch *scratch);
 *
 * which returns how many bytes of the raw frames it has filled. It has to load on
 * Linux 5.15, which has global functions but no bpf_loop(), and where a chain of calls has 512 bytes of stack in
 * all. Newer kernels accept more. Each start of the daemon waits for the verifier.
 *
 * The kernel cannot run it for a thread that sleeps, so reader/raw-frames.c builds it into perfrecd-frames too. */
#pragma once

#include "raw-frames.h"
#include <linux/bpf.h>
#include <stdbool.h>

#ifdef __bpf__
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#endif

struct scratch {
        struct user_thread thread;
        struct process_layout layout;
        __u64 variables[32]; /* the runtime's own, for what the verifier is not to keep track of */
        __u32 padding;
        struct raw_frames_head head;
        __u64 raw_frames[RAW_FRAMES_MAX_BYTES / 8];
};

struct {
        __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
        __uint(max_entries, 1);
        __type(key, __u32);
        __type(value, struct scratch);
} scratches SEC(".maps");

/* For global functions, which cannot be passed a pointer into a map. */
static __always_inline struct scratch *scratch_get(void)
{
        __u32 zero = 0;

        return bpf_map_lookup_elem(&scratches, &zero);
}

/* 0 if it cannot be read. */
static __always_inline __u64 user_word(__u64 address)
{
        __u64 word;

        bpf_probe_read_user(&word, sizeof(word), (const void *)address);
        return word;
}

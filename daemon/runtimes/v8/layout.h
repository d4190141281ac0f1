/* What V8's reader shares with its part of the BPF program.
 *
 * The collector moves and frees objects, so a raw frame does not name its function by an address. It has the
 * numbers that V8 gives out once: the script's id in its isolate, the function's in its script, and that of the
 * optimisation. */
#pragma once

#include "runtimes/raw-frames.h"

/* Offsets that are the same in all versions. They count from an object's start, which is its pointer less the tag.
 */
#define V8_MAP_INSTANCE_TYPE 12
#define V8_ARRAY_LENGTH 8
#define V8_ARRAY_ITEMS 16
#define V8_STRING_LENGTH 12
#define V8_SHARED_DATA 8
#define V8_SCRIPT_SOURCE 8
#define V8_SCRIPT_TYPE 48
#define V8_SCRIPT_ID 64
#define V8_DEBUG_INFO_SCRIPT 24
#define V8_STREAM_CODE 8
#define V8_CODE_STREAM 32
#define V8_DATA_N_INLINED 24
#define V8_WRAPPER_SHARED 8

#define V8_NO_OPTIMIZATION_ID 0xffffffffU

/* What differs between versions and has no v8dbg_ symbol in some. */
struct v8_offsets {
        __u8 page_metadata; /* 0 if the metadata is in the page's header */
        __u8 metadata_heap;
        __u8 function_shared;
        __u8 shared_script, shared_function_id;
        __u8 code_data; /* the deoptimization data, or the bytecode of baseline code */
        __u8 code_positions, code_flags, code_size;
        __u8 data_optimization_id; /* the SharedFunctionInfo, or its wrapper, comes next */
        __u8 has_shared_wrapper;
        __u8 regexp_kind;
};

struct v8_layout {
        __u64 text_start, text_bytes;
        __u64 exit_frames; /* a bit for each type of frame */
        struct v8_offsets offsets;
        __u16 function_type, shared_type, script_type, debug_info_type, code_type;
        __u16 first_context_type, n_context_types;
        /* The object that holds the instructions: an InstructionStream, or before V8 11 the Code itself. */
        __u16 stream_type, stream_header_bytes;
        __u16 entry_frame, construct_entry_frame, wasm_frame;
        __u16 baseline_kind; /* Maglev's and TurboFan's come next */
        __u16 bytecode_header_bytes;
        __u8 next_exit_frame; /* how far below an entry frame's pointer it is saved */
        __u8 function_register, bytecode_register, bytecode_offset_register, link_register;
};

enum v8_frame_kind {
        V8_FRAME_UNREADABLE,
        V8_FRAME_UNPLACED, /* the function is known, but not which of its code was running */
        V8_FRAME_INTERPRETED,
        V8_FRAME_BASELINE,
        V8_FRAME_MAGLEV,
        V8_FRAME_TURBOFAN,
        V8_FRAME_REGEXP,
        V8_FRAME_WASM,
};

struct v8_script_id {
        __u32 id;
        __u32 source_length; /* against another isolate that has come to lie at the same address */
};

struct v8_raw_frame {
        __u64 pc;
        __u64 heap;
        __u64 code;
        struct v8_script_id script;
        __u32 function_id;
        __u32 optimization_id;
        __u32 code_checksum;
        __u32 offset;    /* in the bytecode or the instructions */
        __u32 fp_offset; /* from the sampled stack pointer */
        __u16 kind;
        __u8 is_innermost; /* it has the sampled frame pointer, or no frame yet */
        __u8 has_inlined;  /* anywhere in its code */
};

struct v8_raw_thread {
        __u64 sp;
        /* A word that the kernel clears when the thread ends, and what it held. */
        __u64 tid_address;
        __u32 tid_value;
        __u32 tid;
        __u32 n_frames;
        __u32 is_guessed; /* the first frame was searched for, and may be left over from an earlier call */
};

#define V8_FRAMES_MAX 256
#define V8_CHUNK_WORDS 128

struct v8_raw_frames {
        struct v8_raw_thread thread;
        struct v8_raw_frame frames[V8_FRAMES_MAX];
        /* The rest is never sent. */
        __u64 chunk[2 + V8_CHUNK_WORDS];
        __u64 object[16];
        __u64 maps[16];        /* those seen in this sample, each with its type in the top bits */
        __u8 frame_by_pc[256]; /* by a hash; it may be left over from another sample */
};

_Static_assert(sizeof(struct v8_layout) <= LAYOUT_MAX_BYTES, "the layout fits");
_Static_assert(sizeof(struct v8_raw_frames) <= RAW_FRAMES_MAX_BYTES, "the frames fit");

/* Of the size of a Code's instructions, and the length and first word of its table of positions. */
static inline __u32 v8_code_checksum(__u32 code_bytes, __u64 length, __u64 first_word)
{
        return (__u32)(((length >> 32 ? first_word : 0) + length + code_bytes) * 0x9e3779b97f4a7c15 >> 32);
}

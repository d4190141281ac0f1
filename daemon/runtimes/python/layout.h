/* What the BPF program shares with the reader of CPython. */
#pragma once

#include "runtimes/raw-frames.h"
#include <stdbool.h>

/* The offsets of fields, named by their struct. Those that a version lacks are 0. */
struct python_layout {
        __u64 interpreters_head; /* an address in _PyRuntime */
        /* If a program refers to a type of libpython, the linker moves that type into the program. Its tp_name
         * stays the same. */
        __u64 code_type, code_type_name;
        __u16 minor_version, is_free_threaded;
        __u16 object_bytes; /* of a PyObject, which ends with its type */
        __u16 interpreter_next, interpreter_threads;
        __u16 thread_next, thread_interpreter, thread_id, thread_frame, thread_base_frame, thread_cframe;
        __u16 cframe_frame, cframe_previous;
        __u16 frame_bytes, frame_previous, frame_code, frame_globals, frame_instruction, frame_owner, frame_tlbc;
        __u16 frame_state, frame_executing; /* the second is a value of the first */
        __u16 code_bytes, code_file, code_name, code_lines, code_first_line, code_tlbc;
        __u16 ascii_bytes, unicode_bytes, unicode_kind_shift;
};

/* The most that is read of a frame or a code object. */
#define PYTHON_STRUCT_MAX_BYTES 256U

/* An entry without code ends the frames of one call of the eval loop. Before 3.11, each frame has its own call. */
struct python_raw_frame {
        __u64 code;
        union {
                __u64 globals;
                __u64 stack_address; /* without code: of a variable of that call */
        };
        __u32 checksum;
        __s32 instruction; /* in bytes, and negative before the first */
};

#define PYTHON_CODE_UNKNOWN 1U
#define PYTHON_RAW_FRAMES_MAX (RAW_FRAMES_MAX_BYTES / sizeof(struct python_raw_frame) - 1)

struct python_raw_frames {
        __u64 cframe;       /* the innermost; 3.10 has one for each call that has begun */
        __u32 is_complete;  /* the outermost frame is among them */
        __u32 is_executing; /* before 3.11: the innermost frame has begun and not ended */
        struct python_raw_frame frames[PYTHON_RAW_FRAMES_MAX]; /* innermost first */
};

/* A loop around exec() makes code objects that have the same address, and whose parts have too. So a code object is
 * known by a checksum of all that its frames show: its first line, name, file and table of lines. Of each text,
 * that takes the length and this many bytes. */
#define PYTHON_TEXT_MAX_BYTES 1024U

/* In the place of a checksum, for code that is never freed. Its texts may be on pages of the binary that the
 * process has not touched, which BPF cannot read. */
#define PYTHON_CHECKSUM_STATIC 0U

static inline __u64 python_checksum_add(__u64 sum, __u64 word)
{
        sum = (sum ^ word) * 0x9e3779b97f4a7c15ULL;
        return sum ^ (sum >> 32);
}

static inline __u32 python_checksum_end(__u64 sum)
{
        return (__u32)sum | 1;
}

/* From the first word of an object. Frozen modules start with a count of 999999999 in 3.11, and are immortal later.
 */
static inline bool python_is_static(const struct python_layout *layout, __u64 reference_count)
{
        return !layout->is_free_threaded && (__u32)reference_count >= 1U << 29;
}

/* What follows the PyObject in a str. A bytes object has only the first two. */
struct python_text_head {
        __u64 length, hash;
        __u32 state, padding;
};

#define PYTHON_BYTES_HEAD_BYTES 16U

static inline __u32 python_character_bytes(const struct python_layout *layout, const struct python_text_head *head)
{
        return head->state >> layout->unicode_kind_shift & 7;
}

/* Where the characters of a compact str are. */
static inline __u32 python_characters_offset(const struct python_layout *layout,
                                             const struct python_text_head *head)
{
        bool is_ascii = head->state >> layout->unicode_kind_shift & 16;

        return is_ascii ? layout->ascii_bytes : layout->unicode_bytes;
}

/* Finds the thread state of the sampled thread, and copies its frames.
 *
 * The verifier looks at a global function once, however often it is called. So the body of each loop is one, and
 * they share their variables in a map. */
#pragma once

#include "layout.h"
#include "runtimes/sample.bpf.h"

#define PYTHON_THREAD_SLOTS 4096U
/* A search takes up to so many rounds of so many thread states. */
#define PYTHON_SEARCH_ROUNDS 64U
#define PYTHON_SEARCH_STEPS 64U
#define PYTHON_WALK_STEPS 32U
#define PYTHON_THREAD_MAX_BYTES 512U

/* The owners from this one on are those of entry frames, which the eval loop has on the C stack since 3.12. */
#define PYTHON_OWNED_BY_C 3U

/* pthread_self() is the thread pointer on x86-64. On aarch64, it is less by the size of libc's struct pthread. */
#if defined(TARGET_aarch64) || defined(__aarch64__)
#define PYTHON_PTHREAD_MAX_BYTES 2560U
#else
#define PYTHON_PTHREAD_MAX_BYTES 0U
#endif

struct python_walk {
        __u64 interpreter, thread; /* where the search is, and then the walk */
        /* A thread that has called into a subinterpreter has frames in two thread states. */
        __u64 inner_thread, outer_thread;
        __u64 has_thread; /* it has a state, if only one without frames */

        __u64 frame, n_frames;
        __u64 landmark; /* an earlier frame, which the walk meets again if it goes in a circle */
        __u64 cframe, next_cframe, next_cframe_frame; /* in 3.11 and 3.12; the first is 0 at the root */
        __u64 last_cframe;
        __u64 n_calls; /* of the eval loop, whose frames are done */

        /* Of the frame before, which often has the same file or the same code. */
        __u64 code, file, file_checksum;
        __u64 checksum, text_checksum;

        __u8 fields[PYTHON_STRUCT_MAX_BYTES + 8];
        __u64 text[PYTHON_TEXT_MAX_BYTES / 8 + 1];
};

struct {
        __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
        __uint(max_entries, 1);
        __type(key, __u32);
        __type(value, struct python_walk);
} python_walks SEC(".maps");

/* What the last search found. It is only a hint, so threads may share a slot and need no lock. */
struct python_thread_slot {
        __u32 tid, n_misses;
        __u64 thread;
};

struct {
        __uint(type, BPF_MAP_TYPE_ARRAY);
        __uint(max_entries, PYTHON_THREAD_SLOTS);
        __type(key, __u32);
        __type(value, struct python_thread_slot);
} python_threads SEC(".maps");

static __always_inline struct python_walk *python_walk_get(void)
{
        __u32 zero = 0;

        return bpf_map_lookup_elem(&python_walks, &zero);
}

static __always_inline const struct python_layout *python_layout_of(const struct scratch *scratch)
{
        return (const struct python_layout *)scratch->layout.data;
}

static __always_inline bool python_is_own_thread(const struct scratch *scratch, __u64 thread)
{
        __u64 id = user_word(thread + python_layout_of(scratch)->thread_id);

        return id != 0 && scratch->thread.thread_pointer - id <= PYTHON_PTHREAD_MAX_BYTES;
}

/* The others are on the C stack. */
static __always_inline bool python_is_root_cframe(__u64 thread, __u64 cframe)
{
        return cframe - thread < PYTHON_THREAD_MAX_BYTES;
}

static __always_inline bool python_has_frames(const struct python_layout *layout, __u64 thread)
{
        __u64 frame;

        if (layout->thread_frame == 0) {
                __u64 cframe = user_word(thread + layout->thread_cframe);

                return cframe != 0 && !python_is_root_cframe(thread, cframe);
        }
        frame = user_word(thread + layout->thread_frame);
        return frame != 0 && !(layout->thread_base_frame && frame == user_word(thread + layout->thread_base_frame));
}

/* Returns whether the search goes on. The newest interpreter and its newest thread come first. */
__noinline int python_search_step(void)
{
        struct scratch *scratch = scratch_get();
        struct python_walk *walk = python_walk_get();

        if (!scratch || !walk || walk->interpreter == 0)
                return false;

        const struct python_layout *layout = python_layout_of(scratch);
        __u64 thread = walk->thread;

        if (thread == 0) {
                walk->interpreter = user_word(walk->interpreter + layout->interpreter_next);
                if (walk->interpreter == 0)
                        return false;
                walk->thread = user_word(walk->interpreter + layout->interpreter_threads);
                return true;
        }
        walk->thread = user_word(thread + layout->thread_next);
        if (!python_is_own_thread(scratch, thread))
                return true;
        walk->has_thread = true;
        if (!python_has_frames(layout, thread))
                return true;
        if (walk->inner_thread != 0) {
                walk->outer_thread = thread;
                return false;
        }
        walk->inner_thread = thread;
        walk->thread = 0;
        return true;
}

__noinline int python_search_round(void)
{
        for (__u32 i = 0; i < PYTHON_SEARCH_STEPS; i++)
                if (!python_search_step())
                        return false;
        return true;
}

__noinline int python_search(__u64 interpreter, __u32 is_brief)
{
        struct scratch *scratch = scratch_get();
        struct python_walk *walk = python_walk_get();

        if (!scratch || !walk)
                return 0;
        walk->interpreter = interpreter;
        walk->thread = user_word(interpreter + python_layout_of(scratch)->interpreter_threads);
        if (is_brief)
                return python_search_round();
        for (__u32 i = 0; i < PYTHON_SEARCH_ROUNDS; i++)
                if (!python_search_round())
                        break;
        return 0;
}

__noinline int python_find_threads(void)
{
        struct scratch *scratch = scratch_get();
        struct python_walk *walk = python_walk_get();

        if (!scratch || !walk)
                return 0;

        __u32 tid = (__u32)scratch->thread.tid, index = tid % PYTHON_THREAD_SLOTS;
        struct python_thread_slot *slot = bpf_map_lookup_elem(&python_threads, &index);
        if (!slot)
                return 0;

        const struct python_layout *layout = python_layout_of(scratch);
        __u64 interpreter = user_word(layout->interpreters_head), thread = slot->thread;

        walk->inner_thread = walk->outer_thread = walk->has_thread = 0;
        if (interpreter == 0)
                return 0;
        if (slot->tid != tid) {
                *slot = (struct python_thread_slot){ .tid = tid };
        } else if (user_word(thread + layout->thread_interpreter) == interpreter &&
                   user_word(interpreter + layout->interpreter_next) == 0 &&
                   python_is_own_thread(scratch, thread) && python_has_frames(layout, thread)) {
                walk->inner_thread = thread;
                return 0;
        }

        /* A thread of a C library has no state. If it gets one, that is among the newest. */
        python_search(interpreter, slot->n_misses >= 4 && slot->n_misses % 32 != 0);
        slot->n_misses = walk->has_thread ? 0 : slot->n_misses + 1;
        if (walk->inner_thread != 0)
                slot->thread = walk->inner_thread;
        return 0;
}

static __always_inline bool python_read_fields(struct python_walk *walk, __u64 address, __u32 n_bytes)
{
        return bpf_probe_read_user(walk->fields, n_bytes % PYTHON_STRUCT_MAX_BYTES, (const void *)address) == 0;
}

static __always_inline __u64 python_field(const struct python_walk *walk, __u32 offset)
{
        return *(const __u64 *)&walk->fields[offset % PYTHON_STRUCT_MAX_BYTES];
}

/* Sets text_checksum. What cannot be read counts as zeroes, and so matches nothing. */
__noinline int python_sum_text(__u64 address, __u64 n_bytes)
{
        struct python_walk *walk = python_walk_get();
        __u64 sum = n_bytes;

        if (!walk)
                return 0;
        if (n_bytes > PYTHON_TEXT_MAX_BYTES)
                n_bytes = PYTHON_TEXT_MAX_BYTES;
        asm volatile("" : "+r"(n_bytes));
        walk->text[n_bytes / 8] = 0;
        bpf_probe_read_user(walk->text, n_bytes, (const void *)address);
        for (__u64 i = 0; i < PYTHON_TEXT_MAX_BYTES / 8 && i * 8 < n_bytes; i++)
                sum = python_checksum_add(sum, walk->text[i]);
        walk->text_checksum = sum;
        return 0;
}

static __always_inline __u64 python_sum_string(const struct python_layout *layout, struct python_walk *walk,
                                               __u64 string)
{
        struct python_text_head head;

        bpf_probe_read_user(&head, sizeof(head), (const void *)(string + layout->object_bytes));
        python_sum_text(string + python_characters_offset(layout, &head),
                        head.length * python_character_bytes(layout, &head));
        return walk->text_checksum;
}

/* A frame is still linked while it drops its code. The allocator puts a pointer or 0 in the place of the count. */
static __always_inline bool python_is_live(const struct python_layout *layout, const struct python_walk *walk)
{
        __u64 count = python_field(walk, 0);

        if (layout->is_free_threaded) /* ob_ref_local, and ob_ref_shared without its flags */
                return (python_field(walk, 8) >> 32 | python_field(walk, 16) >> 2) != 0;
        return (__u32)count != 0 && (__u16)(count >> 32) == 0;
}

/* Returns whether it is a code object, and then sets the checksum. */
__noinline int python_sum_code(__u64 code)
{
        struct scratch *scratch = scratch_get();
        struct python_walk *walk = python_walk_get();

        if (!scratch || !walk)
                return false;

        const struct python_layout *layout = python_layout_of(scratch);

        if (!python_read_fields(walk, code, layout->code_bytes) || !python_is_live(layout, walk))
                return false;

        __u64 type = python_field(walk, layout->object_bytes - 8), file = python_field(walk, layout->code_file);
        __u64 lines = python_field(walk, layout->code_lines) + layout->object_bytes;
        __u64 sum = (__u32)python_field(walk, layout->code_first_line);

        if (type != layout->code_type && user_word(type + layout->object_bytes + 8) != layout->code_type_name)
                return false;
        walk->code = code;
        if (python_is_static(layout, python_field(walk, 0))) {
                walk->checksum = PYTHON_CHECKSUM_STATIC;
                return true;
        }
        if (file != walk->file) {
                walk->file = file;
                walk->file_checksum = python_sum_string(layout, walk, file);
        }
        sum = python_checksum_add(sum, python_sum_string(layout, walk, python_field(walk, layout->code_name)));
        sum = python_checksum_add(sum, walk->file_checksum);
        python_sum_text(lines + PYTHON_BYTES_HEAD_BYTES, user_word(lines));
        walk->checksum = python_checksum_end(python_checksum_add(sum, walk->text_checksum));
        return true;
}

/* Of the frame whose fields have been read. */
static __always_inline __s32 python_instruction(const struct python_layout *layout, const struct python_walk *walk,
                                                __u64 code)
{
        __u64 instruction = python_field(walk, layout->frame_instruction), start = code + layout->code_bytes;
        __u32 tlbc_index = layout->frame_tlbc ? (__u32)python_field(walk, layout->frame_tlbc) : 0;

        if (layout->minor_version < 11)
                return (__s32)(layout->minor_version == 9 ? instruction : 2 * instruction);
        /* Without the GIL, a thread has its own copy of the bytecode. The array of them starts with its length. */
        if (tlbc_index != 0)
                start = user_word(user_word(code + layout->code_tlbc) + 8 + 8 * (__u64)tlbc_index);
        return (__s32)(instruction - start);
}

static __always_inline void python_enter_cframe(const struct python_layout *layout, struct python_walk *walk,
                                                __u64 cframe)
{
        walk->last_cframe = cframe;
        walk->next_cframe = user_word(cframe + layout->cframe_previous);
        walk->cframe = walk->next_cframe ? cframe : 0;
        walk->next_cframe_frame = walk->next_cframe ? user_word(walk->next_cframe + layout->cframe_frame) : 0;
}

__noinline int python_enter_thread(__u64 thread)
{
        struct scratch *scratch = scratch_get();
        struct python_walk *walk = python_walk_get();

        if (!scratch || !walk)
                return 0;

        const struct python_layout *layout = python_layout_of(scratch);

        walk->thread = thread;
        if (layout->thread_frame) {
                walk->frame = user_word(thread + layout->thread_frame);
                walk->cframe = 0;
        } else {
                __u64 cframe = user_word(thread + layout->thread_cframe);

                walk->frame = user_word(cframe + layout->cframe_frame);
                python_enter_cframe(layout, walk, cframe);
        }
        return 0;
}

/* The eval loop may publish its cframe before it fills it in.  Then the frames are rubbish that does not lead to
 * those of the caller. Returns whether the walk goes on with these. */
static __always_inline bool python_leave_rubbish(struct python_walk *walk)
{
        if (walk->cframe == 0 || walk->n_calls > 0)
                return false;
        walk->n_frames = walk->landmark = 0;
        walk->frame = walk->next_cframe_frame;
        return true;
}

/* Adds at most one entry. Returns whether the walk goes on. */
__noinline int python_walk_step(void)
{
        struct scratch *scratch = scratch_get();
        struct python_walk *walk = python_walk_get();

        if (!scratch || !walk)
                return false;

        const struct python_layout *layout = python_layout_of(scratch);
        struct python_raw_frames *out = (struct python_raw_frames *)scratch->raw_frames;
        __u64 frame = walk->frame, n_frames = walk->n_frames;

        if (n_frames >= PYTHON_RAW_FRAMES_MAX)
                return false;

        struct python_raw_frame *entry = &out->frames[n_frames];

        if (walk->cframe != 0 && frame == walk->next_cframe_frame) {
                *entry = (struct python_raw_frame){ .stack_address = walk->cframe };
                walk->n_frames++;
                walk->n_calls++;
                python_enter_cframe(layout, walk, walk->next_cframe);
                return true;
        }
        if (frame == 0 && walk->cframe == 0) {
                if (layout->thread_frame == 0 && !python_is_root_cframe(walk->thread, walk->last_cframe))
                        return false;
                out->is_complete = walk->outer_thread == 0;
                if (out->is_complete)
                        return false;
                python_enter_thread(walk->outer_thread);
                walk->outer_thread = 0;
                return true;
        }
        if (frame == walk->landmark && walk->cframe == 0)
                walk->n_frames = 0;
        if (frame == 0 || frame == walk->landmark || !python_read_fields(walk, frame, layout->frame_bytes))
                return python_leave_rubbish(walk);
        if ((n_frames & (n_frames - 1)) == 0)
                walk->landmark = frame;

        walk->frame = python_field(walk, layout->frame_previous);
        if (layout->frame_owner && (__u8)python_field(walk, layout->frame_owner) >= PYTHON_OWNED_BY_C) {
                if (walk->cframe != 0)
                        return walk->frame == walk->next_cframe_frame || python_leave_rubbish(walk);
                *entry = (struct python_raw_frame){ .stack_address = frame };
                walk->n_frames++;
                return true;
        }

        /* Since 3.14, the low bits say how the reference is counted. */
        __u64 code = python_field(walk, layout->frame_code) & ~3ULL;

        entry->code = code;
        entry->globals = python_field(walk, layout->frame_globals);
        entry->instruction = python_instruction(layout, walk, code);
        if (code != 0 && (code == walk->code || python_sum_code(code))) {
                entry->checksum = (__u32)walk->checksum;
                walk->n_frames++;
        } else if (n_frames > 0) {
                /* The innermost may be on its way out. Any other is there, but unknown. */
                *entry = (struct python_raw_frame){ .code = PYTHON_CODE_UNKNOWN };
                walk->n_frames++;
        }
        return true;
}

__noinline int python_walk_round(void)
{
        for (__u32 i = 0; i < PYTHON_WALK_STEPS; i++)
                if (!python_walk_step())
                        return false;
        return true;
}

static __always_inline __u32 python_read_frames(struct scratch *scratch)
{
        const struct python_layout *layout = python_layout_of(scratch);
        struct python_raw_frames *out = (struct python_raw_frames *)scratch->raw_frames;
        struct python_walk *walk = python_walk_get();

        if (!walk)
                return 0;
        python_find_threads();
        if (walk->inner_thread == 0)
                return 0;

        out->cframe = layout->thread_cframe ? user_word(walk->inner_thread + layout->thread_cframe) : 0;
        out->is_complete = false;
        walk->n_frames = walk->landmark = walk->n_calls = walk->code = walk->file = 0;
        python_enter_thread(walk->inner_thread);
        out->is_executing = layout->frame_state &&
                            (__u8)user_word(walk->frame + layout->frame_state) == layout->frame_executing;
        /* In 3.12, an entry frame takes a step and adds nothing. */
        for (__u32 i = 0; i < 2 * PYTHON_RAW_FRAMES_MAX / PYTHON_WALK_STEPS; i++)
                if (!python_walk_round())
                        break;
        return (__u32)(__builtin_offsetof(struct python_raw_frames, frames) +
                       walk->n_frames * sizeof(out->frames[0]));
}

/* V8's reader. V8 keeps frame pointers, so the native unwinder has been through its frames, and each raw frame
 * takes the place of one of those. */
#include "v8.h"

/* While one sample is read. */
struct merge {
        struct v8_reading reading;
        const struct v8_raw_frame *raw, *raw_end;
        const struct unwind_frame *native, *native_end;
        bool has_matched; /* the raw frames are known not to be left over from an earlier call */
};

static void add_raw_frame(struct merge *merge, bool is_sampled)
{
        struct v8_reading *reading = &merge->reading;
        const struct v8_raw_frame *frame = merge->raw++;
        const struct v8_function *function = NULL;

        /* A regular expression's text may be a user's data, and a WebAssembly function's name is not in the heap.
         */
        if (frame->kind == V8_FRAME_REGEXP || frame->kind == V8_FRAME_WASM) {
                const char *name = frame->kind == V8_FRAME_REGEXP ? "(RegExp)" : "(WebAssembly)";

                chain_add_function(reading->chain, chain_function(reading->chain, name, "", 0), 0);
                return;
        }
        if (frame->kind != V8_FRAME_UNREADABLE && v8_isolate_enter(reading, frame) >= 0)
                function = v8_function_get(reading, (struct v8_function_id){ frame->script, frame->function_id });

        uint32_t position = V8_NO_POSITION;
        if (function && (frame->kind == V8_FRAME_MAGLEV || frame->kind == V8_FRAME_TURBOFAN)) {
                v8_optimized_add_frames(reading, function, frame, is_sampled);
                return;
        }
        if (function && frame->kind == V8_FRAME_INTERPRETED)
                position = v8_bytecode_position(reading, function, frame->offset);
        if (function && frame->kind == V8_FRAME_BASELINE)
                position = v8_baseline_position(reading, function, frame, frame->offset - (is_sampled ? 0 : 1));
        v8_function_add_frame(reading, function, position);
}

static uint64_t raw_fp(const struct merge *merge)
{
        return merge->reading.thread->sp + merge->raw->fp_offset;
}

/* To C++, a number that marks WebAssembly's frames is one like any other. */
static bool is_wasm_by_chance(const struct merge *merge)
{
        return merge->raw->kind == V8_FRAME_WASM && merge->native->has_table;
}

static bool has_innermost(const struct merge *merge)
{
        return merge->raw < merge->raw_end && merge->raw->is_innermost;
}

/* Code without a frame, such as a bytecode handler, many a builtin and each prologue, runs with its caller's frame
 * pointer. The native unwinder may have found that caller on top of the stack, or missed it, or have taken a stale
 * return address for it. */
static void add_innermost_frames(struct merge *merge)
{
        const struct unwind_frame *first = merge->native;

        if (has_innermost(merge) && is_wasm_by_chance(merge))
                merge->raw++;
        if (has_innermost(merge) && merge->raw->pc == first->pc)
                add_raw_frame(merge, true);
        else
                chain_add_native(merge->reading.chain, first);

        for (merge->native++; merge->native < merge->native_end && merge->native->fp == first->fp; merge->native++)
                if (merge->native->has_table && !(has_innermost(merge) && merge->raw->pc == merge->native->pc))
                        chain_add_native(merge->reading.chain, merge->native);
        while (has_innermost(merge))
                add_raw_frame(merge, false);
        merge->has_matched = !merge->reading.thread->is_guessed;
}

/* Past the copy of the stack, the native frames have only their addresses. */
static void add_native_frame(struct merge *merge)
{
        const struct unwind_frame *native = merge->native;

        while (merge->raw < merge->raw_end && raw_fp(merge) < native->sp)
                if (merge->has_matched && merge->raw->kind != V8_FRAME_WASM)
                        add_raw_frame(merge, false);
                else
                        merge->raw++;

        bool matches = merge->raw < merge->raw_end && merge->raw->pc == native->pc &&
                       (native->fp == 0 || native->fp == raw_fp(merge));
        if (matches && !is_wasm_by_chance(merge)) {
                add_raw_frame(merge, false);
                merge->has_matched = true;
        } else {
                chain_add_native(merge->reading.chain, native);
                merge->raw += matches;
        }
        merge->native++;
}

static bool read_sample(void *state, struct target *target, const struct runtime_sample *sample,
                        struct chain *chain)
{
        const struct v8_raw_frames *raw = sample->raw_frames;

        if (sample->raw_frames_bytes < sizeof(raw->thread))
                return false;

        size_t n_frames = MIN((sample->raw_frames_bytes - sizeof(raw->thread)) / sizeof(raw->frames[0]),
                              MIN(raw->thread.n_frames, V8_FRAMES_MAX));
        struct merge merge = {
                .reading = { .v8 = state,
                             .target = target,
                             .chain = chain,
                             .time_ns = sample->time_ns,
                             .thread = &raw->thread },
                .raw = raw->frames,
                .raw_end = raw->frames + n_frames,
                .native = sample->frames,
                .native_end = sample->frames + sample->n_frames,
        };

        add_innermost_frames(&merge);
        while (merge.native < merge.native_end && !(n_frames == V8_FRAMES_MAX && merge.raw == merge.raw_end))
                add_native_frame(&merge);
        if (sample->is_complete)
                return merge.native == merge.native_end;

        while (merge.has_matched && merge.raw < merge.raw_end && merge.raw->kind != V8_FRAME_WASM)
                add_raw_frame(&merge, false);
        return false;
}

const struct runtime_reader v8_reader = { .state_bytes = sizeof(struct v8),
                                          .attach = v8_attach,
                                          .read = read_sample };

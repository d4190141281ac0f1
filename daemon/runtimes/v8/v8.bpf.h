/* Follows V8's frame pointers, and says of each JavaScript frame which function and which place in its code it is.
 * Global functions are verified once, however often they are called, so each step of a loop is one. */
#pragma once

#include "layout.h"
#include "runtimes/sample.bpf.h"

#define V8_STEPS_MAX 768
#define V8_CHUNK_BYTES (V8_CHUNK_WORDS * 8ULL)
#define V8_PAGE_BYTES (256 * 1024ULL)
#define V8_CODE_BYTES 64
#define V8_CODE_ALIGNMENT_BYTES 32
/* Of instructions, for all frames of a sample. */
#define V8_CODE_CHUNKS_MAX 512
/* As far as the native unwinder's copy goes. */
#define V8_STACK_SEARCH_BYTES (28 * 1024ULL)
#define V8_FRAME_MAX_BYTES (1024 * 1024ULL)
#define V8_EXIT_FRAME_MAX_BYTES 1024
#define V8_ARGUMENTS_MAX (1 << 20)
#define V8_SCRIPT_TYPE_WASM 3
#define V8_ADDRESS_MASK ((1ULL << 48) - 1)

/* What lies around a frame pointer. Only a JavaScript function has all of it, and only the interpreter the first.
 */
struct v8_slots {
        __u64 bytecode_offset, bytecode, n_arguments, function;
        __u64 context; /* or the frame's type, shifted by one bit */
        __u64 caller_fp, return_address;
};

struct v8_code {
        __u64 address, positions;
        __u64 owner; /* a SharedFunctionInfo, or its wrapper */
        __u32 n_bytes, offset, kind, optimization_id;
        bool has_inlined;
};

struct v8_function {
        __u64 shared, data, script;
        struct v8_script_id script_id;
        __u32 id;
};

struct v8_walk {
        __u64 fp, pc;
        __u64 sp; /* the frame has nothing below this */
        __u64 heap;
        __u64 code_page; /* the number of the last one seen */
        __u64 search_at; /* on the stack */
        __u32 n_chunks;
        __u32 n_sure_frames; /* a sampled regular expression, which C++ may have called */
        struct v8_slots slots;
        struct v8_code code;
        struct v8_function function;
        bool is_innermost, is_searching;
        bool is_in_v8; /* the frame is known to be V8's, and not that of C++ */
        bool has_left_v8;
};

_Static_assert(sizeof(struct v8_walk) <= sizeof(((struct scratch *)0)->variables), "the walk fits");

#define V8_SCRATCH()                                                                                               \
        struct scratch *scratch = scratch_get();                                                                   \
        if (!scratch)                                                                                              \
                return 0;                                                                                          \
        const struct v8_layout *layout __attribute__((unused)) = (const void *)scratch->layout.data;               \
        struct v8_raw_frames *out __attribute__((unused)) = (void *)scratch->raw_frames;                           \
        struct v8_walk *walk __attribute__((unused)) = (void *)scratch->variables

static __always_inline bool v8_is_pointer(__u64 word)
{
        return (word & ~(V8_ADDRESS_MASK & ~7ULL)) == 1 && word > V8_PAGE_BYTES;
}

static __always_inline __u64 v8_field(__u64 object, __u64 offset)
{
        return user_word(object - 1 + offset);
}

static __always_inline __u32 v8_field32(__u64 object, __u64 offset)
{
        __u32 value;

        bpf_probe_read_user(&value, sizeof(value), (const void *)(object - 1 + offset));
        return value;
}

/* Each read is costly, so an object's fields are fetched together. */
static __always_inline __u64 v8_loaded(const struct v8_raw_frames *out, __u64 offset)
{
        return out->object[offset / 8 % 16];
}

static __always_inline __u32 v8_loaded32(const struct v8_raw_frames *out, __u64 offset)
{
        return (__u32)(v8_loaded(out, offset) >> offset % 8 * 8);
}

/* Copies its first bytes, and returns its type, or 0 if it is no object. During a collection, one that has been
 * moved has its new address in place of its map, and is otherwise as it was. */
__noinline __u32 v8_load(__u64 object, __u64 n_bytes)
{
        V8_SCRATCH();
        __u64 in_page_bytes = V8_PAGE_BYTES - (object - 1) % V8_PAGE_BYTES;

        n_bytes = n_bytes < in_page_bytes ? n_bytes : in_page_bytes;
        barrier_var(n_bytes);
        if (!v8_is_pointer(object) || n_bytes > sizeof(out->object) ||
            bpf_probe_read_user(out->object, n_bytes, (const void *)(object - 1)) < 0)
                return 0;

        __u64 map = v8_is_pointer(out->object[0] + 1) ? user_word(out->object[0]) : out->object[0];
        if (!v8_is_pointer(map))
                return 0;

        __u64 *known = &out->maps[map / 8 % 16];
        if ((*known & V8_ADDRESS_MASK) != map)
                *known = map | (__u64)v8_field32(map, V8_MAP_INSTANCE_TYPE) << 48;
        return (__u32)(*known >> 48);
}

static __always_inline __u32 v8_type_of(__u64 object)
{
        return v8_load(object, 8);
}

/* 0 if the address is in no page of V8's. */
__noinline __u64 v8_heap_of(__u64 address)
{
        V8_SCRATCH();
        __u64 header = address & ~(V8_PAGE_BYTES - 1), flags_or_size = user_word(header);

        if (flags_or_size >> 32 != 0)
                return 0;
        if (layout->offsets.page_metadata)
                header = user_word(header + layout->offsets.page_metadata);

        __u64 heap = v8_is_pointer(header + 1) ? user_word(header + layout->offsets.metadata_heap) : 0;
        return v8_is_pointer(heap + 1) ? heap : 0;
}

/* Fills walk->function. False for what has no source, as builtins and the exports of WebAssembly. */
__noinline int v8_identify(__u64 shared)
{
        V8_SCRATCH();
        struct v8_function *function = &walk->function;

        function->shared =
                v8_load(shared, layout->offsets.shared_function_id + 4) == layout->shared_type ? shared : 0;
        if (!function->shared)
                return false;
        function->id = v8_loaded32(out, layout->offsets.shared_function_id);
        function->data = v8_loaded(out, V8_SHARED_DATA);

        __u64 script = v8_loaded(out, layout->offsets.shared_script);
        if (script != function->script) {
                __u32 type = v8_load(script, V8_SCRIPT_ID + 8);
                if (type == layout->debug_info_type) {
                        script = v8_loaded(out, V8_DEBUG_INFO_SCRIPT);
                        type = v8_load(script, V8_SCRIPT_ID + 8);
                }
                if (type != layout->script_type || v8_loaded32(out, V8_SCRIPT_TYPE + 4) == V8_SCRIPT_TYPE_WASM)
                        return false;
                function->script = script;
                function->script_id.id = v8_loaded32(out, V8_SCRIPT_ID + 4);
                function->script_id.source_length = v8_field32(v8_loaded(out, V8_SCRIPT_SOURCE), V8_STRING_LENGTH);
        }
        if (!walk->heap)
                walk->heap = v8_heap_of(script);
        return true;
}

static __always_inline __u64 v8_shared_of(const struct v8_layout *layout, const struct v8_raw_frames *out,
                                          __u64 function)
{
        __u64 offset = layout->offsets.function_shared;

        return v8_load(function, offset + 8) >= layout->function_type ? v8_loaded(out, offset) : 0;
}

/* The last object with instructions that starts in this chunk, at or before the limit. 1 if the page has ended. */
__noinline __u64 v8_search_chunk(__u64 start, __u64 limit)
{
        V8_SCRATCH();

        if (bpf_probe_read_user(out->chunk, V8_CHUNK_BYTES, (const void *)start) < 0)
                return 1;
        /* It is the instructions that are aligned. */
        const __u64 *words = out->chunk + (layout->stream_header_bytes % V8_CODE_ALIGNMENT_BYTES ? 2 : 0);
        start += layout->stream_header_bytes % V8_CODE_ALIGNMENT_BYTES;

#pragma nounroll
        for (int i = V8_CHUNK_WORDS - V8_CODE_ALIGNMENT_BYTES / 8; i >= 0; i -= V8_CODE_ALIGNMENT_BYTES / 8)
                if (v8_is_pointer(words[i]) && start + (__u64)i * 8 <= limit &&
                    v8_load(start + (__u64)i * 8 + 1, V8_STREAM_CODE + 8) == layout->stream_type)
                        return start + (__u64)i * 8 + 1;
        return start % V8_PAGE_BYTES < V8_CHUNK_BYTES;
}

static __always_inline __u32 v8_frame_kind(const struct v8_layout *layout, __u32 code_kind)
{
        if (code_kind - layout->baseline_kind <= V8_FRAME_TURBOFAN - V8_FRAME_BASELINE)
                return V8_FRAME_BASELINE + code_kind - layout->baseline_kind;
        return code_kind == layout->offsets.regexp_kind ? V8_FRAME_REGEXP : V8_FRAME_INTERPRETED;
}

static __always_inline bool v8_is_optimized(const struct v8_code *code)
{
        return code->kind == V8_FRAME_MAGLEV || code->kind == V8_FRAME_TURBOFAN;
}

/* Fills walk->code, if this is a Code and its instructions reach that far. */
__noinline int v8_load_code(__u64 address, __u64 offset)
{
        V8_SCRATCH();
        struct v8_code *code = &walk->code;

        if (v8_load(address, V8_CODE_BYTES) != layout->code_type ||
            offset > v8_loaded32(out, layout->offsets.code_size))
                return false;
        *code = (struct v8_code){
                .address = address,
                .positions = v8_loaded(out, layout->offsets.code_positions),
                .n_bytes = v8_loaded32(out, layout->offsets.code_size),
                .offset = (__u32)offset,
                .kind = v8_frame_kind(layout, v8_loaded32(out, layout->offsets.code_flags) & 15),
                .optimization_id = V8_NO_OPTIMIZATION_ID,
        };

        /* Code that never deoptimises has an empty array. */
        __u64 id_at = layout->offsets.data_optimization_id;
        if (v8_is_optimized(code) && v8_load(v8_loaded(out, layout->offsets.code_data), id_at + 16) &&
            v8_loaded(out, V8_ARRAY_LENGTH) != 0) {
                code->optimization_id = v8_loaded32(out, id_at + 4);
                code->owner = v8_loaded(out, id_at + 8);
                code->has_inlined = v8_loaded(out, V8_DATA_N_INLINED) != 0;
        }
        return true;
}

static __always_inline __u64 v8_code_offset(const struct v8_layout *layout, __u64 stream, __u64 pc)
{
        return pc - (stream - 1 + layout->stream_header_bytes);
}

static __always_inline __u8 *v8_frame_by_pc(struct v8_raw_frames *out, __u64 pc)
{
        return &out->frame_by_pc[pc * 0x9e3779b97f4a7c15 >> 56];
}

/* Fills walk->code without a search, if it is that of an earlier frame, as in a recursion, or the baseline code of
 * walk->function, which has only one. */
__noinline int v8_find_known_code(__u64 pc)
{
        V8_SCRATCH();
        __u64 index = *v8_frame_by_pc(out, pc), data = walk->function.data;
        const struct v8_raw_frame *earlier = &out->frames[index];

        if (index < out->thread.n_frames && earlier->pc == pc && earlier->kind >= V8_FRAME_BASELINE &&
            earlier->kind <= V8_FRAME_TURBOFAN)
                return v8_load_code(earlier->code, earlier->offset);
        if (v8_load(data, V8_CODE_STREAM + 8) != layout->code_type)
                return false;

        __u64 stream = layout->stream_type == layout->code_type ? data : v8_loaded(out, V8_CODE_STREAM);
        return v8_load_code(data, v8_code_offset(layout, stream, pc));
}

/* Fills walk->code. A function's own pointer to optimised code is of no use: it changes while older code still
 * runs, and never points at that of on-stack replacement. So this looks for the header before the instructions.
 * What is not compiled JavaScript counts as the interpreter's. */
__noinline int v8_find_code(__u64 pc)
{
        V8_SCRATCH();
        __u64 stream = 0;

        walk->code = (struct v8_code){ .kind = V8_FRAME_INTERPRETED };
        if (pc - layout->text_start < layout->text_bytes || v8_find_known_code(pc) ||
            (pc / V8_PAGE_BYTES != walk->code_page && !v8_heap_of(pc)))
                return 0;
        walk->code_page = pc / V8_PAGE_BYTES;

        walk->code.kind = V8_FRAME_UNPLACED;
#pragma nounroll
        for (__u32 i = 0; i < V8_PAGE_BYTES / V8_CHUNK_BYTES; i++) {
                stream = v8_search_chunk((pc & ~(V8_CHUNK_BYTES - 1)) - i * V8_CHUNK_BYTES, pc - 1);
                if (stream || ++walk->n_chunks > V8_CODE_CHUNKS_MAX)
                        break;
        }
        if (stream <= 1)
                return 0;
        return v8_load_code(layout->stream_type == layout->code_type ? stream : v8_loaded(out, V8_STREAM_CODE),
                            v8_code_offset(layout, stream, pc));
}

/* The function that walk->code was optimised for, or 0. */
static __always_inline __u64 v8_optimized_shared(const struct v8_layout *layout, const struct v8_code *code)
{
        return code->owner && layout->offsets.has_shared_wrapper ? v8_field(code->owner, V8_WRAPPER_SHARED)
                                                                 : code->owner;
}

/* Whether walk->code can be that of walk->function. */
__noinline int v8_code_is_function(void)
{
        V8_SCRATCH();

        if (walk->code.kind == V8_FRAME_BASELINE)
                return walk->function.data == walk->code.address;

        __u64 shared = v8_optimized_shared(layout, &walk->code);
        return v8_is_optimized(&walk->code) && (!shared || shared == walk->function.shared);
}

/* Of walk->function and walk->code, as far as the kind has them. */
__noinline int v8_add_frame(__u32 kind, __u64 pc, __u32 offset)
{
        V8_SCRATCH();
        const struct v8_code *code = &walk->code;
        __u64 n_frames = out->thread.n_frames, table[2];

        if (n_frames >= V8_FRAMES_MAX)
                return 0;
        out->thread.n_frames++;

        struct v8_raw_frame *frame = &out->frames[n_frames];
        *frame = (struct v8_raw_frame){ .pc = pc,
                                        .heap = walk->heap,
                                        .code = code->address,
                                        .script = walk->function.script_id,
                                        .function_id = walk->function.id,
                                        .optimization_id = code->optimization_id,
                                        .offset = offset,
                                        .fp_offset = (__u32)(walk->fp - out->thread.sp),
                                        .kind = (__u16)kind,
                                        .is_innermost = walk->is_innermost,
                                        .has_inlined = code->has_inlined };
        if (kind < V8_FRAME_BASELINE || kind > V8_FRAME_TURBOFAN)
                return 0;

        *v8_frame_by_pc(out, pc) = (__u8)n_frames;
        bpf_probe_read_user(table, sizeof(table), (const void *)(code->positions - 1 + V8_ARRAY_LENGTH));
        frame->code_checksum = v8_code_checksum(code->n_bytes, table[0], table[1]);
        return 0;
}

static __always_inline __u64 v8_register(const struct scratch *scratch, __u64 number)
{
        barrier_var(number);
        return number < 31 ? scratch->thread.registers[number] : 0;
}

/* The sampled instruction is in walk->code, but the frame pointer is not its own: it is in a prologue or an
 * epilogue, or a regular expression. Only in a prologue does baseline code run without its frame. */
__noinline int v8_add_frameless(void)
{
        V8_SCRATCH();
        const struct v8_code *code = &walk->code;

        if (code->kind == V8_FRAME_REGEXP) {
                walk->n_sure_frames = 1;
                return v8_add_frame(code->kind, walk->pc, 0);
        }
        walk->is_in_v8 |= code->address != 0;

        __u64 shared = code->kind == V8_FRAME_BASELINE
                               ? v8_shared_of(layout, out, v8_register(scratch, layout->function_register))
                               : v8_optimized_shared(layout, code);
        if (v8_identify(shared) && v8_code_is_function())
                v8_add_frame(code->kind, walk->pc, code->offset);
        return 0;
}

/* Of sampled code that has made no frame. */
static __always_inline __u64 v8_frameless_return_address(const struct scratch *scratch,
                                                         const struct v8_layout *layout)
{
        if (layout->link_register)
                return v8_register(scratch, layout->link_register) & V8_ADDRESS_MASK;

        __u64 word = user_word(scratch->thread.sp);
        return word == scratch->thread.fp ? user_word(scratch->thread.sp + 8) : word;
}

/* Optimised code keeps other things in the interpreter's slots, or leaves in them what was there. */
__noinline int v8_add_interpreted(__u64 pc)
{
        V8_SCRATCH();
        const struct v8_slots *slots = &walk->slots;
        __u64 data = walk->function.data, offset = slots->bytecode_offset >> 32;

        if (walk->fp - walk->sp < __builtin_offsetof(struct v8_slots, caller_fp) ||
            (__u32)slots->bytecode_offset != 0 ||
            (slots->bytecode != data && slots->bytecode != v8_field(data, layout->offsets.code_data) &&
             slots->bytecode != v8_field(data, V8_SHARED_DATA)))
                return v8_add_frame(V8_FRAME_UNPLACED, pc, 0);

        /* The slot is written only before a call. */
        __u64 current = v8_register(scratch, layout->bytecode_offset_register);
        if (walk->is_innermost && v8_register(scratch, layout->bytecode_register) == slots->bytecode &&
            current - (layout->bytecode_header_bytes - 1) < v8_field(slots->bytecode, V8_ARRAY_LENGTH) >> 32)
                offset = current;
        return v8_add_frame(V8_FRAME_INTERPRETED, pc, (__u32)offset - (layout->bytecode_header_bytes - 1));
}

__noinline int v8_add_javascript(void)
{
        V8_SCRATCH();
        __u64 shared = v8_shared_of(layout, out, walk->slots.function), pc = walk->pc;
        bool has_script = v8_identify(shared);

        walk->is_in_v8 |= walk->function.shared != 0;
        /* Some stubs have a context, but something else in place of the function. */
        if (!walk->function.shared && walk->is_in_v8 && v8_is_pointer(walk->slots.function) &&
            !v8_type_of(shared ?: walk->slots.function))
                return v8_add_frame(V8_FRAME_UNREADABLE, pc, 0);
        if (!has_script && !walk->is_innermost)
                return 0;

        v8_find_code(pc);
        if (walk->is_innermost && !(has_script && v8_code_is_function())) {
                v8_add_frameless();
                if (!v8_identify(shared))
                        return 0;
                /* A bytecode handler has no return address, and what is found in its place is no code. */
                __u64 caller = v8_frameless_return_address(scratch, layout);
                v8_find_code(caller);
                if (!v8_code_is_function())
                        return v8_add_interpreted(caller);
                pc = caller;
        }
        if (walk->code.kind == V8_FRAME_INTERPRETED)
                return v8_add_interpreted(pc);
        return v8_add_frame(walk->code.kind, pc, walk->code.offset);
}

static __always_inline bool v8_is_javascript_frame(const struct v8_layout *layout, const struct v8_walk *walk)
{
        return v8_is_pointer(walk->slots.context) && walk->slots.n_arguments < V8_ARGUMENTS_MAX &&
               (walk->is_in_v8 ||
                v8_type_of(walk->slots.context) - layout->first_context_type < layout->n_context_types);
}

static __always_inline bool v8_is_exit_frame(const struct v8_layout *layout, __u64 fp, __u64 marker, __u64 saved_sp)
{
        return (marker & ~126ULL) == 0 && layout->exit_frames >> (marker / 2) & 1 &&
               fp - saved_sp <= V8_EXIT_FRAME_MAX_BYTES;
}

/* C libraries use the frame pointer for other things. V8 leaves for them through a frame that can be recognised. */
__noinline int v8_search_stack(void)
{
        V8_SCRATCH();
        __u64 start = walk->search_at & ~(V8_CHUNK_BYTES - 1), first = walk->search_at;

        if (first - out->thread.sp > V8_STACK_SEARCH_BYTES ||
            bpf_probe_read_user(out->chunk, sizeof(out->chunk), (const void *)(start - 16)) < 0)
                return false;

        walk->search_at = start + V8_CHUNK_BYTES;
#pragma nounroll
        for (__u32 i = 0; i < V8_CHUNK_WORDS; i++) {
                __u64 fp = start + i * 8ULL;

                if (fp - out->chunk[i] > V8_EXIT_FRAME_MAX_BYTES ||
                    !v8_is_exit_frame(layout, fp, out->chunk[i + 1], out->chunk[i]) || fp < first)
                        continue;
                walk->fp = fp;
                walk->sp = out->thread.sp;
                walk->search_at = fp + 8;
                walk->is_searching = false;
                out->thread.is_guessed = true;
                break;
        }
        return true;
}

/* The frame pointer leads nowhere. V8's frames end in an entry frame, so without one, all was C++ or left over. */
static __always_inline bool v8_start_over(struct v8_walk *walk, struct v8_raw_frames *out)
{
        if (walk->has_left_v8)
                return false;
        out->thread.n_frames = walk->n_sure_frames;
        walk->heap = 0;
        walk->is_searching = true;
        walk->is_innermost = walk->is_in_v8 = false;
        return true;
}

/* Returns whether to go on. */
__noinline int v8_step(void)
{
        V8_SCRATCH();
        struct v8_slots *slots = &walk->slots;
        __u64 fp = walk->fp, n_bytes = fp - walk->sp;

        if (walk->is_searching)
                return v8_search_stack();
        if (fp % 8 != 0 || n_bytes > V8_FRAME_MAX_BYTES ||
            bpf_probe_read_user(slots, sizeof(*slots),
                                (const void *)(fp - __builtin_offsetof(struct v8_slots, caller_fp))) < 0)
                return v8_start_over(walk, out);

        __u64 marker = n_bytes >= 8 ? slots->context : 0, caller_fp = slots->caller_fp;
        if (n_bytes >= 16 && v8_is_exit_frame(layout, fp, marker, slots->function)) {
                /* All before it was C++, whatever it looked like. */
                if (!walk->has_left_v8)
                        out->thread.n_frames = walk->n_sure_frames;
                walk->is_in_v8 = true;
        } else if (walk->is_in_v8 &&
                   (marker == layout->entry_frame * 2 || marker == layout->construct_entry_frame * 2)) {
                caller_fp = user_word(fp - layout->next_exit_frame);
                walk->heap = 0;
                walk->has_left_v8 = true;
        } else if (marker == layout->wasm_frame * 2 && walk->pc - layout->text_start >= layout->text_bytes) {
                v8_add_frame(V8_FRAME_WASM, walk->pc, 0);
        } else if (n_bytes >= 24 && v8_is_javascript_frame(layout, walk)) {
                v8_add_javascript();
        } else if (walk->is_innermost) {
                v8_find_code(walk->pc);
                v8_add_frameless();
        }

        walk->is_innermost = false;
        walk->sp = fp + 16;
        walk->fp = caller_fp;
        walk->pc = slots->return_address & V8_ADDRESS_MASK;
        return out->thread.n_frames < V8_FRAMES_MAX;
}

static __always_inline __u32 v8_read_frames(struct scratch *scratch)
{
        const struct user_thread *thread = &scratch->thread;
        struct v8_raw_frames *out = (struct v8_raw_frames *)scratch->raw_frames;

        *(struct v8_walk *)scratch->variables = (struct v8_walk){ .fp = thread->fp,
                                                                  .pc = thread->pc,
                                                                  .sp = thread->sp,
                                                                  .search_at = thread->sp + 16,
                                                                  .code_page = -1ULL,
                                                                  .is_innermost = true };
        out->thread = (struct v8_raw_thread){ .sp = thread->sp, .tid = (__u32)thread->tid };
        __builtin_memset(out->maps, 0, sizeof(out->maps));
#pragma nounroll
        for (__u32 i = 0; i < V8_STEPS_MAX; i++)
                if (!v8_step())
                        break;

        __u32 n_frames = out->thread.n_frames;
        if (n_frames == 0 || n_frames > V8_FRAMES_MAX)
                return 0;

        out->thread.tid_address = thread->tid_address;
        bpf_probe_read_user(&out->thread.tid_value, sizeof(out->thread.tid_value),
                            (const void *)thread->tid_address);
        return (__u32)(sizeof(out->thread) + n_frames * sizeof(out->frames[0]));
}

/* Unwinds generated code, from where native unwinding met it to the call stub through which the VM entered Java.
 *
 * A frame that has made a Java call is in a known state. The innermost one may be in any, so there are several
 * places where its caller can be. They are tried in turn, and one is believed if the walk from there holds up. */
#include "hotspot.h"

#define FRAMES_MAX 1024U
#define FRAME_MAX_BYTES (UINT64_C(1) << 20)
/* A walk that runs off the copy bears a guess out if it has passed so many frames. */
#define CONVINCING_FRAMES 3U
#define STUB_SEARCH_WORDS 160U
/* Above these bits, an aarch64 return address holds its authentication code. */
#define ADDRESS_MASK (IS_X86 ? UINT64_MAX : (UINT64_C(1) << 48) - 1)

/* Indexes into a sample's registers. */
enum {
        X86_RAX = 0,
        X86_RBX = 1,
        X86_R13 = 14,
        A64_R13 = 13,
        A64_R19 = 19,
        A64_R22 = 22,
        A64_LINK = 30,
};

/* In words below the frame pointer. */
enum {
        SLOT_SENDER_SP = 1,
        SLOT_LAST_SP = 2,
        SLOT_METHOD = 3,
        SLOT_CALL_WRAPPER = IS_X86 ? 6 : 8,
};

struct frame {
        uint64_t pc, sp, fp;
};

enum outcome {
        STEPPED,
        LOST,
        CUT,     /* the copy has ended, or there is no more room */
        ENTERED, /* the frame in hand is the native caller */
};

struct walk {
        struct vm *vm;
        const struct runtime_sample *sample;
        const uint64_t *registers; /* NULL unless the first frame is the sampled one */
        struct frame frame;
        size_t n_steps, n_frames;
        size_t n_certain; /* the frames beyond these count only if the walk holds up */
        struct java_frame frames[FRAMES_MAX];
};

static const struct java_frame unknown_frame = { FUNCTION_UNKNOWN, 0 };

static void add_frame(struct walk *walk, struct java_frame frame)
{
        if (walk->n_frames < FRAMES_MAX)
                walk->frames[walk->n_frames++] = frame;
}

static void doubt_the_rest(struct walk *walk)
{
        walk->n_certain = MIN(walk->n_certain, walk->n_frames);
}

static void add_site(struct walk *walk, const struct site *site)
{
        if (!site || site->since_ns > walk->sample->time_ns) {
                add_frame(walk, unknown_frame);
                doubt_the_rest(walk);
                return;
        }
        for (size_t i = 0; i < site->n_frames; i++)
                add_frame(walk, site->frames[i]);
}

/* 0 if it is not in the copy. */
static uint64_t stack_word(const struct walk *walk, uint64_t address)
{
        uint64_t word;

        return sample_stack_word(walk->sample, address, &word) ? word : 0;
}

static uint64_t slot(const struct walk *walk, unsigned index)
{
        return stack_word(walk, walk->frame.fp - index * WORD_BYTES);
}

static uint64_t get_register(const struct walk *walk, unsigned x86_index, unsigned a64_index)
{
        return walk->registers ? walk->registers[IS_X86 ? x86_index : a64_index] : 0;
}

static bool is_above(uint64_t address, uint64_t sp)
{
        return address % WORD_BYTES == 0 && address - sp <= FRAME_MAX_BYTES;
}

/* The caller of a frame that ends at this address, with a frame pointer and a return address as all frames do. */
static struct frame caller_at(const struct walk *walk, uint64_t end)
{
        return (struct frame){ stack_word(walk, end - WORD_BYTES) & ADDRESS_MASK, end,
                               stack_word(walk, end - 2 * WORD_BYTES) };
}

static uint64_t end_by_fp(const struct walk *walk)
{
        return walk->frame.fp + 2 * WORD_BYTES;
}

static enum outcome leave_frame(struct walk *walk, uint64_t end)
{
        if (!is_above(end, walk->frame.sp + 2 * WORD_BYTES))
                return LOST;
        if (end - walk->sample->stack_start > walk->sample->stack_bytes)
                return CUT;
        walk->frame = caller_at(walk, end);
        return STEPPED;
}

/* The bytecode pointer is the last of the slots. The two before it are the locals and the constant pool's cache. */
static unsigned bcp_slot(const struct walk *walk)
{
        return walk->vm->layout.version == 8 ? 7 : IS_X86 ? 8 : 9;
}

static enum outcome step_interpreted(struct walk *walk, uint64_t live_bcp)
{
        struct frame *frame = &walk->frame;
        uint64_t bcp, sender_sp = slot(walk, SLOT_SENDER_SP);

        if (!is_above(frame->fp - bcp_slot(walk) * WORD_BYTES, frame->sp))
                return LOST;
        if (!sample_stack_word(walk->sample, frame->fp, &bcp))
                return CUT;

        /* On aarch64, a frame overlaps the part of an interpreted caller's that is not in use. */
        if (!IS_X86 && range_has(walk->vm->layout.interpreter, caller_at(walk, end_by_fp(walk)).pc))
                sender_sp = end_by_fp(walk);
        if (!is_above(sender_sp, frame->fp))
                return LOST;

        const struct method *method = method_find_interpreted(walk->vm, slot(walk, SLOT_METHOD));
        bcp = method && live_bcp - method->bytecodes < method->n_bytecodes ? live_bcp : slot(walk, bcp_slot(walk));
        if (method && method->pool_cache == slot(walk, bcp_slot(walk) - 2) &&
            (method->n_bytecodes == 0 || bcp - method->bytecodes < method->n_bytecodes))
                add_frame(walk, method_frame(method, bcp - method->bytecodes));
        else
                add_site(walk, NULL);

        /* The locals have extended the caller's frame. */
        enum outcome outcome = leave_frame(walk, end_by_fp(walk));
        frame->sp = sender_sp;
        return outcome;
}

/* Compiled code need not touch the frame pointer, which may then still be that of an interpreted frame further up.
 * Such a frame is in a call, and has noted its stack pointer. */
static bool is_running_interpreted(const struct walk *walk)
{
        uint64_t last_sp = slot(walk, SLOT_LAST_SP);

        if (!is_above(walk->frame.fp - (bcp_slot(walk) + 1) * WORD_BYTES, walk->frame.sp))
                return false;
        /* Since JDK 22 it is in words from the frame pointer. */
        if ((int64_t)last_sp < 0)
                last_sp = walk->frame.fp + last_sp * WORD_BYTES;
        return last_sp == 0 || last_sp <= walk->frame.sp + 2 * WORD_BYTES;
}

static enum outcome step_entry(struct walk *walk)
{
        uint64_t wrapper = slot(walk, SLOT_CALL_WRAPPER), fp = walk->frame.fp;

        enum outcome outcome = leave_frame(walk, end_by_fp(walk));
        if (outcome != STEPPED)
                return outcome;
        return is_above(wrapper, fp) && range_has(walk->vm->layout.text, walk->frame.pc) ? ENTERED : LOST;
}

/* A native wrapper has a frame pointer, and may move its stack pointer around a call. */
static uint64_t end_of_nmethod(const struct walk *walk, enum blob_kind kind, uint32_t frame_bytes)
{
        uint64_t end = walk->frame.sp + frame_bytes;

        return kind == BLOB_NATIVE_WRAPPER && end_by_fp(walk) - end <= 64 * WORD_BYTES ? end_by_fp(walk) : end;
}

/* Java calls return to described addresses. Calls of stubs and of the VM's leaf functions need not. */
static enum outcome step_generated(struct walk *walk, bool has_called_java)
{
        const struct site *site = site_find(walk->vm, walk->frame.pc);

        if (site && site->is_deopt_handler) {
                uint64_t blob_start = site->blob_start, pc;

                if (!sample_stack_word(walk->sample, walk->frame.sp + site->original_pc_offset, &pc))
                        return CUT;
                site = site_find(walk->vm, pc & ADDRESS_MASK);
                if (site && site->blob_start != blob_start)
                        return LOST;
        }
        if (!site ||
            (site->kind == BLOB_COMPILED && !site->has_scope && (has_called_java || site->call.callee == 0)))
                return LOST;
        if (site->kind == BLOB_UPCALL) {
                enum outcome outcome = leave_frame(walk, end_by_fp(walk));
                return outcome == STEPPED ? ENTERED : outcome;
        }
        /* No call leads to the barrier beyond which a virtual thread's frames are still in the heap. */
        if (site->kind == BLOB_STUB && site->call.callee == 0 && has_called_java &&
            walk->vm->layout.version >= 19) {
                walk->n_steps += CONVINCING_FRAMES;
                return CUT;
        }
        if (site->kind != BLOB_COMPILED && site->kind != BLOB_NATIVE_WRAPPER)
                return LOST;
        add_site(walk, site);
        if (site->kind == BLOB_COMPILED && !site->has_scope) {
                walk->frame.sp += site->call.pushed_bytes;
                doubt_the_rest(walk);
        }
        return leave_frame(walk, end_of_nmethod(walk, site->kind, site->frame_bytes));
}

/* From a return address on. */
static enum outcome follow(struct walk *walk, bool has_called_java)
{
        const struct layout *layout = &walk->vm->layout;

        for (; walk->n_frames < FRAMES_MAX; has_called_java = true, walk->n_steps++) {
                enum outcome outcome = LOST;

                if (walk->frame.pc == layout->call_stub_return)
                        outcome = step_entry(walk);
                else if (!range_has(layout->interpreter, walk->frame.pc))
                        outcome = step_generated(walk, has_called_java);
                else if (has_called_java || is_running_interpreted(walk))
                        outcome = step_interpreted(walk, 0);
                if (outcome != STEPPED)
                        return outcome;
        }
        return CUT;
}

/* If the guess is wrong, the walk is left as it was. */
static enum outcome try_caller(struct walk *walk, struct frame caller, bool has_called_java)
{
        struct frame frame = walk->frame;
        size_t n_frames = walk->n_frames, n_certain = walk->n_certain;

        /* The interpreter needs only its frame pointer. */
        if (!IS_X86 && range_has(walk->vm->layout.interpreter, caller.pc))
                caller.sp = frame.sp;
        if (!range_has(walk->vm->layout.code, caller.pc) || !is_above(caller.sp, frame.sp - 2 * WORD_BYTES))
                return LOST;
        walk->frame = caller;
        walk->n_steps = 0;

        enum outcome outcome = follow(walk, has_called_java);
        if (outcome == ENTERED || (outcome == CUT && walk->n_steps >= CONVINCING_FRAMES))
                return outcome;
        walk->frame = frame;
        walk->n_frames = n_frames;
        walk->n_certain = n_certain;
        return LOST;
}

/* The caller of code that has not touched the stack. */
static struct frame caller_of_leaf(const struct walk *walk)
{
        const struct frame *frame = &walk->frame;

        if (IS_X86)
                return (struct frame){ stack_word(walk, frame->sp), frame->sp + WORD_BYTES, frame->fp };
        return (struct frame){ get_register(walk, 0, A64_LINK) & ADDRESS_MASK, frame->sp, frame->fp };
}

/* Adapters, and the interpreter as it enters or leaves a method, have the caller's stack pointer in a register. On
 * x86-64 they move the return address by way of another. */
static enum outcome try_callers_in_transit(struct walk *walk)
{
        const struct frame *frame = &walk->frame;
        struct frame leaf = caller_of_leaf(walk), record = caller_at(walk, end_by_fp(walk));
        uint64_t sender_sp = get_register(walk, X86_R13, walk->vm->layout.version >= 20 ? A64_R19 : A64_R13);
        uint64_t rax = IS_X86 ? get_register(walk, X86_RAX, 0) : 0;
        uint64_t rbx = IS_X86 ? get_register(walk, X86_RBX, 0) : 0;
        bool is_new_frame = frame->fp - frame->sp <= (bcp_slot(walk) + 1) * WORD_BYTES;
        const struct frame callers[] = {
                { is_new_frame ? record.pc : 0, frame->fp == frame->sp ? sender_sp : slot(walk, SLOT_SENDER_SP),
                  record.fp },
                { leaf.pc, sender_sp, frame->fp },
                { rax, sender_sp, frame->fp },
                { stack_word(walk, frame->sp) == frame->fp ? stack_word(walk, leaf.sp) : 0, sender_sp, frame->fp },
                { leaf.pc, rbx, frame->fp },
                { IS_X86 ? sender_sp : 0, rbx, frame->fp },
                leaf,
                { rax, frame->sp, frame->fp },
                { rax, leaf.sp, frame->fp },
        };
        enum outcome outcome = LOST;

        for (size_t i = 0; outcome == LOST && i < ELEMENTSOF(callers); i++)
                outcome = try_caller(walk, callers[i], true);
        return outcome;
}

static enum outcome start_in_interpreter(struct walk *walk)
{
        if (is_running_interpreted(walk)) {
                enum outcome outcome = step_interpreted(walk, get_register(walk, X86_R13, A64_R22));

                return outcome == STEPPED ? follow(walk, true) : outcome;
        }
        if (is_return_entry(walk->vm->target, walk->frame.pc))
                return follow(walk, true);
        return try_callers_in_transit(walk);
}

static struct frame caller_of_partial(const struct walk *walk, const struct partial_frame *partial)
{
        const struct frame *frame = &walk->frame;
        uint64_t pc = partial->pc_offset == IN_REGISTER ? get_register(walk, 0, A64_LINK)
                                                        : stack_word(walk, frame->sp + partial->pc_offset);

        return (struct frame){ pc & ADDRESS_MASK, frame->sp + partial->n_bytes,
                               partial->fp_offset == IN_REGISTER
                                       ? frame->fp
                                       : stack_word(walk, frame->sp + partial->fp_offset) };
}

static bool follows_call_of_other_nmethod(struct vm *vm, const struct blob *blob, uint64_t return_address)
{
        struct blob other;
        struct call call;

        return call_before(vm->target, return_address, &call) == 0 && !range_has(blob->range, call.callee) &&
               blob_find(vm, call.callee, &other) && other.kind == BLOB_COMPILED;
}

static enum outcome start_in_nmethod(struct walk *walk, const struct blob *blob)
{
        struct partial_frame partial;
        int is_partial = partial_frame_at(walk->vm->target, blob, walk->frame.pc, &partial);
        uint64_t end = end_of_nmethod(walk, blob->kind, blob->frame_bytes);

        if (is_partial < 0)
                return LOST;
        add_site(walk, site_find_near(walk->vm, blob, is_partial ? blob->code : walk->frame.pc));

        /* The wrappers that link method handles have no frame. */
        struct frame caller = blob->frame_bytes == 0 ? caller_of_leaf(walk)
                              : is_partial           ? caller_of_partial(walk, &partial)
                                                     : caller_at(walk, end);
        /* If other code was here, its frame had another size, and this one may lead to what an earlier call left.
         */
        bool is_doubtful = blob->since_ns > walk->sample->time_ns;
        if (is_doubtful && follows_call_of_other_nmethod(walk->vm, blob, caller.pc))
                return LOST;

        enum outcome outcome = try_caller(walk, caller, true);
        if (is_doubtful || is_partial || end - walk->sample->stack_start > walk->sample->stack_bytes)
                return outcome;

        /* After the body come pieces that run without a frame: those for calls, and for the poll on return. Some
         * instructions keep a value on the stack for a moment. */
        if (outcome == LOST)
                outcome = try_caller(walk, caller_of_leaf(walk), true);
        for (size_t i = 1; outcome == LOST && i <= 2; i++)
                outcome = try_caller(walk, caller_at(walk, end + i * WORD_BYTES), true);
        return outcome;
}

/* 0 if there is no call before the address. */
static uint64_t callee_at(struct walk *walk, uint64_t return_address)
{
        if (range_has(walk->vm->layout.interpreter, return_address))
                return CALLEE_UNKNOWN;

        const struct site *site =
                range_has(walk->vm->layout.code, return_address) ? site_find(walk->vm, return_address) : NULL;
        return site ? site->call.callee : 0;
}

static enum outcome try_caller_of_stub(struct walk *walk, const struct blob *blob, struct frame caller)
{
        uint64_t callee = callee_at(walk, caller.pc);

        return callee == CALLEE_UNKNOWN || range_has(blob->range, callee) ? try_caller(walk, caller, false) : LOST;
}

/* Takes the first return from a call of this blob. */
static enum outcome search_for_caller(struct walk *walk, const struct blob *blob)
{
        for (size_t i = 2; i < STUB_SEARCH_WORDS; i++) {
                struct frame caller = caller_at(walk, walk->frame.sp + i * WORD_BYTES);

                if (range_has(blob->range, callee_at(walk, caller.pc)))
                        return try_caller(walk, caller, false);
        }
        return LOST;
}

/* The frame pointer may also be the call stub's, with compiled frames below it, of which one returns there. */
static bool is_called_by_vm(const struct walk *walk)
{
        const struct layout *layout = &walk->vm->layout;
        const struct frame *frame = &walk->frame;

        if (frame->fp - frame->sp > STUB_SEARCH_WORDS * WORD_BYTES ||
            !range_has(layout->text, caller_at(walk, end_by_fp(walk)).pc))
                return false;
        for (uint64_t at = frame->sp; at < frame->fp; at += WORD_BYTES)
                if ((stack_word(walk, at) & ADDRESS_MASK) == layout->call_stub_return)
                        return false;
        return true;
}

/* Most stubs keep a frame pointer, and those that call the VM state their frame's size. */
static enum outcome start_in_stub(struct walk *walk, const struct blob *blob, bool is_interrupted)
{
        const struct frame frame = walk->frame;
        struct frame by_fp = caller_at(walk, end_by_fp(walk));
        struct frame by_size = caller_at(walk, frame.sp + blob->frame_bytes);
        struct partial_frame partial;
        enum outcome outcome = LOST;

        if (is_interrupted && partial_frame_at(walk->vm->target, blob, frame.pc, &partial) > 0)
                outcome = try_caller(walk, caller_of_partial(walk, &partial), false);
        /* An interpreted frame's record is not the stub's, but has a call of another blob before it. */
        if (outcome == LOST && !range_has(walk->vm->layout.interpreter, by_fp.pc))
                outcome = try_caller_of_stub(walk, blob, by_fp);
        if (outcome == LOST && is_interrupted)
                outcome = try_caller_of_stub(walk, blob, caller_of_leaf(walk));
        if (outcome == LOST && blob->frame_bytes > 0)
                outcome = try_caller(walk, by_size, false);
        /* Some stand in for the method that was called. */
        if (outcome == LOST && blob->frame_bytes > 0 && !is_interrupted)
                outcome = try_caller(walk, by_size, true);
        if (outcome == LOST)
                outcome = try_caller_of_stub(walk, blob, by_fp);
        return outcome == LOST ? search_for_caller(walk, blob) : outcome;
}

static enum outcome start(struct walk *walk, bool is_interrupted)
{
        const struct layout *layout = &walk->vm->layout;
        struct blob blob;

        if (range_has(layout->interpreter, walk->frame.pc))
                return is_interrupted ? start_in_interpreter(walk) : follow(walk, false);
        if (!is_interrupted) {
                const struct site *site = site_find(walk->vm, walk->frame.pc);

                if (site && (site->kind == BLOB_COMPILED || site->kind == BLOB_NATIVE_WRAPPER))
                        return follow(walk, false);
        }
        if (!blob_find(walk->vm, walk->frame.pc, &blob))
                return LOST;
        if (blob.kind == BLOB_COMPILED || blob.kind == BLOB_NATIVE_WRAPPER)
                return is_interrupted ? start_in_nmethod(walk, &blob) : LOST;

        add_site(walk, site_find_near(walk->vm, &blob, walk->frame.pc));
        if (blob.kind == BLOB_DISPATCH)
                return try_caller(walk, caller_of_leaf(walk), true);
        if (blob.kind == BLOB_LEAF) {
                walk->frame = caller_of_leaf(walk);
                return ENTERED;
        }
        if (blob.kind == BLOB_ADAPTER && is_interrupted)
                return try_callers_in_transit(walk);
        if (blob.kind == BLOB_UPCALL || is_called_by_vm(walk))
                return leave_frame(walk, end_by_fp(walk)) == STEPPED ? ENTERED : LOST;
        return start_in_stub(walk, &blob, is_interrupted);
}

static void add_java_frames(struct vm *vm, const struct runtime_sample *sample, const struct unwind_frame *first)
{
        struct walk walk;

        /* An initializer would clear all the frames. */
        memset(&walk, 0, offsetof(struct walk, frames));
        walk.vm = vm;
        walk.sample = sample;
        walk.registers = first == sample->frames && !sample->is_resumed ? sample->registers : NULL;
        walk.frame = (struct frame){ first->pc, first->sp, first->fp };
        walk.n_certain = SIZE_MAX;

        history_begin_sample(vm);
        enum outcome outcome = start(&walk, first->is_interrupted);
        if (outcome == LOST)
                walk.n_frames = MIN(walk.n_frames, walk.n_certain);
        if (walk.n_frames == 0 && outcome != ENTERED)
                add_frame(&walk, unknown_frame);
        for (size_t i = 0; i < walk.n_frames; i++)
                chain_add_function(vm->chain, walk.frames[i].function, walk.frames[i].line);
        if (outcome == ENTERED)
                chain_resume(vm->chain, walk.frame.pc, walk.frame.sp, walk.frame.fp);
}

static bool hotspot_read(void *state, struct target *target, const struct runtime_sample *sample,
                         struct chain *chain)
{
        struct vm *vm = state;

        vm->target = target;
        vm->chain = chain;
        vm->sample_ns = sample->time_ns;
        for (const struct unwind_frame *frame = sample->frames; frame < sample->frames + sample->n_frames;
             frame++) {
                /* What the unwinder has made of the rest, by frame pointers, is of no use. */
                if (range_has(vm->layout.code, frame->pc)) {
                        add_java_frames(vm, sample, frame);
                        return false;
                }
                chain_add_native(chain, frame);
        }
        return sample->is_complete;
}

static int hotspot_attach(void *state, struct target *target, const struct runtime_binary *binary,
                          struct attachment *ret)
{
        struct vm *vm = state;

        ret->needs_stack = true;
        return layout_read(&vm->layout, target, binary, ret->version);
}

const struct runtime_reader hotspot_reader = {
        .state_bytes = sizeof(struct vm),
        .attach = hotspot_attach,
        .read = hotspot_read,
};

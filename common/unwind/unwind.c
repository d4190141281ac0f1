/* A frame record is the caller's frame pointer and then the return address. The kernel follows such records for the
 * chain of each sample, wherever they are. That goes further than the copy, but is right only while each frame has
 * one. So the walk keeps track of which of the kernel's records the frame pointer points at. */
#include "frame.h"

#include <linux/perf_event.h>

#define STACK_ALIGNMENT_BYTES 16U
#define CACHE_LINE_BYTES 64U
#define PREFETCH_BYTES 4096U
/* A frame pointer that is further off holds something else. */
#define FRAME_MAX_BYTES (UINT64_C(8) * 1024 * 1024)
/* What a step returns in place of an outcome when it has found the caller. */
#define STEPPED UNWIND_OUTCOME_COUNT

/* Above these bits, an aarch64 return address holds its authentication code. */
#define AARCH64_ADDRESS_MASK (BIT(48) - 1)
/* From the stack pointer in the signal trampoline to the saved registers, in the kernel's struct rt_sigframe. */
#define X86_64_SIGNAL_REGISTERS_OFFSET 40U
#define AARCH64_SIGNAL_REGISTERS_OFFSET 312U

/* DWARF numbers, in the order of a sample and of a signal frame. On aarch64 the three orders are one. */
static const uint8_t x86_64_sample_order[] = { 0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15 };
static const uint8_t x86_64_signal_order[] = { 8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16 };

/* What is known of an address. */
struct code {
        const struct unwind_rule *rule;   /* NULL if it is not in code */
        const struct unwind_table *table; /* may be NULL */
        uint64_t file_offset;
        uint32_t row_start;
};

struct walk {
        const struct unwind_sample *sample;
        unwind_locate_fn locate;
        void *userdata;
        struct register_names names;
        bool is_x86;
        uint64_t sampled_fp;

        /* The frame in hand. Where its stack pointer is not known, the register is still a lower bound. */
        struct frame frame;
        struct code code;
        bool interrupted; /* it stands at any instruction, rather than after a call */
        bool has_yielded;
        size_t chain_index; /* of the return address in the record at the frame pointer; 0 if not known */
};

static void set_register(struct frame *frame, unsigned reg, uint64_t value, bool is_known)
{
        frame->registers[reg] = value;
        frame->known = (frame->known & ~BIT(reg)) | (is_known ? BIT(reg) : 0);
}

static size_t count_registers(const struct walk *walk)
{
        return walk->names.pc + 1U;
}

static uint64_t without_signature(const struct walk *walk, uint64_t return_address)
{
        return walk->is_x86 ? return_address : return_address & AARCH64_ADDRESS_MASK;
}

static struct code find_code(const struct walk *walk, uint64_t address)
{
        static const struct unwind_rule none = { .kind = RULE_NONE };
        struct code code = { 0 };

        enum unwind_place place = walk->locate(walk->userdata, address, &code.table, &code.file_offset);
        if (place == UNWIND_PLACE_NO_CODE)
                return (struct code){ 0 };
        if (place != UNWIND_PLACE_TABLE || code.table->arch != walk->sample->arch)
                return (struct code){ .rule = &none };
        code.rule = unwind_table_find(code.table, code.file_offset, &code.row_start) ?: &none;
        return code;
}

static void enter_interrupted(struct walk *walk, const void *words, const uint8_t *x86_64_order)
{
        for (size_t i = 0; i < count_registers(walk); i++)
                memcpy(&walk->frame.registers[walk->is_x86 ? x86_64_order[i] : i],
                       (const uint8_t *)words + i * WORD_BYTES, WORD_BYTES);
        walk->frame.known = BIT(count_registers(walk)) - 1;
        walk->interrupted = true;
}

static enum unwind_outcome enter_caller(struct walk *walk, uint64_t return_address)
{
        walk->interrupted = walk->code.rule->flags & RULE_INTERRUPTS;
        if (!walk->interrupted)
                walk->frame.known &= ~BIT(walk->names.link);
        set_register(&walk->frame, walk->names.pc, without_signature(walk, return_address), true);
        return STEPPED;
}

static enum unwind_outcome step_over_signal(struct walk *walk)
{
        uint64_t offset = walk->is_x86 ? X86_64_SIGNAL_REGISTERS_OFFSET : AARCH64_SIGNAL_REGISTERS_OFFSET;
        struct frame *frame = &walk->frame;

        if (!frame_knows(frame, walk->names.sp))
                return frame->is_cut ? UNWIND_TRUNCATED : UNWIND_NO_TABLE;

        const uint8_t *words = frame_stack_at(frame, frame->registers[walk->names.sp] + offset,
                                              count_registers(walk) * WORD_BYTES);
        if (!words)
                return UNWIND_TRUNCATED;
        enter_interrupted(walk, words, x86_64_signal_order);
        walk->chain_index = 0;
        return STEPPED;
}

/* Whether the frame pointer points at this frame's record. Without the two addresses to compare, the rule has to
 * tell. Those for aarch64 seldom do, but code that saves the two side by side does it to make a record. */
static bool has_frame_record(const struct walk *walk)
{
        const struct unwind_rule *rule = walk->code.rule;
        const struct frame *frame = &walk->frame;

        if (rule->pc.kind != LOCATION_AT_CFA)
                return false;
        if (frame->has_cfa && frame_knows(frame, walk->names.fp))
                return frame->registers[walk->names.fp] + WORD_BYTES == displace(frame->cfa, rule->pc.offset);
        if (rule->fp.kind != LOCATION_AT_CFA || (int64_t)rule->pc.offset - rule->fp.offset != WORD_BYTES)
                return false;
        if (rule->cfa.kind == LOCATION_REGISTER && rule->cfa.source == walk->names.fp)
                return (int64_t)rule->cfa.offset + rule->fp.offset == 0;
        return !walk->interrupted && (!walk->is_x86 || rule->flags & RULE_GO);
}

/* The return address that the kernel read from the record at the frame pointer, if it came by that. To find out,
 * its walk is repeated within the copy. */
static bool find_in_chain(struct walk *walk, uint64_t *ret)
{
        struct frame *frame = &walk->frame;
        uint64_t record = walk->sampled_fp;

        for (size_t i = 1;
             walk->chain_index == 0 && frame_knows(frame, walk->names.fp) && i < walk->sample->n_chain; i++)
                if (record == frame->registers[walk->names.fp])
                        walk->chain_index = i;
                else if (!frame_stack_at(frame, record, WORD_BYTES) || !frame_read(frame, record, &record))
                        break;

        if (walk->chain_index == 0 || walk->chain_index >= walk->sample->n_chain)
                return false;
        *ret = walk->sample->chain[walk->chain_index];
        return true;
}

static enum unwind_outcome step_by_chain(struct walk *walk)
{
        uint64_t return_address;

        if (!find_in_chain(walk, &return_address))
                return UNWIND_TRUNCATED;
        walk->chain_index++;
        walk->frame.known = 0;
        walk->frame.is_cut = true;
        return enter_caller(walk, return_address);
}

/* On aarch64 a leaf has no record, and its caller is only in the link register. In other functions that register
 * repeats the record, or is left from a call that has returned, and so points into the function itself. */
static bool caller_is_in_link_register(struct walk *walk)
{
        struct frame *frame = &walk->frame;
        uint64_t link = without_signature(walk, frame->registers[walk->names.link]), recorded = 0;

        if (walk->is_x86 || !walk->interrupted || !frame_knows(frame, walk->names.link))
                return false;

        uint64_t slot = frame->registers[walk->names.fp] + WORD_BYTES;
        if ((frame_stack_at(frame, slot, WORD_BYTES) ? frame_read(frame, slot, &recorded)
                                                     : find_in_chain(walk, &recorded)) &&
            without_signature(walk, recorded) == link)
                return false;

        struct code linked = find_code(walk, link - 1);
        return linked.rule && (linked.table != walk->code.table || linked.row_start != walk->code.row_start);
}

/* On x86-64, assembly without rules often has no record either. While it has pushed nothing, its return address is
 * on top of the stack, and the stack pointer is a word off the ABI's alignment, which it is not in a frame. A JIT
 * keeps no such alignment. A pointer to a function has no rule at the byte before it, and is aligned itself. */
static bool caller_is_on_top_of_stack(struct walk *walk, uint64_t *ret)
{
        uint64_t sp = walk->frame.registers[walk->names.sp];

        if (!walk->is_x86 || !walk->interrupted || !walk->code.table || sp % STACK_ALIGNMENT_BYTES != WORD_BYTES ||
            !frame_read(&walk->frame, sp, ret))
                return false;

        struct code caller = find_code(walk, *ret - 1);
        return caller.rule && (caller.rule->kind != RULE_NONE || *ret % STACK_ALIGNMENT_BYTES != 0);
}

static enum unwind_outcome step_by_frame_pointer(struct walk *walk)
{
        struct frame *frame = &walk->frame;
        unsigned fp = walk->names.fp, sp = walk->names.sp;
        uint64_t record = frame->registers[fp], caller_fp, return_address;
        bool is_go = walk->code.rule->flags & RULE_GO;

        if (!is_go && caller_is_in_link_register(walk)) {
                frame->known &= BIT(fp);
                return enter_caller(walk, frame->registers[walk->names.link]);
        }
        if (!is_go && caller_is_on_top_of_stack(walk, &return_address)) {
                frame->registers[sp] += WORD_BYTES;
                return enter_caller(walk, return_address);
        }
        if (is_go && walk->has_yielded)
                return UNWIND_COMPLETE;
        if (is_go && walk->is_x86 && frame_knows(frame, REGISTER_GO_CALL)) {
                frame->known &= BIT(fp);
                return enter_caller(walk, frame->registers[walk->names.pc] - 1 - walk->code.file_offset +
                                                  frame->registers[REGISTER_GO_CALL]);
        }
        if (!frame_knows(frame, fp))
                return walk->chain_index > 0 || frame->is_cut ? step_by_chain(walk) : UNWIND_NO_TABLE;
        /* Boost.Context and its copies start a fiber with the address that ends it in both places. */
        if (record == frame->registers[walk->names.pc] && !walk->interrupted)
                return UNWIND_COMPLETE;
        if (record % WORD_BYTES != 0 || (!is_go && record - frame->registers[sp] > FRAME_MAX_BYTES))
                return UNWIND_NO_TABLE;
        if (!frame_read(frame, record, &caller_fp) || !frame_read(frame, record + WORD_BYTES, &return_address))
                return step_by_chain(walk);

        /* On aarch64 a record may lie anywhere in its frame. */
        frame->known = 0;
        set_register(frame, sp, record + WORD_BYTES + WORD_BYTES, walk->is_x86);
        set_register(frame, fp, caller_fp, true);
        walk->chain_index += walk->chain_index > 0;
        return enter_caller(walk, return_address);
}

/* In an epilogue the rules still name the places of registers that have been popped. */
static bool is_unchanged(const struct walk *walk, const struct location *location)
{
        return location->kind == LOCATION_UNCHANGED ||
               (walk->interrupted && location->kind == LOCATION_AT_CFA &&
                displace(walk->frame.cfa, location->offset) < walk->frame.registers[walk->names.sp]);
}

/* Each location speaks of this frame's registers, so none is changed until all are found. */
static void restore_registers(struct walk *walk, bool has_record)
{
        const struct unwind_rule *rule = walk->code.rule;
        const struct location *others = rule_others(rule);
        struct frame *frame = &walk->frame;
        uint64_t values[UNWIND_REGISTERS_MAX], found = 0, changed = 0, caller_fp = 0;

        for (size_t i = 0; i < rule->n_others; i++)
                if (!is_unchanged(walk, &others[i])) {
                        values[i] = 0;
                        changed |= BIT(i);
                        found |= frame_find(frame, walk->code.table, &others[i], &values[i]) ? BIT(i) : 0;
                }

        if (has_record) {
                bool is_known = frame_read(frame, displace(frame->cfa, rule->pc.offset) - WORD_BYTES, &caller_fp);
                set_register(frame, walk->names.fp, caller_fp, is_known);
                walk->chain_index += walk->chain_index > 0;
        } else if (!is_unchanged(walk, &rule->fp) && !(walk->interrupted && rule->flags & RULE_GO)) {
                bool is_known = frame_find(frame, walk->code.table, &rule->fp, &caller_fp);
                set_register(frame, walk->names.fp, caller_fp, is_known);
                walk->chain_index = 0;
        }

        frame->known &= BIT(count_registers(walk)) - 1;
        set_register(frame, walk->names.sp, frame->cfa, true);
        for (size_t i = 0; i < rule->n_others; i++)
                if (changed & BIT(i))
                        set_register(frame, others[i].target, values[i], found & BIT(i));
}

/* Around the runtime's loops that clear and copy memory, Go makes one more record below the stack pointer. It leads
 * to the frame's own. */
static void pass_go_scratch_record(struct walk *walk)
{
        const struct unwind_rule *rule = walk->code.rule;
        struct frame *frame = &walk->frame;
        uint64_t *fp = &frame->registers[walk->names.fp];

        if (rule->flags & RULE_GO && rule->fp.kind == LOCATION_AT_CFA && frame->has_cfa &&
            frame_knows(frame, walk->names.fp) &&
            *fp == frame->registers[walk->names.sp] - (walk->is_x86 ? UINT64_C(2) : 3) * WORD_BYTES) {
                *fp = displace(frame->cfa, rule->fp.offset);
                walk->chain_index += walk->chain_index > 0;
        }
}

static enum unwind_outcome step_by_rule(struct walk *walk)
{
        const struct unwind_rule *rule = walk->code.rule;
        struct frame *frame = &walk->frame;
        uint64_t sp = frame->registers[walk->names.sp], return_address = 0;

        frame->has_cfa = false;
        frame->has_cfa = frame_find(frame, walk->code.table, &rule->cfa, &frame->cfa);
        pass_go_scratch_record(walk);

        bool has_record = has_frame_record(walk);
        if (!frame->has_cfa && has_record && frame_knows(frame, walk->names.fp)) {
                frame->cfa = frame->registers[walk->names.fp] - displace(0, rule->fp.offset);
                frame->has_cfa = true;
        }

        if (!frame->has_cfa || !frame_find(frame, walk->code.table, &rule->pc, &return_address)) {
                if (has_record)
                        return step_by_chain(walk);
                /* Go's few callers without a frame cost the one frame above them, and not all. */
                if (rule->flags & RULE_GO && !walk->interrupted && rule->fp.kind == LOCATION_UNCHANGED)
                        return step_by_frame_pointer(walk);
                return frame->is_cut                        ? UNWIND_TRUNCATED
                       : frame_knows(frame, walk->names.sp) ? UNWIND_BAD_RULE
                                                            : UNWIND_NO_TABLE;
        }
        if (return_address == 0)
                return UNWIND_COMPLETE;

        restore_registers(walk, has_record);

        /* Only a function that has called nothing can do without stack. A handler may be on another one. */
        if (frame->registers[walk->names.sp] < sp + !walk->interrupted && !(rule->flags & RULE_INTERRUPTS))
                return UNWIND_BAD_RULE;
        return enter_caller(walk, return_address);
}

static enum unwind_outcome step(struct walk *walk)
{
        walk->has_yielded |= walk->code.rule->flags & RULE_YIELDS;
        switch (walk->code.rule->kind) {
        case RULE_NONE:
                return step_by_frame_pointer(walk);
        case RULE_OUTERMOST:
                return UNWIND_COMPLETE;
        case RULE_SIGRETURN:
                return step_over_signal(walk);
        default:
                return step_by_rule(walk);
        }
}

/* No call returns to the start of a function from the padding before it. Such an address was put on the stack by
 * hand, as makecontext() does to end a fiber. It is moved on by a byte, since readers look at the byte before. */
static void recognize_planted_address(struct walk *walk)
{
        static const struct unwind_rule outermost = { .kind = RULE_OUTERMOST };
        struct code *code = &walk->code;

        if (!code->table || code->rule->kind != RULE_NONE || code->rule->flags & RULE_GO || walk->interrupted)
                return;

        const struct unwind_rule *next = unwind_table_find(code->table, code->file_offset + 1, &(uint32_t){ 0 });
        if (!next || next->kind == RULE_NONE)
                return;
        code->rule = next->flags & RULE_GO ? next : &outermost;
        walk->frame.registers[walk->names.pc]++;
}

static void enter_given_caller(struct walk *walk, const struct unwind_frame *from)
{
        walk->frame.known = 0;
        set_register(&walk->frame, walk->names.pc, without_signature(walk, from->pc), true);
        set_register(&walk->frame, walk->names.sp, from->sp, true);
        set_register(&walk->frame, walk->names.fp, from->fp, from->fp != 0);
        walk->interrupted = false;
        walk->chain_index = 0;
}

static void add_details(const struct walk *walk)
{
        struct unwind_details *details = walk->sample->details;
        const struct frame *frame = &walk->frame;

        if (details)
                details->frames[details->count++] = (struct unwind_frame){
                        .pc = frame->registers[walk->names.pc],
                        .sp = frame_knows(frame, walk->names.sp) ? frame->registers[walk->names.sp] : 0,
                        .fp = frame_knows(frame, walk->names.fp) ? frame->registers[walk->names.fp] : 0,
                        .is_interrupted = walk->interrupted,
                        .has_table = walk->code.table != NULL,
                };
}

enum unwind_outcome unwind(const struct unwind_sample *sample, unwind_locate_fn locate, void *userdata,
                           uint64_t *frames, size_t max_frames, size_t *ret_n_frames)
{
        struct walk walk = {
                .sample = sample,
                .locate = locate,
                .userdata = userdata,
                .names = register_names(sample->arch),
                .is_x86 = sample->arch == UNWIND_ARCH_X86_64,
                .frame = { .stack = sample->stack, .stack_bytes = sample->stack_bytes },
                .chain_index = sample->n_chain > 0,
        };
        const uint64_t *pc = &walk.frame.registers[walk.names.pc];
        size_t n_frames = 0;

        /* Each read decides where the next one is, so a cold stack would cost one cache miss after another. */
        for (size_t at = 0; at < MIN(sample->stack_bytes, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
                __builtin_prefetch((const uint8_t *)sample->stack + at);

        enter_interrupted(&walk, sample->registers, x86_64_sample_order);
        walk.frame.stack_start = walk.frame.registers[walk.names.sp];
        walk.sampled_fp = walk.frame.registers[walk.names.fp];
        if (sample->from)
                enter_given_caller(&walk, sample->from);
        frames[n_frames++] = *pc;
        walk.code = find_code(&walk, *pc - !walk.interrupted);
        add_details(&walk);

        enum unwind_outcome outcome = walk.code.rule ? step(&walk) : UNWIND_BAD_ADDRESS;
        while (outcome == STEPPED) {
                bool had_rule = walk.code.rule->kind != RULE_NONE;

                /* A call that never returns may be the last instruction of its function. */
                walk.code = find_code(&walk, *pc - !walk.interrupted);
                if (!walk.code.rule)
                        outcome = had_rule ? UNWIND_BAD_ADDRESS : UNWIND_NO_TABLE;
                else if (n_frames + walk.interrupted >= max_frames)
                        outcome = UNWIND_TOO_DEEP;
                else {
                        if (had_rule)
                                recognize_planted_address(&walk);
                        if (walk.interrupted)
                                frames[n_frames++] = PERF_CONTEXT_USER;
                        frames[n_frames++] = *pc;
                        add_details(&walk);
                        outcome = step(&walk);
                }
        }

        *ret_n_frames = n_frames;
        return outcome;
}

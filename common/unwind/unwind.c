#include "format.h"

#define WORD_BYTES 8U
#define CACHE_LINE_BYTES 64U
#define PREFETCH_BYTES 4096U
/* A frame pointer that is further off holds something else. */
#define FRAME_MAX_BYTES (UINT64_C(8) * 1024 * 1024)
#define BIT(n) (UINT64_C(1) << (n))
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

struct walk {
        const struct unwind_sample *sample;
        struct register_names names;
        bool is_x86;
        uint64_t stack_start, sampled_fp;

        /* The frame in hand. */
        uint64_t pc, registers[UNWIND_REGISTERS_MAX], known;
        bool interrupted;  /* it stands at any instruction, rather than after a call */
        size_t chain_next; /* not 0 once the kernel's chain has taken over from the copy */
};

static bool is_known(const struct walk *walk, unsigned reg)
{
        return walk->known & BIT(reg);
}

static void set_register(struct walk *walk, unsigned reg, uint64_t value)
{
        walk->registers[reg] = value;
        walk->known |= BIT(reg);
}

static const uint8_t *stack_at(const struct walk *walk, uint64_t address, size_t n_bytes)
{
        uint64_t offset = address - walk->stack_start;

        if (offset > walk->sample->stack_bytes || n_bytes > walk->sample->stack_bytes - offset)
                return NULL;
        return (const uint8_t *)walk->sample->stack + offset;
}

static bool read_word(const struct walk *walk, uint64_t address, uint64_t *ret)
{
        const uint8_t *bytes = stack_at(walk, address, WORD_BYTES);

        if (bytes)
                memcpy(ret, bytes, WORD_BYTES);
        return bytes;
}

static uint64_t displace(uint64_t address, int32_t offset)
{
        return address + (uint64_t)(int64_t)offset;
}

static size_t count_registers(const struct walk *walk)
{
        return walk->names.pc + 1U;
}

static void enter_interrupted(struct walk *walk, const void *words, const uint8_t *x86_64_order)
{
        for (size_t i = 0; i < count_registers(walk); i++)
                memcpy(&walk->registers[walk->is_x86 ? x86_64_order[i] : i],
                       (const uint8_t *)words + i * WORD_BYTES, WORD_BYTES);
        walk->known = BIT(count_registers(walk)) - 1;
        walk->pc = walk->registers[walk->names.pc];
        walk->interrupted = true;
}

static enum unwind_outcome enter_caller(struct walk *walk, uint64_t return_address)
{
        walk->pc = walk->is_x86 ? return_address : return_address & AARCH64_ADDRESS_MASK;
        walk->interrupted = false;
        return STEPPED;
}

static enum unwind_outcome step_over_signal(struct walk *walk)
{
        uint64_t offset = walk->is_x86 ? X86_64_SIGNAL_REGISTERS_OFFSET : AARCH64_SIGNAL_REGISTERS_OFFSET;

        if (!is_known(walk, walk->names.sp))
                return UNWIND_NO_TABLE;

        const uint8_t *words =
                stack_at(walk, walk->registers[walk->names.sp] + offset, count_registers(walk) * WORD_BYTES);
        if (!words)
                return UNWIND_TRUNCATED;
        enter_interrupted(walk, words, x86_64_signal_order);
        return STEPPED;
}

/* Whether the frame pointer points at this frame's record: the caller's frame pointer, then the return address.
 * Rules for aarch64 seldom say so, but code that saves the two side by side does it to make a record. */
static bool has_frame_record(const struct walk *walk, const struct unwind_rule *rule)
{
        const struct saved_register *frame = &rule->saved[SLOT_FRAME], *link = &rule->saved[SLOT_RETURN];

        if (rule->kind == RULE_NONE || (rule->is_go && !walk->interrupted))
                return true;
        if (rule->kind != RULE_OFFSET || frame->how != SAVED_AT_CFA || link->how != SAVED_AT_CFA ||
            (int64_t)link->offset - frame->offset != WORD_BYTES)
                return false;
        if (rule->reg == walk->names.slots[SLOT_FRAME])
                return (int64_t)rule->offset + frame->offset == 0;
        return !walk->is_x86 && !walk->interrupted;
}

static enum unwind_outcome step_by_chain(struct walk *walk, const struct unwind_rule *rule)
{
        if (walk->chain_next >= walk->sample->n_chain || !has_frame_record(walk, rule))
                return UNWIND_TRUNCATED;
        return enter_caller(walk, walk->sample->chain[walk->chain_next++]);
}

/* Repeats the kernel's walk within the copy. Its chain is of use only if that walk came by this frame's record. */
static enum unwind_outcome join_chain(struct walk *walk, const struct unwind_rule *rule)
{
        unsigned fp = walk->names.slots[SLOT_FRAME];
        uint64_t record = walk->sampled_fp;

        for (size_t i = 1; is_known(walk, fp) && i < walk->sample->n_chain; i++) {
                if (record == walk->registers[fp]) {
                        walk->chain_next = i;
                        return step_by_chain(walk, rule);
                }
                if (!read_word(walk, record, &record))
                        break;
        }
        return UNWIND_TRUNCATED;
}

static enum unwind_outcome step_by_frame_pointer(struct walk *walk, const struct unwind_rule *rule)
{
        unsigned fp = walk->names.slots[SLOT_FRAME], sp = walk->names.sp;
        uint64_t record = walk->registers[fp], caller_fp, return_address;

        if (!is_known(walk, fp) || record % WORD_BYTES != 0)
                return UNWIND_NO_TABLE;
        if (rule->is_go && record == 0)
                return UNWIND_COMPLETE;
        /* Where the stack pointer is not known, it is still a lower bound. Only Go moves between stacks. */
        if (!rule->is_go && record - walk->registers[sp] > FRAME_MAX_BYTES)
                return UNWIND_NO_TABLE;
        if (!read_word(walk, record, &caller_fp) || !read_word(walk, record + WORD_BYTES, &return_address))
                return join_chain(walk, rule);

        /* On aarch64 a record may lie anywhere in its frame. */
        walk->known = walk->is_x86 ? BIT(sp) : 0;
        walk->registers[sp] = record + WORD_BYTES + WORD_BYTES;
        set_register(walk, fp, caller_fp);
        return enter_caller(walk, return_address);
}

static enum unwind_outcome find_cfa(const struct walk *walk, const struct unwind_rule *rule, uint64_t *ret)
{
        unsigned fp = walk->names.slots[SLOT_FRAME];

        if (!is_known(walk, rule->reg)) {
                if (!is_known(walk, fp) || !has_frame_record(walk, rule))
                        return rule->reg == walk->names.sp ? UNWIND_NO_TABLE : UNWIND_BAD_RULE;
                *ret = walk->registers[fp] - displace(0, rule->saved[SLOT_FRAME].offset);
                return STEPPED;
        }

        uint64_t cfa = displace(walk->registers[rule->reg], rule->offset);
        if (rule->kind == RULE_INDIRECT) {
                if (!read_word(walk, cfa, &cfa))
                        return UNWIND_TRUNCATED;
                cfa = displace(cfa, rule->operand);
        } else if (rule->kind == RULE_PLT && (int32_t)(walk->pc % 16) >= rule->operand)
                cfa += WORD_BYTES;
        *ret = cfa;
        return STEPPED;
}

static enum unwind_outcome restore(const struct walk *walk, const struct unwind_rule *rule, size_t slot,
                                   uint64_t cfa, uint64_t *ret)
{
        const struct saved_register *saved = &rule->saved[slot];
        unsigned source = walk->names.slots[slot];

        switch (saved->how) {
        case SAVED_LOST:
                return UNWIND_BAD_RULE;
        case SAVED_AT_CFA:
                if (read_word(walk, displace(cfa, saved->offset), ret))
                        return STEPPED;
                /* In an epilogue the rules still name the places of registers that have been popped. */
                if (slot == SLOT_RETURN || !walk->interrupted ||
                    displace(cfa, saved->offset) >= walk->registers[walk->names.sp])
                        return UNWIND_TRUNCATED;
                break;
        case SAVED_AT_REGISTER:
                if (!is_known(walk, saved->reg))
                        return UNWIND_BAD_RULE;
                return read_word(walk, displace(walk->registers[saved->reg], saved->offset), ret)
                               ? STEPPED
                               : UNWIND_TRUNCATED;
        case SAVED_IN_REGISTER:
                source = saved->reg;
                break;
        default:
                if (slot == SLOT_RETURN && walk->is_x86)
                        return UNWIND_BAD_RULE;
        }

        *ret = walk->registers[source];
        return is_known(walk, source) ? STEPPED : UNWIND_BAD_RULE;
}

static enum unwind_outcome step_by_rule(struct walk *walk, const struct unwind_rule *rule)
{
        uint64_t cfa = 0, values[SLOT_COUNT] = { 0 }, known = 0;

        enum unwind_outcome outcome = find_cfa(walk, rule, &cfa);
        if (outcome != STEPPED)
                return outcome;
        /* Only a function that has called nothing can do without stack. */
        if (cfa < walk->registers[walk->names.sp] + !walk->interrupted)
                return UNWIND_BAD_RULE;

        outcome = restore(walk, rule, SLOT_RETURN, cfa, &values[SLOT_RETURN]);
        if (outcome != STEPPED)
                return outcome == UNWIND_TRUNCATED ? join_chain(walk, rule) : outcome;
        if (values[SLOT_RETURN] == 0)
                return UNWIND_COMPLETE;

        for (size_t slot = SLOT_FRAME; slot < SLOT_COUNT; slot++)
                if (restore(walk, rule, slot, cfa, &values[slot]) == STEPPED)
                        known |= BIT(walk->names.slots[slot]);

        /* A Go function has made its record if the frame pointer points just below its return address. */
        if (rule->is_go && rule->saved[SLOT_RETURN].how == SAVED_AT_CFA &&
            values[SLOT_FRAME] + WORD_BYTES == displace(cfa, rule->saved[SLOT_RETURN].offset) &&
            !read_word(walk, values[SLOT_FRAME], &values[SLOT_FRAME]))
                return step_by_frame_pointer(walk, rule);

        walk->known = known;
        for (size_t slot = SLOT_FRAME; slot < SLOT_COUNT; slot++)
                walk->registers[walk->names.slots[slot]] = values[slot];
        set_register(walk, walk->names.sp, cfa);
        return enter_caller(walk, values[SLOT_RETURN]);
}

static enum unwind_outcome step(struct walk *walk, const struct unwind_rule *rule)
{
        if (rule->kind == RULE_OUTERMOST)
                return UNWIND_COMPLETE;
        if (walk->chain_next > 0)
                return step_by_chain(walk, rule);
        if (rule->kind == RULE_SIGNAL)
                return step_over_signal(walk);
        if (rule->kind == RULE_NONE || (rule->is_go && !walk->interrupted))
                return step_by_frame_pointer(walk, rule);
        return rule->kind == RULE_UNSUPPORTED ? UNWIND_BAD_RULE : step_by_rule(walk, rule);
}

/* NULL if the frame in hand is not in code. */
static const struct unwind_rule *find_rule(const struct walk *walk, unwind_locate_fn locate, void *userdata)
{
        static const struct unwind_rule none = { .kind = RULE_NONE };
        const struct unwind_table *table = NULL;
        uint64_t file_offset = 0;

        /* A call that never returns may be the last instruction of its function. */
        enum unwind_place place = locate(userdata, walk->pc - !walk->interrupted, &table, &file_offset);
        if (place == UNWIND_PLACE_NO_CODE)
                return NULL;
        if (place != UNWIND_PLACE_TABLE || table->arch != walk->sample->arch)
                return &none;
        return unwind_table_find(table, file_offset) ?: &none;
}

enum unwind_outcome unwind(const struct unwind_sample *sample, unwind_locate_fn locate, void *userdata,
                           uint64_t *frames, size_t max_frames, size_t *ret_n_frames)
{
        struct walk walk = {
                .sample = sample,
                .names = register_names(sample->arch),
                .is_x86 = sample->arch == UNWIND_ARCH_X86_64,
        };
        size_t n_frames = 0;

        /* Each read decides where the next one is, so a cold stack would cost one cache miss after another. */
        for (size_t at = 0; at < MIN(sample->stack_bytes, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
                __builtin_prefetch((const uint8_t *)sample->stack + at);

        enter_interrupted(&walk, sample->registers, x86_64_sample_order);
        walk.stack_start = walk.registers[walk.names.sp];
        walk.sampled_fp = walk.registers[walk.names.slots[SLOT_FRAME]];
        frames[n_frames++] = walk.pc;

        const struct unwind_rule *rule = find_rule(&walk, locate, userdata);
        enum unwind_outcome outcome = rule ? step(&walk, rule) : UNWIND_BAD_ADDRESS;
        while (outcome == STEPPED) {
                bool had_rule = rule->kind != RULE_NONE;

                rule = find_rule(&walk, locate, userdata);
                if (!rule)
                        outcome = had_rule ? UNWIND_BAD_ADDRESS : UNWIND_NO_TABLE;
                else if (n_frames == max_frames)
                        outcome = UNWIND_TOO_DEEP;
                else {
                        frames[n_frames++] = walk.pc;
                        outcome = step(&walk, rule);
                }
        }

        *ret_n_frames = n_frames;
        return outcome;
}

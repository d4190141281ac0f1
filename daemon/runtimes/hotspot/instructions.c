/* HotSpot keeps no table of where a frame is being made or taken down. But it does so with a few fixed sequences of
 * instructions, which are recognized here. */
#include "hotspot.h"

/* How much is read on each side of an address. */
#define BEFORE_BYTES 64U
#define AFTER_BYTES 32U
#define RESTORING_BYTES 256U

#define X86_PUSH_RBP 0x55
#define X86_POP_RBP 0x5d
#define X86_RET 0xc3
#define X86_CALL 0xe8
#define X86_INSTRUCTION_MAX_BYTES 15U
#define STARTS_WITH(code, bytes) (memcmp(code, bytes, sizeof(bytes) - 1) == 0)

#define A64_RET 0xd65f03c0U
#define A64_PUSH_RECORD 0xa9bf7bfdU /* stp x29, x30, [sp, #-16]! */
#define A64_POP_RECORD 0xa8c17bfdU  /* ldp x29, x30, [sp], #16 */
#define A64_SET_FP 0x910003fdU      /* mov x29, sp */

static const struct partial_frame x86_no_frame = { 8, 0, IN_REGISTER }, x86_record = { 16, 8, 0 };

/* What comes between "pop rbp" and "ret": the poll for a safepoint, as each release does it. */
static const struct {
        const char *start;
        size_t n_bytes;
} x86_polls[] = {
        { "\x49\x3b\x67", 4 },                     /* cmp rsp, [r15 + offset] */
        { "\x49\x3b\xa7", 7 }, { "\x0f\x87", 6 },  /* ja */
        { "\x4d\x8b\x57", 4 },                     /* mov r10, [r15 + offset] */
        { "\x4d\x8b\x97", 7 }, { "\x49\xba", 10 }, /* mov r10, address */
        { "\x41\x85\x02", 3 },                     /* test [r10], eax */
        { "\x85\x05", 6 },                         /* test [rip + offset], eax */
        { "\xc5\xf8\x77", 3 },                     /* vzeroupper */
};

static bool x86_is_returning(const uint8_t *code)
{
        for (size_t at = 0, n_bytes = 1; n_bytes > 0 && at + 3 <= AFTER_BYTES; at += n_bytes) {
                if (code[at] == X86_RET)
                        return true;
                n_bytes = 0;
                for (size_t i = 0; i < ELEMENTSOF(x86_polls); i++)
                        if (memcmp(code + at, x86_polls[i].start, strlen(x86_polls[i].start)) == 0)
                                n_bytes = x86_polls[i].n_bytes;
        }
        return false;
}

static bool x86_lowers_sp(const uint8_t *code)
{
        return STARTS_WITH(code, "\x48\x83\xec") || STARTS_WITH(code, "\x48\x81\xec");
}

static bool x86_raises_sp(const uint8_t *code)
{
        return STARTS_WITH(code, "\x48\x83\xc4") || STARTS_WITH(code, "\x48\x81\xc4");
}

static bool x86_sets_fp(const uint8_t *code)
{
        return STARTS_WITH(code, "\x48\x8b\xec") || STARTS_WITH(code, "\x48\x89\xe5");
}

/* To pass an exception on, compiled code takes its frame down and jumps. */
static bool x86_follows_epilogue(const uint8_t *code)
{
        return code[-1] == X86_POP_RBP &&
               (STARTS_WITH(code - 5, "\x48\x83\xc4") || STARTS_WITH(code - 8, "\x48\x81\xc4"));
}

/* A prologue touches the stack further down, pushes rbp and lowers rsp. Or it lowers rsp, and then stores rbp. */
static bool x86_partial_frame(const struct blob *blob, uint64_t pc, const uint8_t *code, struct partial_frame *ret)
{
        *ret = x86_record;
        if ((code[-1] == X86_PUSH_RBP && (x86_lowers_sp(code) || x86_sets_fp(code))) ||
            (code[-4] == X86_PUSH_RBP && x86_sets_fp(code - 3)) ||
            (code[0] == X86_POP_RBP && (x86_is_returning(code + 1) || x86_follows_epilogue(code + 1))))
                return true;

        *ret = x86_no_frame;
        if ((code[0] == X86_PUSH_RBP && (x86_lowers_sp(code + 1) || x86_sets_fp(code + 1))) ||
            x86_is_returning(code) || x86_follows_epilogue(code))
                return true;
        if (pc >= blob->frame_complete || blob->entry == 0)
                return false;

        uint64_t n_run = saturating_sub(pc, blob->entry);
        for (size_t back = 4; back <= MIN(n_run, BEFORE_BYTES); back++)
                if (x86_lowers_sp(code - back)) {
                        *ret = (struct partial_frame){ blob->frame_bytes, blob->frame_bytes - 8, IN_REGISTER };
                        return STARTS_WITH(code, "\x48\x89\x6c\x24") || STARTS_WITH(code, "\x48\x89\xac\x24");
                }
        return n_run <= BEFORE_BYTES || blob->kind == BLOB_NATIVE_WRAPPER;
}

static uint64_t x86_callee(const uint8_t *code, uint64_t return_address)
{
        uint64_t address;
        int32_t distance;

        if (STARTS_WITH(code - 13, "\x49\xba") && STARTS_WITH(code - 3, "\x41\xff\xd2")) {
                memcpy(&address, code - 11, sizeof(address));
                return address;
        }
        if (code[-5] == X86_CALL) {
                memcpy(&distance, code - 4, sizeof(distance));
                return return_address + (uint64_t)(int64_t)distance;
        }
        return code[-2] == 0xff && (code[-1] & 0xf8) == 0xd0 ? CALLEE_UNKNOWN : 0;
}

/* Of a move from a register or from the stack, or of vzeroupper. 0 for any other instruction. */
static size_t x86_move_bytes(const uint8_t *code)
{
        static const uint8_t displacement_bytes[] = { 0, 1, 4 };
        bool is_integer = (code[0] & 0xf8) == 0x48 && code[1] == 0x8b;
        size_t opcode_bytes = is_integer ? 2 : code[0] == 0xc5 ? 3 : code[0] == 0xc4 ? 4 : code[0] == 0x62 ? 5 : 0;
        uint8_t operands = code[opcode_bytes];

        if (opcode_bytes == 0 || STARTS_WITH(code, "\xc5\xf8\x77"))
                return opcode_bytes;
        if (operands >= 0xc0)
                return opcode_bytes + 1;
        return (operands & 7) == 4 && code[opcode_bytes + 1] == 0x24
                       ? opcode_bytes + 2 + displacement_bytes[operands >> 6]
                       : 0;
}

/* What is taken off the stack after a call, with nothing but moves before. An epilogue does not count. */
static uint32_t x86_pushed_bytes(const uint8_t *code)
{
        uint32_t n_pushed = 0;

        for (size_t at = 0, n_bytes = 1; n_bytes > 0 && at + X86_INSTRUCTION_MAX_BYTES <= RESTORING_BYTES;
             at += n_bytes) {
                const uint8_t *next = code + at;
                uint32_t n_added = 0;

                if (x86_raises_sp(next)) {
                        n_bytes = next[1] == 0x83 ? 4 : 7;
                        if (next[n_bytes] == X86_POP_RBP)
                                break;
                        memcpy(&n_added, next + 3, n_bytes - 3);
                } else if ((next[next[0] == 0x41] & 0xf8) == 0x58) { /* pop */
                        n_bytes = next[0] == 0x41 ? 2 : 1;
                        n_added = 8;
                } else
                        n_bytes = x86_move_bytes(next);
                n_pushed += n_added;
        }
        return n_pushed;
}

static uint32_t a64_instruction(const uint8_t *code)
{
        uint32_t instruction;

        memcpy(&instruction, code, sizeof(instruction));
        return instruction;
}

/* The n of "add sp, sp, #n" or "sub sp, sp, #n", or else 0. */
static uint32_t a64_sp_change(uint32_t instruction, bool is_subtraction)
{
        if ((instruction & 0xff8003ff) != (is_subtraction ? 0xd10003ff : 0x910003ff))
                return 0;
        return (instruction >> 10 & 0xfff) << (instruction & 1U << 22 ? 12 : 0);
}

static bool a64_is_poll(uint32_t instruction)
{
        return (instruction & 0xffc003ff) == 0xf9400388 || /* ldr x8, [x28, #n] */
               instruction == 0xeb2863ff ||                /* cmp sp, x8 */
               (instruction & 0xff00001f) == 0x54000008 || /* b.hi */
               (instruction & 0x9f00001f) == 0x90000008 || /* adrp x8 */
               instruction == 0xb940011f ||                /* ldr wzr, [x8] */
               (instruction & 0xfffff01f) == 0xd503201f;   /* hints, such as those that check a signature */
}

/* Runs the rest of an epilogue. */
static bool a64_is_returning(const uint8_t *code, struct partial_frame *ret)
{
        *ret = (struct partial_frame){ 0, IN_REGISTER, IN_REGISTER };
        for (size_t at = 0; at < AFTER_BYTES; at += 4) {
                uint32_t instruction = a64_instruction(code + at);

                if (instruction == A64_RET)
                        return true;
                if (instruction == A64_POP_RECORD || (instruction & 0xffe07fff) == 0xa9407bfd) {
                        ret->fp_offset =
                                ret->n_bytes + (instruction == A64_POP_RECORD ? 0 : (instruction >> 15 & 0x3f) * 8);
                        ret->pc_offset = ret->fp_offset + 8;
                        ret->n_bytes += instruction == A64_POP_RECORD ? 16 : 0;
                } else if (a64_sp_change(instruction, false) > 0)
                        ret->n_bytes += a64_sp_change(instruction, false);
                else if (!a64_is_poll(instruction))
                        break;
        }
        return false;
}

/* Adds up what the prologue has done. */
static bool a64_partial_frame(const struct blob *blob, uint64_t pc, const uint8_t *code, struct partial_frame *ret)
{
        if (a64_is_returning(code, ret))
                return true;
        *ret = (struct partial_frame){ 16, 8, 0 };
        if (a64_instruction(code) == A64_SET_FP && a64_instruction(code - 4) == A64_PUSH_RECORD)
                return true;
        *ret = (struct partial_frame){ 0, IN_REGISTER, IN_REGISTER };
        if (a64_instruction(code) == A64_PUSH_RECORD)
                return true;

        uint64_t n_run = saturating_sub(pc, blob->entry) / 4 * 4;
        if (pc >= blob->frame_complete || blob->entry == 0 || n_run > BEFORE_BYTES)
                return false;

        bool has_record = false;
        for (const uint8_t *at = code - n_run; at < code; at += 4) {
                uint32_t instruction = a64_instruction(at);

                ret->n_bytes += instruction == A64_PUSH_RECORD ? 16 : a64_sp_change(instruction, true);
                has_record =
                        has_record || instruction == A64_PUSH_RECORD || (instruction & 0xffc07fff) == 0xa9007bfd;
        }
        if (has_record)
                *ret = (struct partial_frame){ ret->n_bytes, ret->n_bytes - 8, ret->n_bytes - 16 };
        return true;
}

static uint64_t a64_callee(const uint8_t *code, uint64_t return_address)
{
        uint32_t instruction = a64_instruction(code - 4);
        uint64_t sign = UINT64_C(1) << 25;

        if ((instruction & 0xfc000000) == 0x94000000) /* bl */
                return return_address - 4 + 4 * (((instruction & 0x3ffffff) ^ sign) - sign);
        return (instruction & 0xfffffc1f) == 0xd63f0000 ? CALLEE_UNKNOWN : 0; /* blr */
}

int call_before(struct target *target, uint64_t return_address, struct call *ret)
{
        uint8_t code[BEFORE_BYTES + RESTORING_BYTES];

        int r = target_read(target, return_address - BEFORE_BYTES, code, sizeof(code));
        if (r == 0)
                *ret = (struct call){ (IS_X86 ? x86_callee : a64_callee)(code + BEFORE_BYTES, return_address),
                                      IS_X86 ? x86_pushed_bytes(code + BEFORE_BYTES) : 0 };
        return r;
}

/* It loads the slot at [rbp - 16]. On aarch64 the link register tells. */
bool is_return_entry(struct target *target, uint64_t pc)
{
        uint8_t code[5];

        return IS_X86 && target_read(target, pc, code, sizeof(code)) == 0 &&
               (STARTS_WITH(code, "\x48\x8b\x65\xf0") || STARTS_WITH(code, "\x48\x8b\x4d\xf0") ||
                STARTS_WITH(code, "\x48\x8d\x64\xcd\x00"));
}

int partial_frame_at(struct target *target, const struct blob *blob, uint64_t pc, struct partial_frame *ret)
{
        /* A sequence may be looked for from the next byte on. */
        uint8_t code[BEFORE_BYTES + 1 + AFTER_BYTES];

        int r = target_read(target, pc - BEFORE_BYTES, code, sizeof(code));
        return r < 0 ? r : (IS_X86 ? x86_partial_frame : a64_partial_frame)(blob, pc, code + BEFORE_BYTES, ret);
}

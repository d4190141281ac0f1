/* Translates a DWARF expression into operations of one size, so that the daemon has nothing to parse. */
#include "rows.h"

#include <dwarf.h>

#define CODE_MAX_BYTES 255U
/* No byte makes more than two. */
#define OPERATIONS_MAX (2 * CODE_MAX_BYTES + 2)

struct translation {
        struct unwind_operation operations[OPERATIONS_MAX];
        size_t count;
        const uint8_t *start;
        struct dwarf_cursor code;
};

static void add(struct translation *translation, unsigned code, uint64_t operand)
{
        translation->operations[translation->count++] =
                (struct unwind_operation){ .code = (uint16_t)code, .operand = (int32_t)operand };
}

static void add_constant(struct translation *translation, uint64_t value)
{
        bool fits = (int32_t)value == (int64_t)value;

        add(translation, OPERATION_CONSTANT, fits ? value : value >> 32);
        if (!fits)
                add(translation, OPERATION_LOW_HALF, value);
}

static void add_register(struct translation *translation, uint64_t reg, uint64_t offset)
{
        translation->code.failed |= reg >= UNWIND_REGISTERS_MAX || (int32_t)offset != (int64_t)offset;
        add(translation, OPERATION_REGISTER, offset);
        translation->operations[translation->count - 1].reg = (uint16_t)reg;
}

/* Its operand is a place in the code until all is translated. */
static void add_branch(struct translation *translation)
{
        uint64_t distance = dwarf_take_signed(&translation->code, 2);

        add(translation, OPERATION_BRANCH, (uint64_t)(translation->code.at - translation->start) + distance);
}

static void translate_one(struct translation *translation)
{
        struct dwarf_cursor *code = &translation->code;
        unsigned atom = (unsigned)dwarf_take_unsigned(code, 1);

        switch (atom) {
        case DW_OP_lit0 ... DW_OP_lit31:
                add_constant(translation, atom - DW_OP_lit0);
                break;
        case DW_OP_const1u ... DW_OP_const8s: {
                unsigned n_bytes = 1U << (atom - DW_OP_const1u) / 2;
                add_constant(translation, (atom - DW_OP_const1u) % 2 ? dwarf_take_signed(code, n_bytes)
                                                                     : dwarf_take_unsigned(code, n_bytes));
                break;
        }
        case DW_OP_constu:
        case DW_OP_consts:
                add_constant(translation, dwarf_take_leb128(code, atom == DW_OP_consts));
                break;
        case DW_OP_plus_uconst:
                add_constant(translation, dwarf_take_uleb128(code));
                add(translation, DW_OP_plus, 0);
                break;
        case DW_OP_reg0 ... DW_OP_reg31:
        case DW_OP_regx:
                add_register(translation, atom == DW_OP_regx ? dwarf_take_uleb128(code) : atom - DW_OP_reg0, 0);
                break;
        case DW_OP_breg0 ... DW_OP_breg31:
        case DW_OP_bregx: {
                uint64_t reg = atom == DW_OP_bregx ? dwarf_take_uleb128(code) : atom - DW_OP_breg0;
                add_register(translation, reg, dwarf_take_sleb128(code));
                break;
        }
        case DW_OP_call_frame_cfa:
                add(translation, OPERATION_CFA, 0);
                break;
        case DW_OP_dup:
        case DW_OP_over:
        case DW_OP_pick:
                add(translation, OPERATION_PICK,
                    atom == DW_OP_pick ? dwarf_take_unsigned(code, 1) : atom == DW_OP_over);
                break;
        case DW_OP_deref:
        case DW_OP_deref_size:
                add(translation, OPERATION_READ, atom == DW_OP_deref ? 8 : dwarf_take_unsigned(code, 1));
                break;
        case DW_OP_skip:
                add_constant(translation, 1);
                add_branch(translation);
                break;
        case DW_OP_bra:
                add_branch(translation);
                break;
        case DW_OP_nop:
        case DW_OP_stack_value:
                break;
        default:
                /* One that the unwinder does not know fails when it is reached. */
                add(translation, atom, 0);
        }
}

struct location cfi_translate_expression(struct table_writer *writer, struct dwarf_cursor code, bool is_address,
                                         bool starts_with_cfa)
{
        const struct location lost = { .kind = LOCATION_LOST };
        struct translation translation = { .start = code.at, .code = code };
        size_t n_bytes = dwarf_bytes_left(&code);
        uint16_t numbers[CODE_MAX_BYTES + 1] = { 0 }; /* of the operation at each byte, plus one */

        if (n_bytes > CODE_MAX_BYTES)
                return lost;
        if (starts_with_cfa)
                add(&translation, OPERATION_CFA, 0);
        for (;; translate_one(&translation)) {
                numbers[translation.code.at - code.at] = (uint16_t)(translation.count + 1);
                if (translation.code.failed)
                        return lost;
                if (dwarf_bytes_left(&translation.code) == 0)
                        break;
        }
        add(&translation, OPERATION_END, 0);

        for (size_t i = 0; i < translation.count; i++) {
                struct unwind_operation *branch = &translation.operations[i];
                if (branch->code != OPERATION_BRANCH)
                        continue;
                if ((uint32_t)branch->operand > n_bytes || numbers[branch->operand] == 0)
                        return lost;
                branch->operand = numbers[branch->operand] - 1 - (int32_t)(i + 1);
        }
        return (struct location){ .kind = is_address ? LOCATION_AT_EXPRESSION : LOCATION_EXPRESSION,
                                  .offset = table_writer_add_expression(writer, translation.operations,
                                                                        translation.count) };
}

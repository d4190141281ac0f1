#include "frame.h"

#include <dwarf.h>

#define DEPTH_MAX 32U
/* For one walk, since an expression may loop, and any user can write one. A real one has about ten operations. */
#define OPERATIONS_MAX 2048U

struct machine {
        uint64_t values[DEPTH_MAX];
        size_t depth;
        bool failed;
};

static void push(struct machine *machine, uint64_t value)
{
        machine->failed |= machine->depth == DEPTH_MAX;
        if (!machine->failed)
                machine->values[machine->depth++] = value;
}

static uint64_t pop(struct machine *machine)
{
        machine->failed |= machine->depth == 0;
        return machine->failed ? 0 : machine->values[--machine->depth];
}

static bool calculate(unsigned code, uint64_t a, uint64_t b, uint64_t *ret)
{
        int64_t x = (int64_t)a, y = (int64_t)b;

        switch (code) {
        case DW_OP_and:
                return *ret = a & b, true;
        case DW_OP_or:
                return *ret = a | b, true;
        case DW_OP_xor:
                return *ret = a ^ b, true;
        case DW_OP_plus:
                return *ret = a + b, true;
        case DW_OP_minus:
                return *ret = a - b, true;
        case DW_OP_mul:
                return *ret = a * b, true;
        case DW_OP_div:
                return y != 0 && (*ret = y == -1 ? -a : (uint64_t)(x / y), true);
        case DW_OP_mod:
                return b != 0 && (*ret = a % b, true);
        case DW_OP_shl:
                return *ret = b < 64 ? a << b : 0, true;
        case DW_OP_shr:
                return *ret = b < 64 ? a >> b : 0, true;
        case DW_OP_shra:
                return *ret = (uint64_t)(x >> MIN(b, 63U)), true;
        case DW_OP_eq:
                return *ret = x == y, true;
        case DW_OP_ne:
                return *ret = x != y, true;
        case DW_OP_lt:
                return *ret = x < y, true;
        case DW_OP_le:
                return *ret = x <= y, true;
        case DW_OP_gt:
                return *ret = x > y, true;
        case DW_OP_ge:
                return *ret = x >= y, true;
        default:
                return false;
        }
}

/* The operations that take the top value. */
static void apply(struct machine *machine, const struct unwind_operation *operation, struct frame *frame)
{
        uint64_t top = pop(machine), value = 0;

        switch (operation->code) {
        case DW_OP_drop:
                return;
        case DW_OP_abs:
                value = (int64_t)top < 0 ? -top : top;
                break;
        case DW_OP_neg:
                value = -top;
                break;
        case DW_OP_not:
                value = ~top;
                break;
        case DW_OP_swap:
                value = pop(machine);
                push(machine, top);
                break;
        case DW_OP_rot: {
                value = pop(machine);
                uint64_t third = pop(machine);
                push(machine, top);
                push(machine, third);
                break;
        }
        case OPERATION_LOW_HALF:
                value = top << 32 | (uint32_t)operation->operand;
                break;
        case OPERATION_READ:
                machine->failed |= !frame_read(frame, top, &value);
                if ((uint32_t)operation->operand < WORD_BYTES)
                        value &= BIT(8 * operation->operand) - 1;
                break;
        default:
                value = pop(machine);
                machine->failed |= !calculate(operation->code, value, top, &value);
        }
        push(machine, value);
}

bool expression_evaluate(const struct unwind_table *table, uint32_t first, struct frame *frame, uint64_t *ret)
{
        struct machine machine = { 0 };

        for (uint32_t at = first;
             at < table->header->n_operations && !machine.failed && frame->n_operations < OPERATIONS_MAX;
             at++, frame->n_operations++) {
                const struct unwind_operation *operation = &table->operations[at];
                uint32_t operand = (uint32_t)operation->operand;

                switch (operation->code) {
                case OPERATION_END:
                        *ret = pop(&machine);
                        return !machine.failed;
                case OPERATION_CONSTANT:
                        push(&machine, displace(0, operation->operand));
                        break;
                case OPERATION_REGISTER:
                        if (operation->reg >= UNWIND_REGISTERS_MAX || !frame_knows(frame, operation->reg))
                                return false;
                        push(&machine, displace(frame->registers[operation->reg], operation->operand));
                        break;
                case OPERATION_CFA:
                        machine.failed |= !frame->has_cfa;
                        push(&machine, frame->cfa);
                        break;
                case OPERATION_PICK:
                        if (operand >= machine.depth)
                                return false;
                        push(&machine, machine.values[machine.depth - 1 - operand]);
                        break;
                case OPERATION_BRANCH:
                        at += pop(&machine) != 0 ? operand : 0;
                        break;
                default:
                        apply(&machine, operation, frame);
                }
        }
        return false;
}

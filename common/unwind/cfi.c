/* Runs a function's call frame instructions once, from start to end. libdw runs them anew for each address, and
 * keeps all that it has seen, which for a compiler takes seconds and more memory than the daemon has. */
#include "rows.h"

#include <dwarf.h>

#define REMEMBERED_MAX 16U
/* They are run for each function. Real ones have under ten bytes. */
#define INITIAL_MAX_BYTES 256U
#define OPERAND_MASK 0x3fU

struct state {
        /* They outlast an expression, since assembly comes back from one by naming only the register. */
        uint64_t cfa_register, cfa_offset;
        struct location cfa_expression, registers[UNWIND_REGISTERS_MAX];
};

struct interpreter {
        const struct row_context *context;
        const struct frame_entries *entries;
        struct frame_program program;
        uint64_t address, end;

        struct state state, initial, *remembered;
        size_t n_remembered;
        int status;
};

static struct location locate(enum location_kind kind, uint64_t source, uint64_t offset)
{
        if (source >= UNWIND_REGISTERS_MAX || (int32_t)offset != (int64_t)offset)
                return (struct location){ .kind = LOCATION_LOST, .offset = 1 };
        return (struct location){ .kind = (uint16_t)kind, .source = (uint8_t)source, .offset = (int32_t)offset };
}

/* DWARF's "undefined", unlike a rule that we cannot follow. */
static const struct location undefined = { .kind = LOCATION_LOST };

static void make_rule(const struct interpreter *interpreter, struct whole_rule *ret)
{
        struct register_names names = register_names(interpreter->context->arch);
        const struct state *state = &interpreter->state;
        uint64_t link = interpreter->program.return_register;
        struct location pc = link < UNWIND_REGISTERS_MAX ? state->registers[link] : locate(LOCATION_LOST, link, 0);

        if (memcmp(&pc, &undefined, sizeof(pc)) == 0) {
                ret->rule = (struct unwind_rule){ .kind = RULE_OUTERMOST };
                return;
        }

        ret->rule = (struct unwind_rule){
                .kind = RULE_DESCRIBED,
                .flags = interpreter->program.is_signal ? RULE_INTERRUPTS : 0,
                .cfa = state->cfa_expression.kind != LOCATION_UNCHANGED
                               ? state->cfa_expression
                               : locate(LOCATION_REGISTER, state->cfa_register, state->cfa_offset),
                .pc = pc.kind == LOCATION_UNCHANGED && link != names.pc ? locate(LOCATION_REGISTER, link, 0) : pc,
                .fp = state->registers[names.fp],
        };
        for (uint8_t reg = 0; reg < names.pc; reg++)
                if (state->registers[reg].kind != LOCATION_UNCHANGED && reg != names.fp && reg != link) {
                        ret->others[ret->rule.n_others] = state->registers[reg];
                        ret->others[ret->rule.n_others++].target = reg;
                }
}

/* Ends the row in hand. */
static void advance_to(struct interpreter *interpreter, uint64_t address)
{
        uint64_t start = interpreter->address;
        struct whole_rule whole;

        interpreter->address = MIN(MAX(address, start), interpreter->end);
        make_rule(interpreter, &whole);
        if (rows_add(interpreter->context, start, interpreter->address, &whole.rule) < 0)
                interpreter->status = -ENOMEM;
}

static void advance(struct interpreter *interpreter, uint64_t n_units)
{
        advance_to(interpreter, saturating_add(interpreter->address, n_units * interpreter->program.code_factor));
}

/* Vector registers and the like hold nothing that unwinding needs. */
static void set(struct interpreter *interpreter, uint64_t reg, struct location location)
{
        if (reg < UNWIND_REGISTERS_MAX)
                interpreter->state.registers[reg] = location;
}

static void restore(struct interpreter *interpreter, uint64_t reg)
{
        if (reg < UNWIND_REGISTERS_MAX)
                interpreter->state.registers[reg] = interpreter->initial.registers[reg];
}

static uint64_t take_factored(const struct interpreter *interpreter, struct dwarf_cursor *code, bool is_signed)
{
        return dwarf_take_leb128(code, is_signed) * interpreter->program.data_factor;
}

static struct location take_expression(const struct interpreter *interpreter, struct dwarf_cursor *code,
                                       unsigned instruction)
{
        struct location location = cfi_translate_expression(
                interpreter->context->writer, dwarf_take_block(code, dwarf_take_uleb128(code)),
                instruction == DW_CFA_expression, instruction != DW_CFA_def_cfa_expression);

        return location.kind == LOCATION_LOST ? locate(LOCATION_LOST, 0, 1) : location;
}

/* Those that begin with a register's number. */
static void run_on_register(struct interpreter *interpreter, unsigned instruction, struct dwarf_cursor *code)
{
        uint64_t reg = dwarf_take_uleb128(code);

        switch (instruction) {
        case DW_CFA_offset_extended:
        case DW_CFA_offset_extended_sf:
                set(interpreter, reg,
                    locate(LOCATION_AT_CFA, 0,
                           take_factored(interpreter, code, instruction == DW_CFA_offset_extended_sf)));
                break;
        case DW_CFA_GNU_negative_offset_extended:
                set(interpreter, reg, locate(LOCATION_AT_CFA, 0, -take_factored(interpreter, code, false)));
                break;
        case DW_CFA_val_offset:
        case DW_CFA_val_offset_sf:
                set(interpreter, reg,
                    locate(LOCATION_CFA, 0, take_factored(interpreter, code, instruction == DW_CFA_val_offset_sf)));
                break;
        case DW_CFA_restore_extended:
                restore(interpreter, reg);
                break;
        case DW_CFA_undefined:
                set(interpreter, reg, undefined);
                break;
        case DW_CFA_same_value:
                set(interpreter, reg, (struct location){ .kind = LOCATION_UNCHANGED });
                break;
        case DW_CFA_register:
                set(interpreter, reg, locate(LOCATION_REGISTER, dwarf_take_uleb128(code), 0));
                break;
        case DW_CFA_expression:
        case DW_CFA_val_expression:
                set(interpreter, reg, take_expression(interpreter, code, instruction));
                break;
        default:
                code->failed = true;
        }
}

static void run_one(struct interpreter *interpreter, struct dwarf_cursor *code)
{
        unsigned instruction = (unsigned)dwarf_take_unsigned(code, 1), operand = instruction & OPERAND_MASK;
        struct state *state = &interpreter->state;

        switch (instruction > OPERAND_MASK ? instruction - operand : instruction) {
        case DW_CFA_advance_loc:
                advance(interpreter, operand);
                break;
        case DW_CFA_advance_loc1 ... DW_CFA_advance_loc4:
                advance(interpreter, dwarf_take_unsigned(code, 1U << (instruction - DW_CFA_advance_loc1)));
                break;
        case DW_CFA_set_loc:
                advance_to(interpreter,
                           frame_take_address(interpreter->entries, code, interpreter->program.address_encoding));
                break;
        case DW_CFA_offset:
                set(interpreter, operand, locate(LOCATION_AT_CFA, 0, take_factored(interpreter, code, false)));
                break;
        case DW_CFA_restore:
                restore(interpreter, operand);
                break;
        case DW_CFA_remember_state:
                code->failed |= interpreter->n_remembered == REMEMBERED_MAX;
                if (!code->failed)
                        interpreter->remembered[interpreter->n_remembered++] = *state;
                break;
        case DW_CFA_restore_state:
                code->failed |= interpreter->n_remembered == 0;
                if (!code->failed)
                        *state = interpreter->remembered[--interpreter->n_remembered];
                break;
        case DW_CFA_def_cfa:
        case DW_CFA_def_cfa_sf:
        case DW_CFA_def_cfa_register:
                state->cfa_register = dwarf_take_uleb128(code);
                if (instruction != DW_CFA_def_cfa_register)
                        state->cfa_offset = instruction == DW_CFA_def_cfa ? dwarf_take_uleb128(code)
                                                                          : take_factored(interpreter, code, true);
                state->cfa_expression.kind = LOCATION_UNCHANGED;
                break;
        case DW_CFA_def_cfa_offset:
                state->cfa_offset = dwarf_take_uleb128(code);
                break;
        case DW_CFA_def_cfa_offset_sf:
                state->cfa_offset = take_factored(interpreter, code, true);
                break;
        case DW_CFA_def_cfa_expression:
                state->cfa_expression = take_expression(interpreter, code, instruction);
                break;
        case DW_CFA_GNU_args_size:
                dwarf_take_uleb128(code);
                break;
        case DW_CFA_nop:
        case DW_CFA_GNU_window_save: /* on aarch64 these two say that the return address is signed */
        case DW_CFA_GNU_window_save - 1:
                break;
        default:
                run_on_register(interpreter, instruction, code);
        }
}

static bool run(struct interpreter *interpreter, struct dwarf_cursor code)
{
        while (dwarf_bytes_left(&code) > 0 && !code.failed && interpreter->status == 0)
                run_one(interpreter, &code);
        return !code.failed;
}

int cfi_add_rows(const struct row_context *context, const struct frame_entries *entries, size_t index)
{
        const struct frame_entry *function = &entries->functions.items[index];
        struct state remembered[REMEMBERED_MAX];
        struct interpreter interpreter = {
                .context = context,
                .entries = entries,
                .program = frame_entry_program(entries, function),
                .address = function->start,
                .end = function->start + function->n_bytes,
                .state.cfa_register = UNWIND_REGISTERS_MAX,
                .remembered = remembered,
        };

        bool is_whole = dwarf_bytes_left(&interpreter.program.initial) <= INITIAL_MAX_BYTES &&
                        run(&interpreter, interpreter.program.initial);
        interpreter.initial = interpreter.state;
        if (!is_whole || !run(&interpreter, interpreter.program.instructions))
                interpreter.state = (struct state){ .cfa_register = UNWIND_REGISTERS_MAX };
        advance_to(&interpreter, interpreter.end);
        return interpreter.status;
}

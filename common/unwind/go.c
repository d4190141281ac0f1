/* Go's table gives the size of the frame at each address, and marks the functions for which that is not enough. */
#include "rows.h"

enum role {
        ROLE_PLAIN,
        ROLE_OUTERMOST,
        ROLE_SWITCHES_STACKS, /* its caller is on another stack, which only the frame pointer leads to */
        ROLE_INJECTED,        /* a signal handler has made it look as if the interrupted code had called it */
        ROLE_SIGRETURN,
        ROLE_YIELDS,
};

static enum role role_of(const struct go_function *function, const char *name)
{
        static const struct {
                const char *name;
                enum role role;
        } roles[] = {
                /* These leave a goroutine for good. It may be running elsewhere by now. */
                { "runtime.mcall", ROLE_OUTERMOST },
                { "runtime.goschedImpl", ROLE_YIELDS },
                { "runtime.preemptPark", ROLE_YIELDS },
                /* It leaves a proper frame on both stacks. */
                { "runtime.cgocallback", ROLE_PLAIN },
                /* Go's own traceback ends here, but the signal frame says where to go on. */
                { "runtime.sigtramp", ROLE_PLAIN },
                { "runtime.sigreturn", ROLE_SIGRETURN },
                { "runtime.sigreturn__sigaction", ROLE_SIGRETURN },
                { "runtime.asyncPreempt", ROLE_INJECTED },
                { "runtime.sigpanic", ROLE_INJECTED },
                { "runtime.debugCallV2", ROLE_INJECTED },
        };

        for (size_t i = 0; i < ELEMENTSOF(roles); i++)
                if (streq(name, roles[i].name))
                        return roles[i].role;
        if (function->flags & GO_FUNCTION_TOPFRAME)
                return ROLE_OUTERMOST;
        return function->flags & GO_FUNCTION_SPWRITE ? ROLE_SWITCHES_STACKS : ROLE_PLAIN;
}

/* On aarch64 the return address is at the bottom of the frame, and the record begins a word below that. */
static struct whole_rule rule_for_frame(enum unwind_arch arch, enum role role, int32_t frame_bytes)
{
        struct whole_rule whole = { .rule = leaf_rule(arch, frame_bytes) };
        struct unwind_rule *rule = &whole.rule;
        bool is_arm = arch == UNWIND_ARCH_AARCH64;

        rule->flags = RULE_GO | (role == ROLE_INJECTED ? RULE_INTERRUPTS : role == ROLE_YIELDS ? RULE_YIELDS : 0);
        if (frame_bytes > 0) {
                rule->pc = (struct location){ .kind = LOCATION_AT_CFA, .offset = is_arm ? -frame_bytes : -8 };
                rule->fp = (struct location){ .kind = LOCATION_AT_CFA, .offset = rule->pc.offset - 8 };
        }
        if (is_arm && role == ROLE_INJECTED) {
                /* The handler has pushed the link register. */
                rule->cfa.offset += 16;
                rule->pc.offset -= frame_bytes > 0 ? 16 : 0;
                rule->fp.offset -= frame_bytes > 0 ? 16 : 0;
                whole.others[rule->n_others++] = (struct location){ .kind = LOCATION_AT_CFA,
                                                                    .target = register_names(arch).link,
                                                                    .offset = -16 };
        }
        return whole;
}

bool go_has_frame(struct go_table *table, const struct go_function *function)
{
        for (struct go_cursor cursor = go_table_ranges(table, function, GO_PC_STACK); go_cursor_next(&cursor) > 0;)
                if (cursor.range.value > 0)
                        return true;
        return false;
}

static void add_system_stack_call(struct table_writer *writer, uint32_t file_offset, struct whole_rule *whole)
{
        const struct unwind_operation constant[] = { { OPERATION_CONSTANT, 0, (int32_t)file_offset },
                                                     { OPERATION_END, 0, 0 } };

        whole->others[whole->rule.n_others++] =
                (struct location){ .kind = LOCATION_EXPRESSION,
                                   .target = REGISTER_GO_CALL,
                                   .offset = table_writer_add_expression(writer, constant, ELEMENTSOF(constant)) };
}

int go_add_rows(const struct row_context *context, const struct go_code *go, uint32_t index)
{
        struct go_table *table = go->table;
        struct go_function function;
        char name[GO_TEXT_BYTES];
        int r = 0;

        if (go_table_function(table, index, &function) < 0)
                return 0;
        if (go_table_name(table, function.name, name) < 0)
                name[0] = '\0';

        enum role role = role_of(&function, name);
        uint32_t call_offset = go_system_stack_call(go, &function);
        bool is_framed = role == ROLE_SWITCHES_STACKS && go_has_frame(table, &function);
        for (struct go_cursor cursor = go_table_ranges(table, &function, GO_PC_STACK);
             r >= 0 && go_cursor_next(&cursor) > 0;) {
                int32_t frame_bytes = cursor.range.value;
                struct whole_rule whole = { .rule = { .kind = RULE_NONE, .flags = RULE_GO } };

                if (role == ROLE_OUTERMOST || role == ROLE_SIGRETURN)
                        whole.rule.kind = role == ROLE_OUTERMOST ? RULE_OUTERMOST : RULE_SIGRETURN;
                else if (frame_bytes >= 0 && frame_bytes < INT32_MAX / 2 &&
                         (role != ROLE_SWITCHES_STACKS || (is_framed && frame_bytes == 0)))
                        whole = rule_for_frame(context->arch, role, frame_bytes);
                if (call_offset > 0)
                        add_system_stack_call(context->writer, call_offset, &whole);
                r = rows_add(context, cursor.range.start, cursor.range.end, &whole.rule);
        }
        return r;
}

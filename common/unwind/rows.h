/* Where the rules of a table come from. Each source gives rows for some of the code. */
#pragma once

#include "frame-entries.h"
#include "table-writer.h"
#include <perfrec/go-table.h>

/* One rule for a range of virtual addresses. */
struct row {
        uint64_t start, end;
        uint32_t rule; /* its number in the table */
};

typedef ARRAY(struct row) row_list;

/* What all sources need. They fail only without memory, and leave out what is damaged. */
struct row_context {
        enum unwind_arch arch;
        struct table_writer *writer;
        row_list *rows; /* to append to */
};

static inline int rows_add(const struct row_context *context, uint64_t start, uint64_t end,
                           const struct unwind_rule *rule)
{
        if (start >= end)
                return 0;
        return array_append(context->rows,
                            (struct row){ start, end, table_writer_add_rule(context->writer, rule) });
}

/* For code that has moved the stack pointer by so many bytes since it was called, and changed no register. */
static inline struct unwind_rule leaf_rule(enum unwind_arch arch, int32_t pushed_bytes)
{
        struct register_names names = register_names(arch);
        struct unwind_rule rule = {
                .kind = RULE_DESCRIBED,
                .cfa = { .kind = LOCATION_REGISTER, .source = names.sp, .offset = pushed_bytes },
                .pc = { .kind = LOCATION_REGISTER, .source = names.link }
        };

        if (arch == UNWIND_ARCH_X86_64) {
                rule.cfa.offset += 8;
                rule.pc = (struct location){ .kind = LOCATION_AT_CFA, .offset = -8 };
        }
        return rule;
}

/* All zeroes is a binary without Go. */
struct go_code {
        struct go_table *table;
        uint64_t runtime_end;
        struct u64map
                calls; /* of runtime.systemstack: the file offset that each returns to, by its file and line */
};

bool go_has_frame(struct go_table *table, const struct go_function *function);
int go_find_system_stack_calls(struct go_code *go, Elf *elf);
/* Where runtime.systemstack returns to when it has run this function, as a file offset. 0 if that is not known. */
uint32_t go_system_stack_call(const struct go_code *go, const struct go_function *function);

/* These two add the rows of one function, in order. */
int cfi_add_rows(const struct row_context *context, const struct frame_entries *entries, size_t index);
int go_add_rows(const struct row_context *context, const struct go_code *go, uint32_t index);

/* Returns the location of a DWARF expression's value, or of what is stored at that address. */
struct location cfi_translate_expression(struct table_writer *writer, struct dwarf_cursor code, bool is_address,
                                         bool starts_with_cfa);

/* Code whose behaviour is fixed by an ABI. The first kind holds even where the binary has a rule, and the second
 * often comes without one. The rows are in no order. */
int known_code_add_overrides(const struct row_context *context, Elf *elf);
int known_code_add_defaults(const struct row_context *context, Elf *elf, const struct frame_entries *eh_frame);
/* Rows without a rule, which only tell one function from the next. */
int known_code_add_bounds(const struct row_context *context, Elf *elf);

/* Makes a table out of rules and rows. */
#pragma once

#include "format.h"
#include <perfrec/interner.h>

/* A rule with room for all that may follow it. */
struct whole_rule {
        struct unwind_rule rule;
        struct location others[UNWIND_REGISTERS_MAX];
};

/* All zeroes is empty. The first failure is remembered, and table_writer_finish() returns it. */
struct table_writer {
        struct interner rules, expressions;
        ARRAY(struct unwind_block) blocks;
        struct buffer rows;
        size_t n_rows;
        uint64_t end_offset; /* of the last row */
        int status;
};

void table_writer_done(struct table_writer *writer);

/* Returns the rule's number. */
uint32_t table_writer_add_rule(struct table_writer *writer, const struct unwind_rule *rule);
/* Returns what a location has as its offset. The last operation is OPERATION_END. */
int32_t table_writer_add_expression(struct table_writer *writer, const struct unwind_operation *operations,
                                    size_t count);
/* Rows come in the order of their offsets, and do not overlap. */
void table_writer_add_row(struct table_writer *writer, uint64_t file_offset, uint64_t n_bytes, uint32_t rule);
/* Fills an empty file. -ENODATA without a row, -EFBIG past UNWIND_TABLE_MAX_BYTES. */
int table_writer_finish(const struct table_writer *writer, enum unwind_arch arch, int fd);

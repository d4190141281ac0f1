/* Names for ranges of addresses. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/buffer.h>
#include <perfrec/symbol-name.h>

#define SYMBOL_TABLE_MAX_BYTES (1U << 30)

struct symbol {
        uint64_t start, end;
        uint32_t name; /* an offset in the names */
        uint32_t rank; /* of those that start together, the highest stays */
        bool sizeless; /* it ends at the next symbol, if that comes sooner */
        bool exported; /* it is from a table that lists only some functions */
};

/* All zeroes is an empty table. */
struct symbol_table {
        ARRAY(struct symbol) symbols;
        struct buffer names;
};

/* Sets the symbol's name to the two texts joined. Past the table's limit, symbols are left out. */
int symbol_table_add(struct symbol_table *table, struct symbol symbol, const char *name, const char *suffix);
/* After the last addition, and before the first search. */
void symbol_table_finish(struct symbol_table *table);
const struct symbol *symbol_table_find(const struct symbol_table *table, uint64_t address);
size_t symbol_table_bytes(const struct symbol_table *table);
void symbol_table_done(struct symbol_table *table);

static inline const char *symbol_name(const struct symbol_table *table, const struct symbol *symbol)
{
        return (const char *)table->names.data + symbol->name;
}

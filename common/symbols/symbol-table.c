#include "symbol-table.h"

/* How many symbols may lie inside another without hiding the rest of it. */
#define NESTED_MAX 16U

size_t symbol_table_bytes(const struct symbol_table *table)
{
        return table->symbols.count * sizeof(struct symbol) + table->names.size;
}

int symbol_table_add(struct symbol_table *table, struct symbol symbol, const char *name, const char *suffix)
{
        if (symbol_table_bytes(table) > SYMBOL_TABLE_MAX_BYTES)
                return 0;

        symbol.name = (uint32_t)table->names.size;
        buffer_append(&table->names, name, strnlen(name, SYMBOL_NAME_MAX_BYTES));
        buffer_append_string(&table->names, suffix);
        return buffer_status(&table->names) ?: array_append(&table->symbols, symbol);
}

static int compare_symbols(const void *left, const void *right)
{
        const struct symbol *a = left, *b = right;

        if (a->start != b->start)
                return a->start < b->start ? -1 : 1;
        if (a->sizeless != b->sizeless)
                return a->sizeless ? 1 : -1;
        if (a->rank != b->rank)
                return a->rank > b->rank ? -1 : 1;
        return (a->name > b->name) - (a->name < b->name);
}

void symbol_table_finish(struct symbol_table *table)
{
        struct symbol *last = NULL;
        uint64_t sized_end = 0;
        size_t count = 0;

        array_sort(&table->symbols, compare_symbols);
        ARRAY_FOREACH(symbol, &table->symbols) {
                /* A label inside a function is no function of its own. */
                if ((last && last->start == symbol->start) || (symbol->sizeless && symbol->start < sized_end))
                        continue;
                if (last && last->sizeless)
                        last->end = MIN(last->end, symbol->start);
                if (!symbol->sizeless)
                        sized_end = MAX(sized_end, symbol->end);
                last = &table->symbols.items[count++];
                *last = *symbol;
        }
        table->symbols.count = count;
}

const struct symbol *symbol_table_find(const struct symbol_table *table, uint64_t address)
{
        const struct symbol *symbols = table->symbols.items;
        size_t low = 0;

        /* Without a branch that could be mispredicted, since each sample of a report comes through here. */
        for (size_t count = table->symbols.count; count > 0; count /= 2) {
                size_t half = count / 2;

                __builtin_prefetch(&symbols[low + half / 2]);
                __builtin_prefetch(&symbols[low + count - half + half / 2]);
                low += symbols[low + half].start <= address ? count - half : 0;
        }
        for (size_t back = 1; back <= MIN(low, NESTED_MAX); back++)
                if (address < symbols[low - back].end)
                        return &symbols[low - back];
        return NULL;
}

void symbol_table_done(struct symbol_table *table)
{
        array_done(&table->symbols);
        buffer_done(&table->names);
}

/* The unwind tables in memory, which perfrecd-elf compiles. They belong to the merge thread, and change only in
 * that thread's calls. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/view.h>

/* After this, no new sample waits for a table that is still being compiled. */
#define TABLE_WAIT_NS (2 * NS_PER_S)

struct binaries;
struct unwind_table;
struct unwind_tables;

/* NULL without memory. */
struct unwind_tables *unwind_tables_new(struct binaries *binaries);
void unwind_tables_free(struct unwind_tables *tables);

enum table_state {
        TABLE_UNASKED,
        TABLE_COMING,
        TABLE_LATE,
        TABLE_READY,
        TABLE_NONE,
};

/* Other threads may call this while the owner waits for them. The binary must be identified. The table, if ready,
 * lasts until unwind_tables_collect(). */
enum table_state unwind_tables_find(const struct unwind_tables *tables, const struct binary *binary,
                                    uint64_t now_ns, const struct unwind_table **ret);
/* Orders the table of an identified binary that this task has mapped. False if there is no room for the order. */
bool unwind_tables_order(struct unwind_tables *tables, const struct view *view, const struct mapping *mapping,
                         uint64_t now_ns);
/* Takes in what has been compiled, and drops the tables longest unused to make room. */
void unwind_tables_collect(struct unwind_tables *tables, uint64_t now_ns);

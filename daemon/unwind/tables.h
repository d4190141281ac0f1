/* The unwind tables in memory, by build-id, and the threads that have them compiled. It belongs to the merge
 * thread, and changes only in that thread's calls. */
#pragma once

#include "symbols/archivist.h"
#include <perfrec/clock.h>

/* How long a table, and a sample, is waited for. */
#define TABLE_WAIT_NS (2 * NS_PER_S)

struct tables;
struct unwind_table;

/* Threads start with the first order. NULL without memory. */
struct tables *tables_new(const char *helper_path, struct archivist *archivist);
/* Does not wait for a thread that a file system holds. */
void tables_stop(struct tables *tables);

enum table_state {
        TABLE_UNASKED,
        TABLE_COMING,
        TABLE_LATE,
        TABLE_READY,
        TABLE_NONE,
};

/* Workers may call this while the owner waits for them. The table, if ready, lasts until tables_settle(). */
enum table_state tables_find(const struct tables *tables, const struct build_id *id, uint64_t now_ns,
                             const struct unwind_table **ret);
/* Orders the table of an identified binary that this thread has mapped. False if there is no room for the order. */
bool tables_order(struct tables *tables, uint32_t pid, uint32_t tid, const struct mapping *mapping,
                  uint64_t now_ns);
/* Takes in what has been compiled, and drops the tables longest unused to make room. */
void tables_settle(struct tables *tables, uint64_t now_ns);

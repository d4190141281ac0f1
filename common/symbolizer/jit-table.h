/* The names that a JIT gave to its code over time, from the stored copy of its perf-PID.map and jitdump. */
#pragma once

#include <perfrec/macro.h>

struct jit_table;

/* Takes from a damaged or unfinished file what precedes the damage. Fails only without memory or on a read error.
 */
int jit_table_read(int fd, struct jit_table **ret);
void jit_table_free(struct jit_table *table);
DEFINE_CLEANUP(struct jit_table *, jit_table_free)

size_t jit_table_bytes(const struct jit_table *table);
/* NULL if unknown. The name lasts as long as the table. */
const char *jit_table_find(const struct jit_table *table, uint64_t address, uint64_t time_ns);

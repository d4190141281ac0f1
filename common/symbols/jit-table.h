/* The names that a JIT gave to its code over time, from the stored copy of its perf-PID.map and jitdump. */
#pragma once

#include <perfrec/build-id.h>

struct jit_table;

/* Takes from a damaged or unfinished file what precedes the damage. Fails only without memory or on a read error.
 */
int jit_table_read(int fd, struct jit_table **ret);
void jit_table_free(struct jit_table *table);
DEFINE_CLEANUP(struct jit_table *, jit_table_free)

size_t jit_table_bytes(const struct jit_table *table);
/* NULL if unknown. The name lasts as long as the table. */
const char *jit_table_find(const struct jit_table *table, uint64_t address, uint64_t time_ns);
/* The first later time at which the address may have another name, or TIME_NEVER. */
uint64_t jit_table_next_change_ns(const struct jit_table *table, uint64_t address, uint64_t time_ns);

/* Fills an empty file with the ELF file that gives perf the names, for samples from the first time until before the
 * second. In each epoch, an address is named if it had only one name. Returns 1 if the last epoch has addresses
 * that had several, and else 0. */
int jit_table_write_elf(const struct jit_table *table, uint64_t from_ns, uint64_t until_ns,
                        const struct build_id *id, int fd);
/* The same for all times, straight from the stored copy. In place of 1 it returns -ENOTUNIQ, with the file whole.
 */
int jit_write_elf(int stored_fd, const struct build_id *id, int fd);

/* Notes that a sample needs a name at this file offset, as a mapping gives it. */
int jit_table_note_sample(struct jit_table *table, uint64_t file_offset, uint64_t time_ns);
/* The ELF file for just those. An address is named if all of them that could find its name need that one. */
int jit_table_write_sampled_elf(struct jit_table *table, const struct build_id *id, int fd);

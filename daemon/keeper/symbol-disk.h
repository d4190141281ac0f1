/* Measures, syncs and deletes entries of the symbol store: only regular files under our own names, and through no
 * link. */
#pragma once

#include "keeper/symbol-mailbox.h"

/* Appends the ids that have a folder. */
int symbol_disk_list(int symbols_fd, struct build_ids *ids);
/* Allocated blocks, with the entry's own folder. */
uint64_t symbol_disk_measure(int symbols_fd, const struct build_id *id);
/* The same for the folder that the ids with this first byte share. */
uint64_t symbol_disk_measure_shared(int symbols_fd, uint8_t first_byte);
/* And for those that all share. */
uint64_t symbol_disk_measure_top(int symbols_fd);
int symbol_disk_remove(int symbols_fd, const struct build_id *id);
/* Syncs these entries and every folder on the way to them, from the store on. Sorts the ids. */
int symbol_disk_sync(const char *symbols_path, struct build_ids *ids);

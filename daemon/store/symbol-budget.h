/* The symbol store as the store's thread knows it: its part of the budget, and its collection. See
 * docs/symbols.md for the rules. Every call may wait for the disk. */
#pragma once

#include "store/file-index.h"
#include "store/symbol-entries.h"
#include <perfrec/log.h>

struct symbol_budget {
        struct symbol_entries table;
        struct stored_files unsynced;
        uint64_t room_bytes;       /* that the last round made, and that nothing has taken yet */
        uint64_t reserved_bytes;   /* for whole binaries that are being copied */
        uint64_t counted_bytes;    /* the size that keep-free last heard of */
        uint64_t idle_limit_bytes; /* what holds while nothing is recorded */
        uint64_t next_scan_ns, horizon_ns, n_drafts;
        size_t crowded_count;                     /* of entries, at which the empty ones are forgotten */
        uint64_t evicted_ns, evicted_limit_bytes; /* when names were last lost to this limit, or 0 */
        bool is_informed;                         /* of what every file needs */
        struct rate_limit full_warning, error_warning;
};

struct room_request {
        struct symbol_entry *entry; /* NULL for a whole binary */
        struct symbol_source source;
        uint64_t n_bytes;
        bool is_whole;
        int result; /* -EDQUOT if the budget has no room, -ENOSPC if the disk has none */
};

int symbol_budget_init(struct symbol_budget *symbols);
void symbol_budget_done(struct symbol_budget *symbols);

/* Reads again what is stored of one entry. */
void symbol_budget_measure(struct symbol_budget *symbols, int symbols_fd, struct symbol_entry *entry);
/* Does file_index_enforce() with the symbols counted in, and answers the request, which may be NULL. Whatever was
 * wanted before the horizon was for a file that is in the index by now. */
uint64_t symbol_budget_enforce(struct symbol_budget *symbols, struct file_index *file_index, uint64_t horizon_ns,
                               struct reserve reserve, struct file_list_time now, struct room_request *request);
/* Makes what has been added since the last call outlast a power cut. */
void symbol_budget_sync(struct symbol_budget *symbols, const char *store_path);

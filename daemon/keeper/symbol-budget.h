/* The symbol store as the keeper's thread knows it: its part of the budget, and its collection. See
 * docs/symbols.md for the rules. Every call may wait for the disk. */
#pragma once

#include "keeper/catalog.h"
#include "keeper/claim-table.h"
#include "keeper/symbol-mailbox.h"
#include <perfrec/log.h>

struct symbol_budget {
        struct symbol_mailbox mailbox; /* the one part that other threads use */
        struct claim_table claims;
        uint64_t shared_bytes[UINT8_MAX + 1], folders_bytes, top_bytes;
        uint64_t idle_limit_bytes; /* what holds while nothing is recorded */
        uint64_t next_scan_ns, horizon_ns;
        uint64_t evicted_ns, evicted_limit_bytes; /* when a file last lost symbols to this limit, or 0 */
        bool exhausted;                           /* nothing more can go until a file is closed */
        struct rate_limit full_warning, error_warning;
};

void symbol_budget_init(struct symbol_budget *symbols);
void symbol_budget_done(struct symbol_budget *symbols);

/* Does catalog_enforce() with the symbols counted in, and answers a request for room. Whatever was wanted before
 * the horizon was for a file that is in the catalog by now. */
uint64_t symbol_budget_enforce(struct symbol_budget *symbols, struct catalog *catalog, uint64_t horizon_ns,
                               struct reserve reserve, struct shelf_time now);
/* Makes what has been added since the last call outlast a power cut. */
void symbol_budget_sync(struct symbol_budget *symbols, const char *store_path);

/* The symbol store as the keeper's thread knows it: its part of the budget, and its collection. See
 * docs/symbols.md for the rules. Every call may wait for the disk. */
#pragma once

#include "output/ledger.h"
#include "output/stock.h"
#include "output/symbol-desk.h"
#include <perfrec/log.h>

struct symbol_stock {
        struct symbol_desk desk; /* the one part that other threads use */
        struct ledger ledger;
        uint64_t shared_bytes[UINT8_MAX + 1], folders_bytes, top_bytes;
        uint64_t idle_limit_bytes; /* what holds while nothing is recorded */
        uint64_t next_scan_ns, horizon_ns;
        bool exhausted; /* nothing more can go until a file is closed */
        struct rate_limit full_warning, error_warning;
};

void symbol_stock_init(struct symbol_stock *symbols);
void symbol_stock_done(struct symbol_stock *symbols);

/* Does stock_enforce() with the symbols counted in, and answers a request for room. Whatever was wanted before the
 * horizon was for a file that is in the stock by now. */
uint64_t symbol_stock_enforce(struct symbol_stock *symbols, struct stock *stock, uint64_t horizon_ns,
                              struct reserve reserve, bool full, struct shelf_time now);

/* Tells the log of a recording's losses: soon after the first, and then not too often. */
#pragma once

#include <perfrec/accounts.h>
#include <perfrec/log.h>

/* All zeroes has told nothing. */
struct loss_log {
        struct account_row told;
        struct rate_limit limit;
};

void loss_log_update(struct loss_log *log, const char *recording, const struct account_row *totals,
                     uint64_t now_ns);
/* Tells what the rate limit has held back. */
void loss_log_finish(struct loss_log *log, const char *recording, const struct account_row *totals);

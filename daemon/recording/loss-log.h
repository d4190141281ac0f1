/* Tells the log of a recording's losses: soon after the first, and then not too often. */
#pragma once

#include <perfrec/accounts.h>
#include <perfrec/log.h>
#include <perfrec/warning.h>

#define LOSS_CAUSES 5U

struct loss_cause {
        enum account account;
        enum warning_kind warning;
        const char *text; /* follows a count */
};

extern const struct loss_cause loss_causes[LOSS_CAUSES];

/* All zeroes has told nothing. */
struct loss_log {
        struct account_row told;
        struct rate_limit limit;
        struct {
                uint64_t total, n_recent, last_ns;
        } of[LOSS_CAUSES];
};

void loss_log_update(struct loss_log *log, const char *recording, const struct account_row *totals,
                     uint64_t now_ns);
/* The losses of this cause since it last paused for a minute, and so 0 after such a pause. */
uint64_t loss_log_recent(const struct loss_log *log, size_t cause, uint64_t now_ns);
/* Tells what the rate limit has held back. */
void loss_log_finish(struct loss_log *log, const char *recording, const struct account_row *totals);

/* Which entries the symbol store has, and which folders need them. A folder loses its files oldest first, so one
 * claim, by the newest file that lists an entry, stands for all. Nothing here touches a disk or reads a clock. */
#pragma once

#include <limits.h>
#include <perfrec/build-id.h>
#include <sys/queue.h>

#define LEDGER_ENTRIES_MAX 262144U

struct ledger_entry {
        struct build_id id;
        uint64_t n_bytes; /* 0 if it is only claimed */
        uint32_t n_claims;
        uint64_t unclaimed_ns;          /* since when it has had none */
        TAILQ_ENTRY(ledger_entry) link; /* while it has none */
};

struct claim {
        struct ledger_entry *entry;
        uint64_t start_wall_ns; /* of the file */
        TAILQ_ENTRY(claim) link;
};

struct claimant {
        char folder[NAME_MAX + 1];
        struct u64map by_entry;
        TAILQ_HEAD(claims, claim) claims; /* oldest first */
};

struct ledger {
        struct u64map entries;
        TAILQ_HEAD(, ledger_entry) unclaimed; /* longest first */
        ARRAY(struct claimant *) claimants;
        uint64_t n_bytes;
};

static inline uint64_t ledger_key(const struct build_id *id)
{
        return hash_bytes(0, id, sizeof(*id));
}

void ledger_init(struct ledger *ledger);
void ledger_done(struct ledger *ledger);

/* Finds an entry, or adds it unclaimed. NULL without memory, or if there are too many. */
struct ledger_entry *ledger_enter(struct ledger *ledger, const struct build_id *id, uint64_t now_ns);
void ledger_set_size(struct ledger *ledger, struct ledger_entry *entry, uint64_t n_bytes);
/* These two are for an unclaimed entry. */
void ledger_postpone(struct ledger *ledger, struct ledger_entry *entry, uint64_t now_ns);
void ledger_forget(struct ledger *ledger, struct ledger_entry *entry);

/* Finds or adds one. NULL without memory. */
struct claimant *ledger_claimant(struct ledger *ledger, const char *folder);
int ledger_claim(struct ledger *ledger, struct claimant *claimant, struct ledger_entry *entry,
                 uint64_t start_wall_ns);
void ledger_release(struct ledger *ledger, struct claimant *claimant, struct claim *claim, uint64_t now_ns);
/* Releases the claims of files that start before this time. A claimant that has none left is freed, and the last
 * one takes its index. */
void ledger_expire(struct ledger *ledger, size_t claimant_index, uint64_t start_wall_ns, uint64_t now_ns);

/* Which entries the symbol store has, and which folders need them. A folder loses its files oldest first, so one
 * claim, by the newest file that lists an entry, stands for all. Nothing here touches a disk or reads a clock. */
#pragma once

#include <limits.h>
#include <perfrec/build-id.h>
#include <sys/queue.h>

#define SYMBOL_ENTRIES_MAX 262144U

struct symbol_entry {
        struct build_id id;
        uint64_t n_bytes; /* 0 if it is only claimed */
        uint32_t n_claims;
        uint64_t unclaimed_ns;          /* since when it has had none */
        TAILQ_ENTRY(symbol_entry) link; /* while it has none */
};

struct claim {
        struct symbol_entry *entry;
        uint64_t start_wall_ns; /* of the file */
        TAILQ_ENTRY(claim) link;
};

struct claimant {
        char folder[NAME_MAX + 1];
        struct u64map by_entry;
        TAILQ_HEAD(claims, claim) claims; /* oldest first */
};

struct claim_table {
        struct u64map entries;
        TAILQ_HEAD(, symbol_entry) unclaimed; /* longest first */
        ARRAY(struct claimant *) claimants;
        uint64_t n_bytes;
};

static inline uint64_t symbol_key(const struct build_id *id)
{
        return hash_bytes(0, id, sizeof(*id));
}

void claim_table_init(struct claim_table *table);
void claim_table_done(struct claim_table *table);

/* Finds an entry, or adds it unclaimed. NULL without memory, or if there are too many. */
struct symbol_entry *claim_table_enter(struct claim_table *table, const struct build_id *id, uint64_t now_ns);
void claim_table_set_size(struct claim_table *table, struct symbol_entry *entry, uint64_t n_bytes);
/* These two are for an unclaimed entry. */
void claim_table_postpone(struct claim_table *table, struct symbol_entry *entry, uint64_t now_ns);
void claim_table_forget(struct claim_table *table, struct symbol_entry *entry);

/* Finds or adds one. NULL without memory. */
struct claimant *claim_table_claimant(struct claim_table *table, const char *folder);
int claim_table_claim(struct claim_table *table, struct claimant *claimant, struct symbol_entry *entry,
                      uint64_t start_wall_ns);
void claim_table_release(struct claim_table *table, struct claimant *claimant, struct claim *claim,
                         uint64_t now_ns);
/* Releases the claims of files that start before this time. A claimant that has none left is freed, and the last
 * one takes its index. */
void claim_table_expire(struct claim_table *table, size_t claimant_index, uint64_t start_wall_ns, uint64_t now_ns);

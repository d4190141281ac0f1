/* Which entries the symbol store has, and which folders need them. A folder loses its files oldest first, so one
 * reference, by the newest file that lists an entry, stands for all. Nothing here touches a disk or reads a clock.
 */
#pragma once

#include "store/symbol-disk.h"
#include <limits.h>
#include <sys/queue.h>

struct symbol_entry {
        struct build_id id;
        struct stored_symbols stored;
        uint64_t wanted_ns;      /* when a file being written last needed it, or TIME_NEVER while a process does */
        uint64_t needed_wall_ns; /* the start of the newest file that lists it */
        bool is_pinned;          /* it is the running kernel's */
        bool is_evicted;         /* files may still need the names that this owner had here */
        uint32_t evicted_owner;
        uint32_t n_trigger_references, n_references;
        uint64_t unreferenced_ns;       /* since when it has had none */
        TAILQ_ENTRY(symbol_entry) link; /* while it has none */
};

/* Whatever was wanted before the horizon was for a file that has its references by now. */
static inline bool symbol_entry_is_wanted(const struct symbol_entry *entry, uint64_t horizon_ns)
{
        return entry->is_pinned || (entry->wanted_ns > 0 && entry->wanted_ns >= horizon_ns);
}

struct reference {
        struct symbol_entry *entry;
        uint64_t start_wall_ns; /* of the file */
        TAILQ_ENTRY(reference) link;
};

struct referrer {
        char folder[NAME_MAX + 1];
        bool is_trigger;
        struct u64map by_entry;
        TAILQ_HEAD(references, reference) references; /* oldest first */
};

#define UNCLAIMED_BITS (1U << 22)

struct symbol_entries {
        struct u64map entries;
        uint64_t salt;                           /* since users choose their ids */
        TAILQ_HEAD(, symbol_entry) unreferenced; /* longest first */
        ARRAY(struct referrer *) referrers;
        uint64_t n_bytes;
        uint64_t whole_bytes,
                unnamed_bytes;            /* of those: in whole files that may go, and in entries that lack names */
        uint32_t n_stored[UINT8_MAX + 1]; /* by the first byte of the id, which has a folder */
        /* A Bloom filter of the ids that files list, with nothing stored and no owner known. Any thread may read
         * it. */
        _Atomic(uint8_t) *unclaimed;
};

int symbol_entries_init(struct symbol_entries *table);
void symbol_entries_done(struct symbol_entries *table);

static inline uint64_t symbol_entries_key(const struct symbol_entries *table, const struct build_id *id)
{
        return hash_bytes(table->salt, id, sizeof(*id));
}

/* Finds an entry, or adds it unreferenced. NULL without memory, or if there are too many. */
struct symbol_entry *symbol_entries_enter(struct symbol_entries *table, const struct build_id *id, uint64_t now_ns);
void symbol_entries_set_stored(struct symbol_entries *table, struct symbol_entry *entry,
                               struct stored_symbols stored);
/* These two are for an unreferenced entry. */
void symbol_entries_postpone(struct symbol_entries *table, struct symbol_entry *entry, uint64_t now_ns);
void symbol_entries_forget(struct symbol_entries *table, struct symbol_entry *entry);

void symbol_entries_mark_unclaimed(struct symbol_entries *table, const struct build_id *id);
bool symbol_entries_may_be_unclaimed(const struct symbol_entries *table, const struct build_id *id);
/* Forgets those that have nothing stored and are not wanted, whatever refers to them, and marks them as unclaimed.
 */
void symbol_entries_forget_empty(struct symbol_entries *table, uint64_t horizon_ns);

/* Finds or adds one. NULL without memory. */
struct referrer *symbol_entries_referrer(struct symbol_entries *table, const char *folder);
int symbol_entries_refer(struct symbol_entries *table, struct referrer *referrer, struct symbol_entry *entry,
                         uint64_t start_wall_ns);
/* Releases the references of files that start before this time. A referrer that has none left is freed, and the
 * last one takes its index. */
void symbol_entries_expire(struct symbol_entries *table, size_t referrer_index, uint64_t start_wall_ns,
                           uint64_t now_ns);

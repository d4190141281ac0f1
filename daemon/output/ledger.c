#include "output/ledger.h"

void ledger_init(struct ledger *ledger)
{
        *ledger = (struct ledger){ .unclaimed = TAILQ_HEAD_INITIALIZER(ledger->unclaimed) };
}

static void claimant_free(struct claimant *claimant)
{
        u64map_done_free(&claimant->by_entry);
        free(claimant);
}

void ledger_done(struct ledger *ledger)
{
        ARRAY_FOREACH(claimant, &ledger->claimants)
                claimant_free(*claimant);
        array_done(&ledger->claimants);
        u64map_done_free(&ledger->entries);
}

static void add_unclaimed(struct ledger *ledger, struct ledger_entry *entry, uint64_t now_ns)
{
        entry->unclaimed_ns = now_ns;
        TAILQ_INSERT_TAIL(&ledger->unclaimed, entry, link);
}

struct ledger_entry *ledger_enter(struct ledger *ledger, const struct build_id *id, uint64_t now_ns)
{
        struct ledger_entry *entry = u64map_get_pointer(&ledger->entries, ledger_key(id));
        /* Users choose their ids, so two may share a key. The second is not stored. */
        if (entry)
                return memcmp(&entry->id, id, sizeof(*id)) == 0 ? entry : NULL;
        if (ledger->entries.count >= LEDGER_ENTRIES_MAX)
                return NULL;

        entry = u64map_ensure(&ledger->entries, ledger_key(id), sizeof(*entry));
        if (entry) {
                entry->id = *id;
                add_unclaimed(ledger, entry, now_ns);
        }
        return entry;
}

void ledger_set_size(struct ledger *ledger, struct ledger_entry *entry, uint64_t n_bytes)
{
        ledger->n_bytes += n_bytes - entry->n_bytes;
        entry->n_bytes = n_bytes;
}

void ledger_postpone(struct ledger *ledger, struct ledger_entry *entry, uint64_t now_ns)
{
        TAILQ_REMOVE(&ledger->unclaimed, entry, link);
        add_unclaimed(ledger, entry, now_ns);
}

void ledger_forget(struct ledger *ledger, struct ledger_entry *entry)
{
        ledger->n_bytes -= entry->n_bytes;
        TAILQ_REMOVE(&ledger->unclaimed, entry, link);
        u64map_remove(&ledger->entries, ledger_key(&entry->id));
        free(entry);
}

struct claimant *ledger_claimant(struct ledger *ledger, const char *folder)
{
        ARRAY_FOREACH(claimant, &ledger->claimants)
                if (streq((*claimant)->folder, folder))
                        return *claimant;

        _cleanup_free_ struct claimant *added = calloc(1, sizeof(*added));
        if (!added || array_append(&ledger->claimants, added) < 0)
                return NULL;
        snprintf(added->folder, sizeof(added->folder), "%s", folder);
        TAILQ_INIT(&added->claims);
        return TAKE_PTR(added);
}

int ledger_claim(struct ledger *ledger, struct claimant *claimant, struct ledger_entry *entry,
                 uint64_t start_wall_ns)
{
        struct claim *claim = u64map_ensure(&claimant->by_entry, ledger_key(&entry->id), sizeof(*claim));
        if (!claim)
                return -ENOMEM;
        if (claim->entry && claim->start_wall_ns >= start_wall_ns)
                return 0;

        if (claim->entry)
                TAILQ_REMOVE(&claimant->claims, claim, link);
        else if (entry->n_claims++ == 0)
                TAILQ_REMOVE(&ledger->unclaimed, entry, link);
        claim->entry = entry;
        claim->start_wall_ns = start_wall_ns;

        /* Files come in order, unless someone adds an old one. */
        struct claim *before = TAILQ_LAST(&claimant->claims, claims);
        while (before && before->start_wall_ns > start_wall_ns)
                before = TAILQ_PREV(before, claims, link);
        if (before)
                TAILQ_INSERT_AFTER(&claimant->claims, before, claim, link);
        else
                TAILQ_INSERT_HEAD(&claimant->claims, claim, link);
        return 0;
}

void ledger_release(struct ledger *ledger, struct claimant *claimant, struct claim *claim, uint64_t now_ns)
{
        if (--claim->entry->n_claims == 0)
                add_unclaimed(ledger, claim->entry, now_ns);
        TAILQ_REMOVE(&claimant->claims, claim, link);
        u64map_remove(&claimant->by_entry, ledger_key(&claim->entry->id));
        free(claim);
}

void ledger_expire(struct ledger *ledger, size_t claimant_index, uint64_t start_wall_ns, uint64_t now_ns)
{
        struct claimant *claimant = ledger->claimants.items[claimant_index];

        for (struct claim *claim = TAILQ_FIRST(&claimant->claims), *next; claim; claim = next) {
                if (claim->start_wall_ns >= start_wall_ns)
                        return;
                next = TAILQ_NEXT(claim, link);
                ledger_release(ledger, claimant, claim, now_ns);
        }
        claimant_free(claimant);
        ledger->claimants.items[claimant_index] = ledger->claimants.items[--ledger->claimants.count];
}

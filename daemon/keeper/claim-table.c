#include "keeper/claim-table.h"

void claim_table_init(struct claim_table *table)
{
        *table = (struct claim_table){ .unclaimed = TAILQ_HEAD_INITIALIZER(table->unclaimed) };
}

static void claimant_free(struct claimant *claimant)
{
        u64map_done_free(&claimant->by_entry);
        free(claimant);
}

void claim_table_done(struct claim_table *table)
{
        ARRAY_FOREACH(claimant, &table->claimants)
                claimant_free(*claimant);
        array_done(&table->claimants);
        u64map_done_free(&table->entries);
}

static void add_unclaimed(struct claim_table *table, struct symbol_entry *entry, uint64_t now_ns)
{
        entry->unclaimed_ns = now_ns;
        TAILQ_INSERT_TAIL(&table->unclaimed, entry, link);
}

struct symbol_entry *claim_table_enter(struct claim_table *table, const struct build_id *id, uint64_t now_ns)
{
        struct symbol_entry *entry = u64map_get_pointer(&table->entries, symbol_key(id));
        /* Users choose their ids, so two may share a key. The second is not stored. */
        if (entry)
                return memcmp(&entry->id, id, sizeof(*id)) == 0 ? entry : NULL;
        if (table->entries.count >= SYMBOL_ENTRIES_MAX)
                return NULL;

        entry = u64map_ensure(&table->entries, symbol_key(id), sizeof(*entry));
        if (entry) {
                entry->id = *id;
                add_unclaimed(table, entry, now_ns);
        }
        return entry;
}

void claim_table_set_size(struct claim_table *table, struct symbol_entry *entry, uint64_t n_bytes)
{
        table->n_bytes += n_bytes - entry->n_bytes;
        entry->n_bytes = n_bytes;
}

void claim_table_postpone(struct claim_table *table, struct symbol_entry *entry, uint64_t now_ns)
{
        TAILQ_REMOVE(&table->unclaimed, entry, link);
        add_unclaimed(table, entry, now_ns);
}

void claim_table_forget(struct claim_table *table, struct symbol_entry *entry)
{
        table->n_bytes -= entry->n_bytes;
        TAILQ_REMOVE(&table->unclaimed, entry, link);
        u64map_remove(&table->entries, symbol_key(&entry->id));
        free(entry);
}

struct claimant *claim_table_claimant(struct claim_table *table, const char *folder)
{
        ARRAY_FOREACH(claimant, &table->claimants)
                if (streq((*claimant)->folder, folder))
                        return *claimant;

        _cleanup_free_ struct claimant *added = calloc(1, sizeof(*added));
        if (!added || array_append(&table->claimants, added) < 0)
                return NULL;
        snprintf(added->folder, sizeof(added->folder), "%s", folder);
        TAILQ_INIT(&added->claims);
        return TAKE_PTR(added);
}

int claim_table_claim(struct claim_table *table, struct claimant *claimant, struct symbol_entry *entry,
                      uint64_t start_wall_ns)
{
        struct claim *claim = u64map_ensure(&claimant->by_entry, symbol_key(&entry->id), sizeof(*claim));
        if (!claim)
                return -ENOMEM;
        if (claim->entry && claim->start_wall_ns >= start_wall_ns)
                return 0;

        if (claim->entry)
                TAILQ_REMOVE(&claimant->claims, claim, link);
        else if (entry->n_claims++ == 0)
                TAILQ_REMOVE(&table->unclaimed, entry, link);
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

void claim_table_release(struct claim_table *table, struct claimant *claimant, struct claim *claim, uint64_t now_ns)
{
        if (--claim->entry->n_claims == 0)
                add_unclaimed(table, claim->entry, now_ns);
        TAILQ_REMOVE(&claimant->claims, claim, link);
        u64map_remove(&claimant->by_entry, symbol_key(&claim->entry->id));
        free(claim);
}

void claim_table_expire(struct claim_table *table, size_t claimant_index, uint64_t start_wall_ns, uint64_t now_ns)
{
        struct claimant *claimant = table->claimants.items[claimant_index];

        for (struct claim *claim = TAILQ_FIRST(&claimant->claims), *next; claim; claim = next) {
                if (claim->start_wall_ns >= start_wall_ns)
                        return;
                next = TAILQ_NEXT(claim, link);
                claim_table_release(table, claimant, claim, now_ns);
        }
        claimant_free(claimant);
        table->claimants.items[claimant_index] = table->claimants.items[--table->claimants.count];
}

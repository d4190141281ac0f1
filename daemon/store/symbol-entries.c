#include "store/symbol-entries.h"
#include <perfrec/store.h>
#include <sys/random.h>

int symbol_entries_init(struct symbol_entries *table)
{
        *table = (struct symbol_entries){ .unreferenced = TAILQ_HEAD_INITIALIZER(table->unreferenced) };
        if (getrandom(&table->salt, sizeof(table->salt), 0) < 0)
                return -errno;
        table->unclaimed = calloc(UNCLAIMED_BITS / 8, 1);
        return table->unclaimed ? 0 : -ENOMEM;
}

static void referrer_free(struct referrer *referrer)
{
        u64map_done_free(&referrer->by_entry);
        free(referrer);
}

void symbol_entries_done(struct symbol_entries *table)
{
        ARRAY_FOREACH(referrer, &table->referrers)
                referrer_free(*referrer);
        array_done(&table->referrers);
        u64map_done_free(&table->entries);
        free(table->unclaimed);
}

static void add_unreferenced(struct symbol_entries *table, struct symbol_entry *entry, uint64_t now_ns)
{
        entry->unreferenced_ns = now_ns;
        TAILQ_INSERT_TAIL(&table->unreferenced, entry, link);
}

struct symbol_entry *symbol_entries_enter(struct symbol_entries *table, const struct build_id *id, uint64_t now_ns)
{
        struct symbol_entry *entry = u64map_get_pointer(&table->entries, symbol_entries_key(table, id));
        if (entry)
                return memcmp(&entry->id, id, sizeof(*id)) == 0 ? entry : NULL;
        if (table->entries.count >= SYMBOL_ENTRIES_MAX)
                return NULL;

        entry = u64map_ensure(&table->entries, symbol_entries_key(table, id), sizeof(*entry));
        if (entry) {
                entry->id = *id;
                add_unreferenced(table, entry, now_ns);
        }
        return entry;
}

static uint64_t entry_bytes(const struct symbol_entry *entry)
{
        return entry->stored.names_bytes + entry->stored.whole_bytes;
}

void symbol_entries_set_stored(struct symbol_entries *table, struct symbol_entry *entry,
                               struct stored_symbols stored)
{
        uint32_t *n_stored = &table->n_stored[entry->id.bytes[0]];

        if (entry_bytes(entry) > 0)
                table->n_bytes -= entry_bytes(entry) + (--*n_stored == 0 ? BLOCK_BYTES : 0);
        table->whole_bytes += stored.whole_bytes - entry->stored.whole_bytes;
        table->unnamed_bytes += (stored.lacks_names ? stored.names_bytes : 0) -
                                (entry->stored.lacks_names ? entry->stored.names_bytes : 0);
        entry->stored = stored;
        if (entry_bytes(entry) > 0)
                table->n_bytes += entry_bytes(entry) + (++*n_stored == 1 ? BLOCK_BYTES : 0);
}

void symbol_entries_postpone(struct symbol_entries *table, struct symbol_entry *entry, uint64_t now_ns)
{
        TAILQ_REMOVE(&table->unreferenced, entry, link);
        add_unreferenced(table, entry, now_ns);
}

void symbol_entries_forget(struct symbol_entries *table, struct symbol_entry *entry)
{
        symbol_entries_set_stored(table, entry, (struct stored_symbols){ 0 });
        TAILQ_REMOVE(&table->unreferenced, entry, link);
        u64map_remove(&table->entries, symbol_entries_key(table, &entry->id));
        free(entry);
}

struct referrer *symbol_entries_referrer(struct symbol_entries *table, const char *folder)
{
        ARRAY_FOREACH(referrer, &table->referrers)
                if (streq((*referrer)->folder, folder))
                        return *referrer;

        _cleanup_free_ struct referrer *added = calloc(1, sizeof(*added));
        if (!added || array_append(&table->referrers, added) < 0)
                return NULL;
        snprintf(added->folder, sizeof(added->folder), "%s", folder);
        added->is_trigger = startswith(folder, CAPTURES_FOLDER "/");
        TAILQ_INIT(&added->references);
        return TAKE_PTR(added);
}

int symbol_entries_refer(struct symbol_entries *table, struct referrer *referrer, struct symbol_entry *entry,
                         uint64_t start_wall_ns)
{
        struct reference *reference =
                u64map_ensure(&referrer->by_entry, symbol_entries_key(table, &entry->id), sizeof(*reference));
        if (!reference)
                return -ENOMEM;
        if (reference->entry && reference->start_wall_ns >= start_wall_ns)
                return 0;

        if (reference->entry)
                TAILQ_REMOVE(&referrer->references, reference, link);
        else if (entry->n_references++ == 0)
                TAILQ_REMOVE(&table->unreferenced, entry, link);
        entry->n_trigger_references += !reference->entry && referrer->is_trigger;
        entry->needed_wall_ns = MAX(entry->needed_wall_ns, start_wall_ns);
        reference->entry = entry;
        reference->start_wall_ns = start_wall_ns;

        /* Files come in order, unless someone adds an old one. */
        struct reference *before = TAILQ_LAST(&referrer->references, references);
        while (before && before->start_wall_ns > start_wall_ns)
                before = TAILQ_PREV(before, references, link);
        if (before)
                TAILQ_INSERT_AFTER(&referrer->references, before, reference, link);
        else
                TAILQ_INSERT_HEAD(&referrer->references, reference, link);
        return 0;
}

static void release(struct symbol_entries *table, struct referrer *referrer, struct reference *reference,
                    uint64_t now_ns)
{
        reference->entry->n_trigger_references -= referrer->is_trigger;
        if (--reference->entry->n_references == 0)
                add_unreferenced(table, reference->entry, now_ns);
        TAILQ_REMOVE(&referrer->references, reference, link);
        u64map_remove(&referrer->by_entry, symbol_entries_key(table, &reference->entry->id));
        free(reference);
}

void symbol_entries_mark_unclaimed(struct symbol_entries *table, const struct build_id *id)
{
        uint64_t bit = symbol_entries_key(table, id) % UNCLAIMED_BITS;

        table->unclaimed[bit / 8] |= (uint8_t)(1U << bit % 8);
}

bool symbol_entries_may_be_unclaimed(const struct symbol_entries *table, const struct build_id *id)
{
        uint64_t bit = symbol_entries_key(table, id) % UNCLAIMED_BITS;

        return table->unclaimed[bit / 8] >> bit % 8 & 1;
}

void symbol_entries_forget_empty(struct symbol_entries *table, uint64_t horizon_ns)
{
        ARRAY_FOREACH(referrer, &table->referrers)
                for (struct reference *reference = TAILQ_FIRST(&(*referrer)->references), *next; reference;
                     reference = next) {
                        struct symbol_entry *entry = reference->entry;

                        next = TAILQ_NEXT(reference, link);
                        if (entry_bytes(entry) > 0 || symbol_entry_is_wanted(entry, horizon_ns))
                                continue;
                        symbol_entries_mark_unclaimed(table, &entry->id);
                        release(table, *referrer, reference, horizon_ns);
                        if (entry->n_references == 0)
                                symbol_entries_forget(table, entry);
                }
}

void symbol_entries_expire(struct symbol_entries *table, size_t referrer_index, uint64_t start_wall_ns,
                           uint64_t now_ns)
{
        struct referrer *referrer = table->referrers.items[referrer_index];

        for (struct reference *reference = TAILQ_FIRST(&referrer->references), *next; reference; reference = next) {
                if (reference->start_wall_ns >= start_wall_ns)
                        return;
                next = TAILQ_NEXT(reference, link);
                release(table, referrer, reference, now_ns);
        }
        referrer_free(referrer);
        table->referrers.items[referrer_index] = table->referrers.items[--table->referrers.count];
}

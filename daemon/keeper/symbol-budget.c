#include "keeper/symbol-budget.h"

#include "keeper/symbol-disk.h"
#include <perfrec/clock.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/reader.h>
#include <perfrec/symbol-store.h>

/* Symbols get up to one part in so many of the budget, and one file as much of that. */
#define BUDGET_SHARE 2U
#define DEFAULT_LIMIT_BYTES (UINT64_C(512) << 20)
/* A scan finds what others have changed. The pause grows with its cost. */
#define SCAN_INTERVAL_MIN_NS (10 * NS_PER_MINUTE)
#define SCAN_INTERVAL_PER_ENTRY_NS NS_PER_S
/* After a start all files are read, and the budget cannot wait for that. */
#define READS_PER_ROUND 64U
#define READ_PAUSE_NS (5 * NS_PER_MS)

struct round {
        struct symbol_budget *symbols;
        struct catalog *catalog;
        int fd; /* of the symbol store, if there is one */
        uint64_t now_ns;
        uint32_t n_reads;
};

void symbol_budget_init(struct symbol_budget *symbols)
{
        *symbols =
                (struct symbol_budget){ .mailbox = SYMBOL_MAILBOX_INIT, .idle_limit_bytes = DEFAULT_LIMIT_BYTES };
        claim_table_init(&symbols->claims);
}

void symbol_budget_done(struct symbol_budget *symbols)
{
        symbol_mailbox_done(&symbols->mailbox);
        claim_table_done(&symbols->claims);
}

static uint64_t used_bytes(const struct symbol_budget *symbols)
{
        return symbols->claims.n_bytes + symbols->folders_bytes + symbols->top_bytes;
}

static void measure_shared(const struct round *round, uint8_t first_byte)
{
        struct symbol_budget *symbols = round->symbols;
        uint64_t n_bytes = symbol_disk_measure_shared(round->fd, first_byte);

        symbols->folders_bytes += n_bytes - symbols->shared_bytes[first_byte];
        symbols->shared_bytes[first_byte] = n_bytes;
}

static void measure(const struct round *round, const struct build_ids *ids)
{
        struct claim_table *table = &round->symbols->claims;

        ARRAY_FOREACH(id, ids) {
                struct symbol_entry *entry = claim_table_enter(table, id, round->now_ns);
                if (entry)
                        claim_table_set_size(table, entry, symbol_disk_measure(round->fd, id));
                measure_shared(round, id->bytes[0]);
        }
        if (ids->count > 0)
                round->symbols->top_bytes = symbol_disk_measure_top(round->fd);
}

static void scan_if_due(const struct round *round)
{
        struct symbol_budget *symbols = round->symbols;
        struct build_ids ids = { 0 };

        if (round->now_ns < symbols->next_scan_ns)
                return;
        if (round->fd == -ENOENT || (round->fd >= 0 && symbol_disk_list(round->fd, &ids) >= 0)) {
                U64MAP_FOREACH(slot, &symbols->claims.entries)
                        claim_table_set_size(&symbols->claims, u64map_pointer(slot->value), 0);
                memset(symbols->shared_bytes, 0, sizeof(symbols->shared_bytes));
                symbols->folders_bytes = symbols->top_bytes = 0;
                measure(round, &ids);
                symbols->next_scan_ns =
                        round->now_ns + MAX(SCAN_INTERVAL_MIN_NS, ids.count * SCAN_INTERVAL_PER_ENTRY_NS);
        }
        array_done(&ids);
}

/* A file that was left open has no full list yet. Damage ends the list. */
static int list_build_ids(const char *path, enum store_state state, struct build_id_list *list)
{
        _cleanup_(reader_freep) struct reader *reader = NULL;
        struct reader_record record;
        struct error error;

        int r = reader_open(AT_FDCWD, path, READER_FILE_ORDER, &reader, &error);
        if (r < 0)
                return r;
        r = feature_parse_build_ids(&reader_file(reader)->features, list);
        while (state == STORE_OPEN && r != -ENOMEM && (r = reader_next(reader, &record, &error)) > 0)
                if (record.header->type == PERF_RECORD_MMAP2 &&
                    (record.header->misc & PERF_RECORD_MISC_MMAP_BUILD_ID)) {
                        const struct record_mmap2 *mapping = (const void *)record.header;
                        struct build_id id = build_id_make(mapping->id, mapping->id_size);

                        r = build_id_list_add(list, &id, false, "");
                }
        return r;
}

/* False if it is to be tried again. */
static bool claim_for_file(const struct round *round, const char *folder, struct store_file file)
{
        _cleanup_(build_id_list_done) struct build_id_list list = { 0 };
        struct claim_table *table = &round->symbols->claims;

        int r = list_build_ids(PATH_FORMAT("%s/%s/%s", round->catalog->path, folder, STORE_NAME(file)), file.state,
                               &list);
        struct claimant *claimant = claim_table_claimant(table, folder);
        if (r == -ENOMEM || r == -EMFILE || r == -ENFILE || !claimant)
                return false;

        ARRAY_FOREACH(listed, &list.entries) {
                struct symbol_entry *entry = claim_table_enter(table, &listed->id, round->now_ns);
                if (entry && claim_table_claim(table, claimant, entry, file.start_wall_ns) < 0)
                        return false;
        }
        round->symbols->exhausted = false;
        return true;
}

/* True once it is known what every file needs. */
static bool read_new_files(struct round *round)
{
        bool all_listed = !round->catalog->discovery_failed;

        ARRAY_FOREACH(folder, &round->catalog->folders) {
                for (struct shelf_file *file; (file = shelf_next_unread(&folder->shelf)); file->read = true)
                        if (round->n_reads++ == READS_PER_ROUND || !claim_for_file(round, folder->name, file->file))
                                return false;
                all_listed &= !folder->scan_failed;
        }
        return all_listed;
}

static const struct catalog_folder *folder_of(const struct catalog *catalog, const struct claimant *claimant)
{
        ARRAY_FOREACH(folder, &catalog->folders)
                if (streq(folder->name, claimant->folder))
                        return folder;
        return NULL;
}

static void expire_claims(const struct round *round)
{
        struct claim_table *table = &round->symbols->claims;

        for (size_t i = table->claimants.count; i-- > 0;) {
                const struct catalog_folder *folder = folder_of(round->catalog, table->claimants.items[i]);
                const struct shelf_file *oldest = folder ? shelf_oldest(&folder->shelf) : NULL;

                claim_table_expire(table, i, oldest ? oldest->file.start_wall_ns : UINT64_MAX, round->now_ns);
        }
}

/* Every deletion passes here. */
static bool delete_unless_wanted(const struct round *round, struct symbol_entry *entry)
{
        struct symbol_budget *symbols = round->symbols;

        if (symbol_mailbox_is_wanted(&symbols->mailbox, &entry->id, symbols->horizon_ns))
                return false;
        if (entry->n_bytes > 0) {
                int r = symbol_disk_remove(round->fd, &entry->id);
                if (r < 0) {
                        if (rate_limit_allows(&symbols->error_warning, round->now_ns, NS_PER_HOUR))
                                log_full(LOG_WARNING, r, (struct log_fields){ NULL, "store-error" },
                                         "cannot delete the symbols of %s: %m", BUILD_ID_TEXT(&entry->id));
                        return false;
                }
                measure_shared(round, entry->id.bytes[0]);
        }
        claim_table_forget(&symbols->claims, entry);
        return true;
}

/* An entry waits for the files that were open when it lost its last claim, since they may list it. */
static void collect(const struct round *round)
{
        struct claim_table *table = &round->symbols->claims;

        for (struct symbol_entry *entry;
             (entry = TAILQ_FIRST(&table->unclaimed)) && entry->unclaimed_ns < round->symbols->horizon_ns;)
                if (!delete_unless_wanted(round, entry))
                        claim_table_postpone(table, entry, round->now_ns);
}

static bool is_recording(const struct catalog_folder *folder)
{
        return folder->kind == FOLDER_RECORDING;
}

/* Whose first claim is the oldest, leaving out captures and each recording's newest file. */
static struct claimant *pick_claimant(const struct round *round)
{
        struct claimant *picked = NULL;
        uint64_t oldest_wall_ns = UINT64_MAX;

        ARRAY_FOREACH(claimant, &round->symbols->claims.claimants) {
                const struct catalog_folder *folder = folder_of(round->catalog, *claimant);
                const struct claim *first = TAILQ_FIRST(&(*claimant)->claims);
                const struct shelf_file *newest = folder ? shelf_newest(&folder->shelf) : NULL;

                if (first && newest && is_recording(folder) &&
                    first->start_wall_ns < MIN(oldest_wall_ns, newest->file.start_wall_ns)) {
                        picked = *claimant;
                        oldest_wall_ns = first->start_wall_ns;
                }
        }
        return picked;
}

static void warn_of_limit(const struct round *round, uint64_t limit_bytes)
{
        round->symbols->evicted_ns = round->now_ns;
        round->symbols->evicted_limit_bytes = limit_bytes;
        if (rate_limit_allows(&round->symbols->full_warning, round->now_ns, NS_PER_HOUR))
                log_event(LOG_WARNING, "symbols-full",
                          "Symbols have filled their %s of the budget; the oldest files lose theirs early. A "
                          "larger keep gives them more.",
                          FORMAT_SIZE(limit_bytes));
}

static void shrink(const struct round *round, uint64_t incoming_bytes, uint64_t limit_bytes)
{
        struct symbol_budget *symbols = round->symbols;
        uint64_t target_bytes = saturating_sub(limit_bytes, incoming_bytes);

        if (symbols->exhausted)
                return;
        for (struct symbol_entry *entry = TAILQ_FIRST(&symbols->claims.unclaimed), *next;
             entry && used_bytes(symbols) > target_bytes; entry = next) {
                next = TAILQ_NEXT(entry, link);
                delete_unless_wanted(round, entry);
        }
        for (struct claimant *picked; used_bytes(symbols) > target_bytes && (picked = pick_claimant(round));) {
                struct symbol_entry *entry = TAILQ_FIRST(&picked->claims)->entry;

                /* Giving up its claim would free nothing now, and lose it later. */
                if (symbol_mailbox_is_wanted(&symbols->mailbox, &entry->id, symbols->horizon_ns))
                        break;
                claim_table_release(&symbols->claims, picked, TAILQ_FIRST(&picked->claims), round->now_ns);
                if (entry->n_claims == 0 && delete_unless_wanted(round, entry))
                        warn_of_limit(round, limit_bytes);
        }
        symbols->exhausted = used_bytes(symbols) > target_bytes;
}

/* 0 if nothing is recorded. */
static uint64_t budget_bytes(const struct catalog *catalog)
{
        uint64_t n_bytes = 0;

        ARRAY_FOREACH(folder, &catalog->folders)
                if (folder->in_use && is_recording(folder))
                        n_bytes = saturating_add(n_bytes, folder->shelf.retention.max_bytes);
        return n_bytes;
}

/* Each recording bears a part, by its size. */
static void charge(struct catalog *catalog, uint64_t n_bytes)
{
        uint64_t total_bytes = budget_bytes(catalog);

        ARRAY_FOREACH(folder, &catalog->folders)
                folder->shelf.symbols_bytes =
                        folder->in_use && is_recording(folder) && total_bytes > 0 && total_bytes < UINT64_MAX
                                ? (uint64_t)((double)MIN(n_bytes, total_bytes / BUDGET_SHARE) *
                                             (double)folder->shelf.retention.max_bytes / (double)total_bytes)
                                : 0;
}

/* Once the recordings have stopped, none of their files makes way any more. */
static void note_idle_limit(const struct round *round, uint64_t charged_bytes, uint64_t limit_bytes)
{
        ARRAY_FOREACH(folder, &round->catalog->folders)
                if (folder->in_use && is_recording(folder))
                        charged_bytes = saturating_add(charged_bytes, shelf_room_bytes(&folder->shelf));
        round->symbols->idle_limit_bytes = MIN(charged_bytes, limit_bytes);
}

static void advance_horizon(struct symbol_budget *symbols, uint64_t horizon_ns)
{
        if (horizon_ns <= symbols->horizon_ns)
                return;
        symbols->horizon_ns = horizon_ns;
        symbols->exhausted = false;
        symbol_mailbox_forget_wants(&symbols->mailbox, horizon_ns);
}

uint64_t symbol_budget_enforce(struct symbol_budget *symbols, struct catalog *catalog, uint64_t horizon_ns,
                               struct reserve reserve, struct shelf_time now)
{
        struct symbol_mail mail = symbol_mailbox_take(&symbols->mailbox);
        _cleanup_close_ int fd =
                open(PATH_FORMAT("%s/" SYMBOL_STORE_NAME, catalog->path), O_PATH | O_DIRECTORY | O_CLOEXEC);
        struct round round = { symbols, catalog, fd >= 0 ? fd : -errno, .now_ns = clock_now_ns() };

        scan_if_due(&round);
        uint64_t before_bytes = used_bytes(symbols);
        measure(&round, &mail.settled);
        array_done(&mail.settled);

        uint64_t total_bytes = budget_bytes(catalog);
        uint64_t limit_bytes = total_bytes > 0 ? total_bytes / BUDGET_SHARE : symbols->idle_limit_bytes;
        bool granted = mail.request > 0 && mail.asked_bytes <= limit_bytes / BUDGET_SHARE &&
                       claim_table_enter(&symbols->claims, &mail.asked_id, round.now_ns);
        uint64_t incoming_bytes = mail.reserved_bytes + (granted ? mail.asked_bytes : 0);

        /* Without a symbol store, no file needs to be read. */
        bool informed = round.fd >= 0 && read_new_files(&round);
        if (informed || round.fd == -ENOENT)
                advance_horizon(symbols, horizon_ns);
        if (informed) {
                expire_claims(&round);
                collect(&round);
                shrink(&round, incoming_bytes, limit_bytes);
        }
        if (limit_bytes > symbols->evicted_limit_bytes)
                symbols->evicted_ns = 0;

        catalog_measure_space(catalog, reserve, used_bytes(symbols),
                              (int64_t)used_bytes(symbols) - (int64_t)before_bytes, now);
        int answer = 0;
        if (!granted || used_bytes(symbols) + incoming_bytes > limit_bytes)
                answer = -EDQUOT;
        else if (incoming_bytes > catalog_symbols_room_bytes(catalog))
                answer = -ENOSPC;
        if (answer < 0)
                incoming_bytes = mail.reserved_bytes;

        charge(catalog, used_bytes(symbols) + incoming_bytes);
        uint64_t wait_ns = catalog_enforce(catalog, incoming_bytes - mail.reserved_bytes, mail.reserved_bytes, now);
        if (total_bytes > 0)
                note_idle_limit(&round, used_bytes(symbols) + incoming_bytes, limit_bytes);

        if (mail.request > 0)
                symbol_mailbox_answer(&symbols->mailbox, mail.request, answer);
        return round.n_reads > READS_PER_ROUND ? MIN(wait_ns, READ_PAUSE_NS) : wait_ns;
}

void symbol_budget_sync(struct symbol_budget *symbols, const char *store_path)
{
        struct build_ids ids = symbol_mailbox_take_unsynced(&symbols->mailbox);

        int r = ids.count > 0 ? symbol_disk_sync(PATH_FORMAT("%s/" SYMBOL_STORE_NAME, store_path), &ids) : 0;
        if (r < 0 && rate_limit_allows(&symbols->error_warning, clock_now_ns(), NS_PER_HOUR))
                log_full(LOG_WARNING, r, (struct log_fields){ NULL, "store-error" }, "cannot sync the symbols: %m");
        array_done(&ids);
}

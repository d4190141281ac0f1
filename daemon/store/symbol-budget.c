#include "store/symbol-budget.h"

#include "store/symbol-eviction.h"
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
/* After a start all files are read. Retention cannot wait for that, so it takes many rounds, and the pauses between
 * them hold it to half a percent of a CPU. */
#define READS_PER_ROUND 64U
#define READ_PAUSE_PER_CPU_NS 200U
/* Room for names is made ahead, so that a stream of small ones does not take a round each. */
#define SPARE_SHARE 128U
#define SPARE_MAX_BYTES MIB
/* Choosing what to evict goes through all entries, so it frees this share of the limit beyond what is needed. */
#define EVICTION_SHARE 64U
#define CROWDED_ENTRIES (SYMBOL_ENTRIES_MAX / 4)

struct round {
        struct symbol_budget *symbols;
        struct file_index *file_index;
        int fd; /* of the symbol store, if there is one */
        uint64_t now_ns;
        uint32_t n_reads;
};

int symbol_budget_init(struct symbol_budget *symbols)
{
        *symbols =
                (struct symbol_budget){ .idle_limit_bytes = DEFAULT_LIMIT_BYTES, .crowded_count = CROWDED_ENTRIES };
        return symbol_entries_init(&symbols->table);
}

void symbol_budget_done(struct symbol_budget *symbols)
{
        array_done(&symbols->unsynced);
        symbol_entries_done(&symbols->table);
}

/* With the three folders at the top. */
static uint64_t used_bytes(const struct symbol_budget *symbols)
{
        return symbols->table.n_bytes + (symbols->table.n_bytes > 0 ? 3 * BLOCK_BYTES : 0);
}

void symbol_budget_measure(struct symbol_budget *symbols, int symbols_fd, struct symbol_entry *entry)
{
        symbol_entries_set_stored(&symbols->table, entry, symbol_disk_read(symbols_fd, &entry->id));
}

static void scan_if_due(const struct round *round)
{
        struct symbol_budget *symbols = round->symbols;
        uint64_t before_bytes = used_bytes(symbols);
        struct build_ids ids = { 0 };

        if (round->now_ns < symbols->next_scan_ns)
                return;
        if (symbols->next_scan_ns == 0 && round->fd >= 0)
                drafts_clear(round->fd);
        if (round->fd == -ENOENT || (round->fd >= 0 && symbol_disk_list(round->fd, &ids) >= 0)) {
                U64MAP_FOREACH(slot, &symbols->table.entries)
                        symbol_entries_set_stored(&symbols->table, u64map_pointer(slot->value),
                                                  (struct stored_symbols){ 0 });
                ARRAY_FOREACH(id, &ids) {
                        struct symbol_entry *entry = symbol_entries_enter(&symbols->table, id, round->now_ns);
                        if (entry)
                                symbol_budget_measure(symbols, round->fd, entry);
                }
                symbols->next_scan_ns =
                        round->now_ns + MAX(SCAN_INTERVAL_MIN_NS, ids.count * SCAN_INTERVAL_PER_ENTRY_NS);
        }
        /* What a scan finds is not our growth. */
        symbols->counted_bytes += used_bytes(symbols) - before_bytes;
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
static bool refer_from_file(const struct round *round, const char *folder, struct store_file file)
{
        _cleanup_(build_id_list_done) struct build_id_list list = { 0 };
        struct symbol_entries *table = &round->symbols->table;

        int r = list_build_ids(PATH_FORMAT("%s/%s/%s", round->file_index->path, folder, STORE_NAME(file)),
                               file.state, &list);
        struct referrer *referrer = symbol_entries_referrer(table, folder);
        if (r == -ENOMEM || r == -EMFILE || r == -ENFILE || !referrer)
                return false;

        /* Or a flood of programs whose names were refused would leave no entry for any other. */
        if (table->entries.count >= round->symbols->crowded_count) {
                symbol_entries_forget_empty(table, round->symbols->horizon_ns);
                round->symbols->crowded_count =
                        MAX(CROWDED_ENTRIES, (table->entries.count + SYMBOL_ENTRIES_MAX) / 2);
        }
        ARRAY_FOREACH(listed, &list.entries) {
                struct symbol_entry *entry = symbol_entries_enter(table, &listed->id, round->now_ns);
                if (entry && symbol_entries_refer(table, referrer, entry, file.start_wall_ns) < 0)
                        return false;
        }
        return true;
}

/* True once it is known what every file needs. */
static bool read_new_files(struct round *round, uint32_t n_reads_max)
{
        bool all_listed = !round->file_index->discovery_failed;

        ARRAY_FOREACH(folder, &round->file_index->folders) {
                for (struct listed_file *file; (file = file_list_next_unread(&folder->file_list));
                     file->read = true)
                        if (round->n_reads++ == n_reads_max || !refer_from_file(round, folder->name, file->file))
                                return false;
                all_listed &= !folder->scan_failed;
        }
        return all_listed;
}

static const struct folder *folder_of(const struct file_index *file_index, const struct referrer *referrer)
{
        ARRAY_FOREACH(folder, &file_index->folders)
                if (streq(folder->name, referrer->folder))
                        return folder;
        return NULL;
}

static void expire_references(const struct round *round)
{
        struct symbol_entries *table = &round->symbols->table;

        for (size_t i = table->referrers.count; i-- > 0;) {
                const struct folder *folder = folder_of(round->file_index, table->referrers.items[i]);
                const struct listed_file *oldest = folder ? file_list_oldest(&folder->file_list) : NULL;

                symbol_entries_expire(table, i, oldest ? oldest->file.start_wall_ns : UINT64_MAX, round->now_ns);
        }
}

/* Every deletion passes here. */
static bool delete_files(const struct round *round, struct symbol_entry *entry, bool only_whole)
{
        struct symbol_budget *symbols = round->symbols;

        if (entry->stored.names_bytes == 0)
                return true;

        int r = (only_whole ? symbol_disk_remove_whole : symbol_disk_remove)(round->fd, &entry->id);
        if (r < 0 && rate_limit_allows(&symbols->error_warning, round->now_ns, NS_PER_HOUR))
                log_full(LOG_WARNING, r, (struct log_fields){ NULL, "store-error" },
                         "cannot delete the symbols of %s: %m", BUILD_ID_TEXT(&entry->id));
        if (r < 0 || only_whole)
                symbol_budget_measure(symbols, round->fd, entry);
        else
                symbol_entries_set_stored(&symbols->table, entry, (struct stored_symbols){ 0 });
        return r >= 0;
}

/* An entry waits for the files that were open when it lost its last reference, since they may list it. */
static void collect(const struct round *round)
{
        struct symbol_entries *table = &round->symbols->table;
        uint64_t horizon_ns = round->symbols->horizon_ns;

        for (struct symbol_entry *entry;
             (entry = TAILQ_FIRST(&table->unreferenced)) && entry->unreferenced_ns < horizon_ns;)
                if (!symbol_entry_is_wanted(entry, horizon_ns) && delete_files(round, entry, false))
                        symbol_entries_forget(table, entry);
                else
                        symbol_entries_postpone(table, entry, round->now_ns);
}

static bool is_recording(const struct folder *folder)
{
        return folder->kind == FOLDER_RECORDING;
}

static void warn_of_limit(const struct round *round, const struct symbol_entry *entry, uint64_t limit_bytes)
{
        const struct symbol_source *source = &entry->stored.source;

        round->symbols->evicted_ns = round->now_ns;
        round->symbols->evicted_limit_bytes = limit_bytes;
        if (rate_limit_allows(&round->symbols->full_warning, round->now_ns, NS_PER_HOUR))
                log_event(
                        LOG_WARNING, "symbols-full",
                        "Names alone have filled the symbols' %s of the budget, so the programs that have the most "
                        "lose theirs early, such as %s (build-id %s, user %u). A larger keep gives them more.",
                        FORMAT_SIZE(limit_bytes), source->name, BUILD_ID_TEXT(&entry->id), source->owner);
}

/* Returns whether anything was deleted. */
static bool evict(const struct round *round, struct eviction eviction, uint64_t target_bytes, uint64_t limit_bytes)
{
        struct symbol_budget *symbols = round->symbols;
        uint64_t before_bytes = used_bytes(symbols);
        struct eviction_victims victims = { 0 };

        if (before_bytes <= target_bytes || (eviction.tier != EVICT_NAMES && symbols->table.whole_bytes == 0))
                return false;

        eviction.horizon_ns = symbols->horizon_ns;
        eviction.n_bytes = before_bytes - target_bytes + limit_bytes / EVICTION_SHARE;
        eviction_choose(&symbols->table, &eviction, &victims);
        ARRAY_FOREACH(victim, &victims) {
                if (eviction.tier == EVICT_NAMES) {
                        warn_of_limit(round, victim->entry, limit_bytes);
                        victim->entry->is_evicted = true;
                        victim->entry->evicted_owner = victim->entry->stored.source.owner;
                }
                delete_files(round, victim->entry, eviction.tier != EVICT_NAMES);
        }
        array_done(&victims);
        return used_bytes(symbols) < before_bytes;
}

/* Whole binaries go first, and only names may take those that are in use. Returns the spare room that it made. */
static uint64_t make_room(const struct round *round, const struct room_request *request, uint64_t limit_bytes)
{
        struct symbol_budget *symbols = round->symbols;
        bool for_names = request && !request->is_whole;
        uint64_t spare_bytes = for_names ? MIN(limit_bytes / SPARE_SHARE, SPARE_MAX_BYTES) : 0;
        uint64_t now_target_bytes = saturating_sub(limit_bytes, symbols->reserved_bytes);
        uint64_t target_bytes = saturating_sub(now_target_bytes, request ? request->n_bytes : 0);
        uint64_t names_target_bytes = for_names ? target_bytes : now_target_bytes;

        /* Nothing makes way for a whole binary that would not fit anyway. */
        if (used_bytes(symbols) - symbols->table.whole_bytes > target_bytes)
                target_bytes = names_target_bytes;
        evict(round, (struct eviction){ .tier = EVICT_UNUSED_WHOLE }, saturating_sub(target_bytes, spare_bytes),
              limit_bytes);
        evict(round, (struct eviction){ .tier = EVICT_WHOLE }, names_target_bytes, limit_bytes);

        /* No name goes for a whole binary: not for one that is being copied, nor for one that must stay until names
         * have been made of it. */
        names_target_bytes += symbols->reserved_bytes + symbols->table.unnamed_bytes;
        struct eviction names = { .tier = EVICT_NAMES };
        if (for_names)
                names.newcomer = (struct newcomer){ request->entry, request->source, request->n_bytes };
        while (symbols->is_informed && evict(round, names, names_target_bytes, limit_bytes))
                ;
        return MIN(spare_bytes, saturating_sub(target_bytes, used_bytes(symbols)));
}

/* 0 if nothing is recorded. */
static uint64_t budget_bytes(const struct file_index *file_index)
{
        uint64_t n_bytes = 0;

        ARRAY_FOREACH(folder, &file_index->folders)
                if (folder->in_use && is_recording(folder))
                        n_bytes = saturating_add(n_bytes, folder->file_list.retention.max_bytes);
        return n_bytes;
}

/* Each recording bears a part, by its size. */
static void charge(struct file_index *file_index, uint64_t n_bytes)
{
        uint64_t total_bytes = budget_bytes(file_index);

        ARRAY_FOREACH(folder, &file_index->folders)
                folder->file_list.symbols_bytes =
                        folder->in_use && is_recording(folder) && total_bytes > 0 && total_bytes < UINT64_MAX
                                ? (uint64_t)((double)MIN(n_bytes, total_bytes / BUDGET_SHARE) *
                                             (double)folder->file_list.retention.max_bytes / (double)total_bytes)
                                : 0;
}

/* Once the recordings have stopped, none of their files makes way any more. */
static void note_idle_limit(const struct round *round, uint64_t charged_bytes, uint64_t limit_bytes)
{
        ARRAY_FOREACH(folder, &round->file_index->folders)
                if (folder->in_use && is_recording(folder))
                        charged_bytes = saturating_add(charged_bytes, file_list_room_bytes(&folder->file_list));
        round->symbols->idle_limit_bytes = MIN(charged_bytes, limit_bytes);
}

static int answer(const struct round *round, const struct room_request *request, uint64_t limit_bytes)
{
        const struct symbol_budget *symbols = round->symbols;

        uint64_t others_bytes = request->is_whole ? used_bytes(symbols) + symbols->reserved_bytes
                                                  : used_bytes(symbols) - symbols->table.unnamed_bytes;

        if (others_bytes + request->n_bytes > limit_bytes)
                return -EDQUOT;
        return request->n_bytes + symbols->reserved_bytes > file_index_symbols_room_bytes(round->file_index)
                       ? -ENOSPC
                       : 0;
}

/* Names can make way only once all files have been read, so that is done at once if whole binaries are not enough.
 */
static bool needs_all_read(const struct round *round, const struct room_request *request, uint64_t limit_bytes)
{
        if (round->symbols->is_informed || !request || request->is_whole)
                return false;
        make_room(round, request, limit_bytes);
        return answer(round, request, limit_bytes) == -EDQUOT;
}

uint64_t symbol_budget_enforce(struct symbol_budget *symbols, struct file_index *file_index, uint64_t horizon_ns,
                               struct reserve reserve, struct file_list_time now, struct room_request *request)
{
        _cleanup_close_ int fd =
                open(PATH_FORMAT("%s/" SYMBOL_STORE_NAME, file_index->path), O_PATH | O_DIRECTORY | O_CLOEXEC);
        struct round round = { symbols, file_index, fd >= 0 ? fd : -errno, .now_ns = clock_now_ns() };
        uint64_t total_bytes = budget_bytes(file_index);
        uint64_t limit_bytes = total_bytes > 0 ? total_bytes / BUDGET_SHARE : symbols->idle_limit_bytes;

        /* Its caller still has it in hand. */
        if (request && request->entry)
                request->entry->wanted_ns = MAX(request->entry->wanted_ns, round.now_ns);
        if (request && request->n_bytes > limit_bytes / BUDGET_SHARE)
                TAKE_PTR(request)->result = -EDQUOT;

        scan_if_due(&round);
        uint64_t began_cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        /* Without a symbol store, no file needs to be read. */
        if (round.fd >= 0)
                symbols->is_informed = read_new_files(
                        &round, needs_all_read(&round, request, limit_bytes) ? UINT32_MAX : READS_PER_ROUND);
        else
                symbols->is_informed = round.fd == -ENOENT && read_new_files(&round, 0);
        if (symbols->is_informed || round.fd == -ENOENT)
                symbols->horizon_ns = MAX(symbols->horizon_ns, horizon_ns);
        if (symbols->is_informed) {
                expire_references(&round);
                collect(&round);
        }
        uint64_t spare_bytes =
                round.fd >= 0 && (request || symbols->is_informed) ? make_room(&round, request, limit_bytes) : 0;
        if (limit_bytes > symbols->evicted_limit_bytes)
                symbols->evicted_ns = 0;

        file_index_measure_space(file_index, reserve, used_bytes(symbols),
                                 (int64_t)(used_bytes(symbols) - symbols->counted_bytes), now);
        symbols->counted_bytes = used_bytes(symbols);
        if (request)
                request->result = answer(&round, request, limit_bytes);
        symbols->room_bytes =
                request && request->result >= 0
                        ? request->n_bytes + (file_index_has_room(file_index, request->n_bytes + spare_bytes)
                                                      ? spare_bytes
                                                      : 0)
                        : 0;

        uint64_t charged_bytes = used_bytes(symbols) + symbols->reserved_bytes + symbols->room_bytes;
        charge(file_index, charged_bytes);
        uint64_t wait_ns = file_index_enforce(file_index, symbols->room_bytes, symbols->reserved_bytes, now);
        if (total_bytes > 0)
                note_idle_limit(&round, charged_bytes, limit_bytes);
        if (round.n_reads != READS_PER_ROUND + 1)
                return wait_ns;
        /* Symbols that are above their limit cannot wait. */
        uint64_t used_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_cpu_ns;
        return MIN(wait_ns, used_bytes(symbols) > limit_bytes ? used_ns : used_ns * READ_PAUSE_PER_CPU_NS);
}

void symbol_budget_sync(struct symbol_budget *symbols, const char *store_path)
{
        if (symbols->unsynced.count == 0)
                return;

        _cleanup_close_ int fd =
                open(PATH_FORMAT("%s/" SYMBOL_STORE_NAME, store_path), O_PATH | O_DIRECTORY | O_CLOEXEC);
        int r = fd < 0 ? 0 : symbol_disk_sync(fd, &symbols->unsynced);
        if (r < 0 && rate_limit_allows(&symbols->error_warning, clock_now_ns(), NS_PER_HOUR))
                log_full(LOG_WARNING, r, (struct log_fields){ NULL, "store-error" }, "cannot sync the symbols: %m");
        array_done(&symbols->unsynced);
}

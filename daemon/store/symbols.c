#include "store/symbols.h"
#include "store/store-thread.h"
#include <perfrec/file.h>

/* A file takes whole blocks, and may bring a second one and five folders. */
#define OVERHEAD_BYTES (7 * BLOCK_BYTES)

int store_open_symbols(const struct store *store)
{
        int fd = open(PATH_FORMAT("%s/" SYMBOL_STORE_NAME, store->store_path), O_PATH | O_DIRECTORY | O_CLOEXEC);

        return fd < 0 ? -errno : fd;
}

/* Making a removed store again is left to the writers, who lock it. */
static int make_symbols_folder(const struct store *store)
{
        int fd = store_open_symbols(store);
        if (fd != -ENOENT)
                return fd;

        _cleanup_close_ int store_fd = open(store->store_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        return store_fd < 0 ? -errno : store_open_folder(store_fd, SYMBOL_STORE_NAME);
}

/* The entry as the disk has it now, held for the open files. NULL if there are too many. */
static struct symbol_entry *enter(struct store *store, int symbols_fd, const struct build_id *id)
{
        uint64_t now_ns = clock_now_ns();

        if (store->symbols.next_scan_ns == 0)
                store_do_round(store, NULL);

        struct symbol_entry *entry = symbol_entries_enter(&store->symbols.table, id, now_ns);
        if (entry) {
                entry->wanted_ns = MAX(entry->wanted_ns, now_ns);
                symbol_budget_measure(&store->symbols, symbols_fd, entry);
        }
        return entry;
}

struct want {
        const struct build_id *id;
        enum symbols_hold hold;
        struct stored_symbols *ret;
};

static int do_want(struct store *store, void *context)
{
        const struct want *want = context;
        _cleanup_close_ int fd = store_open_symbols(store);

        struct symbol_entry *entry = enter(store, fd, want->id);
        if (!entry)
                return -EDQUOT;
        entry->wanted_ns = want->hold == HOLD_FOR_PROCESS ? TIME_NEVER : clock_now_ns();
        entry->is_pinned |= want->hold == HOLD_FOR_GOOD;
        /* A user's file can have taken the id of a kernel or a module before that was loaded. */
        if (entry->is_pinned && entry->stored.source.owner != 0) {
                (void)symbol_disk_remove(fd, want->id);
                symbol_budget_measure(&store->symbols, fd, entry);
        }
        *want->ret = entry->stored;
        return 0;
}

int store_want_symbols(struct store *store, const struct build_id *id, enum symbols_hold hold,
                       struct stored_symbols *ret)
{
        return store_call(store, do_want, &(struct want){ id, hold, ret });
}

static int take_room(struct store *store, struct room_request request)
{
        uint64_t n_bytes = request.n_bytes;

        request.n_bytes = saturating_add(n_bytes, OVERHEAD_BYTES);
        if (request.is_whole || request.n_bytes > store->symbols.room_bytes)
                store_do_round(store, &request);
        if (request.result >= 0)
                store->symbols.room_bytes = saturating_sub(store->symbols.room_bytes, n_bytes + 3 * BLOCK_BYTES);
        return request.result;
}

/* Returns the result that it is given. */
static int finish_write(struct store *store, int symbols_fd, struct symbol_entry *entry, int result)
{
        symbol_budget_measure(&store->symbols, symbols_fd, entry);
        /* Without memory, it is left to the kernel's writeback. A whole binary is synced by its copier. */
        for (enum symbol_file file = SYMBOL_FILE_DEBUG; file < SYMBOL_FILE_KINDS; file++)
                if (entry->stored.has[file] || (file == SYMBOL_FILE_DEBUG && entry->stored.has_names))
                        (void)array_append(&store->symbols.unsynced,
                                           ((struct stored_file){ entry->id, (uint8_t)file }));
        return result;
}

static int write_file(struct store *store, int symbols_fd, const struct symbol_write *write, enum symbol_file file,
                      uint64_t n_bytes)
{
        bool has_source = file == SYMBOL_FILE_DEBUG || file == SYMBOL_FILE_NAMES;
        struct draft draft;

        int r = draft_create(symbols_fd, ++store->symbols.n_drafts, &draft);
        if (r < 0)
                return r;

        r = draft_fill(&draft, write->fd, n_bytes, has_source ? &write->source : NULL);
        if (r < 0)
                draft_discard(symbols_fd, &draft);
        return r < 0 ? r : draft_commit(symbols_fd, &draft, &write->id, file);
}

/* The old names are there until the new ones are. Whole files that came with them go, since readers prefer those.
 * One of the first release goes only for its replacement. */
static int write_names(struct store *store, int symbols_fd, const struct stored_symbols *old,
                       const struct symbol_write *write)
{
        bool keeps_whole =
                !write->overwrites &&
                (old->lacks_names || (stored_copy_is_outdated(old) && old->source.owner == write->source.owner));
        bool stays_parked = old->has[SYMBOL_FILE_NAMES] && old->source.quality == write->source.quality;
        bool is_parked = write->n_bytes == 0 || (keeps_whole && (old->has[SYMBOL_FILE_DEBUG] || stays_parked));
        enum symbol_file other = is_parked ? SYMBOL_FILE_DEBUG : SYMBOL_FILE_NAMES;

        int r = write_file(store, symbols_fd, write, is_parked ? SYMBOL_FILE_NAMES : SYMBOL_FILE_DEBUG,
                           write->n_bytes);
        if (r < 0 || (keeps_whole && is_parked) || old->names_bytes == 0)
                return r;
        r = symbol_disk_remove_file(symbols_fd, &write->id, other);
        return r < 0 || keeps_whole ? r : symbol_disk_remove_binary(symbols_fd, &write->id);
}

static int write_jit(struct store *store, int symbols_fd, const struct stored_symbols *old,
                     const struct symbol_write *write)
{
        if (old->jit_bytes != write->jit_offset)
                return -ESTALE;

        int r = old->has_names ? 0 : write_file(store, symbols_fd, write, SYMBOL_FILE_NAMES, 0);
        return r < 0 ? r
                     : symbol_disk_append_jit(symbols_fd, &write->id, write->jit_offset, write->fd, write->n_bytes);
}

static int do_write(struct store *store, void *context)
{
        const struct symbol_write *write = context;

        _cleanup_close_ int fd = make_symbols_folder(store);
        if (fd < 0)
                return fd;

        struct symbol_entry *entry = enter(store, fd, &write->id);
        if (!entry)
                return -EDQUOT;
        if (write->file == SYMBOL_FILE_NAMES && !write->overwrites &&
            (entry->is_pinned ||
             (entry->stored.has_names && !symbol_source_replaces(&write->source, &entry->stored.source))))
                return -EEXIST;
        if (entry->is_evicted && !entry->stored.has_names && write->source.owner != 0 &&
            write->source.owner != entry->evicted_owner)
                return -ENOTUNIQ;

        int r = take_room(
                store, (struct room_request){ .entry = entry, .source = write->source, .n_bytes = write->n_bytes });
        if (r < 0)
                return r;
        if (write->file == SYMBOL_FILE_NAMES)
                r = write_names(store, fd, &entry->stored, write);
        else if (write->file == SYMBOL_FILE_JIT)
                r = write_jit(store, fd, &entry->stored, write);
        else
                r = write_file(store, fd, write, write->file, write->n_bytes);
        return finish_write(store, fd, entry, r);
}

int store_write_symbols(struct store *store, struct symbol_write *write)
{
        return store_call(store, do_write, write);
}

static int do_begin_copy(struct store *store, void *context)
{
        struct whole_copy *copy = context;

        _cleanup_close_ int fd = store_open_symbols(store);
        int r = fd < 0 ? fd
                       : take_room(store, (struct room_request){ .n_bytes = copy->max_bytes, .is_whole = true });
        if (r >= 0)
                r = draft_create(fd, ++store->symbols.n_drafts, &copy->draft);
        if (r >= 0)
                store->symbols.reserved_bytes += copy->max_bytes;
        return r;
}

int store_begin_copy(struct store *store, struct whole_copy *copy)
{
        return store_call(store, do_begin_copy, copy);
}

static int do_end_copy(struct store *store, void *context)
{
        struct whole_copy *copy = context;
        _cleanup_close_ int fd = store_open_symbols(store);
        struct symbol_entry *entry = enter(store, fd, &copy->id);
        int r = 0;

        store->symbols.reserved_bytes -= copy->max_bytes;
        if (!copy->succeeded || !entry || !entry->stored.has_names ||
            memcmp(&entry->stored.source, &copy->source, sizeof(copy->source)) != 0)
                r = -ESTALE;
        else if (copy->file == SYMBOL_FILE_DEBUG && !entry->stored.has[SYMBOL_FILE_NAMES])
                r = symbol_disk_park_names(fd, &copy->id);
        if (r < 0) {
                draft_discard(fd, &copy->draft);
                return r;
        }

        r = draft_commit(fd, &copy->draft, &copy->id, copy->file);
        if (r >= 0 && copy->has_all_names && !entry->stored.has[SYMBOL_FILE_NAMES] && copy->file == SYMBOL_FILE_ELF)
                (void)symbol_disk_park_names(fd, &copy->id);
        if (r < 0 && copy->file == SYMBOL_FILE_DEBUG)
                (void)symbol_disk_remove_whole(fd, &copy->id);
        return finish_write(store, fd, entry, r);
}

int store_end_copy(struct store *store, struct whole_copy *copy)
{
        /* Nothing would tell a torn copy from a whole one. */
        int r = copy->succeeded && fdatasync(copy->draft.fd) < 0 ? -errno : 0;

        copy->succeeded &= r >= 0;
        int q = store_call(store, do_end_copy, copy);
        closep(&copy->draft.fd);
        return r ?: q;
}

static int do_list_unnamed(struct store *store, void *context)
{
        struct build_ids *ids = context;

        store_do_round(store, NULL);
        U64MAP_FOREACH(slot, &store->symbols.table.entries) {
                const struct symbol_entry *entry = u64map_pointer(slot->value);

                if (entry->stored.lacks_names && array_append(ids, entry->id) < 0)
                        return -ENOMEM;
        }
        return 0;
}

int store_list_unnamed(struct store *store, struct build_ids *ids)
{
        return store_call(store, do_list_unnamed, ids);
}

void store_publish_unclaimed(struct store *store)
{
        struct symbol_entries *table = &store->symbols.table;

        if (store->knows_unclaimed || !store->symbols.is_informed)
                return;
        U64MAP_FOREACH(slot, &table->entries) {
                const struct symbol_entry *entry = u64map_pointer(slot->value);

                if (entry->n_references > 0 && entry->stored.names_bytes == 0)
                        symbol_entries_mark_unclaimed(table, &entry->id);
        }
        store->knows_unclaimed = true;
}

bool store_may_list_unclaimed(const struct store *store, const struct build_id *id)
{
        return !store->knows_unclaimed || symbol_entries_may_be_unclaimed(&store->symbols.table, id);
}

#include "ship/upload-worker.h"

#include "files/scratch.h"
#include "ship/backoff.h"
#include "ship/inventory.h"
#include "ship/status.h"
#include "ship/upload-state.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/random.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <perfrec/text.h>
#include <sys/file.h>

/* Enough to make little of what a start of rclone costs, and few enough that a kill wastes little. */
#define BATCH_MAX_FILES 500U
#define BATCH_MAX_BYTES (256 * MIB)
/* Files wait for a symbol that fails until it is this old. Samples without some names are better than none. */
#define SYMBOL_PATIENCE_NS (60 * NS_PER_MINUTE)

struct upload_worker {
        const struct ship_config *config;
        const struct ship_target *target;
        struct inventory inventory;
        struct upload_state state;
        struct ship_target_status status;
        struct symbolizer_options symbols;
        struct symbolizer *symbolizer;
        void *memory;
};

struct entries {
        struct upload_entry **items;
        size_t count, capacity;
};

static void entries_done(struct entries *entries)
{
        array_done(entries);
}

static void upload_worker_done(struct upload_worker *worker)
{
        inventory_done(&worker->inventory);
        upload_state_done(&worker->state);
        symbolizer_free(worker->symbolizer);
        strings_done(&worker->symbols.folders);
}

static bool is_symbol(const char *path)
{
        return startswith(path, SYMBOL_STORE_NAME "/");
}

/* Copies this target's part of the status file in or out. The other targets' processes do the same. */
static int exchange_status(struct upload_worker *worker, bool writes, struct error *error)
{
        const char *path = worker->config->state_path;
        struct ship_status all = { 0 };
        size_t i = 0;

        _cleanup_close_ int lock_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (lock_fd < 0 || flock(lock_fd, LOCK_EX) < 0)
                return error_set(error, -errno, "Cannot lock %s: %m", path);

        (void)ship_status_read(path, &all, &(struct error){ 0 });
        while (i < all.n_targets && i < SHIP_TARGETS_MAX - 1 && !streq(all.targets[i].name, worker->target->name))
                i++;
        if (!writes) {
                worker->status = all.targets[i];
                text_copy(worker->status.name, sizeof(worker->status.name), worker->target->name);
                return 0;
        }
        all.targets[i] = worker->status;
        all.n_targets = MAX(all.n_targets, i + 1);
        return ship_status_write(path, &all, error);
}

static void count_backlog(struct upload_worker *worker)
{
        struct ship_target_status *status = &worker->status;

        status->backlog_files = status->backlog_bytes = status->oldest_wall_ns = 0;
        U64MAP_FOREACH(slot, &worker->state.entries) {
                const struct upload_entry *entry = u64map_pointer(slot->value);

                if (entry->facts.stage != UPLOAD_WAITING || is_symbol(entry->path))
                        continue;
                status->backlog_files++;
                status->backlog_bytes += entry->facts.n_bytes;
                status->oldest_wall_ns = MIN(status->oldest_wall_ns ?: TIME_NEVER, entry->facts.closed_wall_ns);
        }
}

static int save(struct upload_worker *worker, struct error *error)
{
        worker->status.updated_wall_ns = clock_read_ns(CLOCK_REALTIME);
        return upload_state_save(&worker->state, error) ?: exchange_status(worker, true, error);
}

static int forget_deleted(struct upload_worker *worker)
{
        _cleanup_(entries_done) struct entries gone = { 0 };
        uint64_t n_unsent = 0;

        ARRAY_FOREACH(path, &worker->inventory.deleted)
                n_unsent += !upload_state_find(&worker->state, *path) && !inventory_has(&worker->inventory, *path);
        U64MAP_FOREACH(slot, &worker->state.entries) {
                struct upload_entry *entry = u64map_pointer(slot->value);

                if (!inventory_has(&worker->inventory, entry->path) && array_append(&gone, entry) < 0)
                        return -ENOMEM;
        }
        ARRAY_FOREACH(entry, &gone) {
                n_unsent += (*entry)->facts.stage == UPLOAD_WAITING && !is_symbol((*entry)->path);
                (void)upload_state_set(&worker->state, (*entry)->path,
                                       (struct upload_facts){ .stage = UPLOAD_FORGOTTEN });
        }
        if (n_unsent > 0)
                log_warning(0, "%s: Files deleted before they were sent: %" PRIu64, worker->target->name, n_unsent);
        worker->status.deleted_unsent_files += n_unsent;
        return 0;
}

/* A JIT's file grows, and any other symbol file may be replaced. */
static bool has_changed(const struct upload_entry *entry, const struct stat *status)
{
        if (endswith(entry->path, "/jit"))
                return (uint64_t)status->st_size > entry->facts.n_bytes;
        return (uint64_t)status->st_size != entry->facts.n_bytes ||
               (timespec_to_ns(status->st_mtim) ?: entry->facts.closed_wall_ns) != entry->facts.closed_wall_ns;
}

static int note_file(struct upload_worker *worker, const char *path)
{
        const struct upload_entry *entry = upload_state_find(&worker->state, path);
        struct stat status = { 0 };

        if (entry && !is_symbol(path))
                return 0;
        /* If it has just gone, sending it will tell. */
        if (lstat(PATH_FORMAT("%s/%s", worker->config->store_path, path), &status) >= 0 && !S_ISREG(status.st_mode))
                return 0;
        if ((is_symbol(path) && status.st_size == 0) || (entry && !has_changed(entry, &status)))
                return 0;

        struct upload_facts facts = { .stage = UPLOAD_WAITING,
                                      .closed_wall_ns =
                                              timespec_to_ns(status.st_mtim) ?: clock_read_ns(CLOCK_REALTIME) };
        if (entry && entry->facts.stage == UPLOAD_WAITING)
                facts = entry->facts;
        /* An older file is no better: names come back when a whole debug file is evicted. */
        else if (entry && facts.closed_wall_ns >= entry->facts.closed_wall_ns)
                facts.replaced_bytes = entry->facts.n_bytes;
        facts.n_bytes = (uint64_t)status.st_size;
        return upload_state_set(&worker->state, path, facts);
}

static int look(struct upload_worker *worker, struct error *error)
{
        int r = inventory_take(&worker->inventory, error);
        if (r < 0)
                return r;
        if (forget_deleted(worker) < 0)
                return error_no_memory(error);
        ARRAY_FOREACH(path, &worker->inventory.paths)
                if (note_file(worker, *path) < 0)
                        return error_no_memory(error);
        count_backlog(worker);
        return save(worker, error);
}

static void count_outcome(struct upload_worker *worker, const struct ship_file *file)
{
        struct ship_target_status *status = &worker->status;

        if (is_symbol(file->path)) {
                status->sent_symbols += file->outcome == SHIP_SENT;
                return;
        }
        status->sent_files += file->outcome == SHIP_SENT;
        status->sent_bytes += file->outcome == SHIP_SENT ? file->n_bytes : 0;
        status->skipped_files += file->outcome == SHIP_SKIPPED;
        status->deleted_unsent_files += file->outcome == SHIP_GONE;
        if (file->outcome == SHIP_GONE)
                log_warning(0, "%s: %s was deleted before it was sent", worker->target->name, file->path);
}

static void note_outcome(struct upload_worker *worker, const struct upload_entry *entry, enum ship_outcome outcome)
{
        struct upload_facts facts = entry->facts;

        /* A symbol may be stored again, or become readable. The next look forgets it if it is gone. */
        if (is_symbol(entry->path) && (outcome == SHIP_GONE || outcome == SHIP_SKIPPED))
                return;
        if (outcome == SHIP_PENDING)
                facts.n_failures++;
        else
                facts = (struct upload_facts){ .stage = UPLOAD_DONE,
                                               .n_bytes = facts.n_bytes,
                                               .closed_wall_ns = facts.closed_wall_ns };
        (void)upload_state_set(&worker->state, entry->path, facts);
}

/* The scratch folder and the symbol tables last only while the batch is being sent. */
static int hand_over(struct ship_batch batch, ship_send_function *send, struct error *error)
{
        folder_remove(batch.scratch_path);
        if (mkdir(batch.scratch_path, STORE_FOLDER_MODE) < 0)
                return error_set(error, -errno, "Cannot create %s: %m", batch.scratch_path);
        /* A mount that was stalled during the last batch may be back by now. */
        symbolizer_reset(batch.symbolizer);
        int r = send(&batch, error);
        folder_remove(batch.scratch_path);
        symbolizer_reset(batch.symbolizer);
        return r;
}

/* What failed together is tried in smaller and smaller batches, so that one which is always refused ends up alone.
 */
static size_t batch_max_files(uint64_t n_failures)
{
        static const size_t limits[] = { BATCH_MAX_FILES, 64, 8, 1 };

        return limits[MIN(n_failures, ELEMENTSOF(limits) - 1)];
}

/* Sends from the next entry on, and steps past the batch. */
static int send_batch(struct upload_worker *worker, ship_send_function *send, const struct entries *waiting,
                      size_t *next, bool *ret_progress, struct error *error)
{
        struct ship_file files[BATCH_MAX_FILES];
        struct upload_entry **entries = waiting->items + *next;
        const char *scratch = PATH_FORMAT("%s/%s.scratch", worker->config->state_path, worker->target->name);
        struct ship_batch batch = { worker->config, scratch, files, 0, &worker->memory, worker->symbolizer };
        uint64_t n_failures = entries[0]->facts.n_failures, n_bytes = 0;

        for (; *next < waiting->count; ++*next) {
                const struct upload_entry *entry = waiting->items[*next];

                if (entry->facts.n_failures != n_failures || batch.n_files == batch_max_files(n_failures) ||
                    n_bytes >= BATCH_MAX_BYTES)
                        break;
                files[batch.n_files++] = (struct ship_file){ entry->path, entry->facts.n_bytes,
                                                             entry->facts.replaced_bytes, SHIP_PENDING };
                n_bytes += entry->facts.n_bytes;
        }

        int r = hand_over(batch, send, error);
        *ret_progress = false;
        for (size_t i = 0; i < batch.n_files; i++) {
                count_outcome(worker, &files[i]);
                note_outcome(worker, entries[i], files[i].outcome);
                *ret_progress |= files[i].outcome != SHIP_PENDING;
        }
        count_backlog(worker);
        return save(worker, error) ?: r;
}

/* What has failed least comes first, and then the oldest. A file's name is its time. */
static int compare_entries(const void *left, const void *right)
{
        const struct upload_entry *a = *(struct upload_entry *const *)left,
                                  *b = *(struct upload_entry *const *)right;

        if (a->facts.n_failures != b->facts.n_failures)
                return a->facts.n_failures < b->facts.n_failures ? -1 : 1;
        int order = strcmp(strrchr(a->path, '/'), strrchr(b->path, '/'));
        /* "elf" goes before "debug": it is evicted first, and a whole debug file names nothing without it. */
        return (is_symbol(a->path) ? -order : order) ?: strcmp(a->path, b->path);
}

/* Returns 1 if the time was up with more to send. */
static int send_waiting(struct upload_worker *worker, bool symbols, uint64_t until_ns, struct error *error)
{
        _cleanup_(entries_done) struct entries waiting = { 0 };
        ship_send_function *send = symbols ? worker->target->send_symbols : worker->target->send;
        int failure = 0;

        U64MAP_FOREACH(slot, &worker->state.entries) {
                struct upload_entry *entry = u64map_pointer(slot->value);

                if (entry->facts.stage == UPLOAD_WAITING && is_symbol(entry->path) == symbols &&
                    array_append(&waiting, entry) < 0)
                        return error_no_memory(error);
        }
        array_sort(&waiting, compare_entries);

        for (size_t next = 0; next < waiting.count;) {
                bool progress;

                /* One bad file does not hold up those behind it, but an outage ends the pass. */
                int r = send_batch(worker, send, &waiting, &next, &progress, error);
                if (r < 0 && !progress)
                        return r;
                failure = r < 0 ? r : failure;
                if (next < waiting.count && clock_now_ns() >= until_ns)
                        return 1;
        }
        return failure;
}

static bool has_overdue_symbol(const struct upload_worker *worker)
{
        uint64_t due_wall_ns = saturating_sub(clock_read_ns(CLOCK_REALTIME), SYMBOL_PATIENCE_NS);

        U64MAP_FOREACH(slot, &worker->state.entries) {
                const struct upload_entry *entry = u64map_pointer(slot->value);

                if (is_symbol(entry->path) && entry->facts.stage == UPLOAD_WAITING && entry->facts.n_failures > 0 &&
                    entry->facts.closed_wall_ns < due_wall_ns)
                        return true;
        }
        return false;
}

/* Returns 1 if the time was up with more to send. */
static int send_symbols_and_files(struct upload_worker *worker, uint64_t until_ns, struct error *error)
{
        struct error symbols_error;

        int symbols = send_waiting(worker, true, TIME_NEVER, &symbols_error);
        int files = symbols >= 0 || has_overdue_symbol(worker) ? send_waiting(worker, false, until_ns, error) : 0;
        return files == 0 && symbols < 0 ? error_set(error, symbols, "%s", symbols_error.text) : files;
}

static int run_pass(struct upload_worker *worker, uint64_t until_ns)
{
        struct ship_target_status *status = &worker->status;
        struct error error = { 0 };

        int r = look(worker, &error) ?: send_symbols_and_files(worker, until_ns, &error);
        if (r < 0 && (until_ns == TIME_NEVER || !streq(status->error, error.text) || status->failures % 16 == 0))
                log_error(0, "%s: %s", status->name, error.text);
        if (r >= 0 && status->error[0])
                log_info("%s: Shipping works again", status->name);

        text_copy(status->error, sizeof(status->error), r < 0 ? error.text : "");
        status->failures += r < 0;
        if (r == 0)
                status->success_wall_ns = clock_read_ns(CLOCK_REALTIME);
        count_backlog(worker);
        int saved = save(worker, &error);
        return saved < 0 && r >= 0 ? log_error(saved, "%s: %s", status->name, error.text) : r;
}

/* Goes on looking at the store, so that the backlog is known during an outage. */
static void rest(struct upload_worker *worker, uint64_t ns)
{
        uint64_t interval_ns = worker->config->interval_ns;

        for (;; ns -= interval_ns) {
                struct timespec pause = timespec_from_ns(MIN(ns, interval_ns));

                nanosleep(&pause, NULL);
                if (ns <= interval_ns)
                        return;
                (void)look(worker, &(struct error){ 0 });
        }
}

int upload_worker_run(const struct ship_config *config, const struct ship_target *target, bool once)
{
        _cleanup_(upload_worker_done) struct upload_worker worker = {
                .config = config,
                .target = target,
                .inventory = { config->store_path, target->takes_captures, target->send_symbols != NULL,
                               .notify_fd = -1 },
                /* DWARF that the machine happens to have would cost more than all the rest, and make hosts differ.
                 */
                .symbols.no_inline = !config->dwarf,
                .symbols.sources = config->no_debuginfod ? SYMBOLS_ON_MACHINE : SYMBOLS_ANYWHERE,
        };
        uint64_t interval_ns = config->interval_ns;
        struct error error;

        if (strings_addf(&worker.symbols.folders, "%s/" SYMBOL_STORE_NAME, config->store_path) < 0 ||
            symbolizer_new(&worker.symbols, &worker.symbolizer) < 0)
                return log_error(-ENOMEM, "%s: %m", target->name);

        int r = upload_state_load(&worker.state, PATH_FORMAT("%s/%s.ledger", config->state_path, target->name),
                                  target->destination(config), &error)
                        ?: exchange_status(&worker, false, &error);
        if (r < 0)
                return log_error(r, "%s: %s", target->name, error.text);
        if (once)
                return run_pass(&worker, TIME_NEVER);

        for (unsigned n_failures = 0;;) {
                uint64_t n_sent_files = worker.status.sent_files;

                r = run_pass(&worker, clock_now_ns() + interval_ns);
                bool sent_files = worker.status.sent_files > n_sent_files;
                n_failures = backoff_count(n_failures, r < 0, sent_files);
                if (r < 0)
                        rest(&worker, backoff_ns(interval_ns, n_failures, (uint32_t)random_u64()));
                else if (r == 0)
                        rest(&worker, interval_ns - interval_ns / 10000 * (random_u64() % 1000));
        }
}

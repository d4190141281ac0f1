#include "ship/courier.h"

#include "files/scratch.h"
#include "query/query.h"
#include "ship/backoff.h"
#include "ship/inventory.h"
#include "ship/ledger.h"
#include "ship/status.h"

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

struct courier {
        const struct ship_config *config;
        const struct ship_target *target;
        struct inventory inventory;
        struct ledger ledger;
        struct ship_target_status status;
        void *memory;
};

struct entries {
        struct ledger_entry **items;
        size_t count, capacity;
};

static void entries_done(struct entries *entries)
{
        array_done(entries);
}

static void courier_done(struct courier *courier)
{
        inventory_done(&courier->inventory);
        ledger_done(&courier->ledger);
}

static bool is_symbol(const char *path)
{
        return startswith(path, SYMBOL_STORE_NAME "/");
}

/* Copies this target's part of the status file in or out. The other targets' processes do the same. */
static int exchange_status(struct courier *courier, bool writes, struct error *error)
{
        const char *path = courier->config->state_path;
        struct ship_status all = { 0 };
        size_t i = 0;

        _cleanup_close_ int lock_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (lock_fd < 0 || flock(lock_fd, LOCK_EX) < 0)
                return error_set(error, -errno, "Cannot lock %s: %m", path);

        (void)ship_status_read(path, &all, &(struct error){ 0 });
        while (i < all.n_targets && i < SHIP_TARGETS_MAX - 1 && !streq(all.targets[i].name, courier->target->name))
                i++;
        if (!writes) {
                courier->status = all.targets[i];
                text_copy(courier->status.name, sizeof(courier->status.name), courier->target->name);
                return 0;
        }
        all.targets[i] = courier->status;
        all.n_targets = MAX(all.n_targets, i + 1);
        return ship_status_write(path, &all, error);
}

static void count_backlog(struct courier *courier)
{
        struct ship_target_status *status = &courier->status;

        status->backlog_files = status->backlog_bytes = status->oldest_wall_ns = 0;
        U64MAP_FOREACH(slot, &courier->ledger.entries) {
                const struct ledger_entry *entry = u64map_pointer(slot->value);

                if (entry->facts.state != LEDGER_WAITING || is_symbol(entry->path))
                        continue;
                status->backlog_files++;
                status->backlog_bytes += entry->facts.n_bytes;
                status->oldest_wall_ns = MIN(status->oldest_wall_ns ?: TIME_NEVER, entry->facts.closed_wall_ns);
        }
}

static int save(struct courier *courier, struct error *error)
{
        courier->status.updated_wall_ns = clock_read_ns(CLOCK_REALTIME);
        return ledger_save(&courier->ledger, error) ?: exchange_status(courier, true, error);
}

static int forget_deleted(struct courier *courier)
{
        _cleanup_(entries_done) struct entries gone = { 0 };
        uint64_t n_unsent = 0;

        ARRAY_FOREACH(path, &courier->inventory.deleted)
                n_unsent += !ledger_find(&courier->ledger, *path) && !inventory_has(&courier->inventory, *path);
        U64MAP_FOREACH(slot, &courier->ledger.entries) {
                struct ledger_entry *entry = u64map_pointer(slot->value);

                if (!inventory_has(&courier->inventory, entry->path) && array_append(&gone, entry) < 0)
                        return -ENOMEM;
        }
        ARRAY_FOREACH(entry, &gone) {
                n_unsent += (*entry)->facts.state == LEDGER_WAITING && !is_symbol((*entry)->path);
                (void)ledger_set(&courier->ledger, (*entry)->path,
                                 (struct ledger_facts){ .state = LEDGER_FORGOTTEN });
        }
        if (n_unsent > 0)
                log_warning(0, "%s: Files deleted before they were sent: %" PRIu64, courier->target->name,
                            n_unsent);
        courier->status.deleted_unsent_files += n_unsent;
        return 0;
}

static int note_file(struct courier *courier, const char *path)
{
        const struct ledger_entry *entry = ledger_find(&courier->ledger, path);
        struct stat status = { 0 };

        /* Nothing else changes once it has its name. */
        if (entry && !endswith(path, "/jit"))
                return 0;
        /* If it has just gone, sending it will tell. */
        if (lstat(PATH_FORMAT("%s/%s", courier->config->store_path, path), &status) >= 0 &&
            !S_ISREG(status.st_mode))
                return 0;
        if (entry && entry->facts.n_bytes >= (uint64_t)status.st_size)
                return 0;

        struct ledger_facts facts = { .state = LEDGER_WAITING,
                                      .closed_wall_ns =
                                              timespec_to_ns(status.st_mtim) ?: clock_read_ns(CLOCK_REALTIME) };
        if (entry && entry->facts.state == LEDGER_WAITING)
                facts = entry->facts;
        facts.n_bytes = (uint64_t)status.st_size;
        return ledger_set(&courier->ledger, path, facts);
}

static int look(struct courier *courier, struct error *error)
{
        int r = inventory_take(&courier->inventory, error);
        if (r < 0)
                return r;
        if (forget_deleted(courier) < 0)
                return error_no_memory(error);
        ARRAY_FOREACH(path, &courier->inventory.paths)
                if (note_file(courier, *path) < 0)
                        return error_no_memory(error);
        count_backlog(courier);
        return save(courier, error);
}

static void count_outcome(struct courier *courier, const struct ship_file *file)
{
        struct ship_target_status *status = &courier->status;

        if (is_symbol(file->path)) {
                status->sent_symbols += file->outcome == SHIP_SENT;
                return;
        }
        status->sent_files += file->outcome == SHIP_SENT;
        status->sent_bytes += file->outcome == SHIP_SENT ? file->n_bytes : 0;
        status->skipped_files += file->outcome == SHIP_SKIPPED;
        status->deleted_unsent_files += file->outcome == SHIP_GONE;
        if (file->outcome == SHIP_GONE)
                log_warning(0, "%s: %s was deleted before it was sent", courier->target->name, file->path);
}

static void note_outcome(struct courier *courier, const struct ledger_entry *entry, enum ship_outcome outcome)
{
        struct ledger_facts facts = entry->facts;

        /* A symbol may be stored again, or become readable. The next look forgets it if it is gone. */
        if (is_symbol(entry->path) && (outcome == SHIP_GONE || outcome == SHIP_SKIPPED))
                return;
        if (outcome == SHIP_PENDING)
                facts.n_failures++;
        else
                facts.state = LEDGER_DONE;
        (void)ledger_set(&courier->ledger, entry->path, facts);
}

/* Lends the batch what it needs only while it is being sent. */
static int hand_over(struct ship_batch batch, ship_send_function *send, struct error *error)
{
        _cleanup_(strings_done) struct strings folders = { 0 };
        if (symbol_folders_add(&folders, batch.config->store_path) < 0)
                return error_no_memory(error);

        /* DWARF that the machine happens to have would cost more than all the rest, and make hosts differ. */
        const struct symbolizer_options options = { .folders = folders, .no_inline = !batch.config->dwarf };
        _cleanup_(symbolizer_freep) struct symbolizer *symbolizer = NULL;
        if (symbolizer_new(&options, &symbolizer) < 0)
                return error_no_memory(error);
        batch.symbolizer = symbolizer;

        folder_remove(batch.scratch_path);
        if (mkdir(batch.scratch_path, STORE_FOLDER_MODE) < 0)
                return error_set(error, -errno, "Cannot create %s: %m", batch.scratch_path);
        int r = send(&batch, error);
        folder_remove(batch.scratch_path);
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
static int send_batch(struct courier *courier, ship_send_function *send, const struct entries *waiting,
                      size_t *next, bool *ret_progress, struct error *error)
{
        struct ship_file files[BATCH_MAX_FILES];
        struct ledger_entry **entries = waiting->items + *next;
        const char *scratch = PATH_FORMAT("%s/%s.scratch", courier->config->state_path, courier->target->name);
        struct ship_batch batch = { courier->config, scratch, files, 0, &courier->memory, NULL };
        uint64_t n_failures = entries[0]->facts.n_failures, n_bytes = 0;

        for (; *next < waiting->count; ++*next) {
                const struct ledger_entry *entry = waiting->items[*next];

                if (entry->facts.n_failures != n_failures || batch.n_files == batch_max_files(n_failures) ||
                    n_bytes >= BATCH_MAX_BYTES)
                        break;
                files[batch.n_files++] = (struct ship_file){ entry->path, entry->facts.n_bytes, SHIP_PENDING };
                n_bytes += entry->facts.n_bytes;
        }

        int r = hand_over(batch, send, error);
        *ret_progress = false;
        for (size_t i = 0; i < batch.n_files; i++) {
                count_outcome(courier, &files[i]);
                note_outcome(courier, entries[i], files[i].outcome);
                *ret_progress |= files[i].outcome != SHIP_PENDING;
        }
        count_backlog(courier);
        return save(courier, error) ?: r;
}

/* What has failed least comes first, and then the oldest. A file's name is its time. */
static int compare_entries(const void *left, const void *right)
{
        const struct ledger_entry *a = *(struct ledger_entry *const *)left,
                                  *b = *(struct ledger_entry *const *)right;

        if (a->facts.n_failures != b->facts.n_failures)
                return a->facts.n_failures < b->facts.n_failures ? -1 : 1;
        return strcmp(strrchr(a->path, '/'), strrchr(b->path, '/')) ?: strcmp(a->path, b->path);
}

/* Returns 1 if the time was up with more to send. */
static int send_waiting(struct courier *courier, bool symbols, uint64_t until_ns, struct error *error)
{
        _cleanup_(entries_done) struct entries waiting = { 0 };
        ship_send_function *send = symbols ? courier->target->send_symbols : courier->target->send;
        int failure = 0;

        U64MAP_FOREACH(slot, &courier->ledger.entries) {
                struct ledger_entry *entry = u64map_pointer(slot->value);

                if (entry->facts.state == LEDGER_WAITING && is_symbol(entry->path) == symbols &&
                    array_append(&waiting, entry) < 0)
                        return error_no_memory(error);
        }
        array_sort(&waiting, compare_entries);

        for (size_t next = 0; next < waiting.count;) {
                bool progress;

                /* One bad file does not hold up those behind it, but an outage ends the round. */
                int r = send_batch(courier, send, &waiting, &next, &progress, error);
                if (r < 0 && !progress)
                        return r;
                failure = r < 0 ? r : failure;
                if (next < waiting.count && clock_now_ns() >= until_ns)
                        return 1;
        }
        return failure;
}

static bool has_overdue_symbol(const struct courier *courier)
{
        uint64_t due_wall_ns = saturating_sub(clock_read_ns(CLOCK_REALTIME), SYMBOL_PATIENCE_NS);

        U64MAP_FOREACH(slot, &courier->ledger.entries) {
                const struct ledger_entry *entry = u64map_pointer(slot->value);

                if (is_symbol(entry->path) && entry->facts.state == LEDGER_WAITING && entry->facts.n_failures > 0 &&
                    entry->facts.closed_wall_ns < due_wall_ns)
                        return true;
        }
        return false;
}

/* Returns 1 if the time was up with more to send. */
static int send_symbols_and_files(struct courier *courier, uint64_t until_ns, struct error *error)
{
        struct error symbols_error;

        int symbols = send_waiting(courier, true, TIME_NEVER, &symbols_error);
        int files = symbols >= 0 || has_overdue_symbol(courier) ? send_waiting(courier, false, until_ns, error) : 0;
        return files == 0 && symbols < 0 ? error_set(error, symbols, "%s", symbols_error.text) : files;
}

static int run_round(struct courier *courier, uint64_t until_ns)
{
        struct ship_target_status *status = &courier->status;
        struct error error = { 0 };

        int r = look(courier, &error) ?: send_symbols_and_files(courier, until_ns, &error);
        if (r < 0 && (until_ns == TIME_NEVER || !streq(status->error, error.text) || status->failures % 16 == 0))
                log_error(0, "%s: %s", status->name, error.text);
        if (r >= 0 && status->error[0])
                log_info("%s: Shipping works again", status->name);

        text_copy(status->error, sizeof(status->error), r < 0 ? error.text : "");
        status->failures += r < 0;
        if (r == 0)
                status->success_wall_ns = clock_read_ns(CLOCK_REALTIME);
        count_backlog(courier);
        int saved = save(courier, &error);
        return saved < 0 && r >= 0 ? log_error(saved, "%s: %s", status->name, error.text) : r;
}

/* Goes on looking at the store, so that the backlog is known during an outage. */
static void rest(struct courier *courier, uint64_t ns)
{
        uint64_t interval_ns = courier->config->interval_ns;

        for (;; ns -= interval_ns) {
                struct timespec pause = timespec_from_ns(MIN(ns, interval_ns));

                nanosleep(&pause, NULL);
                if (ns <= interval_ns)
                        return;
                (void)look(courier, &(struct error){ 0 });
        }
}

int courier_run(const struct ship_config *config, const struct ship_target *target, bool once)
{
        _cleanup_(courier_done) struct courier courier = {
                .config = config,
                .target = target,
                .inventory = { config->store_path, target->takes_captures, target->send_symbols != NULL,
                               .notify_fd = -1 },
        };
        uint64_t interval_ns = config->interval_ns;
        struct error error;

        int r = ledger_load(&courier.ledger, PATH_FORMAT("%s/%s.ledger", config->state_path, target->name),
                            target->destination(config), &error)
                        ?: exchange_status(&courier, false, &error);
        if (r < 0)
                return log_error(r, "%s: %s", target->name, error.text);
        if (once)
                return run_round(&courier, TIME_NEVER);

        for (unsigned n_failures = 0;;) {
                uint64_t n_sent_files = courier.status.sent_files;

                r = run_round(&courier, clock_now_ns() + interval_ns);
                bool sent_files = courier.status.sent_files > n_sent_files;
                n_failures = backoff_count(n_failures, r < 0, sent_files);
                if (r < 0)
                        rest(&courier, backoff_ns(interval_ns, n_failures, (uint32_t)random_u64()));
                else if (r == 0)
                        rest(&courier, interval_ns - interval_ns / 10000 * (random_u64() % 1000));
        }
}

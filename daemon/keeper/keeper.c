#include "keeper/keeper.h"

#include "keeper/chore.h"
#include "keeper/store-lock.h"
#include "keeper/symbol-budget.h"
#include "keeper/tenant.h"
#include "thread.h"
#include <perfrec/log.h>
#include <perfrec/text.h>
#include <stdatomic.h>

/* Beyond this a closed file is left to the kernel's writeback, and an open one to the next start. */
#define CHORES_MAX 16384U
/* With the second that a sample takes to be written, this leaves a slow disk 4 of the 10 seconds. */
#define SYNC_INTERVAL_NS (5 * NS_PER_S)

struct keeper {
        atomic_uint references;
        char *store_path;
        struct store_lock lock;
        pthread_t thread;

        /* The thread's own. */
        struct catalog catalog;
        struct symbol_budget symbols;
        struct chores chores;
        int logged_error;

        pthread_mutex_t mutex; /* never held while waiting for the disk */
        pthread_cond_t wakeup;
        struct chores arrivals; /* not in the catalog yet */
        size_t n_chores;        /* in both queues */
        ARRAY(struct tenant) tenants;
        struct reserve reserve;
        struct keeper_health health;
        bool round_due, stopping;
};

struct keeper *keeper_ref(struct keeper *keeper)
{
        atomic_fetch_add_explicit(&keeper->references, 1, memory_order_relaxed);
        return keeper;
}

void keeper_unref(struct keeper *keeper)
{
        if (atomic_fetch_sub_explicit(&keeper->references, 1, memory_order_acq_rel) > 1)
                return;

        for (struct chore *chore; (chore = chores_pop(&keeper->arrivals));)
                free(chore);
        catalog_done(&keeper->catalog);
        symbol_budget_done(&keeper->symbols);
        store_lock_done(&keeper->lock);
        array_done(&keeper->tenants);
        free(keeper->store_path);
        free(keeper);
}

DEFINE_CLEANUP(struct keeper *, keeper_unref)

/* This and the next need the mutex. */
static struct tenant *keeper_tenant(struct keeper *keeper, const char *folder)
{
        ARRAY_FOREACH(tenant, &keeper->tenants)
                if (streq(tenant->folder, folder))
                        return tenant;
        return NULL;
}

static void keeper_wake(struct keeper *keeper)
{
        keeper->round_due = true;
        pthread_cond_signal(&keeper->wakeup);
}

int keeper_open_folder(struct keeper *keeper, const char *folder, struct error *error)
{
        return store_lock_open_folder(&keeper->lock, folder, error);
}

uint64_t keeper_waiting_since_ns(const struct keeper *keeper)
{
        return keeper->lock.waiting_since_ns;
}

/* Files age while the machine is suspended too. */
static struct shelf_time shelf_time_now(void)
{
        return (struct shelf_time){ clock_read_ns(CLOCK_REALTIME), clock_read_ns(CLOCK_BOOTTIME) };
}

/* Returns true if the catalog has changed. */
static bool keeper_do_next_chore(struct keeper *keeper)
{
        _cleanup_free_ struct chore *chore = chores_pop(&keeper->chores);
        struct error error;

        if (!chore)
                return false;
        bool may_change = chore->file.state == STORE_OPEN || chore->is_leftover;
        int r = chore_do(chore, keeper->store_path, &error);
        if (may_change)
                catalog_add(&keeper->catalog, chore->folder, chore->file, false, shelf_time_now());

        /* Anyone may delete a file. Damage belongs to one file, while other errors are a state of the disk. */
        if (r != -ENOENT) {
                if (r == -EBADMSG || (r < 0 && r != keeper->logged_error))
                        log_recording(LOG_WARNING, chore->folder, "store-error", "%s", error.text);
                keeper->logged_error = r;
        }

        LOCK_SCOPE(&keeper->mutex);
        keeper->n_chores--;
        return may_change;
}

/* A folder whose last writer has left gets this one more round under its limits. */
static void keeper_take_limits(struct keeper *keeper)
{
        LOCK_SCOPE(&keeper->mutex);

        ARRAY_FOREACH(folder, &keeper->catalog.folders)
                if (!keeper_tenant(keeper, folder->name))
                        catalog_folder_configure(folder, false, RETENTION_UNLIMITED);

        for (size_t i = keeper->tenants.count; i-- > 0;) {
                struct tenant *tenant = &keeper->tenants.items[i];
                struct catalog_folder *folder = catalog_get_folder(&keeper->catalog, tenant->folder);

                if (folder)
                        catalog_folder_configure(folder, true, tenant->retention);
                if (tenant->n_writers == 0)
                        *tenant = keeper->tenants.items[--keeper->tenants.count];
        }
}

/* This follows the scan, so any file that the scan saw being written is either reported as open or among the
 * arrivals. */
static void keeper_take_reports(struct keeper *keeper, struct chores *arrivals, struct reserve *reserve)
{
        LOCK_SCOPE(&keeper->mutex);

        STAILQ_CONCAT(arrivals, &keeper->arrivals);
        *reserve = keeper->reserve;

        ARRAY_FOREACH(folder, &keeper->catalog.folders) {
                struct tenant *tenant = keeper_tenant(keeper, folder->name);
                if (tenant)
                        tenant_charge_open_file(tenant, folder);
        }
}

/* What was wanted before this time was for files that have been handed over. */
static uint64_t keeper_horizon_ns(struct keeper *keeper)
{
        uint64_t now_ns = clock_now_ns(), horizon_ns = now_ns;
        LOCK_SCOPE(&keeper->mutex);

        ARRAY_FOREACH(tenant, &keeper->tenants)
                horizon_ns = MIN(horizon_ns, tenant_horizon_ns(tenant, now_ns));
        return horizon_ns;
}

static void keeper_publish(struct keeper *keeper)
{
        LOCK_SCOPE(&keeper->mutex);

        ARRAY_FOREACH(folder, &keeper->catalog.folders) {
                struct tenant *tenant = keeper_tenant(keeper, folder->name);
                if (tenant && tenant_take_outcome(tenant, folder))
                        keeper->round_due = true;
        }

        keeper->health = (struct keeper_health){ .evicted_ns = keeper->symbols.evicted_ns,
                                                 .symbols_limit_bytes = keeper->symbols.evicted_limit_bytes };
        ARRAY_FOREACH(system, &keeper->catalog.file_systems)
                if (!keeper->health.is_short && disk_is_short(system->recycling, &system->space)) {
                        keeper->health.is_short = true;
                        keeper->health.space = system->space;
                        text_copy(keeper->health.folder, sizeof(keeper->health.folder), system->folder);
                }
}

/* Brings the store within its limits, and returns when that is next due. */
static uint64_t keeper_do_round(struct keeper *keeper)
{
        struct chores arrivals = STAILQ_HEAD_INITIALIZER(arrivals);
        struct shelf_time now = shelf_time_now();
        struct reserve reserve;

        keeper_take_limits(keeper);
        uint64_t horizon_ns = keeper_horizon_ns(keeper);
        catalog_scan(&keeper->catalog, now);
        keeper_take_reports(keeper, &arrivals, &reserve);
        for (struct chore *chore; (chore = chores_pop(&arrivals));) {
                catalog_add(&keeper->catalog, chore->folder, chore->file, !chore->is_leftover, now);
                STAILQ_INSERT_TAIL(&keeper->chores, chore, link);
        }

        uint64_t wait_ns = symbol_budget_enforce(&keeper->symbols, &keeper->catalog, horizon_ns, reserve, now);
        keeper_publish(keeper);
        return clock_now_ns() + wait_ns;
}

/* Gives a copy of the one at this index, whose writes from now on need the next sync. False past the last. */
static bool keeper_begin_sync(struct keeper *keeper, size_t index, struct tenant *ret)
{
        LOCK_SCOPE(&keeper->mutex);

        if (index >= keeper->tenants.count)
                return false;
        *ret = keeper->tenants.items[index];
        keeper->tenants.items[index].awaits_sync = false;
        return true;
}

/* Syncs the open files that have been written to, and the new symbols. Only this thread removes tenants, so the
 * indexes hold. */
static void keeper_sync(struct keeper *keeper)
{
        struct tenant tenant;

        for (size_t i = 0; keeper_begin_sync(keeper, i, &tenant); i++) {
                if (!tenant.awaits_sync)
                        continue;

                uint64_t began_ns = clock_now_ns(), start_wall_ns = tenant.open_start_wall_ns;
                int r = tenant.writing ? sync_open_file(keeper->store_path, tenant.folder, start_wall_ns,
                                                        start_wall_ns != tenant.synced_wall_ns)
                                       : -ENOENT;
                if (r < 0 && r != -ENOENT && r != tenant.sync_error)
                        log_full(LOG_WARNING, r, (struct log_fields){ tenant.folder, "store-error" },
                                 "cannot sync the open file: %m");

                LOCK_SCOPE(&keeper->mutex);
                tenant_take_sync(&keeper->tenants.items[i], start_wall_ns, began_ns, r);
        }
        symbol_budget_sync(&keeper->symbols, keeper->store_path);
}

/* Returns false once it is stopping and has nothing left to do. */
static bool keeper_wait(struct keeper *keeper, uint64_t round_ns, bool *ret_round_due)
{
        LOCK_SCOPE(&keeper->mutex);

        while (!keeper->round_due && keeper->n_chores == 0 && !keeper->stopping && clock_now_ns() < round_ns)
                (void)condition_wait_until(&keeper->wakeup, &keeper->mutex, round_ns);

        *ret_round_due = TAKE_STRUCT(keeper->round_due) || clock_now_ns() >= round_ns;
        return *ret_round_due || keeper->n_chores > 0 || !keeper->stopping;
}

static void *keeper_run(void *argument)
{
        struct keeper *keeper = argument;
        uint64_t round_ns = TIME_NEVER, sync_ns = clock_now_ns() + SYNC_INTERVAL_NS;

        /* One chore at a time, since a sync is slow and the budget cannot wait for many. */
        for (bool round_due; keeper_wait(keeper, round_ns, &round_due);) {
                if (clock_now_ns() >= sync_ns) {
                        sync_ns = clock_now_ns() + SYNC_INTERVAL_NS;
                        keeper_sync(keeper);
                }
                if (round_due)
                        round_ns = keeper_do_round(keeper);
                round_ns = MIN(round_ns, sync_ns);
                if (keeper_do_next_chore(keeper))
                        round_ns = 0;
        }
        symbol_budget_sync(&keeper->symbols, keeper->store_path);
        keeper_unref(keeper);
        return NULL;
}

static void keeper_queue(struct keeper *keeper, const char *folder, struct store_file file, bool is_leftover)
{
        _cleanup_free_ struct chore *chore = chore_new(folder, file, is_leftover);
        LOCK_SCOPE(&keeper->mutex);

        struct tenant *tenant = keeper_tenant(keeper, folder);
        if (tenant && tenant->open_start_wall_ns == file.start_wall_ns)
                tenant_close_file(tenant, clock_now_ns());

        if (chore && keeper->n_chores < CHORES_MAX) {
                STAILQ_INSERT_TAIL(&keeper->arrivals, chore, link);
                keeper->n_chores++;
                TAKE_PTR(chore);
        }
        keeper_wake(keeper);
}

void keeper_hand_over(struct keeper *keeper, const char *folder, struct store_file file)
{
        keeper_queue(keeper, folder, file, false);
}

void keeper_recover(struct keeper *keeper, const char *folder, struct store_file file)
{
        keeper_queue(keeper, folder, file, true);
}

void keeper_report_open(struct keeper *keeper, const char *folder, const struct store_file *file, uint64_t n_bytes)
{
        LOCK_SCOPE(&keeper->mutex);

        struct tenant *tenant = keeper_tenant(keeper, folder);
        if (!tenant)
                return;
        if (!file)
                tenant_close_file(tenant, clock_now_ns());
        else if (tenant_grow_file(tenant, *file, n_bytes, clock_now_ns()))
                keeper_wake(keeper);
}

void keeper_report_full(struct keeper *keeper, const char *folder)
{
        LOCK_SCOPE(&keeper->mutex);

        struct tenant *tenant = keeper_tenant(keeper, folder);
        if (tenant)
                tenant->refused = true;
        keeper_wake(keeper);
}

int keeper_join(struct keeper *keeper, const char *folder)
{
        LOCK_SCOPE(&keeper->mutex);

        struct tenant *tenant = keeper_tenant(keeper, folder);
        if (!tenant) {
                tenant = array_push(&keeper->tenants);
                if (!tenant)
                        return -ENOMEM;
                text_copy(tenant->folder, sizeof(tenant->folder), folder);
                tenant->retention = RETENTION_UNLIMITED;
                tenant->closed.max_capture_bytes = UINT64_MAX;
                tenant->closed_ns = tenant->closed_before_ns = clock_now_ns();
        }
        tenant->n_writers++;
        keeper_ref(keeper);
        return 0;
}

void keeper_leave(struct keeper *keeper, const char *folder)
{
        pthread_mutex_lock(&keeper->mutex);
        struct tenant *tenant = keeper_tenant(keeper, folder);
        if (tenant)
                tenant->n_writers--;
        keeper_wake(keeper);
        pthread_mutex_unlock(&keeper->mutex);
        keeper_unref(keeper);
}

int keeper_start(const char *store_path, struct keeper **ret, struct error *error)
{
        _cleanup_(keeper_unrefp) struct keeper *keeper = malloc(sizeof(*keeper));
        if (!keeper)
                return error_no_memory(error);

        *keeper = (struct keeper){
                .references = 1,
                .store_path = strdup(store_path),
                .mutex = PTHREAD_MUTEX_INITIALIZER,
                .wakeup = PTHREAD_COND_INITIALIZER,
                .chores = STAILQ_HEAD_INITIALIZER(keeper->chores),
                .arrivals = STAILQ_HEAD_INITIALIZER(keeper->arrivals),
        };
        store_lock_init(&keeper->lock, keeper->store_path);
        keeper->catalog.path = keeper->store_path;
        symbol_budget_init(&keeper->symbols);
        int r = keeper->store_path ? store_lock_take(&keeper->lock, error) : error_no_memory(error);
        if (r < 0)
                return r;

        r = thread_start(&keeper->thread, "keeper", keeper_run, keeper);
        if (r < 0)
                return error_set(error, r, "cannot start a thread: %m");

        /* The thread's reference, which it keeps at least until keeper_stop(). */
        *ret = keeper_ref(TAKE_PTR(keeper));
        return 0;
}

void keeper_stop(struct keeper *keeper, uint64_t deadline_ns)
{
        if (!keeper)
                return;

        pthread_mutex_lock(&keeper->mutex);
        keeper->stopping = true;
        pthread_mutex_unlock(&keeper->mutex);
        pthread_cond_signal(&keeper->wakeup);

        if (thread_join_until(keeper->thread, deadline_ns) < 0)
                log_warning(0, "gave up waiting for the disk to sync %s", keeper->store_path);
        keeper_unref(keeper);
}

void keeper_set_retention(struct keeper *keeper, const char *folder, struct retention retention)
{
        LOCK_SCOPE(&keeper->mutex);
        struct tenant *tenant = keeper_tenant(keeper, folder);
        if (tenant)
                tenant->retention = retention;
        keeper_wake(keeper);
}

struct keeper_usage keeper_usage(struct keeper *keeper, const char *folder)
{
        LOCK_SCOPE(&keeper->mutex);

        const struct tenant *tenant = keeper_tenant(keeper, folder);
        return tenant ? tenant_usage(tenant) : (struct keeper_usage){ .max_capture_bytes = UINT64_MAX };
}

struct keeper_health keeper_health(struct keeper *keeper)
{
        LOCK_SCOPE(&keeper->mutex);

        return keeper->health;
}

void keeper_set_reserve(struct keeper *keeper, struct reserve reserve)
{
        LOCK_SCOPE(&keeper->mutex);

        keeper->reserve = reserve;
        keeper_wake(keeper);
}

void keeper_want_symbols(struct keeper *keeper, const struct build_id *id)
{
        symbol_mailbox_want(&keeper->symbols.mailbox, id, clock_now_ns());
}

void keeper_pin_symbols(struct keeper *keeper, const struct build_id *id)
{
        symbol_mailbox_want(&keeper->symbols.mailbox, id, TIME_NEVER);
}

int keeper_reserve_symbols(struct keeper *keeper, const struct build_id *id, uint64_t n_bytes)
{
        symbol_mailbox_ask(&keeper->symbols.mailbox, id, n_bytes);
        pthread_mutex_lock(&keeper->mutex);
        keeper_wake(keeper);
        pthread_mutex_unlock(&keeper->mutex);
        return symbol_mailbox_await(&keeper->symbols.mailbox);
}

void keeper_settle_symbols(struct keeper *keeper, const struct build_id *id, uint64_t n_bytes)
{
        symbol_mailbox_settle(&keeper->symbols.mailbox, id, n_bytes);
}

#include "output/keeper.h"

#include "output/symbol-stock.h"
#include "thread.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/stat.h>

/* Beyond this a closed file is left to the kernel's writeback, and an open one to the next start. */
#define CHORES_MAX 16384U

/* A recording that has had no file for this long holds no symbols back. */
#define IDLE_NS NS_PER_MINUTE

struct chore {
        STAILQ_ENTRY(chore) link;
        struct store_file file;
        char recording[];
};

STAILQ_HEAD(chores, chore);

/* What the other threads and the keeper's tell each other about one recording. */
struct tenant {
        char recording[NAME_MAX + 1];
        uint32_t n_outputs;
        struct retention retention;

        bool writing;
        uint64_t open_start_wall_ns, open_bytes;
        uint64_t step_bytes; /* the most that one write has added lately */
        uint64_t room_bytes; /* how much more may be written before a round is due */
        struct keeper_usage closed;
        /* Symbols are asked for ahead of the write, so perhaps before the last file was closed. */
        uint64_t closed_ns, closed_before_ns;
};

struct keeper {
        atomic_uint references;
        char *store_path;
        pthread_t thread;

        /* The thread's own. */
        struct stock stock;
        struct symbol_stock symbols;
        struct chores chores;
        int logged_error;

        pthread_mutex_t store_mutex; /* held while waiting for the disk */
        _Atomic(uint64_t) waiting_since_ns;
        int lock_fd;

        pthread_mutex_t mutex; /* never held while waiting for the disk */
        pthread_cond_t wakeup;
        struct chores arrivals; /* not in the stock yet */
        size_t n_chores;        /* in both queues */
        ARRAY(struct tenant) tenants;
        struct reserve reserve;
        bool round_due, full, stopping;
};

struct keeper *keeper_ref(struct keeper *keeper)
{
        atomic_fetch_add_explicit(&keeper->references, 1, memory_order_relaxed);
        return keeper;
}

static struct chore *chores_pop(struct chores *chores)
{
        struct chore *chore = STAILQ_FIRST(chores);

        if (chore)
                STAILQ_REMOVE_HEAD(chores, link);
        return chore;
}

void keeper_unref(struct keeper *keeper)
{
        if (atomic_fetch_sub_explicit(&keeper->references, 1, memory_order_acq_rel) > 1)
                return;

        for (struct chore *chore; (chore = chores_pop(&keeper->arrivals));)
                free(chore);
        stock_done(&keeper->stock);
        symbol_stock_done(&keeper->symbols);
        closep(&keeper->lock_fd);
        array_done(&keeper->tenants);
        free(keeper->store_path);
        free(keeper);
}

DEFINE_CLEANUP(struct keeper *, keeper_unref)

/* This and the next need the mutex. */
static struct tenant *keeper_tenant(struct keeper *keeper, const char *recording)
{
        ARRAY_FOREACH(tenant, &keeper->tenants)
                if (streq(tenant->recording, recording))
                        return tenant;
        return NULL;
}

static void keeper_wake(struct keeper *keeper)
{
        keeper->round_due = true;
        pthread_cond_signal(&keeper->wakeup);
}

static bool same_file(int a_fd, int b_fd)
{
        struct stat a, b;

        return fstat(a_fd, &a) >= 0 && fstat(b_fd, &b) >= 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Makes lock_fd the folder that is at the store's path now. */
static int keeper_lock_store(struct keeper *keeper, struct error *error)
{
        _cleanup_close_ int fd = store_open_folder(AT_FDCWD, keeper->store_path);
        if (fd < 0)
                return error_set(error, fd, "cannot use the folder %s: %m", keeper->store_path);
        if (keeper->lock_fd >= 0 && same_file(fd, keeper->lock_fd))
                return 0;

        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
                return errno == EWOULDBLOCK ? error_set(error, -EBUSY, "another perfrecd is recording into %s",
                                                        keeper->store_path)
                                            : error_set(error, -errno, "cannot lock %s: %m", keeper->store_path);
        closep(&keeper->lock_fd);
        keeper->lock_fd = TAKE_FD(fd);
        return 0;
}

static int keeper_make_folder(struct keeper *keeper, const char *recording, struct error *error)
{
        int r = keeper_lock_store(keeper, error);
        if (r < 0)
                return r;

        /* By path, since the lock may have been taken through a mount that has since been covered or removed. */
        _cleanup_close_ int fd = store_open_folder(AT_FDCWD, PATH_FORMAT("%s/%s", keeper->store_path, recording));
        if (fd < 0)
                return error_set(error, fd, "cannot use the folder %s/%s: %m", keeper->store_path, recording);
        if (faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) < 0)
                return error_set(error, -errno, "cannot write to the folder %s/%s: %m", keeper->store_path,
                                 recording);
        return TAKE_FD(fd);
}

int keeper_open_folder(struct keeper *keeper, const char *recording, struct error *error)
{
        LOCK_SCOPE(&keeper->store_mutex);

        keeper->waiting_since_ns = clock_now_ns();
        int r = keeper_make_folder(keeper, recording, error);
        keeper->waiting_since_ns = TIME_NEVER;
        return r;
}

uint64_t keeper_waiting_since_ns(const struct keeper *keeper)
{
        return keeper->waiting_since_ns;
}

static int sync_file(int folder_fd, struct store_file file, struct error *error)
{
        _cleanup_close_ int fd =
                openat(folder_fd, STORE_NAME(file), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

        /* The folder's turn makes the new name last. */
        if (fd < 0 || fsync(fd) < 0 || fsync(folder_fd) < 0)
                return error_set(error, -errno, "cannot sync %s: %m", STORE_NAME(file));
        return 0;
}

static int recover_file(int folder_fd, struct chore *chore, struct error *error)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

        int r = root_fd < 0 ? error_set(error, -errno, "cannot open /: %m")
                            : store_recover(folder_fd, &chore->file, root_fd, error);
        if (r < 0)
                return error_prefix(error, r, "leaving %s as it is", STORE_NAME(chore->file));

        log_recording(LOG_INFO, chore->recording, "recovered", "finalized %s, which was left open",
                      STORE_NAME(chore->file));
        return 0;
}

static int keeper_do_chore(const struct keeper *keeper, struct chore *chore, struct error *error)
{
        _cleanup_close_ int folder_fd = open(PATH_FORMAT("%s/%s", keeper->store_path, chore->recording),
                                             O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder_fd < 0)
                return error_set(error, -errno, "cannot open the folder of %s: %m", STORE_NAME(chore->file));

        int r = chore->file.state == STORE_OPEN ? recover_file(folder_fd, chore, error) : 0;
        return r < 0 ? r : sync_file(folder_fd, chore->file, error);
}

/* Files age while the machine is suspended too. */
static struct shelf_time shelf_time_now(void)
{
        return (struct shelf_time){ clock_read_ns(CLOCK_REALTIME), clock_read_ns(CLOCK_BOOTTIME) };
}

/* Returns true if the stock has changed. */
static bool keeper_do_next_chore(struct keeper *keeper)
{
        _cleanup_free_ struct chore *chore = chores_pop(&keeper->chores);
        struct error error;

        if (!chore)
                return false;
        bool was_open = chore->file.state == STORE_OPEN;
        int r = keeper_do_chore(keeper, chore, &error);
        if (was_open)
                stock_add(&keeper->stock, chore->recording, chore->file, false, shelf_time_now());

        /* Anyone may delete a file. Damage belongs to one file, while other errors are a state of the disk. */
        if (r != -ENOENT) {
                if (r == -EBADMSG || (r < 0 && r != keeper->logged_error))
                        log_recording(LOG_WARNING, chore->recording, "store-error", "%s", error.text);
                keeper->logged_error = r;
        }

        LOCK_SCOPE(&keeper->mutex);
        keeper->n_chores--;
        return was_open;
}

/* A recording whose last output has left gets this one more round under its limits. */
static void keeper_take_limits(struct keeper *keeper)
{
        LOCK_SCOPE(&keeper->mutex);

        ARRAY_FOREACH(folder, &keeper->stock.folders)
                if (!keeper_tenant(keeper, folder->name)) {
                        folder->in_use = false;
                        folder->shelf.other_bytes = folder->shelf.headroom_bytes = 0;
                        stock_folder_set_retention(folder, RETENTION_UNLIMITED);
                }

        for (size_t i = keeper->tenants.count; i-- > 0;) {
                struct tenant *tenant = &keeper->tenants.items[i];
                struct stock_folder *folder = stock_folder(&keeper->stock, tenant->recording);

                if (folder) {
                        folder->in_use = true;
                        folder->shelf.other_bytes = folder->shelf.headroom_bytes = 0;
                        stock_folder_set_retention(folder, tenant->retention);
                }
                if (tenant->n_outputs == 0)
                        *tenant = keeper->tenants.items[--keeper->tenants.count];
        }
}

/* This follows the scan, so any file that the scan saw being written is either reported as open or among the
 * arrivals. */
static void keeper_take_reports(struct keeper *keeper, struct chores *arrivals, struct reserve *reserve, bool *full)
{
        LOCK_SCOPE(&keeper->mutex);

        STAILQ_CONCAT(arrivals, &keeper->arrivals);
        *reserve = keeper->reserve;
        *full = TAKE_STRUCT(keeper->full);

        ARRAY_FOREACH(folder, &keeper->stock.folders) {
                const struct tenant *tenant = keeper_tenant(keeper, folder->name);
                if (!tenant)
                        continue;

                const struct shelf_file *open =
                        tenant->writing ? shelf_find(&folder->shelf, tenant->open_start_wall_ns) : NULL;
                if (open)
                        shelf_remove(&folder->shelf, open);
                folder->shelf.other_bytes = tenant->open_bytes;
                /* One write wakes the keeper, and another may come before it has made room. */
                folder->shelf.headroom_bytes = 2 * tenant->step_bytes;
        }
}

/* What was wanted before this time was for files that have been handed over. */
static uint64_t keeper_horizon_ns(struct keeper *keeper)
{
        uint64_t now_ns = clock_now_ns(), horizon_ns = now_ns;
        LOCK_SCOPE(&keeper->mutex);

        ARRAY_FOREACH(tenant, &keeper->tenants)
                if (tenant->writing || tenant->closed_ns + IDLE_NS > now_ns)
                        horizon_ns = MIN(horizon_ns, tenant->closed_before_ns);
        return horizon_ns;
}

static void keeper_publish(struct keeper *keeper)
{
        LOCK_SCOPE(&keeper->mutex);

        ARRAY_FOREACH(folder, &keeper->stock.folders) {
                struct tenant *tenant = keeper_tenant(keeper, folder->name);
                if (!tenant)
                        continue;

                const struct shelf_file *oldest = shelf_oldest(&folder->shelf);
                uint64_t grown_bytes = saturating_sub(tenant->open_bytes, folder->shelf.other_bytes);

                keeper->round_due |= grown_bytes > folder->room_bytes;
                tenant->room_bytes = saturating_sub(folder->room_bytes, grown_bytes);
                tenant->closed =
                        (struct keeper_usage){ .n_bytes = folder->shelf.n_bytes,
                                               .n_files = shelf_count(&folder->shelf),
                                               .oldest_start_wall_ns = oldest ? oldest->file.start_wall_ns : 0,
                                               .n_deleted = folder->n_deleted };
        }
}

/* Brings the store within its limits, and returns when that is next due. */
static uint64_t keeper_do_round(struct keeper *keeper)
{
        struct chores arrivals = STAILQ_HEAD_INITIALIZER(arrivals);
        struct shelf_time now = shelf_time_now();
        struct reserve reserve;
        bool full;

        keeper_take_limits(keeper);
        uint64_t horizon_ns = keeper_horizon_ns(keeper);
        stock_scan(&keeper->stock, now);
        keeper_take_reports(keeper, &arrivals, &reserve, &full);
        for (struct chore *chore; (chore = chores_pop(&arrivals));) {
                stock_add(&keeper->stock, chore->recording, chore->file, chore->file.state == STORE_CLOSED, now);
                STAILQ_INSERT_TAIL(&keeper->chores, chore, link);
        }

        uint64_t wait_ns = symbol_stock_enforce(&keeper->symbols, &keeper->stock, horizon_ns, reserve, full, now);
        keeper_publish(keeper);
        return clock_now_ns() + wait_ns;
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
        uint64_t round_ns = TIME_NEVER;

        /* One chore at a time, since a sync is slow and the budget cannot wait for many. */
        for (bool round_due; keeper_wait(keeper, round_ns, &round_due);) {
                if (round_due)
                        round_ns = keeper_do_round(keeper);
                if (keeper_do_next_chore(keeper))
                        round_ns = 0;
        }
        keeper_unref(keeper);
        return NULL;
}

static void tenant_close_file(struct tenant *tenant)
{
        if (tenant->writing) {
                tenant->closed_before_ns = tenant->closed_ns;
                tenant->closed_ns = clock_now_ns();
        }
        tenant->writing = false;
        tenant->open_bytes = 0;
        tenant->step_bytes -= tenant->step_bytes / 8;
}

void keeper_hand_over(struct keeper *keeper, const char *recording, struct store_file file)
{
        size_t name_bytes = strlen(recording) + 1;
        _cleanup_free_ struct chore *chore = malloc(sizeof(*chore) + name_bytes);
        LOCK_SCOPE(&keeper->mutex);

        struct tenant *tenant = keeper_tenant(keeper, recording);
        if (tenant && tenant->open_start_wall_ns == file.start_wall_ns)
                tenant_close_file(tenant);

        if (chore && keeper->n_chores < CHORES_MAX) {
                chore->file = file;
                memcpy(chore->recording, recording, name_bytes);
                STAILQ_INSERT_TAIL(&keeper->arrivals, chore, link);
                keeper->n_chores++;
                TAKE_PTR(chore);
        }
        keeper_wake(keeper);
}

void keeper_report_open(struct keeper *keeper, const char *recording, const struct store_file *file,
                        uint64_t n_bytes)
{
        LOCK_SCOPE(&keeper->mutex);

        struct tenant *tenant = keeper_tenant(keeper, recording);
        if (!tenant)
                return;
        if (!file) {
                tenant_close_file(tenant);
                return;
        }

        uint64_t step_bytes = saturating_sub(n_bytes, tenant->open_bytes);
        if (step_bytes > tenant->room_bytes || step_bytes > tenant->step_bytes)
                keeper_wake(keeper);
        tenant->writing = true;
        tenant->open_start_wall_ns = file->start_wall_ns;
        tenant->open_bytes = n_bytes;
        tenant->step_bytes = MAX(tenant->step_bytes, step_bytes);
        tenant->room_bytes = saturating_sub(tenant->room_bytes, step_bytes);
}

void keeper_report_full(struct keeper *keeper)
{
        LOCK_SCOPE(&keeper->mutex);

        keeper->full = true;
        keeper_wake(keeper);
}

int keeper_join(struct keeper *keeper, const char *recording)
{
        LOCK_SCOPE(&keeper->mutex);

        struct tenant *tenant = keeper_tenant(keeper, recording);
        if (!tenant) {
                tenant = array_push(&keeper->tenants);
                if (!tenant)
                        return -ENOMEM;
                snprintf(tenant->recording, sizeof(tenant->recording), "%s", recording);
                tenant->retention = RETENTION_UNLIMITED;
                tenant->closed_ns = tenant->closed_before_ns = clock_now_ns();
        }
        tenant->n_outputs++;
        keeper_ref(keeper);
        return 0;
}

void keeper_leave(struct keeper *keeper, const char *recording)
{
        pthread_mutex_lock(&keeper->mutex);
        struct tenant *tenant = keeper_tenant(keeper, recording);
        if (tenant)
                tenant->n_outputs--;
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
                .store_mutex = PTHREAD_MUTEX_INITIALIZER,
                .lock_fd = -1,
                .mutex = PTHREAD_MUTEX_INITIALIZER,
                .wakeup = PTHREAD_COND_INITIALIZER,
                .chores = STAILQ_HEAD_INITIALIZER(keeper->chores),
                .arrivals = STAILQ_HEAD_INITIALIZER(keeper->arrivals),
                .waiting_since_ns = TIME_NEVER,
        };
        keeper->stock.path = keeper->store_path;
        symbol_stock_init(&keeper->symbols);
        int r = keeper->store_path ? keeper_lock_store(keeper, error) : error_no_memory(error);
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

void keeper_set_retention(struct keeper *keeper, const char *recording, struct retention retention)
{
        LOCK_SCOPE(&keeper->mutex);
        struct tenant *tenant = keeper_tenant(keeper, recording);
        if (tenant)
                tenant->retention = retention;
        keeper_wake(keeper);
}

struct keeper_usage keeper_usage(struct keeper *keeper, const char *recording)
{
        LOCK_SCOPE(&keeper->mutex);

        const struct tenant *tenant = keeper_tenant(keeper, recording);
        if (!tenant)
                return (struct keeper_usage){ 0 };

        struct keeper_usage usage = tenant->closed;
        if (tenant->writing && usage.n_files++ == 0)
                usage.oldest_start_wall_ns = tenant->open_start_wall_ns;
        usage.n_bytes += tenant->open_bytes;
        return usage;
}

void keeper_set_reserve(struct keeper *keeper, struct reserve reserve)
{
        LOCK_SCOPE(&keeper->mutex);

        keeper->reserve = reserve;
        keeper_wake(keeper);
}

void keeper_want_symbols(struct keeper *keeper, const struct build_id *id)
{
        symbol_desk_want(&keeper->symbols.desk, id, clock_now_ns());
}

void keeper_pin_symbols(struct keeper *keeper, const struct build_id *id)
{
        symbol_desk_want(&keeper->symbols.desk, id, TIME_NEVER);
}

int keeper_reserve_symbols(struct keeper *keeper, const struct build_id *id, uint64_t n_bytes)
{
        symbol_desk_ask(&keeper->symbols.desk, id, n_bytes);
        pthread_mutex_lock(&keeper->mutex);
        keeper_wake(keeper);
        pthread_mutex_unlock(&keeper->mutex);
        return symbol_desk_await(&keeper->symbols.desk);
}

void keeper_settle_symbols(struct keeper *keeper, const struct build_id *id, uint64_t n_bytes)
{
        symbol_desk_settle(&keeper->symbols.desk, id, n_bytes);
}

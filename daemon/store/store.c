#include "store/store.h"

#include "store/store-thread.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/text.h>
#include <sys/file.h>
#include <sys/stat.h>

/* Beyond this a closed file is left to the kernel's writeback, and an open one to the next start. */
#define JOBS_MAX 16384U
/* With the second that a sample takes to be written, this leaves a slow disk 4 of the 10 seconds. */
#define SYNC_INTERVAL_NS (5 * NS_PER_S)

struct store_call {
        STAILQ_ENTRY(store_call) link;
        int (*function)(struct store *store, void *context);
        void *context;
        int result;
        bool is_done;
};

struct store *store_ref(struct store *store)
{
        atomic_fetch_add_explicit(&store->references, 1, memory_order_relaxed);
        return store;
}

void store_unref(struct store *store)
{
        if (atomic_fetch_sub_explicit(&store->references, 1, memory_order_acq_rel) > 1)
                return;

        for (struct finalize_job *job; (job = finalize_job_pop(&store->arrivals));)
                free(job);
        file_index_done(&store->file_index);
        symbol_budget_done(&store->symbols);
        closep(&store->lock_fd);
        array_done(&store->writers);
        free(store->store_path);
        free(store);
}

DEFINE_CLEANUP(struct store *, store_unref)

/* This and the next need the mutex. */
static struct folder_writer *store_writer(struct store *store, const char *folder)
{
        ARRAY_FOREACH(writer, &store->writers)
                if (streq(writer->folder, folder))
                        return writer;
        return NULL;
}

static void store_wake(struct store *store)
{
        store->round_due = true;
        pthread_cond_signal(&store->wakeup);
}

int store_call(struct store *store, int (*function)(struct store *store, void *context), void *context)
{
        struct store_call call = { .function = function, .context = context };
        LOCK_SCOPE(&store->mutex);

        if (store->stopping)
                return -ESHUTDOWN;
        STAILQ_INSERT_TAIL(&store->calls, &call, link);
        pthread_cond_signal(&store->wakeup);
        while (!call.is_done)
                pthread_cond_wait(&store->answered, &store->mutex);
        return call.result; /* NOLINT(clang-analyzer-core.StackAddressEscape): it has left the queue */
}

static void store_answer_calls(struct store *store)
{
        STAILQ_HEAD(, store_call) calls = STAILQ_HEAD_INITIALIZER(calls);
        LOCK_SCOPE(&store->mutex);

        STAILQ_CONCAT(&calls, &store->calls);
        for (struct store_call *call; (call = STAILQ_FIRST(&calls));) {
                STAILQ_REMOVE_HEAD(&calls, link);
                pthread_mutex_unlock(&store->mutex);
                int r = call->function(store, call->context);
                pthread_mutex_lock(&store->mutex);
                call->result = r;
                call->is_done = true;
                pthread_cond_broadcast(&store->answered);
        }
}

/* 0 if it cannot be read. */
static uint64_t folder_key(int dir_fd, const char *path)
{
        struct stat status;

        return fstatat(dir_fd, path, &status, AT_EMPTY_PATH) < 0
                       ? 0
                       : hash_bytes(status.st_dev, &status.st_ino, sizeof(status.st_ino));
}

/* Creates the store if need be, and locks what is at its path now. The context is the error. */
static int take_lock(struct store *store, void *error)
{
        const char *path = store->store_path;

        _cleanup_close_ int fd = store_open_folder(AT_FDCWD, path);
        if (fd < 0)
                return error_set(error, fd, "cannot use the folder %s: %m", path);
        if (store->lock_fd >= 0 && folder_key(fd, "") == store->locked_key)
                return 0;
        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
                return errno == EWOULDBLOCK
                               ? error_set(error, -EBUSY, "another perfrecd is recording into %s", path)
                               : error_set(error, -errno, "cannot lock %s: %m", path);

        /* What was known of the symbols was of another folder. */
        store->symbols.next_scan_ns = MIN(store->symbols.next_scan_ns, 1);
        store->locked_key = folder_key(fd, "");
        closep(&store->lock_fd);
        store->lock_fd = TAKE_FD(fd);
        return 0;
}

static int make_folder(struct store *store, const char *folder, struct error *error)
{
        const char *path = store->store_path;

        error_set(error, 0, "%s has been replaced", path);
        int r = folder_key(AT_FDCWD, path) == store->locked_key ? 0 : store_call(store, take_lock, error);
        if (r < 0)
                return r;

        /* By path, since the lock may have been taken through a mount that has since been covered or removed. */
        _cleanup_close_ int fd = store_open_folder(AT_FDCWD, PATH_FORMAT("%s/%s", path, folder));
        if (fd < 0)
                return error_set(error, fd, "cannot use the folder %s/%s: %m", path, folder);
        if (faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) < 0)
                return error_set(error, -errno, "cannot write to the folder %s/%s: %m", path, folder);
        return TAKE_FD(fd);
}

int store_open_for_writing(struct store *store, const char *folder, struct error *error)
{
        uint64_t idle_ns = TIME_NEVER;
        bool is_first = atomic_compare_exchange_strong(&store->waiting_since_ns, &idle_ns, clock_now_ns());

        int r = make_folder(store, folder, error);
        if (is_first)
                store->waiting_since_ns = TIME_NEVER;
        return r;
}

uint64_t store_waiting_since_ns(const struct store *store)
{
        return store->waiting_since_ns;
}

/* Files age while the machine is suspended too. */
static struct file_list_time file_list_time_now(void)
{
        return (struct file_list_time){ clock_read_ns(CLOCK_REALTIME), clock_read_ns(CLOCK_BOOTTIME) };
}

/* Returns true if the index has changed. */
static bool store_do_next_job(struct store *store)
{
        _cleanup_free_ struct finalize_job *job = finalize_job_pop(&store->jobs);
        struct error error;

        if (!job)
                return false;
        bool may_change = job->file.state == STORE_OPEN || job->is_leftover;
        int r = finalize_job_do(job, store->store_path, &error);
        if (may_change)
                file_index_add(&store->file_index, job->folder, job->file, false, file_list_time_now());

        /* Anyone may delete a file. Damage belongs to one file, while other errors are a state of the disk. */
        if (r != -ENOENT) {
                if (r == -EBADMSG || (r < 0 && r != store->logged_error))
                        log_recording(LOG_WARNING, job->folder, "store-error", "%s", error.text);
                store->logged_error = r;
        }

        LOCK_SCOPE(&store->mutex);
        store->n_jobs--;
        return may_change;
}

/* A folder whose last writer has left gets this one more round under its limits. */
static void store_take_limits(struct store *store)
{
        LOCK_SCOPE(&store->mutex);

        ARRAY_FOREACH(folder, &store->file_index.folders)
                if (!store_writer(store, folder->name))
                        folder_configure(folder, false, RETENTION_UNLIMITED);

        for (size_t i = store->writers.count; i-- > 0;) {
                struct folder_writer *writer = &store->writers.items[i];
                struct folder *folder = file_index_get_folder(&store->file_index, writer->folder);

                if (folder)
                        folder_configure(folder, true, writer->retention);
                if (writer->n_writers == 0)
                        *writer = store->writers.items[--store->writers.count];
        }
}

/* This follows the scan, so any file that the scan saw being written is either reported as open or among the
 * arrivals. */
static void store_take_reports(struct store *store, struct finalize_jobs *arrivals, struct reserve *reserve)
{
        LOCK_SCOPE(&store->mutex);

        STAILQ_CONCAT(arrivals, &store->arrivals);
        *reserve = store->reserve;

        ARRAY_FOREACH(folder, &store->file_index.folders) {
                struct folder_writer *writer = store_writer(store, folder->name);
                if (writer)
                        folder_writer_charge_open_file(writer, folder);
        }
}

/* What was wanted before this time was for files that have been handed over. */
static uint64_t store_horizon_ns(struct store *store)
{
        uint64_t now_ns = clock_now_ns(), horizon_ns = now_ns;
        LOCK_SCOPE(&store->mutex);

        ARRAY_FOREACH(writer, &store->writers)
                horizon_ns = MIN(horizon_ns, folder_writer_horizon_ns(writer, now_ns));
        return horizon_ns;
}

static void store_publish(struct store *store)
{
        LOCK_SCOPE(&store->mutex);

        ARRAY_FOREACH(folder, &store->file_index.folders) {
                struct folder_writer *writer = store_writer(store, folder->name);
                if (writer && folder_writer_take_outcome(writer, folder))
                        store->round_due = true;
        }

        store->health = (struct store_health){ .evicted_ns = store->symbols.evicted_ns,
                                               .symbols_limit_bytes = store->symbols.evicted_limit_bytes };
        ARRAY_FOREACH(system, &store->file_index.file_systems)
                if (!store->health.is_short && disk_is_short(system->recycling, &system->space)) {
                        store->health.is_short = true;
                        store->health.space = system->space;
                        text_copy(store->health.folder, sizeof(store->health.folder), system->folder);
                }
}

void store_do_round(struct store *store, struct room_request *request)
{
        struct finalize_jobs arrivals = STAILQ_HEAD_INITIALIZER(arrivals);
        struct file_list_time now = file_list_time_now();
        struct reserve reserve;

        store_take_limits(store);
        uint64_t horizon_ns = store_horizon_ns(store);
        file_index_scan(&store->file_index, now);
        store_take_reports(store, &arrivals, &reserve);
        for (struct finalize_job *job; (job = finalize_job_pop(&arrivals));) {
                file_index_add(&store->file_index, job->folder, job->file, !job->is_leftover, now);
                STAILQ_INSERT_TAIL(&store->jobs, job, link);
        }

        uint64_t wait_ns =
                symbol_budget_enforce(&store->symbols, &store->file_index, horizon_ns, reserve, now, request);
        store_publish(store);
        store_publish_unclaimed(store);
        store->round_ns = clock_now_ns() + wait_ns;
}

/* Gives a copy of the one at this index, whose writes from now on need the next sync. False past the last. */
static bool store_begin_sync(struct store *store, size_t index, struct folder_writer *ret)
{
        LOCK_SCOPE(&store->mutex);

        if (index >= store->writers.count)
                return false;
        *ret = store->writers.items[index];
        store->writers.items[index].awaits_sync = false;
        return true;
}

/* Syncs the open files that have been written to, and the new symbols. Only this thread removes writers, so the
 * indexes hold. */
static void store_sync(struct store *store)
{
        struct folder_writer writer;

        for (size_t i = 0; store_begin_sync(store, i, &writer); i++) {
                if (!writer.awaits_sync)
                        continue;

                uint64_t began_ns = clock_now_ns(), start_wall_ns = writer.open_start_wall_ns;
                int r = writer.writing ? sync_open_file(store->store_path, writer.folder, start_wall_ns,
                                                        start_wall_ns != writer.synced_wall_ns)
                                       : -ENOENT;
                if (r < 0 && r != -ENOENT && r != writer.sync_error)
                        log_full(LOG_WARNING, r, (struct log_fields){ writer.folder, "store-error" },
                                 "cannot sync the open file: %m");

                LOCK_SCOPE(&store->mutex);
                folder_writer_take_sync(&store->writers.items[i], start_wall_ns, began_ns, r);
        }
        symbol_budget_sync(&store->symbols, store->store_path);
}

/* Returns false once it is stopping and has nothing left to do. */
static bool store_wait(struct store *store, uint64_t round_ns, bool *ret_round_due)
{
        LOCK_SCOPE(&store->mutex);

        while (!store->round_due && store->n_jobs == 0 && STAILQ_EMPTY(&store->calls) && !store->stopping &&
               clock_now_ns() < round_ns)
                (void)condition_wait_until(&store->wakeup, &store->mutex, round_ns);

        *ret_round_due = TAKE_STRUCT(store->round_due) || clock_now_ns() >= round_ns;
        return *ret_round_due || store->n_jobs > 0 || !STAILQ_EMPTY(&store->calls) || !store->stopping;
}

static bool store_has_writers(struct store *store)
{
        LOCK_SCOPE(&store->mutex);

        ARRAY_FOREACH(writer, &store->writers)
                if (writer->n_writers > 0)
                        return true;
        return false;
}

static void *store_run(void *argument)
{
        struct store *store = argument;
        uint64_t sync_ns = clock_now_ns() + SYNC_INTERVAL_NS;

        /* One job at a time, since a sync is slow and the budget cannot wait for many. */
        for (bool round_due; store_wait(store, MIN(store->round_ns, sync_ns), &round_due);) {
                if (clock_now_ns() >= sync_ns) {
                        sync_ns = clock_now_ns() + SYNC_INTERVAL_NS;
                        store_sync(store);
                }
                if (round_due)
                        store_do_round(store, NULL);
                store_answer_calls(store);
                if (store_do_next_job(store))
                        store->round_ns = 0;
        }
        symbol_budget_sync(&store->symbols, store->store_path);
        /* A worker that another file system holds can keep the process, and its descriptors, from going away. */
        if (!store_has_writers(store))
                (void)flock(store->lock_fd, LOCK_UN);
        store_unref(store);
        return NULL;
}

static void store_queue(struct store *store, const char *folder, struct store_file file, bool is_leftover)
{
        _cleanup_free_ struct finalize_job *job = finalize_job_new(folder, file, is_leftover);
        LOCK_SCOPE(&store->mutex);

        struct folder_writer *writer = store_writer(store, folder);
        if (writer && writer->open_start_wall_ns == file.start_wall_ns)
                folder_writer_close_file(writer, clock_now_ns());

        if (job && store->n_jobs < JOBS_MAX) {
                STAILQ_INSERT_TAIL(&store->arrivals, job, link);
                store->n_jobs++;
                TAKE_PTR(job);
        }
        store_wake(store);
}

void store_hand_over(struct store *store, const char *folder, struct store_file file)
{
        store_queue(store, folder, file, false);
}

void store_take_leftover(struct store *store, const char *folder, struct store_file file)
{
        store_queue(store, folder, file, true);
}

void store_report_open(struct store *store, const char *folder, const struct store_file *file, uint64_t n_bytes)
{
        LOCK_SCOPE(&store->mutex);

        struct folder_writer *writer = store_writer(store, folder);
        if (!writer)
                return;
        if (!file)
                folder_writer_close_file(writer, clock_now_ns());
        else if (folder_writer_grow_file(writer, *file, n_bytes, clock_now_ns()))
                store_wake(store);
}

void store_report_full(struct store *store, const char *folder)
{
        LOCK_SCOPE(&store->mutex);

        struct folder_writer *writer = store_writer(store, folder);
        if (writer)
                writer->refused = true;
        store_wake(store);
}

int store_join(struct store *store, const char *folder)
{
        LOCK_SCOPE(&store->mutex);

        struct folder_writer *writer = store_writer(store, folder);
        if (!writer) {
                writer = array_push(&store->writers);
                if (!writer)
                        return -ENOMEM;
                text_copy(writer->folder, sizeof(writer->folder), folder);
                writer->retention = RETENTION_UNLIMITED;
                writer->closed.max_capture_bytes = UINT64_MAX;
                writer->closed_ns = writer->closed_before_ns = clock_now_ns();
        }
        writer->n_writers++;
        store_ref(store);
        return 0;
}

void store_leave(struct store *store, const char *folder)
{
        pthread_mutex_lock(&store->mutex);
        struct folder_writer *writer = store_writer(store, folder);
        if (writer)
                writer->n_writers--;
        store_wake(store);
        pthread_mutex_unlock(&store->mutex);
        store_unref(store);
}

int store_start(const char *store_path, struct store **ret, struct error *error)
{
        _cleanup_(store_unrefp) struct store *store = malloc(sizeof(*store));
        if (!store)
                return error_no_memory(error);

        *store = (struct store){
                .references = 1,
                .store_path = strdup(store_path),
                .mutex = PTHREAD_MUTEX_INITIALIZER,
                .waiting_since_ns = TIME_NEVER,
                .lock_fd = -1,
                .round_ns = TIME_NEVER,
                .wakeup = PTHREAD_COND_INITIALIZER,
                .answered = PTHREAD_COND_INITIALIZER,
                .calls = STAILQ_HEAD_INITIALIZER(store->calls),
                .jobs = STAILQ_HEAD_INITIALIZER(store->jobs),
                .arrivals = STAILQ_HEAD_INITIALIZER(store->arrivals),
        };
        store->file_index.path = store->store_path;
        int r = symbol_budget_init(&store->symbols) >= 0 && store->store_path ? take_lock(store, error)
                                                                              : error_no_memory(error);
        if (r < 0)
                return r;

        r = thread_start(&store->thread, "store", store_run, store);
        if (r < 0)
                return error_set(error, r, "cannot start a thread: %m");

        /* The thread's reference, which it keeps at least until store_stop(). */
        *ret = store_ref(TAKE_PTR(store));
        return 0;
}

void store_stop(struct store *store, uint64_t deadline_ns)
{
        if (!store)
                return;

        pthread_mutex_lock(&store->mutex);
        store->stopping = true;
        pthread_mutex_unlock(&store->mutex);
        pthread_cond_signal(&store->wakeup);

        if (thread_join_until(store->thread, deadline_ns) < 0)
                log_warning(0, "gave up waiting for the disk to sync %s", store->store_path);
        store_unref(store);
}

void store_set_retention(struct store *store, const char *folder, struct retention retention)
{
        LOCK_SCOPE(&store->mutex);
        struct folder_writer *writer = store_writer(store, folder);
        if (writer)
                writer->retention = retention;
        store_wake(store);
}

struct store_usage store_usage(struct store *store, const char *folder)
{
        LOCK_SCOPE(&store->mutex);

        const struct folder_writer *writer = store_writer(store, folder);
        return writer ? folder_writer_usage(writer) : (struct store_usage){ .max_capture_bytes = UINT64_MAX };
}

struct store_health store_health(struct store *store)
{
        LOCK_SCOPE(&store->mutex);

        return store->health;
}

const char *store_location(const struct store *store)
{
        return store->store_path;
}

uint64_t store_cpu_ns(const struct store *store)
{
        return thread_cpu_ns(store->thread);
}

void store_set_reserve(struct store *store, struct reserve reserve)
{
        LOCK_SCOPE(&store->mutex);

        store->reserve = reserve;
        store_wake(store);
}

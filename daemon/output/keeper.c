#include "output/keeper.h"

#include "thread.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/stat.h>

/* Beyond this a closed file is left to the kernel's writeback, and an open one to the next start. */
#define CHORES_MAX 16384U

struct chore {
        STAILQ_ENTRY(chore) link;
        struct store_file file;
        char recording[];
};

struct rule {
        char recording[NAME_MAX + 1];
        struct retention retention;
};

struct keeper {
        atomic_uint references;
        char *store_path;
        pthread_t thread;
        int logged_error; /* the thread's own */

        pthread_mutex_t store_mutex; /* held while waiting for the disk */
        int lock_fd;

        pthread_mutex_t mutex; /* never held while waiting for the disk */
        pthread_cond_t wakeup;
        STAILQ_HEAD(, chore) chores;
        size_t n_chores;
        ARRAY(struct rule) rules;
        struct reserve reserve;
        bool stopping;
};

struct keeper *keeper_ref(struct keeper *keeper)
{
        atomic_fetch_add_explicit(&keeper->references, 1, memory_order_relaxed);
        return keeper;
}

static struct chore *keeper_pop(struct keeper *keeper)
{
        struct chore *chore = STAILQ_FIRST(&keeper->chores);

        if (chore) {
                STAILQ_REMOVE_HEAD(&keeper->chores, link);
                keeper->n_chores--;
        }
        return chore;
}

void keeper_unref(struct keeper *keeper)
{
        if (atomic_fetch_sub_explicit(&keeper->references, 1, memory_order_acq_rel) > 1)
                return;

        for (struct chore *chore; (chore = keeper_pop(keeper));)
                free(chore);
        closep(&keeper->lock_fd);
        array_done(&keeper->rules);
        free(keeper->store_path);
        free(keeper);
}

DEFINE_CLEANUP(struct keeper *, keeper_unref)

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

int keeper_open_folder(struct keeper *keeper, const char *recording, struct error *error)
{
        LOCK_SCOPE(&keeper->store_mutex);

        int r = keeper_lock_store(keeper, error);
        if (r < 0)
                return r;

        _cleanup_close_ int fd = store_open_folder(keeper->lock_fd, recording);
        if (fd < 0)
                return error_set(error, fd, "cannot use the folder %s/%s: %m", keeper->store_path, recording);
        if (faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) < 0)
                return error_set(error, -errno, "cannot write to the folder %s/%s: %m", keeper->store_path,
                                 recording);
        return TAKE_FD(fd);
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

static struct chore *keeper_wait_for_chore(struct keeper *keeper)
{
        LOCK_SCOPE(&keeper->mutex);

        while (keeper->n_chores == 0 && !keeper->stopping)
                pthread_cond_wait(&keeper->wakeup, &keeper->mutex);
        return keeper_pop(keeper);
}

static void *keeper_run(void *argument)
{
        struct keeper *keeper = argument;
        struct error error;

        for (struct chore *chore; (chore = keeper_wait_for_chore(keeper)); free(chore)) {
                int r = keeper_do_chore(keeper, chore, &error);

                /* Anyone may delete a file. Damage belongs to one file, while other errors are a state of the disk.
                 */
                if (r == -ENOENT)
                        continue;
                if (r == -EBADMSG || (r < 0 && r != keeper->logged_error))
                        log_recording(LOG_WARNING, chore->recording, "store-error", "%s", error.text);
                keeper->logged_error = r;
        }
        keeper_unref(keeper);
        return NULL;
}

void keeper_hand_over(struct keeper *keeper, const char *recording, struct store_file file)
{
        size_t name_bytes = strlen(recording) + 1;

        _cleanup_free_ struct chore *chore = malloc(sizeof(*chore) + name_bytes);
        if (!chore)
                return;
        chore->file = file;
        memcpy(chore->recording, recording, name_bytes);

        pthread_mutex_lock(&keeper->mutex);
        if (keeper->n_chores < CHORES_MAX) {
                STAILQ_INSERT_TAIL(&keeper->chores, chore, link);
                keeper->n_chores++;
                TAKE_PTR(chore);
        }
        pthread_mutex_unlock(&keeper->mutex);
        pthread_cond_signal(&keeper->wakeup);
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
        };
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
        struct rule added = { .retention = retention };

        ARRAY_FOREACH(rule, &keeper->rules)
                if (streq(rule->recording, recording)) {
                        rule->retention = retention;
                        return;
                }
        snprintf(added.recording, sizeof(added.recording), "%s", recording);
        (void)array_append(&keeper->rules, added);
}

void keeper_set_reserve(struct keeper *keeper, struct reserve reserve)
{
        LOCK_SCOPE(&keeper->mutex);

        keeper->reserve = reserve;
}

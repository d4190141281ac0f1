#include "keeper/store-lock.h"

#include "thread.h"
#include <perfrec/file.h>
#include <perfrec/store.h>
#include <sys/file.h>
#include <sys/stat.h>

void store_lock_init(struct store_lock *lock, const char *path)
{
        *lock = (struct store_lock){
                .path = path, .mutex = PTHREAD_MUTEX_INITIALIZER, .fd = -1, .waiting_since_ns = TIME_NEVER
        };
}

void store_lock_done(struct store_lock *lock)
{
        closep(&lock->fd);
}

static bool same_file(int a_fd, int b_fd)
{
        struct stat a, b;

        return fstat(a_fd, &a) >= 0 && fstat(b_fd, &b) >= 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

int store_lock_take(struct store_lock *lock, struct error *error)
{
        _cleanup_close_ int fd = store_open_folder(AT_FDCWD, lock->path);
        if (fd < 0)
                return error_set(error, fd, "cannot use the folder %s: %m", lock->path);
        if (lock->fd >= 0 && same_file(fd, lock->fd))
                return 0;

        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
                return errno == EWOULDBLOCK
                               ? error_set(error, -EBUSY, "another perfrecd is recording into %s", lock->path)
                               : error_set(error, -errno, "cannot lock %s: %m", lock->path);
        closep(&lock->fd);
        lock->fd = TAKE_FD(fd);
        return 0;
}

static int make_folder(struct store_lock *lock, const char *folder, struct error *error)
{
        int r = store_lock_take(lock, error);
        if (r < 0)
                return r;

        /* By path, since the lock may have been taken through a mount that has since been covered or removed. */
        _cleanup_close_ int fd = store_open_folder(AT_FDCWD, PATH_FORMAT("%s/%s", lock->path, folder));
        if (fd < 0)
                return error_set(error, fd, "cannot use the folder %s/%s: %m", lock->path, folder);
        if (faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) < 0)
                return error_set(error, -errno, "cannot write to the folder %s/%s: %m", lock->path, folder);
        return TAKE_FD(fd);
}

int store_lock_open_folder(struct store_lock *lock, const char *folder, struct error *error)
{
        LOCK_SCOPE(&lock->mutex);

        lock->waiting_since_ns = clock_now_ns();
        int r = make_folder(lock, folder, error);
        lock->waiting_since_ns = TIME_NEVER;
        return r;
}

/* Preloaded, it makes the disk stall or fail and steps the wall clock, as told by the file that MISHAP names. */
#include <dirent.h>
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* tests/support/mishap.py has the same layout. */
static struct {
        _Atomic(int64_t) stalled, error, wall_step_s, n_waiting, syncs_stalled, sync_error, n_syncs, listing_error;
} * orders;

__attribute__((constructor)) static void map_orders(void)
{
        const char *path = getenv("MISHAP");
        int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

        orders = mmap(NULL, sizeof(*orders), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (orders == MAP_FAILED)
                err(1, "cannot map the file that MISHAP names");
        close(fd);
}

static int reach_disk(void)
{
        orders->n_waiting++;
        while (orders->stalled)
                usleep(5000);
        orders->n_waiting--;

        int error = (int)orders->error;
        if (error == 0)
                return 0;
        errno = error;
        return -1;
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
        return reach_disk() ?: NEXT(pwrite64)(fd, buf, n, offset);
}

int fsync(int fd)
{
        orders->n_syncs++;
        while (orders->syncs_stalled)
                usleep(5000);

        int error = (int)orders->sync_error;
        if (error == 0)
                return reach_disk() ?: NEXT(fsync)(fd);
        errno = error;
        return -1;
}

/* The listing of a folder fails at the entry named "unlistable". */
struct dirent64 *readdir64(DIR *dirp)
{
        struct dirent64 *entry = NEXT(readdir64)(dirp);
        int error = (int)orders->listing_error;

        if (!entry || error == 0 || strcmp(entry->d_name, "unlistable") != 0)
                return entry;
        errno = error;
        return NULL;
}

int mkdirat(int fd, const char *path, mode_t mode)
{
        return reach_disk() ?: NEXT(mkdirat)(fd, path, mode);
}

int unlinkat(int fd, const char *name, int flag)
{
        /* Deleting needs no room. */
        if (reach_disk() < 0 && errno != EDQUOT && errno != ENOSPC)
                return -1;
        return NEXT(unlinkat)(fd, name, flag);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
        int r = NEXT(clock_gettime)(clock_id, tp);

        if (r == 0 && clock_id == CLOCK_REALTIME && orders)
                tp->tv_sec += orders->wall_step_s;
        return r;
}

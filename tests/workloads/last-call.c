/* Preloaded, it kills the process as that is about to change the disk: LAST_CALL="renameat 3" at the third
 * renameat(). A signal from outside would hardly ever fall between two such calls. */
#include <dlfcn.h>
#include <perfrec/clock.h>
#include <perfrec/macro.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static bool is_last(const char *function)
{
        static atomic_ulong n_calls;
        const char *order = getenv("LAST_CALL");
        size_t length = strlen(function);

        return order && strncmp(order, function, length) == 0 && order[length] == ' ' &&
               ++n_calls == strtoul(order + length, NULL, 10);
}

static int die(void)
{
        dprintf(STDERR_FILENO, "last call at %ju ns\n", (uintmax_t)clock_now_ns());
        return raise(SIGKILL);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
        size_t rest_of_page = (size_t)(getpagesize() - offset % getpagesize());

        if (!is_last(__func__))
                return NEXT(pwrite64)(fd, buf, n, offset);
        /* The kernel looks for a fatal signal between the pages of a write. */
        if (n > rest_of_page)
                NEXT(pwrite64)(fd, buf, rest_of_page, offset);
        return die();
}

int ftruncate64(int fd, off64_t length)
{
        return is_last(__func__) ? die() : NEXT(ftruncate64)(fd, length);
}

int fsync(int fd)
{
        return is_last(__func__) ? die() : NEXT(fsync)(fd);
}

int renameat(int oldfd, const char *old, int newfd, const char *new)
{
        return is_last(__func__) ? die() : NEXT(renameat)(oldfd, old, newfd, new);
}

int linkat(int fromfd, const char *from, int tofd, const char *to, int flags)
{
        return is_last(__func__) ? die() : NEXT(linkat)(fromfd, from, tofd, to, flags);
}

int unlinkat(int fd, const char *name, int flag)
{
        return is_last(__func__) ? die() : NEXT(unlinkat)(fd, name, flag);
}

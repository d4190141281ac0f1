#include <libgen.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/varlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* A path that is too long for an address is reached through a descriptor of its folder. */
static int with_address(int fd, const char *path, __typeof__(bind) *operation)
{
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        const size_t room = sizeof(address.sun_path);
        const char *slash = strrchr(path, '/');
        _cleanup_close_ int folder_fd = -1;

        if (strlen(path) >= room && slash) {
                folder_fd = open(dirname(PATH_FORMAT("%s", path)), O_PATH | O_DIRECTORY | O_CLOEXEC);
                if (folder_fd < 0)
                        return -errno;
        }
        int n = folder_fd < 0 ? snprintf(address.sun_path, room, "%s", path)
                              : snprintf(address.sun_path, room, "/proc/self/fd/%d%s", folder_fd, slash);
        if ((size_t)n >= room)
                return -ENAMETOOLONG;
        return operation(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;
}

int varlink_connect(const char *path, uint64_t timeout_ns)
{
        const struct timeval timeout = { (time_t)(timeout_ns / NS_PER_S),
                                         (suseconds_t)(timeout_ns % NS_PER_S / NS_PER_US) };
        _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0)
                return -errno;
        int r = with_address(fd, path, connect);
        if (r < 0)
                return r == -EAGAIN ? -ETIMEDOUT : r;
        return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? -errno : TAKE_FD(fd);
}

static bool is_abandoned(const char *path)
{
        _cleanup_close_ int fd = varlink_connect(path, NS_PER_MS);
        struct stat status;

        return fd == -ECONNREFUSED && lstat(path, &status) >= 0 && S_ISSOCK(status.st_mode);
}

int varlink_listen(const char *path)
{
        _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

        if (fd < 0 || fchmod(fd, 0600) < 0)
                return -errno;
        int r = with_address(fd, path, bind);
        if (r == -EADDRINUSE && is_abandoned(path))
                r = unlink(path) < 0 ? -errno : with_address(fd, path, bind);
        if (r < 0)
                return r;
        return listen(fd, SOMAXCONN) < 0 ? -errno : TAKE_FD(fd);
}

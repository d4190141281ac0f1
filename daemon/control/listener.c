#include "control/listener.h"
#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/varlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#define SOCKET_MODE 0660

static gid_t group_of(const char *path)
{
        struct stat status;

        return stat(path, &status) < 0 ? getegid() : status.st_gid;
}

static int adopt(struct listener *listener, int fd, struct error *error)
{
        struct sockaddr_un address = { 0 };
        socklen_t n_bytes = sizeof(address) - 1;

        if (sd_is_socket_unix(fd, SOCK_STREAM, true, NULL, 0) <= 0)
                return error_set(error, -EINVAL,
                                 "The socket that was passed is not a listening Unix stream socket");
        if (getsockname(fd, (struct sockaddr *)&address, &n_bytes) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
                return error_set(error, -errno, "Cannot use the socket that was passed: %m");
        listener->fd = fd;
        listener->operators = group_of(address.sun_path);
        return 0;
}

static int create(struct listener *listener, const char *path, struct error *error)
{
        _cleanup_free_ char *own_path = strdup(path);
        if (!own_path)
                return error_no_memory(error);

        _cleanup_close_ int fd = varlink_listen(path);
        if (fd == -EADDRINUSE)
                return error_set(error, fd, "Cannot listen on %s: another daemon does, or it is not a socket",
                                 path);
        struct stat status;
        if (fd < 0 || chmod(path, SOCKET_MODE) < 0 || lstat(path, &status) < 0)
                return error_set(error, fd < 0 ? fd : -errno, "Cannot listen on %s: %m", path);
        *listener =
                (struct listener){ TAKE_FD(fd), TAKE_PTR(own_path), status.st_gid, status.st_dev, status.st_ino };
        return 0;
}

static int create_with_folder(struct listener *listener, const char *path, struct error *error)
{
        /* If this matters, the next step fails too. */
        (void)mkdir(dirname(PATH_FORMAT("%s", path)), 0755);
        return create(listener, path, error);
}

int listener_open(struct listener *listener, const struct config *config, struct error *error)
{
        if (sd_listen_fds(false) > 0)
                return adopt(listener, SD_LISTEN_FDS_START, error);
        if (config->socket_path)
                return create_with_folder(listener, config->socket_path, error);

        /* A store on a full disk, or on a file system without sockets, is no reason not to record. */
        if (create_with_folder(listener,
                               config->has_own_store ? PATH_FORMAT("%s/" STORE_SOCKET_NAME, config->store_path)
                                                     : DEFAULT_SOCKET_PATH,
                               error) < 0)
                log_warning(0, "%s. Going on without a control socket; --socket names another path.", error->text);
        return 0;
}

int listener_renew(struct listener *listener)
{
        struct listener old = *listener;
        struct error error;

        /* A store is made again by its store, which knows its mode. */
        if (!old.own_path || access(old.own_path, F_OK) >= 0 || errno != ENOENT ||
            create(listener, old.own_path, &error) < 0)
                return -1;
        log_warning(0, "The control socket %s was removed, and has been made again.", old.own_path);
        free(old.own_path);
        return old.fd;
}

/* The open socket keeps its inode's number from being used again. */
static bool still_has_path(const struct listener *listener)
{
        struct stat status;

        return listener->own_path && lstat(listener->own_path, &status) >= 0 && status.st_dev == listener->device &&
               status.st_ino == listener->inode;
}

void listener_done(struct listener *listener)
{
        if (still_has_path(listener))
                unlink(listener->own_path);
        free(TAKE_PTR(listener->own_path));
        closep(&listener->fd);
}

#include "symbols/access.h"
#include "resolve/identify.h"
#include <endian.h>
#include <linux/posix_acl_xattr.h>
#include <perfrec/file.h>
#include <sys/xattr.h>

#define ACL_ENTRIES_MAX 256U
#define DETOURS_MAX 16U

/* Whether each class of users that has all the given rights also has the wanted one. Rights are R_OK and X_OK. */
static bool rights_imply(int path_fd, const struct stat *status, unsigned given, unsigned wanted)
{
        struct {
                struct posix_acl_xattr_header header;
                struct posix_acl_xattr_entry entries[ACL_ENTRIES_MAX];
        } acl;
        unsigned concerned = given | wanted;

        for (unsigned shift = 0; shift <= 6; shift += 3)
                if ((status->st_mode >> shift & concerned) == given)
                        return false;

        ssize_t n_bytes = getxattr(FD_PATH(path_fd), "system.posix_acl_access", &acl, sizeof(acl));
        if (n_bytes < 0)
                return errno == ENODATA || errno == EOPNOTSUPP;
        for (size_t i = 0; sizeof(acl.header) + (i + 1) * sizeof(acl.entries[0]) <= (size_t)n_bytes; i++)
                if ((le16toh(acl.entries[i].e_perm) & concerned) == given)
                        return false;
        return true;
}

bool access_runners_can_read(int path_fd, const struct stat *status)
{
        return rights_imply(path_fd, status, X_OK, R_OK);
}

static bool is_binary(const struct stat *status, const struct binary *binary)
{
        return status->st_dev == binary->device && status->st_ino == binary->inode;
}

/* Whoever ran the binary got into its folder, however private the way there is. */
static bool holds_binary(int folder_fd, const struct binary *binary)
{
        struct stat status;

        return fstatat(folder_fd, basename(binary->path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
               is_binary(&status, binary) && status.st_nlink == 1;
}

/* Replaces the path's part from start to end. */
static int detour(char path[static PATH_MAX], const char *start, const char *end, const char *replacement)
{
        const char *changed = PATH_FORMAT("%.*s/%s/%s", (int)(start - path), path, replacement, end);

        path_format(path, "%s", changed);
        return *changed ? -EAGAIN : -ENAMETOOLONG;
}

/* The kernel is given one plain name at a time. At a link or "..", the path is rewritten, and -EAGAIN returned. */
static int walk(int root_fd, char path[static PATH_MAX], const struct binary *binary)
{
        _cleanup_close_ int fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
        const char *parent = path;
        bool is_public = true;
        struct stat status;

        if (fd < 0 || fstat(fd, &status) < 0)
                return -errno;

        for (const char *name = path, *end; *(name += strspn(name, "/")); name = end) {
                char text[PATH_MAX];

                end = strchrnul(name, '/');
                path_format(text, "%.*s", (int)(end - name), name);
                if (streq(text, "."))
                        continue;
                if (streq(text, ".."))
                        return detour(path, parent, end, "");

                is_public = (is_public && rights_imply(fd, &status, 0, X_OK)) || holds_binary(fd, binary);
                _cleanup_close_ int folder_fd = TAKE_FD(fd);
                fd = openat(folder_fd, text, O_PATH | O_NOFOLLOW | O_CLOEXEC);
                if (fd < 0 || fstat(fd, &status) < 0)
                        return -errno;

                if (S_ISLNK(status.st_mode)) {
                        ssize_t length = readlinkat(fd, "", text, sizeof(text) - 1);
                        if (length < 0)
                                return -errno;
                        text[length] = '\0';
                        return detour(path, text[0] == '/' ? path : name, end, text);
                }
                parent = name;
        }

        if (!S_ISREG(status.st_mode))
                return -ENOENT;
        return is_binary(&status, binary) || (is_public && rights_imply(fd, &status, 0, R_OK)) ? TAKE_FD(fd)
                                                                                               : -EACCES;
}

/* Not openat2() with RESOLVE_IN_ROOT: it does not tell which folders it passed, and RestrictSUIDSGID= refuses it.
 */
int access_open_in_root(int root_fd, const char *path, const struct binary *binary)
{
        char *rewritten = PATH_FORMAT("%s", path);

        for (unsigned i = 0; i <= DETOURS_MAX; i++) {
                int r = walk(root_fd, rewritten, binary);
                if (r != -EAGAIN)
                        return r;
        }
        return -ELOOP;
}

#include "binaries/access.h"
#include "binaries/look-up.h"
#include <endian.h>
#include <linux/posix_acl_xattr.h>
#include <perfrec/file.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#define ACL_ENTRIES_MAX 256U
#define DETOURS_MAX 16U

/* Whether each class of users that has all the given rights also has the wanted one. Rights are R_OK and X_OK.
 * Without a descriptor, only the mode counts. */
static bool rights_imply(int path_fd, mode_t mode, unsigned given, unsigned wanted)
{
        struct {
                struct posix_acl_xattr_header header;
                struct posix_acl_xattr_entry entries[ACL_ENTRIES_MAX];
        } acl;
        unsigned concerned = given | wanted;

        for (unsigned shift = 0; shift <= 6; shift += 3)
                if ((mode >> shift & concerned) == given)
                        return false;

        if (path_fd < 0)
                return true;

        ssize_t n_bytes = getxattr(FD_PATH(path_fd), "system.posix_acl_access", &acl, sizeof(acl));
        if (n_bytes < 0)
                return errno == ENODATA || errno == EOPNOTSUPP;
        for (size_t i = 0; sizeof(acl.header) + (i + 1) * sizeof(acl.entries[0]) <= (size_t)n_bytes; i++)
                if ((le16toh(acl.entries[i].e_perm) & concerned) == given)
                        return false;
        return true;
}

bool access_runners_can_read(const struct mapped_file *file)
{
        return rights_imply(file->file_system == FILE_SYSTEM_FUSE ? -1 : file->path_fd, file->mode, X_OK, R_OK);
}

/* Whoever ran the binary got into its folder, however private the way there is. */
static bool holds_binary(int folder_fd, const struct statx *folder_status, const struct mapped_file *binary,
                         const char *name)
{
        struct statx status = *folder_status;
        _cleanup_close_ int fd = look_up_name(folder_fd, name, &status);

        return fd >= 0 && makedev(status.stx_dev_major, status.stx_dev_minor) == binary->version.device &&
               status.stx_ino == binary->version.inode && status.stx_nlink == 1;
}

/* Replaces the path's part from start to end. */
static int detour(char path[static PATH_MAX], const char *start, const char *end, const char *replacement)
{
        const char *changed = PATH_FORMAT("%.*s/%s/%s", (int)(start - path), path, replacement, end);

        path_format(path, "%s", changed);
        return *changed ? -EAGAIN : -ENAMETOOLONG;
}

/* The kernel is given one plain name at a time. At a link or "..", the path is rewritten, and -EAGAIN returned. */
static int walk(int root_fd, char path[static PATH_MAX], const struct mapped_file *binary, const char *binary_name)
{
        const char *parent = path;
        bool is_public = true;
        struct statx status;

        _cleanup_close_ int fd = look_up_root(root_fd, false, &status);
        if (fd < 0)
                return fd;

        for (const char *name = path, *end; *(name += strspn(name, "/")); name = end) {
                char text[PATH_MAX];

                end = strchrnul(name, '/');
                path_format(text, "%.*s", (int)(end - name), name);
                if (streq(text, "."))
                        continue;
                if (streq(text, ".."))
                        return detour(path, parent, end, "");

                is_public = (is_public && rights_imply(fd, status.stx_mode, 0, X_OK)) ||
                            holds_binary(fd, &status, binary, binary_name);
                _cleanup_close_ int folder_fd = TAKE_FD(fd);
                fd = look_up_name(folder_fd, text, &status);
                if (fd < 0)
                        return fd;

                if (S_ISLNK(status.stx_mode)) {
                        ssize_t length = readlinkat(fd, "", text, sizeof(text) - 1);
                        if (length < 0)
                                return -errno;
                        text[length] = '\0';
                        return detour(path, text[0] == '/' ? path : name, end, text);
                }
                parent = name;
        }

        if (!S_ISREG(status.stx_mode))
                return -ENOENT;
        return is_public && rights_imply(fd, status.stx_mode, 0, R_OK) ? TAKE_FD(fd) : -EACCES;
}

/* Not openat2() with RESOLVE_IN_ROOT: it does not tell which folders it passed, and RestrictSUIDSGID= refuses it.
 */
int access_open_in_root(int root_fd, const char *path, const struct mapped_file *binary, const char *binary_name)
{
        char *rewritten = PATH_FORMAT("%s", path);

        for (unsigned i = 0; i <= DETOURS_MAX; i++) {
                int r = walk(root_fd, rewritten, binary, binary_name);
                if (r != -EAGAIN)
                        return r;
        }
        return -ELOOP;
}

#include "binaries/look-up.h"
#include <sys/sysmacros.h>

/* Of the file systems without a block device, NFS and FUSE name their backing device after their own number. Only
 * FUSE limits its share of the dirty pages, though an administrator may lift one of the two limits. */
static enum device_kind read_kind(uint64_t device)
{
        const char *folder = PATH_FORMAT("/sys/class/bdi/%u:%u", major(device), minor(device));
        int64_t max_ratio, is_strict = 0;

        if (major(device) != 0)
                return access(PATH_FORMAT("%s-fuseblk", folder), F_OK) == 0 ? DEVICE_FUSE : DEVICE_LOCAL;
        if (file_read_i64(AT_FDCWD, PATH_FORMAT("%s/max_ratio", folder), &max_ratio) < 0)
                return DEVICE_LOCAL;
        (void)file_read_i64(AT_FDCWD, PATH_FORMAT("%s/strict_limit", folder), &is_strict);
        return max_ratio < 100 || is_strict ? DEVICE_FUSE : DEVICE_NFS;
}

int stat_cached(int dir_fd, const char *path, struct statx *ret)
{
        return statx(dir_fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_MNT_ID, ret) < 0
                       ? -errno
                       : 0;
}

static uint64_t device_of(const struct statx *status)
{
        return makedev(status->stx_dev_major, status->stx_dev_minor);
}

/* There is no way around our own root. */
enum device_kind device_kind_of(uint64_t device)
{
        struct statx root;

        return stat_cached(AT_FDCWD, "/", &root) >= 0 && device_of(&root) == device ? DEVICE_LOCAL
                                                                                    : read_kind(device);
}

static int open_name(int folder_fd, const char *name, bool enters_fuse, struct statx *status)
{
        uint64_t folder_device = device_of(status);

        _cleanup_close_ int fd = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        int r = fd < 0 ? -errno : stat_cached(fd, "", status);
        if (r < 0)
                return r;
        if (!enters_fuse && device_of(status) != folder_device && device_kind_of(device_of(status)) == DEVICE_FUSE)
                return -EREMOTE;
        return TAKE_FD(fd);
}

int look_up_name(int folder_fd, const char *name, struct statx *status)
{
        return open_name(folder_fd, name, false, status);
}

int look_up_root(int root_fd, bool enters_fuse, struct statx *ret_status)
{
        int r = stat_cached(root_fd, "", ret_status);
        if (r < 0)
                return r;
        if (!enters_fuse && device_kind_of(device_of(ret_status)) == DEVICE_FUSE)
                return -EREMOTE;

        int fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
        return fd < 0 ? -errno : fd;
}

int look_up_path(int root_fd, const char *path, bool enters_fuse)
{
        char *rest = PATH_FORMAT("%s", path);
        struct statx status;

        _cleanup_close_ int fd = look_up_root(root_fd, enters_fuse, &status);
        for (const char *name; fd >= 0 && (name = strsep(&rest, "/"));) {
                if (!*name)
                        continue;

                _cleanup_close_ int folder_fd = TAKE_FD(fd);
                fd = streq(name, "..") ? -EPERM : open_name(folder_fd, name, enters_fuse, &status);
        }
        return TAKE_FD(fd);
}

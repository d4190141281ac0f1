/* Looks up paths that users control, one name at a time, so that no request goes to a FUSE server. */
#pragma once

#include <perfrec/file.h>
#include <sys/stat.h>

enum device_kind {
        DEVICE_LOCAL,
        DEVICE_NFS,
        DEVICE_FUSE,
};

/* It also knows a mount that has been detached, or that is in another namespace. */
enum device_kind device_kind_of(uint64_t device);

/* What the kernel has cached, so that no server is asked. The path may be empty. */
int stat_cached(int dir_fd, const char *path, struct statx *ret);

/* These return an O_PATH descriptor, and -EREMOTE where they would enter a FUSE file system. */

/* Begins a walk with a copy of the root's descriptor. */
int look_up_root(int root_fd, bool enters_fuse, struct statx *ret_status);
/* Follows no link. The status is that of the folder, and becomes that of the name. */
int look_up_name(int folder_fd, const char *name, struct statx *status);
/* Follows neither a link nor "..". Not openat2(), which RestrictSUIDSGID= denies the service. */
int look_up_path(int root_fd, const char *path, bool enters_fuse);

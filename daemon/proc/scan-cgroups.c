#include "proc/scan-cgroups.h"

#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/text.h>
#include <sys/stat.h>

#define CGROUPS_MAX 200000U
#define MOUNTINFO_MAX_BYTES ((size_t)64 * 1024 * 1024)

struct walk {
        struct snapshot *snapshot;
        int mount_fd;
        char top[PATH_MAX];          /* the cgroup that is mounted; empty for the root */
        ARRAY(const char *) parents; /* those with children, as paths that the snapshot owns */
};

/* mountinfo writes white space and backslashes as three octal digits. */
static char *unescape(char *text)
{
        char *to = text;

        for (const char *from = text; *from; to++)
                if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
                        *to = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
                        from += 4;
                } else
                        *to = *from++;
        *to = '\0';
        return text;
}

int scan_mounted_cgroup(int root_fd, const char *mount_path, char ret_top[static PATH_MAX])
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        int r = file_read(root_fd, "proc/self/mountinfo", MOUNTINFO_MAX_BYTES, &text);
        if (r < 0)
                return r;

        ret_top[0] = '\0';
        for (char *cursor = (char *)text.data; cursor;) {
                char *line = strsep(&cursor, "\n"), *fields[5];
                for (size_t i = 0; i < ELEMENTSOF(fields); i++)
                        fields[i] = strsep(&line, " ");

                /* From inside a cgroup namespace, the real root reads "/.." or the like. */
                if (line && streq(unescape(fields[4]), PATH_FORMAT("/%s", mount_path)))
                        text_copy(ret_top, PATH_MAX,
                                  streq(fields[3], "/") || endswith(fields[3], "/..") ? "" : unescape(fields[3]));
        }
        return 0;
}

/* Passes over a cgroup that has just gone, or whose path is too long for a record too. */
static int add_cgroup(struct walk *walk, int parent_fd, const char *name, const char *path)
{
        struct stat status;

        if (!path[0] || fstatat(parent_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
                return 0;
        if (walk->snapshot->cgroups.count >= CGROUPS_MAX)
                return -E2BIG;

        char *copy = strdup(path);
        if (!copy || array_append(&walk->snapshot->cgroups, (struct snapshot_cgroup){ status.st_ino, copy }) < 0) {
                free(copy);
                return -ENOMEM;
        }

        /* Two links mean no subfolders, which saves listing the dozens of files of each leaf. */
        return status.st_nlink == 2 ? 0 : array_append(&walk->parents, copy);
}

static int add_children(struct walk *walk, const char *path)
{
        _cleanup_(closedirp) DIR *folder =
                folder_open(walk->mount_fd, PATH_FORMAT(".%s", path + strlen(walk->top)));
        const struct dirent *entry;
        int r = 0;

        while (folder && r >= 0 && (r = folder_next(folder, &entry)) > 0)
                if (entry->d_type == DT_DIR)
                        r = add_cgroup(walk, dirfd(folder), entry->d_name,
                                       PATH_FORMAT("%s/%s", streq(path, "/") ? "" : path, entry->d_name));
        return r;
}

int scan_cgroups(int root_fd, struct snapshot *snapshot)
{
        char mount_path[PATH_MAX];

        int r = mounts_find_perf_cgroups(root_fd, mount_path);
        if (r < 0)
                return r == -ENOENT ? 0 : r;

        _cleanup_close_ int mount_fd = openat(root_fd, mount_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (mount_fd < 0)
                return -errno;

        struct walk walk = { .snapshot = snapshot, .mount_fd = mount_fd };
        r = scan_mounted_cgroup(root_fd, mount_path, walk.top);
        if (r >= 0)
                r = add_cgroup(&walk, mount_fd, ".", walk.top[0] ? walk.top : "/");
        for (size_t i = 0; r >= 0 && i < walk.parents.count; i++)
                r = add_children(&walk, walk.parents.items[i]);
        array_done(&walk.parents);
        return r;
}

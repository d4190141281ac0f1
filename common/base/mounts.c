#include <mntent.h>
#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/text.h>

static int find_mount(int root_fd, const char *type, const char *option, char ret_path[static PATH_MAX])
{
        char line[4 * PATH_MAX];
        struct mntent mount;

        _cleanup_(fclosep) FILE *mounts = file_open_stream(root_fd, "proc/self/mounts");
        if (!mounts)
                return -errno;

        while (getmntent_r(mounts, &mount, line, sizeof(line)))
                if (streq(mount.mnt_type, type) && (!option || hasmntopt(&mount, option))) {
                        text_copy(ret_path, PATH_MAX, mount.mnt_dir + 1);
                        return 0;
                }
        return -ENOENT;
}

int mounts_find_tracefs(int root_fd, char ret_path[static PATH_MAX])
{
        char debugfs[PATH_MAX];

        int r = find_mount(root_fd, "tracefs", NULL, ret_path);
        if (r != -ENOENT)
                return r;

        /* debugfs mounts tracefs below itself on first use. */
        r = find_mount(root_fd, "debugfs", NULL, debugfs);
        if (r >= 0)
                path_format(ret_path, "%s/tracing", debugfs);
        return r;
}

int mounts_find_cgroup2(int root_fd, char ret_path[static PATH_MAX])
{
        return find_mount(root_fd, "cgroup2", NULL, ret_path);
}

int mounts_find_controller(int root_fd, const char *controller, char ret_path[static PATH_MAX])
{
        return find_mount(root_fd, "cgroup", controller, ret_path);
}

int mounts_find_perf_cgroups(int root_fd, char ret_path[static PATH_MAX])
{
        int r = find_mount(root_fd, "cgroup", "perf_event", ret_path);
        return r == -ENOENT ? mounts_find_cgroup2(root_fd, ret_path) : r;
}

int mounts_find_unit_cgroups(int root_fd, char ret_path[static PATH_MAX])
{
        if (find_mount(root_fd, "cgroup", "perf_event", ret_path) >= 0 &&
            find_mount(root_fd, "cgroup", "name=systemd", ret_path) >= 0)
                return 0;
        return mounts_find_perf_cgroups(root_fd, ret_path);
}

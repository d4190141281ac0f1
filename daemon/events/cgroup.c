#include "events/cgroup.h"
#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/quantity.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#define PROCESS_LIST_MAX_BYTES (64 * MIB)
/* Whoever is delegated a cgroup can nest others below it without end. */
#define DEPTH_MAX 32U

char *cgroup_path_in(const char *mount, const char *name)
{
        char *path;

        name += strspn(name, "/");
        const char *below_mount = path_startswith(name, mount);
        if (below_mount)
                name = below_mount + strspn(below_mount, "/");
        return asprintf(&path, "%s/%s", mount, name) < 0 ? NULL : path;
}

bool cgroup_units_are_apart(int root_fd)
{
        char of_events[PATH_MAX], of_units[PATH_MAX];

        return mounts_find_perf_cgroups(root_fd, of_events) >= 0 &&
               mounts_find_unit_cgroups(root_fd, of_units) >= 0 && !streq(of_events, of_units);
}

/* Whether systemd has this cgroup, or will have it once the service starts. */
static bool is_of_unit(int root_fd, const char *name)
{
        char mount[PATH_MAX];

        if (mounts_find_unit_cgroups(root_fd, mount) < 0)
                return false;

        _cleanup_free_ char *path = cgroup_path_in(mount, name);
        return endswith(name, ".service") || (path && cgroup_identify(root_fd, path) != 0);
}

int cgroup_locate(int root_fd, const char *name, char **ret_path, struct error *error)
{
        char mount[PATH_MAX];

        int r = mounts_find_perf_cgroups(root_fd, mount);
        if (r < 0)
                return error_set(
                        error, r,
                        "Cannot record cgroup %s: neither cgroup2 nor the perf_event controller is mounted", name);

        *ret_path = cgroup_path_in(mount, name);
        return *ret_path ? 0 : error_no_memory(error);
}

int cgroup_check_reach(int root_fd, const char *name, const char *path, struct error *error)
{
        if (cgroup_identify(root_fd, path) != 0 || !cgroup_units_are_apart(root_fd) || !is_of_unit(root_fd, name))
                return 0;
        return error_set(error, -EOPNOTSUPP,
                         "Cannot record cgroup %s: this host has cgroup v1, where systemd keeps its units out "
                         "of the perf_event hierarchy. Record everything and select with --unit when reading, "
                         "or boot with systemd.unified_cgroup_hierarchy=1",
                         name);
}

uint64_t cgroup_identify(int root_fd, const char *path)
{
        struct stat status;
        return fstatat(root_fd, path, &status, 0) >= 0 && S_ISDIR(status.st_mode) ? status.st_ino : 0;
}

int cgroup_watch_parent(int inotify_fd, const char *path)
{
        char copy[PATH_MAX];

        snprintf(copy, sizeof(copy), "/%s", path);
        return inotify_add_watch(inotify_fd, dirname(copy), IN_CREATE | IN_ONLYDIR) < 0 ? -errno : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than DEPTH_MAX. */
static int list_processes(int dir_fd, const char *path, uint32_t depth, struct u64map *pids)
{
        _cleanup_(closedirp) DIR *folder = folder_open(dir_fd, path);
        _cleanup_(buffer_done) struct buffer text = { 0 };

        /* It has just been removed, or is a threaded cgroup, whose parent lists its processes. */
        if (!folder || file_read(dirfd(folder), "cgroup.procs", PROCESS_LIST_MAX_BYTES, &text) < 0)
                return 0;

        uint64_t pid;
        for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));)
                if (parse_u64(line, 10, &pid) >= 0 && u64map_put(pids, pid, true) < 0)
                        return -ENOMEM;

        const struct dirent *entry;
        int r = 0;
        while (depth < DEPTH_MAX && r >= 0 && (r = folder_next(folder, &entry)) > 0)
                if (entry->d_type == DT_DIR)
                        r = list_processes(dirfd(folder), entry->d_name, depth + 1, pids);
        return r;
}

int cgroup_list_processes(int dir_fd, const char *path, struct u64map *pids)
{
        return list_processes(dir_fd, path, 0, pids);
}

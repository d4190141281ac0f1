#include "client/unit-cgroup.h"
#include <perfrec/file.h>
#include <perfrec/mounts.h>

/* Whoever is delegated a cgroup can nest others below it without end. */
#define DEPTH_MAX 32U

/* Replaces the cgroups with those right below them. */
static int descend(const char *mount, struct strings *cgroups)
{
        _cleanup_(strings_done) struct strings parents = TAKE_STRUCT(*cgroups);

        ARRAY_FOREACH(parent, &parents) {
                _cleanup_(closedirp) DIR *folder = opendir(PATH_FORMAT("/%s%s", mount, *parent));
                const struct dirent *entry;
                int r = 0;

                while (folder && r >= 0 && (r = folder_next(folder, &entry)) > 0)
                        if (entry->d_type == DT_DIR)
                                r = strings_addf(cgroups, "%s/%s", *parent, entry->d_name);
                if (r < 0)
                        return r;
        }
        return 0;
}

int unit_cgroup_find(const char *name, char **ret_path, struct error *error)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        _cleanup_(strings_done) struct strings cgroups = { 0 };
        const char *found = NULL;
        char mount[PATH_MAX];

        int r = mounts_find_unit_cgroups(root_fd, mount);
        if (r < 0)
                return error_set(error, r,
                                 "Cannot find %s: neither cgroup2 nor the perf_event controller is mounted", name);
        if (strings_add(&cgroups, "") < 0)
                return error_no_memory(error);

        for (uint32_t depth = 0; depth < DEPTH_MAX && !found; depth++) {
                r = descend(mount, &cgroups);
                if (r < 0)
                        return error_set(error, r, "Cannot list the cgroups in /%s: %m", mount);
                ARRAY_FOREACH(path, &cgroups) {
                        if (!streq(strrchr(*path, '/') + 1, name))
                                continue;
                        if (found)
                                return error_set(error, -EINVAL, "%s runs in both %s and %s; choose with --cgroup",
                                                 name, found, *path);
                        found = *path;
                }
        }
        if (!found)
                return error_set(error, -ENOENT, "%s is not running: no cgroup has its name", name);
        *ret_path = strdup(found);
        return *ret_path ? 0 : error_no_memory(error);
}

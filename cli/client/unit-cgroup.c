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

                for (const struct dirent *entry; folder && (entry = readdir(folder));)
                        if (entry->d_type == DT_DIR && entry->d_name[0] != '.' &&
                            strings_addf(cgroups, "%s/%s", *parent, entry->d_name) < 0)
                                return -ENOMEM;
        }
        return 0;
}

int unit_cgroup_find(const char *name, char **ret_path, struct error *error)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        _cleanup_(strings_done) struct strings cgroups = { 0 };
        const char *found = NULL;
        char mount[PATH_MAX];

        int r = mounts_find_perf_cgroups(root_fd, mount);
        if (r < 0)
                return error_set(error, r,
                                 "Cannot find %s: neither cgroup2 nor the perf_event controller is mounted", name);
        if (strings_add(&cgroups, "") < 0)
                return error_no_memory(error);

        for (uint32_t depth = 0; depth < DEPTH_MAX && !found; depth++) {
                if (descend(mount, &cgroups) < 0)
                        return error_no_memory(error);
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

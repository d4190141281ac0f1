#include "recording/vital-filter.h"
#include "proc/scan-cgroups.h"
#include "proc/scan-process-cgroup.h"
#include <perfrec/file.h>
#include <perfrec/mounts.h>

/* From a folder to the path that samples have, with single slashes and none at the end. */
static void name_cgroup(int root_fd, const char *folder, char ret_path[static PATH_MAX])
{
        char mount[PATH_MAX] = "";

        if (mounts_find_perf_cgroups(root_fd, mount) < 0 || scan_mounted_cgroup(root_fd, mount, ret_path) < 0)
                ret_path[0] = '\0';
        for (const char *part = startswith(folder, mount) ?: folder; *(part += strspn(part, "/"));) {
                size_t length = strcspn(part, "/"), used = strlen(ret_path);

                snprintf(ret_path + used, PATH_MAX - used, "/%.*s", (int)length, part);
                part += length;
        }
}

struct vital_filter *setup_make_vital_filter(const struct setup *setup, const struct host *host)
{
        char path[PATH_MAX] = "";

        if (setup->cgroup_path)
                name_cgroup(host->root_fd, setup->cgroup_path, path);

        struct vital_filter *filter = vital_filter_new(path[0] ? path : NULL);
        for (uint32_t i = 0; filter && i < setup->config.n_pids; i++) {
                _cleanup_free_ char *cgroup = process_read_cgroup(setup->config.pids[i], host->reads_cgroups);

                if (!cgroup || vital_filter_add_process(filter, setup->config.pids[i], cgroup) < 0)
                        vital_filter_free(TAKE_PTR(filter));
        }
        return filter;
}

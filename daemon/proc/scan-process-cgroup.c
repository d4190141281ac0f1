#include "proc/scan-process-cgroup.h"

#include "proc/process-stat.h"
#include "proc/scan-process.h"
#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/u64map.h>

#define TEXT_MAX_BYTES ((size_t)32 * PATH_MAX)

/* Lines are "number:controllers:path". cgroup2 has no controllers there. NULL if there is no such hierarchy. */
static const char *find_path(const char *text, const char *controller, char ret_path[static PATH_MAX])
{
        const char *wanted = PATH_FORMAT(",%s,", controller);

        for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
                const char *list = memchr(line, ':', (size_t)(end - line));
                const char *path = list ? memchr(list + 1, ':', (size_t)(end - list - 1)) : NULL;

                if (path && strstr(PATH_FORMAT(",%.*s,", (int)(path - list - 1), list + 1), wanted))
                        return path_format(ret_path, "%.*s", (int)(end - path - 1), path + 1);
        }
        return NULL;
}

bool scan_units_are_apart(int root_fd)
{
        _cleanup_(buffer_done) struct buffer own = { 0 };
        char path[PATH_MAX];

        if (file_read(root_fd, "proc/self/cgroup", TEXT_MAX_BYTES, &own) < 0 ||
            !find_path((char *)own.data, "name=systemd", path))
                return false;
        return find_path((char *)own.data, "perf_event", path) || mounts_find_cgroup2(root_fd, path) < 0;
}

static const char *find_unit_path(const char *text, char room[static PATH_MAX])
{
        const char *path =
                find_path(text, "name=systemd", room) ?: find_path(text, "perf_event", room) ?: find_path(text, "", room);

        /* From inside a cgroup namespace, the way to a cgroup outside it begins with steps up. */
        while (path && startswith(path, "/../"))
                path += strlen("/..");
        return path && path[0] == '/' ? path : NULL;
}

static int add_cgroup(struct snapshot *snapshot, const char *text)
{
        char room[PATH_MAX];
        const char *path = find_unit_path(text, room);

        if (!path)
                return 0;

        /* The top bit keeps it apart from the kernel's ids. */
        struct snapshot_cgroup cgroup = { hash_text(0, path) | UINT64_C(1) << 63, strdup(path) };
        if (!cgroup.path || array_append(&snapshot->cgroups, cgroup) < 0) {
                free(cgroup.path);
                return -ENOMEM;
        }
        return 0;
}

/* cgroup v1 shows a thread that has begun to exit in the root cgroup. Returns how many threads its process has
 * then. */
static int read_thread(int proc_fd, uint32_t tid, struct snapshot *snapshot)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct process_stat stat;

        int r = file_read(proc_fd, PATH_FORMAT("%u/task/%u/cgroup", snapshot->pid, tid), TEXT_MAX_BYTES, &text);
        if (r >= 0)
                r = process_stat_read(proc_fd, PATH_FORMAT("%u/task/%u/stat", snapshot->pid, tid), &stat);
        if (r < 0)
                return r == -ENOENT || r == -ESRCH ? 0 : r;
        return stat.exiting ? (int)MIN(stat.n_threads, INT_MAX) : add_cgroup(snapshot, (char *)text.data);
}

int scan_process_cgroup(int proc_fd, struct snapshot *snapshot)
{
        struct pid_list tids = { 0 };

        int r = read_thread(proc_fd, snapshot->pid, snapshot);
        if (r <= 1)
                return MIN(r, 0);

        r = scan_pids(proc_fd, PATH_FORMAT("%u/task", snapshot->pid), &tids);
        for (size_t i = 0; r >= 0 && i < tids.count && snapshot->cgroups.count == 0; i++)
                r = read_thread(proc_fd, tids.items[i], snapshot);
        array_done(&tids);
        return r == -ENOENT || r == -ESRCH ? 0 : MIN(r, 0);
}

int process_read_perf_cgroup(uint32_t tid, char ret_path[static PATH_MAX])
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        int r = file_read(AT_FDCWD, PATH_FORMAT("/proc/%u/cgroup", tid), TEXT_MAX_BYTES, &text);
        if (r < 0)
                return r;
        return (find_path((char *)text.data, "perf_event", ret_path)
                        ?: find_path((char *)text.data, "", ret_path)) &&
                               ret_path[0] == '/'
                       ? 0
                       : -ENOENT;
}

char *process_read_cgroup(uint32_t pid, bool of_units)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        char room[PATH_MAX];

        if (!of_units)
                return strdup(process_read_perf_cgroup(pid, room) >= 0 ? room : "");
        if (file_read(AT_FDCWD, PATH_FORMAT("/proc/%u/cgroup", pid), TEXT_MAX_BYTES, &text) < 0)
                return strdup("");
        return strdup(find_unit_path((char *)text.data, room) ?: "");
}

bool perf_cgroup_is_within(const char *path, const char *other)
{
        size_t length = strlen(other);

        while (length > 0 && other[length - 1] == '/')
                length--;
        return strncmp(path, other, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

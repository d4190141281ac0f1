#include "scan-process.h"

#include "maps-text.h"
#include "process-stat.h"
#include <perfrec/file.h>
#include <perfrec/text.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

struct shared_binary {
        struct binary *binary;
        uint64_t start_boot_ns; /* of the process that showed it first */
};

struct process {
        struct process_scan *scan;
        struct snapshot *snapshot;
        struct process_stat stat;
        uint32_t maps_tid;
        uint64_t mount_namespace; /* 0 until needed */
};

int scan_pids(int dir_fd, const char *path, struct pid_list *pids)
{
        _cleanup_(closedirp) DIR *folder = folder_open(dir_fd, path);
        if (!folder)
                return -errno;

        const struct dirent *entry;
        int r;
        while ((r = folder_next(folder, &entry)) > 0) {
                char *end;
                unsigned long pid = strtoul(entry->d_name, &end, 10);
                if (!*end && array_append(pids, (uint32_t)pid) < 0)
                        return -ENOMEM;
        }
        return r;
}

void process_scan_done(struct process_scan *scan)
{
        U64MAP_FOREACH(slot, &scan->shared_binaries) {
                const struct shared_binary *shared = u64map_pointer(slot->value);
                binary_unref(shared->binary);
        }
        u64map_done_free(&scan->shared_binaries);
        buffer_done(&scan->text);
}

static bool means_gone(int r)
{
        return r == -ENOENT || r == -ESRCH;
}

static int read_thread(struct snapshot *snapshot, int tasks_fd, uint32_t tid)
{
        struct snapshot_thread thread = { .tid = tid };
        char name[128];

        int r = file_read_text(tasks_fd, PATH_FORMAT("%u/comm", tid), name, sizeof(name));
        if (r < 0)
                return means_gone(r) ? 0 : r;

        text_copy(thread.name, sizeof(thread.name), name);
        return array_append(&snapshot->threads, thread);
}

static int read_threads(struct process *process)
{
        struct snapshot *snapshot = process->snapshot;
        struct pid_list tids = { 0 };

        struct snapshot_thread leader = { .tid = snapshot->pid };
        memcpy(leader.name, process->stat.name, sizeof(leader.name));
        snapshot->parent_pid = process->stat.parent_pid;

        /* Most processes have one thread, and cost no more than their stat and maps. */
        int r = array_append(&snapshot->threads, leader);
        if (r < 0 || process->stat.n_threads <= 1)
                return r;

        _cleanup_close_ int tasks_fd =
                openat(process->scan->proc_fd, PATH_FORMAT("%u/task", snapshot->pid), O_PATH | O_CLOEXEC);
        r = tasks_fd < 0 ? -errno : scan_pids(tasks_fd, ".", &tids);
        for (size_t i = 0; r >= 0 && i < tids.count; i++)
                if (tids.items[i] != snapshot->pid)
                        r = read_thread(snapshot, tasks_fd, tids.items[i]);
        array_done(&tids);
        return r;
}

/* A process whose namespace is hidden from us counts as alone in it. */
static uint64_t mount_namespace_of(struct process *process)
{
        char name[64];

        if (process->mount_namespace == 0) {
                ssize_t n = readlinkat(process->scan->proc_fd, PATH_FORMAT("%u/ns/mnt", process->maps_tid), name,
                                       sizeof(name));
                process->mount_namespace = n > 0 ? hash_bytes(0, name, (size_t)n) : process->snapshot->pid;
        }
        return process->mount_namespace;
}

/* Device and inode name one file on a block device. Elsewhere, as between the subvolumes of btrfs, they repeat, and
 * it takes the path in one mount namespace. The vdso differs between 32-bit and 64-bit processes. */
static uint64_t sharing_key(struct process *process, const struct maps_line *line)
{
        uint64_t identity[] = { line->device, line->inode, 0 };

        if (line->inode == 0)
                identity[2] = line->start > UINT32_MAX;
        else if (major(line->device) == 0)
                identity[2] = mount_namespace_of(process);
        return hash_bytes(hash_bytes(0, identity, sizeof(identity)), line->path, strlen(line->path));
}

static bool may_share(const struct shared_binary *shared, const struct process *process,
                      const struct maps_line *line)
{
        const struct binary *binary = shared->binary;

        if (!binary || binary->device != line->device || binary->inode != line->inode)
                return false;
        if (line->inode == 0)
                return true;

        /* A file that could not be reached through one process may be through the next. On an overlay, an older
         * process may map what the file was before it was copied up. */
        return binary_state(binary) != BINARY_UNIDENTIFIED &&
               (major(line->device) != 0 || process->stat.start_boot_ns >= shared->start_boot_ns);
}

/* The scan owns the reference. */
static struct binary *binary_of(struct process *process, const struct maps_line *line)
{
        struct shared_binary *shared =
                u64map_ensure(&process->scan->shared_binaries, sharing_key(process, line), sizeof(*shared));
        if (!shared)
                return NULL;
        if (may_share(shared, process, line))
                return shared->binary;

        struct binary *binary = binary_from_user_path(line->path, process->snapshot->begin_ns);
        if (!binary)
                return NULL;
        binary->device = line->device;
        binary->inode = line->inode;

        binary_unref(shared->binary);
        *shared = (struct shared_binary){ binary, process->stat.start_boot_ns };
        return binary;
}

static int parse_mappings(struct process *process)
{
        struct maps_line line;

        for (char *cursor = (char *)process->scan->text.data; maps_text_next(&cursor, PROT_EXEC, &line);) {
                struct binary *binary = binary_of(process, &line);
                struct mapping *mapping = binary ? array_push(&process->snapshot->mappings) : NULL;
                if (!mapping)
                        return -ENOMEM;
                *mapping = (struct mapping){ line.start, line.end,   line.file_offset,
                                             line.prot,  line.flags, binary_ref(binary) };
        }
        return 0;
}

/* A thread that has exited shows no mappings, and the leader may be one. */
static int read_mappings(struct process *process)
{
        struct process_scan *scan = process->scan;
        uint32_t pid = process->snapshot->pid;

        ARRAY_FOREACH(thread, &process->snapshot->threads) {
                int r = maps_text_read(scan->proc_fd,
                                       thread->tid == pid ? PATH_FORMAT("%u/maps", pid)
                                                          : PATH_FORMAT("%u/task/%u/maps", pid, thread->tid),
                                       &scan->text);
                if (r < 0 && !means_gone(r))
                        return r;
                if (r >= 0 && scan->text.size > 0) {
                        process->maps_tid = thread->tid;
                        return parse_mappings(process);
                }
        }
        return 0;
}

int scan_process(struct process_scan *scan, struct snapshot *snapshot, uint32_t *ret_tid)
{
        struct process process = { .scan = scan, .snapshot = snapshot, .maps_tid = snapshot->pid };

        int r = process_stat_read(scan->proc_fd, PATH_FORMAT("%u/stat", snapshot->pid), &process.stat);
        /* A zombie's EXIT record is in the past, so nothing would ever take it out of the task table. */
        if (r >= 0 && process.stat.exited && process.stat.n_threads <= 1)
                r = -ESRCH;
        if (r >= 0)
                r = read_threads(&process);
        if (r >= 0 && !process.stat.kernel_thread)
                r = read_mappings(&process);

        *ret_tid = process.maps_tid;
        return means_gone(r) ? 0 : r;
}

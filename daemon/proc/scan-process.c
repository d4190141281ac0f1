#include "proc/scan-process.h"

#include "proc/maps-text.h"
#include "proc/process-stat.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/text.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

struct process {
        struct process_scan *scan;
        struct snapshot *snapshot;
        struct process_stat stat;
        uint32_t maps_tid;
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
        U64MAP_FOREACH(slot, &scan->shared_binaries)
                binary_unref(*(struct binary **)u64map_pointer(slot->value));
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
        snapshot->randomized = process->stat.randomized;

        uint64_t now_ns = clock_now_ns();
        snapshot->forked_ns =
                saturating_sub(now_ns, saturating_sub(clock_read_ns(CLOCK_BOOTTIME), process->stat.start_boot_ns));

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

/* The vdso differs between 32-bit and 64-bit processes. */
static uint64_t sharing_key(const struct maps_line *line)
{
        const uint64_t identity[] = { line->device, line->inode, line->inode == 0 && line->start > UINT32_MAX };

        return hash_text(hash_bytes(0, identity, sizeof(identity)), line->path);
}

static bool may_share(const struct binary *binary, const struct maps_line *line)
{
        if (!binary || binary->device != line->device || binary->inode != line->inode)
                return false;
        if (line->inode == 0)
                return true;

        /* A file that could not be reached through one process may be through the next. Only on a block device do
         * device and inode name one content: subvolumes of btrfs repeat them, and a copy-up keeps them. */
        return binary_state(binary) != BINARY_UNIDENTIFIED && major(line->device) != 0;
}

/* The scan owns the reference. */
static struct binary *binary_of(struct process *process, const struct maps_line *line)
{
        struct binary **shared =
                u64map_ensure(&process->scan->shared_binaries, sharing_key(line), sizeof(struct binary *));
        if (!shared)
                return NULL;
        if (may_share(*shared, line))
                return *shared;

        struct binary *binary = binary_from_user_path(line->path, process->snapshot->begin_ns);
        if (!binary)
                return NULL;
        binary->device = line->device;
        binary->inode = line->inode;
        binary->from_proc = true;

        binary_unref(*shared);
        *shared = binary;
        return binary;
}

/* Anonymous code that is followed by a later part of a file may be that file's text. These are the last mappings.
 */
static int suspect_moved_text(struct snapshot *snapshot, size_t count, const struct mapping *piece)
{
        for (size_t i = snapshot->mappings.count - count; piece->file_offset > 0 && i < snapshot->mappings.count;
             i++) {
                struct mapping *anonymous = &snapshot->mappings.items[i];

                struct binary *copy = binary_new_moved(anonymous, piece);
                if (!copy)
                        return -ENOMEM;
                binary_unref(anonymous->binary);
                anonymous->binary = copy;
        }
        return 0;
}

static int parse_mappings(struct process *process)
{
        struct snapshot *snapshot = process->snapshot;
        char *cursor = (char *)process->scan->text.data;
        size_t n_anonymous = 0; /* since the last line of a file */
        struct maps_line line;

        while (maps_text_next(&cursor, n_anonymous > 0 ? PROT_NONE : PROT_EXEC, &line)) {
                bool is_code = line.prot & PROT_EXEC;
                if (!is_code && line.inode == 0)
                        continue;

                const struct mapping mapping = { line.start, line.end,   line.file_offset,
                                                 line.prot,  line.flags, binary_of(process, &line) };
                if (!mapping.binary ||
                    (mapping.binary->kind == BINARY_FILE &&
                     suspect_moved_text(snapshot, n_anonymous, &mapping) < 0) ||
                    (is_code && array_append(&snapshot->mappings, mapping) < 0))
                        return -ENOMEM;
                if (is_code)
                        binary_ref(mapping.binary);
                if (is_code || mapping.binary->kind == BINARY_FILE)
                        n_anonymous = mapping_may_be_jit(&mapping) ? n_anonymous + 1 : 0;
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

int scan_process(struct process_scan *scan, struct snapshot *snapshot)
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

        return means_gone(r) ? 0 : r;
}

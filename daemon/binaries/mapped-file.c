#include "binaries/mapped-file.h"
#include "binaries/look-up.h"
#include "proc/maps-text.h"
#include "proc/process-stat.h"
#include "store/symbol-source.h"
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

/* Holds the headers and, as linkers lay files out, the build-id. */
#define HEAD_BYTES 4096U
/* A try fails if the thread is moved to another CPU. */
#define MMAP2_TRIES 3

#define MAP_LINK(tid, sighting)                                                                                    \
        PATH_FORMAT("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, (sighting)->start, (sighting)->end)

static uint64_t stamp_to_ns(struct statx_timestamp stamp)
{
        return timespec_to_ns((struct timespec){ stamp.tv_sec, stamp.tv_nsec });
}

int mapped_file_refresh(struct mapped_file *file)
{
        struct statx status;

        if (stat_cached(file->path_fd, "", &status) < 0 || !S_ISREG(status.stx_mode))
                return -ENOENT;

        file->version = (struct file_version){ makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                                               status.stx_size, stamp_to_ns(status.stx_mtime),
                                               stamp_to_ns(status.stx_ctime) };
        file->mode = status.stx_mode;
        file->is_deleted = status.stx_nlink == 0;
        /* A server can say of its files whatever it likes. */
        if (file->file_system != FILE_SYSTEM_FUSE)
                file->owner = status.stx_mode & S_IWOTH || (status.stx_mode & S_IWGRP && status.stx_uid == 0 &&
                                                            status.stx_gid != 0)
                                      ? status.stx_uid | OWNER_SHARED
                                      : status.stx_uid;
        return 0;
}

int mapped_file_from_fd(int path_fd, struct mapped_file *ret)
{
        *ret = (struct mapped_file){ .path_fd = path_fd, .root_fd = -1 };
        return mapped_file_refresh(ret);
}

struct mapped_file mapped_file_copy(const struct mapped_file *file)
{
        struct mapped_file copy = *file;

        copy.path_fd = file->path_fd < 0 ? -1 : fcntl(file->path_fd, F_DUPFD_CLOEXEC, 0);
        copy.root_fd = file->root_fd < 0 ? -1 : fcntl(file->root_fd, F_DUPFD_CLOEXEC, 0);
        copy.is_from_process = copy.is_from_hold = false;
        return copy;
}

void mapped_file_done(struct mapped_file *file)
{
        closep(&file->path_fd);
        closep(&file->root_fd);
}

/* The page is never touched. */
static bool proc_shows_as(int fd, const struct binary *binary)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct maps_line line;

        void *address = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
        if (address == MAP_FAILED)
                return false;
        int r = maps_text_read(AT_FDCWD, "/proc/self/maps", &text);
        munmap(address, 1);

        for (char *cursor = (char *)text.data; r >= 0 && maps_text_next(&cursor, PROT_NONE, &line);)
                if (line.start <= (uintptr_t)address && (uintptr_t)address < line.end)
                        return line.device == binary->device && line.inode == binary->inode;
        return false;
}

/* The ring has never been read, so it has not wrapped. -EAGAIN if it lacks this thread's record. */
static int ring_shows_as(const struct perf_event_mmap_page *ring, const struct binary *binary)
{
        uint64_t n_bytes = MIN(__atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE), ring->data_size);
        struct {
                struct perf_event_header header;
                uint32_t pid, tid;
                uint64_t start, length, file_offset;
                uint32_t major, minor;
                uint64_t inode, generation;
        } record;
        int r = -EAGAIN;

        /* The first is of the ring itself. */
        for (uint64_t at = 0; at + sizeof(record) <= n_bytes;
             at += MAX(record.header.size, sizeof(record.header))) {
                memcpy(&record, (const char *)ring + ring->data_offset + at, sizeof(record));
                if (record.header.type == PERF_RECORD_MMAP2 && record.tid == (uint32_t)gettid() &&
                    record.start != (uintptr_t)ring)
                        r = makedev(record.major, record.minor) == binary->device &&
                            record.inode == binary->inode && record.generation == binary->generation;
        }
        return r;
}

/* The event is of a CPU: the first one of a task has the kernel patch its code, which interrupts every CPU. */
static int mmap2_shows_as(int fd, const struct binary *binary)
{
        struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
                                        .size = sizeof(attr),
                                        .config = PERF_COUNT_SW_DUMMY,
                                        .mmap_data = true,
                                        .mmap2 = true };
        size_t ring_bytes = 3 * (size_t)sysconf(_SC_PAGESIZE);

        _cleanup_close_ int event_fd =
                (int)syscall(SYS_perf_event_open, &attr, -1, sched_getcpu(), -1, PERF_FLAG_FD_CLOEXEC);
        if (event_fd < 0)
                return -errno;
        void *ring = mmap(NULL, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, event_fd, 0);
        if (ring == MAP_FAILED)
                return -errno;

        void *address = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
        int r = address == MAP_FAILED ? 0 : ring_shows_as(ring, binary);
        if (address != MAP_FAILED)
                munmap(address, 1);
        munmap(ring, ring_bytes);
        return r;
}

/* On overlayfs and btrfs a mapping's device and inode are not those of stat(). So we map the file too, and ask
 * whichever told of the binary. For overlayfs the two can differ:
 *
 *                   MMAP2                                       /proc/PID/maps
 *   up to 6.6       the layer's file, with the overlay's path   the layer's file
 *   6.7             the layer's file and path                   the layer's file
 *   6.8 to 6.17     the layer's file and path                   the overlay's file
 *   6.18, 6.12.55   the overlay's file, with generation 0       the overlay's file
 */
static bool has_mapped_identity(const struct mapped_file *file, const struct binary *binary)
{
        _cleanup_close_ int fd = foreign_file_open(FD_PATH(file->path_fd));
        int r = -EAGAIN;

        if (fd < 0)
                return false;
        for (int i = 0; i < MMAP2_TRIES && r == -EAGAIN && !binary->from_proc; i++)
                r = mmap2_shows_as(fd, binary);
        return r < 0 ? proc_shows_as(fd, binary) : r;
}

/* Then a file is only a candidate, and the caller compares its id. */
static bool id_decides(const struct file_search *search)
{
        return binary_state(search->sighting->binary) == BINARY_IDENTIFIED;
}

/* A file that has been copied up keeps its number in the overlay, while other overlays go on mapping the old one.
 */
static bool is_held_file(const struct file_search *search, const struct mapped_file *file)
{
        const struct file_version *held = &search->held->version;

        return search->held->path_fd >= 0 && file->version.device == held->device &&
               file->version.inode == held->inode &&
               (file->file_system != FILE_SYSTEM_OVERLAY || file->version.ctime_ns == held->ctime_ns);
}

static enum file_system_kind file_system_of(const struct mapped_file *file)
{
        struct statfs figures;

        if (major(file->version.device) != 0 || fstatfs(file->path_fd, &figures) < 0)
                return FILE_SYSTEM_PLAIN;
        if ((uint32_t)figures.f_type == BTRFS_SUPER_MAGIC)
                return FILE_SYSTEM_BTRFS;
        return figures.f_type == OVERLAYFS_SUPER_MAGIC ? FILE_SYSTEM_OVERLAY : FILE_SYSTEM_PLAIN;
}

/* Takes over the descriptor, which may be negative, and keeps it if it is the mapped file's. */
static bool try_fd(const struct file_search *search, int path_fd, struct mapped_file *file)
{
        const struct binary *binary = search->sighting->binary;

        file->path_fd = path_fd;
        file->file_system = search->is_on_fuse ? FILE_SYSTEM_FUSE : FILE_SYSTEM_PLAIN;
        /* A link in /proc may lead to another file than is sought, and that may be on FUSE. */
        if (path_fd >= 0 && mapped_file_refresh(file) >= 0 &&
            (search->is_on_fuse || file->version.device == binary->device || major(file->version.device) != 0 ||
             device_kind_of(file->version.device) != DEVICE_FUSE)) {
                if (!search->is_on_fuse)
                        file->file_system = file_system_of(file);
                bool has_number = file->version.inode == binary->inode;

                /* An overlay on FUSE has a device of its own, and cannot be probed without asking the server. */
                if ((has_number && (file->version.device == binary->device ||
                                    (search->is_on_fuse && major(file->version.device) == 0))) ||
                    is_held_file(search, file) ||
                    (has_number && file->file_system == FILE_SYSTEM_OVERLAY && id_decides(search)) ||
                    (file->file_system >= FILE_SYSTEM_OVERLAY && has_mapped_identity(file, binary)))
                        return true;
        }
        closep(&file->path_fd);
        return false;
}

static bool try_path(const struct file_search *search, struct mapped_file *file)
{
        const char *path = search->sighting->binary->path;

        return file->root_fd >= 0 && !search->is_on_fuse && path[0] == '/' &&
               try_fd(search, look_up_path(file->root_fd, path, false), file);
}

static bool open_root(uint32_t tid, struct mapped_file *file)
{
        closep(&file->root_fd);
        file->root_fd = open(tid > 0 ? PATH_FORMAT("/proc/%u/root", tid) : "/", O_PATH | O_CLOEXEC);
        return file->root_fd >= 0;
}

/* /proc/TID works like /proc/PID, and still does when the leader has exited. */
static int try_task(const struct file_search *search, uint32_t tid, struct mapped_file *file)
{
        struct statx process;

        if (!open_root(tid, file))
                return errno == ENOENT || errno == ESRCH ? -ESRCH : -ENOENT;

        /* Whoever runs a file from FUSE vouches for it. */
        file->owner = search->is_on_fuse && stat_cached(AT_FDCWD, PATH_FORMAT("/proc/%u", tid), &process) >= 0
                              ? process.stx_uid
                              : OWNER_ANYONE;
        /* The first link takes CAP_CHECKPOINT_RESTORE, and a mapping that has not been split since. */
        file->is_from_process = try_fd(search, open(MAP_LINK(tid, search->sighting), O_PATH | O_CLOEXEC), file) ||
                                try_path(search, file) ||
                                try_fd(search, open(PATH_FORMAT("/proc/%u/exe", tid), O_PATH | O_CLOEXEC), file);
        return file->is_from_process ? 0 : -ENOENT;
}

/* On btrfs it may be of another subvolume than the process had. */
static bool try_held(const struct file_search *search, struct mapped_file *file)
{
        mapped_file_done(file);
        if (search->held->file_system == FILE_SYSTEM_BTRFS && !id_decides(search))
                return false;

        *file = mapped_file_copy(search->held);
        file->is_from_hold = file->path_fd >= 0 && mapped_file_refresh(file) >= 0 &&
                             (is_held_file(search, file) || id_decides(search) ||
                              has_mapped_identity(file, search->sighting->binary));
        if (!file->is_from_hold)
                mapped_file_done(file);
        return file->is_from_hold;
}

static int search_file(const struct file_search *search, struct mapped_file *file)
{
        const struct sighting *sighting = search->sighting;
        bool is_btrfs = search->held->file_system == FILE_SYSTEM_BTRFS;

        /* While the file is held, nothing else gets its device and inode number. A new mapping renews the hold, and
         * a sample on btrfs shows its subvolume. */
        if (sighting->is_sampled && !is_btrfs && try_held(search, file))
                return 0;

        int r = try_task(search, sighting->pid, file);
        if (r < 0 && sighting->tid != sighting->pid)
                r = try_task(search, sighting->tid, file);
        if (r >= 0 || search->needs_process)
                return r < 0 && sighting->is_sampled && try_held(search, file) ? 0 : r;

        /* A process that has gone most likely had its parent's root. */
        bool found =
                (sighting->parent_pid > 0 && open_root(sighting->parent_pid, file) && try_path(search, file)) ||
                try_held(search, file) || (open_root(0, file) && try_path(search, file));
        return found ? 0 : r;
}

int mapped_file_open(const struct file_search *search, struct mapped_file *ret)
{
        *ret = MAPPED_FILE_NONE;
        int r = search_file(search, ret);
        if (r < 0)
                mapped_file_done(ret);
        return r;
}

bool is_on_same_mount(int a_fd, int b_fd)
{
        struct statx a, b;

        /* Kernels before 5.8 tell only the device. */
        return stat_cached(a_fd, "", &a) >= 0 && stat_cached(b_fd, "", &b) >= 0 &&
               (a.stx_mask & STATX_MNT_ID
                        ? a.stx_mnt_id == b.stx_mnt_id
                        : a.stx_dev_major == b.stx_dev_major && a.stx_dev_minor == b.stx_dev_minor);
}

/* Another process's chroot() does not confine us, so from there ".." leads further up. */
bool is_chroot(int root_fd)
{
        struct statx root, above;

        return stat_cached(root_fd, "", &root) < 0 || stat_cached(root_fd, "..", &above) < 0 ||
               root.stx_mnt_id != above.stx_mnt_id || root.stx_ino != above.stx_ino ||
               root.stx_dev_minor != above.stx_dev_minor;
}

bool mapped_file_may_be_held(const struct mapped_file *file)
{
        return file->file_system != FILE_SYSTEM_FUSE && is_on_same_mount(file->path_fd, file->root_fd) &&
               !is_chroot(file->root_fd);
}

bool sighting_is_mapped(const struct sighting *sighting)
{
        char target[1];

        return readlink(MAP_LINK(sighting->tid, sighting), target, sizeof(target)) > 0;
}

bool mapped_file_is_program(const struct mapped_file *file, const struct sighting *sighting)
{
        struct statx program;

        /* The mapping is looked for last: a process that still has it has not called exec meanwhile. */
        return stat_cached(AT_FDCWD, PATH_FORMAT("/proc/%u/exe", sighting->tid), &program) >= 0 &&
               makedev(program.stx_dev_major, program.stx_dev_minor) == file->version.device &&
               program.stx_ino == file->version.inode && sighting_is_mapped(sighting);
}

static bool process_began_after(uint32_t pid, uint64_t time_ns)
{
        struct process_stat process;

        return process_stat_read(AT_FDCWD, PATH_FORMAT("/proc/%u/stat", pid), &process) >= 0 &&
               !process.forked_only &&
               time_ns + saturating_sub(clock_read_ns(CLOCK_BOOTTIME), process.start_boot_ns) <= clock_now_ns();
}

/* Where the start of the file is mapped, or 0. */
static uint64_t find_head(const struct sighting *sighting)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct maps_line line, head = { 0 };

        if (maps_text_read(AT_FDCWD, PATH_FORMAT("/proc/%u/maps", sighting->tid), &text) < 0)
                return 0;
        for (char *cursor = (char *)text.data;
             maps_text_next(&cursor, PROT_NONE, &line) && line.start <= sighting->start;) {
                if (line.file_offset == 0 && line.inode != 0)
                        head = line;
                if (line.end > sighting->start)
                        return line.device == head.device && line.inode == head.inode ? head.start : 0;
        }
        return 0;
}

/* What lies past the end of a short file stays zero, as it is in a mapping. */
static bool read_head(const char *path, uint64_t offset, uint8_t head[static HEAD_BYTES])
{
        _cleanup_close_ int fd = foreign_file_open(path);

        return fd >= 0 && pread(fd, head, HEAD_BYTES, (off_t)offset) > 0;
}

bool mapped_file_is_in_memory(const struct mapped_file *file, const struct sighting *sighting, uint64_t since_ns)
{
        uint8_t in_file[HEAD_BYTES] = { 0 }, in_memory[HEAD_BYTES] = { 0 };

        if (sighting->binary->from_proc && process_began_after(sighting->pid, since_ns))
                return true;

        uint64_t address = find_head(sighting);
        return address != 0 && read_head(PATH_FORMAT("/proc/%u/mem", sighting->tid), address, in_memory) &&
               read_head(FD_PATH(file->path_fd), 0, in_file) && memcmp(in_file, in_memory, HEAD_BYTES) == 0;
}

int process_memory_open(uint32_t pid, uint32_t tid)
{
        /* Either thread may have exited. */
        int fd = foreign_file_open(PATH_FORMAT("/proc/%u/task/%u/mem", pid, tid));

        if (fd == -ENOENT || fd == -ESRCH)
                fd = foreign_file_open(PATH_FORMAT("/proc/%u/mem", pid));
        return fd == -ENOENT ? -ESRCH : fd;
}

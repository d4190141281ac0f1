#include "identify.h"

#include "maps-text.h"
#include "overlay.h"
#include <inttypes.h>
#include <linux/magic.h>
#include <perfrec/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

struct search {
        struct identifier *identifier;
        const struct binary *binary;
        const struct sighting *sighting;
        bool still_mapped;
        struct file_facts facts;
};

bool file_history_is_clean(const struct file_history *history)
{
        /* The file may have been rewritten since, under a timestamp from just before the mapping. */
        if (!history->still_mapped)
                return history->ctime_ns + history->tick_ns <= history->mapped_ns;

        /* Unlinking moves the ctime alone. One in the future is from before the clock was set back. */
        return history->ctime_ns <= history->mapped_ns ||
               (history->deleted && history->mtime_ns <= history->mapped_ns) ||
               history->ctime_ns > history->now_ns + NS_PER_MINUTE;
}

static struct file_history history_of(const struct search *search, const struct stat *status)
{
        struct clock_pair now = clock_pair_now();

        /* Some file systems keep whole seconds, and FAT every second one. */
        return (struct file_history){
                .mtime_ns = timespec_to_ns(status->st_mtim),
                .ctime_ns = timespec_to_ns(status->st_ctim),
                .mapped_ns = clock_pair_to_wall(now, search->binary->seen_ns),
                .now_ns = now.wall_ns,
                .tick_ns = status->st_ctim.tv_nsec == 0 ? 2 * NS_PER_S : file_stamp_lag_ns(),
                .deleted = status->st_nlink == 0,
                .still_mapped = search->still_mapped,
        };
}

/* Within a tick of the last change, the next one can leave the timestamp as it is. */
static bool may_cache(const struct file_history *history)
{
        return history->ctime_ns + history->tick_ns < history->now_ns ||
               history->ctime_ns > history->now_ns + NS_PER_MINUTE;
}

/* A young file may be one that is run and removed at once, which the archivist should hear of each time. */
static bool may_become_familiar(int path_fd, dev_t device, const struct file_history *history)
{
        return history->ctime_ns + NS_PER_MINUTE <= history->mapped_ns &&
               familiar_suits_file_system(path_fd, device);
}

static int find_own_mapping(const void *address, struct file_facts *facts)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct maps_line line;

        int r = maps_text_read(AT_FDCWD, "/proc/self/maps", &text);
        if (r < 0)
                return r;

        for (char *cursor = (char *)text.data; maps_text_next(&cursor, PROT_NONE, &line);)
                if (line.start <= (uintptr_t)address && (uintptr_t)address < line.end) {
                        facts->mapped_device = line.device;
                        facts->mapped_inode = line.inode;
                        return 0;
                }
        return -ENOENT;
}

/* On overlayfs and btrfs a mapping's device and inode are not those of fstat(). The page is never touched. */
static int learn_mapped_identity(int path_fd, struct file_facts *facts)
{
        int fd = foreign_file_open(FD_PATH(path_fd));
        if (fd < 0)
                return fd;

        void *address = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
        int r = address == MAP_FAILED ? -errno : 0;
        close(fd);
        if (r < 0)
                return r;

        r = find_own_mapping(address, facts);
        munmap(address, 1);
        return r;
}

static bool is_mapped_file(const struct binary *binary, const struct file_facts *facts)
{
        return facts->mapped_device == binary->device && facts->mapped_inode == binary->inode;
}

/* -ESTALE if the file changed while it was read. */
static int read_id(struct search *search, int path_fd, const struct stat *before, struct file_facts *facts)
{
        struct stat after;

        int r = helper_pool_identify(&search->identifier->helpers, ELF_REQUEST_FILE_ID, FD_PATH(path_fd),
                                     &facts->id, &facts->segments);
        if (r < 0 && r != -ENOEXEC && r != -ENODATA)
                return r;
        if (fstat(path_fd, &after) < 0)
                return -errno;

        struct file_history history = history_of(search, &after);
        bool same = after.st_size == before->st_size && history.mtime_ns == timespec_to_ns(before->st_mtim) &&
                    (history.ctime_ns == timespec_to_ns(before->st_ctim) || history.deleted);
        return same ? 0 : -ESTALE;
}

/* Takes an O_PATH descriptor, so that neither a FIFO nor a device is ever opened. -ESTALE for the wrong file. */
static int examine(struct search *search, int path_fd)
{
        struct stat status;

        if (fstat(path_fd, &status) < 0)
                return -errno;

        struct file_history history = history_of(search, &status);
        if (!S_ISREG(status.st_mode) || !file_history_is_clean(&history))
                return -ESTALE;

        struct file_version version = file_version_of(&status);
        struct file_facts facts = { .mapped_device = status.st_dev, .mapped_inode = status.st_ino };
        bool cached = id_cache_get(&search->identifier->cache, &version, &facts);

        if (!is_mapped_file(search->binary, &facts) &&
            (learn_mapped_identity(path_fd, &facts) < 0 || !is_mapped_file(search->binary, &facts)))
                return -ESTALE;

        /* Final, since the processes that share the binary may not all map the same content. */
        if (search->sighting->scanned &&
            overlay_hides_mapped_file(path_fd, &history, search->binary, search->sighting))
                return 0;

        if (!cached) {
                int r = read_id(search, path_fd, &status, &facts);
                /* Final too: the file defeats the helper by whatever way we reach it. */
                if (r < 0)
                        return r == -EPIPE ? 0 : r;
                if (may_cache(&history))
                        id_cache_put(&search->identifier->cache, &version, &facts);
        }
        if (!search->sighting->scanned && may_become_familiar(path_fd, status.st_dev, &history))
                familiar_add(&search->identifier->familiar, search->binary, path_fd, &version, &facts);
        search->facts = facts;
        return 0;
}

/* The subvolumes of btrfs share a device and repeat inode numbers, so there only a link in /proc proves which file
 * was mapped. */
static bool has_ambiguous_inode(int path_fd)
{
        struct statfs file_system;

        return fstatfs(path_fd, &file_system) < 0 || (uint32_t)file_system.f_type == BTRFS_SUPER_MAGIC;
}

/* A process that /proc showed will probably still be there for its first sample, and so will a file with a name. */
static void offer(const struct search *search, int path_fd)
{
        struct stat status;

        if (search->identifier->archivist && search->facts.id.size > 0 &&
            (!search->sighting->scanned || (fstat(path_fd, &status) == 0 && status.st_nlink == 0)))
                archivist_offer(search->identifier->archivist, &search->facts.id, path_fd, search->sighting->tid);
}

/* O_NOFOLLOW is for a path that a user controls. */
static int try_path(struct search *search, const char *path, int flags)
{
        _cleanup_close_ int path_fd = open(path, O_PATH | O_CLOEXEC | flags);

        int r = path_fd < 0 ? -errno : examine(search, path_fd);
        if (r >= 0 && !(flags & O_NOFOLLOW && has_ambiguous_inode(path_fd)))
                offer(search, path_fd);
        return r;
}

/* /proc/TID works like /proc/PID, and still does when the leader has exited. */
static int try_task(struct search *search, uint32_t tid)
{
        const struct sighting *sighting = search->sighting;

        search->still_mapped = true;
        int r = try_path(
                search, PATH_FORMAT("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, sighting->start, sighting->end),
                0);
        if (r >= 0 || r == -ESTALE)
                return r;

        /* Without CAP_CHECKPOINT_RESTORE the link cannot be followed, but EPERM shows that it is there. */
        search->still_mapped = r == -EPERM;
        r = try_path(search, PATH_FORMAT("/proc/%u/root%s", tid, search->binary->path), O_NOFOLLOW);
        if (r >= 0)
                return r;

        /* The one deleted file that needs no capability. */
        search->still_mapped = true;
        return try_path(search, PATH_FORMAT("/proc/%u/exe", tid), 0);
}

/* For a process that is gone. */
static int try_own_root(struct search *search)
{
        _cleanup_close_ int path_fd = open(search->binary->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (path_fd < 0)
                return -errno;

        search->still_mapped = false;
        int r = has_ambiguous_inode(path_fd) ? -ESTALE : examine(search, path_fd);
        if (r >= 0)
                offer(search, path_fd);
        return r;
}

int identify_binary(struct identifier *identifier, const struct binary *binary, const struct sighting *sighting,
                    struct file_facts *ret)
{
        struct search search = { .identifier = identifier, .binary = binary, .sighting = sighting };

        int r = try_task(&search, sighting->pid);
        if (r < 0 && sighting->tid != sighting->pid)
                r = try_task(&search, sighting->tid);
        if (r < 0 && binary->path[0] == '/')
                r = try_own_root(&search);

        if (r >= 0)
                *ret = search.facts;
        return r;
}

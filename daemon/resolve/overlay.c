#include "overlay.h"

#include "maps-text.h"
#include "process-stat.h"
#include <linux/magic.h>
#include <perfrec/file.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

/* Holds the headers and, as linkers lay files out, the build-id. */
#define HEAD_BYTES 4096U

static bool predates_process(const struct file_history *history, uint32_t pid)
{
        struct process_stat process;

        if (process_stat_read(AT_FDCWD, PATH_FORMAT("/proc/%u/stat", pid), &process) < 0 || process.forked_only)
                return false;

        uint64_t age_ns = saturating_sub(clock_read_ns(CLOCK_BOOTTIME), process.start_boot_ns);
        return history->ctime_ns + history->tick_ns + age_ns <= history->now_ns;
}

/* Where the start of the file is mapped, or 0. */
static uint64_t find_head(const struct binary *binary, const struct sighting *sighting)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        struct maps_line line;
        uint64_t address = 0;

        if (maps_text_read(AT_FDCWD, PATH_FORMAT("/proc/%u/maps", sighting->tid), &text) < 0)
                return 0;

        for (char *cursor = (char *)text.data;
             maps_text_next(&cursor, PROT_NONE, &line) && line.start <= sighting->start;)
                if (line.device == binary->device && line.inode == binary->inode && line.file_offset == 0)
                        address = line.start;
        return address;
}

/* What lies past the end of a short file stays zero, as it is in a mapping. */
static bool read_head(const char *path, uint64_t offset, uint8_t head[static HEAD_BYTES])
{
        _cleanup_close_ int fd = foreign_file_open(path);

        return fd >= 0 && pread(fd, head, HEAD_BYTES, (off_t)offset) > 0;
}

static bool matches_memory(int path_fd, const struct binary *binary, const struct sighting *sighting)
{
        uint8_t in_file[HEAD_BYTES] = { 0 }, in_memory[HEAD_BYTES] = { 0 };
        uint64_t address = find_head(binary, sighting);

        return address != 0 && read_head(PATH_FORMAT("/proc/%u/mem", sighting->tid), address, in_memory) &&
               read_head(FD_PATH(path_fd), 0, in_file) && memcmp(in_file, in_memory, HEAD_BYTES) == 0;
}

bool overlay_hides_mapped_file(int path_fd, const struct file_history *history, const struct binary *binary,
                               const struct sighting *sighting)
{
        struct statfs file_system;

        if (major(binary->device) != 0 || fstatfs(path_fd, &file_system) < 0 ||
            file_system.f_type != OVERLAYFS_SUPER_MAGIC)
                return false;
        return !predates_process(history, sighting->pid) && !matches_memory(path_fd, binary, sighting);
}

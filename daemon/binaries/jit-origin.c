#include "binaries/jit-origin.h"
#include "binaries/look-up.h"

#include "proc/process-stat.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>

#define FOLDER_FLAGS (O_PATH | O_DIRECTORY | O_CLOEXEC)

void jit_origin_done(struct jit_origin *origin)
{
        closep(&origin->process_fd);
        closep(&origin->image_fd);
        closep(&origin->root_fd);
        closep(&origin->tmp_fd);
}

static int read_identity(int process_fd, struct jit_origin *origin)
{
        _cleanup_(buffer_done) struct buffer status = { 0 };

        int r = file_read(process_fd, "status", MIB, &status);
        if (r < 0)
                return r;

        char *uids = strstr((char *)status.data, "\nUid:"), *pids = strstr((char *)status.data, "\nNStgid:");
        if (!uids || !pids)
                return -EBADMSG;

        /* Whoever starts a set-user-ID program chooses its namespaces, and is not the owner of its files. */
        origin->owner = (uid_t)strtoul(uids + strlen("\nUid:"), &uids, 10);
        if (strtoul(uids, NULL, 10) != origin->owner)
                return -EPERM;

        for (pids += strlen("\nNStgid:"); *pids == '\t';)
                origin->inner_pid = (uint32_t)strtoul(pids + 1, &pids, 10);
        return 0;
}

static int read_start(int process_fd, uint64_t *ret_ns)
{
        struct process_stat stat;

        int r = process_stat_read(process_fd, "stat", &stat);
        if (r < 0)
                return r;

        uint64_t age_ns = saturating_sub(clock_read_ns(CLOCK_BOOTTIME), stat.start_boot_ns);
        *ret_ns = saturating_sub(clock_now_ns(), age_ns);
        return 0;
}

int jit_origin_open(uint32_t pid, uint64_t time_ns, struct jit_origin *ret)
{
        _cleanup_(jit_origin_done) struct jit_origin origin = JIT_ORIGIN_NONE;
        int process_fd = origin.process_fd = open(PATH_FORMAT("/proc/%u", pid), FOLDER_FLAGS);

        if (process_fd < 0 || (origin.image_fd = openat(process_fd, "maps", O_RDONLY | O_CLOEXEC)) < 0 ||
            readlinkat(process_fd, "exe", origin.program, sizeof(origin.program) - 1) < 0)
                return -errno;

        int r = read_identity(process_fd, &origin);
        if (r >= 0)
                r = read_start(process_fd, &origin.start_ns);
        if (r < 0)
                return r;
        if (origin.start_ns > time_ns)
                return -ESRCH;

        *ret = origin;
        origin = JIT_ORIGIN_NONE;
        return 0;
}

void jit_origin_enter(struct jit_origin *origin)
{
        if (origin->root_fd >= 0)
                return;

        origin->root_fd = openat(origin->process_fd, "root", FOLDER_FLAGS);
        origin->tmp_fd = openat(origin->root_fd, "tmp", FOLDER_FLAGS | O_NOFOLLOW);
        origin->is_in_chroot = is_chroot(origin->root_fd);
}

bool jit_origin_is_running(const struct jit_origin *origin)
{
        char byte;

        return pread(origin->image_fd, &byte, 1, 0) == 1;
}

static int open_own_file(const struct jit_origin *origin, int folder_fd, const char *path)
{
        struct stat status;

        /* O_PATH wakes no FIFO and no device. */
        _cleanup_close_ int path_fd = look_up_path(folder_fd, path, true);
        if (path_fd < 0)
                return path_fd;
        if (fstat(path_fd, &status) < 0)
                return -errno;
        if (!S_ISREG(status.st_mode) || status.st_uid != origin->owner || !(status.st_mode & S_IRUSR) ||
            status.st_nlink != 1)
                return -EPERM;
        return foreign_file_open(FD_PATH(path_fd));
}

int jit_origin_open_map(const struct jit_origin *origin)
{
        return open_own_file(origin, origin->tmp_fd, PATH_FORMAT("perf-%u.map", origin->inner_pid));
}

int jit_origin_open_dump(const struct jit_origin *origin, const char *path)
{
        return open_own_file(origin, origin->root_fd, path);
}

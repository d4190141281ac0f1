/* Finds the file behind a mapping. All of it may block for as long as a file system does, but for FUSE.
 *
 * A request that a FUSE server has read cannot be killed, and a thread that waits for one keeps the daemon from
 * ever exiting. So nothing here makes one: such a file is reached only through the links in /proc, and opened for
 * reading only in a child process. */
#pragma once

#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/mapping.h>
#include <sys/stat.h>

/* Where a binary was seen. */
struct sighting {
        struct binary *binary;
        uint32_t pid, tid, parent_pid; /* the last is 0 if unknown */
        uint64_t start, end;
        uint64_t time_ns; /* of the sample that needs it, or else of the mapping */
        bool is_sampled;
        struct binary *copy; /* anonymous code that may be its text, or NULL */
};

/* One content of one file. */
struct file_version {
        uint64_t device, inode, size_bytes, mtime_ns, ctime_ns;
};

enum file_system_kind {
        FILE_SYSTEM_PLAIN,
        FILE_SYSTEM_FUSE,
        FILE_SYSTEM_OVERLAY, /* a write copies a file up, and those who have it mapped keep the old content */
        FILE_SYSTEM_BTRFS,   /* its subvolumes share a device, and repeat inode numbers */
};

/* The descriptors are O_PATH, so that neither a FIFO nor a device is ever opened. */
struct mapped_file {
        int path_fd;
        int root_fd; /* the root under which it was found, or -1 */
        enum file_system_kind file_system;
        struct file_version version;
        uint32_t owner;
        mode_t mode;
        bool is_deleted;
        bool is_from_hold;
        bool is_from_process; /* through the process of the sighting, which was still there */
};

#define MAPPED_FILE_NONE ((struct mapped_file){ .path_fd = -1, .root_fd = -1 })

struct file_search {
        const struct sighting *sighting;
        const struct mapped_file *held; /* as found for another sighting of the file, if it has a descriptor */
        bool is_on_fuse;
        bool needs_process; /* it is not to be sought once the process is gone */
};

/* -ESRCH if the process is gone and the file was not found elsewhere, -ENOENT if the process is there. */
int mapped_file_open(const struct file_search *search, struct mapped_file *ret);
/* Takes over any O_PATH descriptor, which may be an error. -ENOENT unless it is of a regular file. */
int mapped_file_from_fd(int path_fd, struct mapped_file *ret);
/* Reads its version again. */
int mapped_file_refresh(struct mapped_file *file);
struct mapped_file mapped_file_copy(const struct mapped_file *file);
void mapped_file_done(struct mapped_file *file);

/* A descriptor keeps its mount from being unmounted. That cannot matter for the root of a mount namespace. */
bool mapped_file_may_be_held(const struct mapped_file *file);
/* Whether a process has this root by chroot(). */
bool is_chroot(int root_fd);
bool is_on_same_mount(int a_fd, int b_fd);

/* Whether its process has any file mapped at just that place. */
bool sighting_is_mapped(const struct sighting *sighting);
/* While a process runs a file as its program, the kernel lets nobody write to it. */
bool mapped_file_is_program(const struct mapped_file *file, const struct sighting *sighting);
/* For overlayfs: whether the process is sure to map the file's present content, which dates from this time. */
bool mapped_file_is_in_memory(const struct mapped_file *file, const struct sighting *sighting, uint64_t since_ns);

/* A descriptor that reads the process's memory until it execs or exits. -ESRCH if it has gone. */
int process_memory_open(uint32_t pid, uint32_t tid);

/* For reading. It does not wait for another process's lease. */
static inline int foreign_file_open(const char *path)
{
        int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

        return fd < 0 ? -errno : fd;
}

/* How far a timestamp can lag behind the change. Files are stamped by the kernel's tick, which can be late. */
static inline uint64_t file_stamp_lag_ns(void)
{
        struct timespec tick = { 0 };

        clock_getres(CLOCK_REALTIME_COARSE, &tick);
        return 2 * timespec_to_ns(tick);
}

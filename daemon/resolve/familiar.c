#include "familiar.h"

#include "foreign-files.h"
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#define FILES_MAX 256U

struct familiar_file {
        int path_fd; /* while it is open, no other file gets the inode number */
        struct file_version version;
        uint64_t since_ns; /* it has been this version at least since then */
        struct file_facts facts;
};

static uint64_t key_of(const struct binary *binary)
{
        return hash_bytes(binary->device, &binary->inode, sizeof(binary->inode));
}

static bool is_version_of(const struct file_version *version, const struct binary *binary)
{
        return version->device == binary->device && version->inode == binary->inode;
}

void familiar_init(struct familiar_files *familiar)
{
        *familiar = (struct familiar_files){ .lock = PTHREAD_MUTEX_INITIALIZER,
                                             .max_files = descriptors_to_spare(FILES_MAX) };
}

/* 9p passes on the type of its server's file system, but has no block device. That is checked first, since across a
 * network every fstatfs() is a round trip. */
bool familiar_suits_file_system(int path_fd, dev_t device)
{
        struct statfs file_system;

        return major(device) != 0 && fstatfs(path_fd, &file_system) >= 0 &&
               (file_system.f_type == EXT4_SUPER_MAGIC || file_system.f_type == XFS_SUPER_MAGIC);
}

void familiar_add(struct familiar_files *familiar, const struct binary *binary, int path_fd,
                  const struct file_version *version, const struct file_facts *facts)
{
        LOCK_SCOPE(&familiar->lock);
        if (familiar->files.count >= familiar->max_files || u64map_get(&familiar->files, key_of(binary)))
                return;

        _cleanup_close_ int fd = fcntl(path_fd, F_DUPFD_CLOEXEC, 0);
        struct familiar_file *file = fd < 0 ? NULL : u64map_ensure(&familiar->files, key_of(binary), sizeof(*file));
        if (!file)
                return;

        *file = (struct familiar_file){ TAKE_FD(fd), *version, binary->seen_ns, *facts };
        if (familiar->files.count == 1)
                familiar->until_ns = clock_now_ns() + FAMILIAR_NS;
}

bool familiar_recognize(struct familiar_files *familiar, const struct binary *binary, struct file_facts *ret)
{
        LOCK_SCOPE(&familiar->lock);
        const struct familiar_file *file = u64map_get_pointer(&familiar->files, key_of(binary));
        struct stat status;

        if (!file || !is_version_of(&file->version, binary) || binary->seen_ns < file->since_ns ||
            fstat(file->path_fd, &status) < 0 || !file_version_equal(file_version_of(&status), file->version))
                return false;
        *ret = file->facts;
        return true;
}

bool familiar_is_overdue(struct familiar_files *familiar, uint64_t now_ns)
{
        LOCK_SCOPE(&familiar->lock);
        return familiar->files.count > 0 && now_ns >= familiar->until_ns;
}

static struct u64map take_files(struct familiar_files *familiar)
{
        LOCK_SCOPE(&familiar->lock);
        return TAKE_STRUCT(familiar->files);
}

void familiar_forget(struct familiar_files *familiar)
{
        _cleanup_(u64map_done_free) struct u64map files = take_files(familiar);

        U64MAP_FOREACH(slot, &files)
                close(((struct familiar_file *)u64map_pointer(slot->value))->path_fd);
}

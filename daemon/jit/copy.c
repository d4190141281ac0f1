#include "jit/copy.h"

#include "foreign-files.h"
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/symbol-store.h>

#define CHUNK_MAX_BYTES (256 * KIB)
#define FINGERPRINT_BYTES 2048U

int jit_copy_open(struct jit_copy *copy, uint64_t key, uint32_t pid, uint64_t start_ns, uint64_t seen_ns)
{
        *copy = (struct jit_copy){ .id = jit_id_from_key(key),
                                   .origin = JIT_ORIGIN_NONE,
                                   .files = { { .fd = -1 }, { .fd = -1 } } };

        int r = jit_origin_open(pid, seen_ns, &copy->origin);
        copy->origin.start_ns = MAX(copy->origin.start_ns, start_ns);
        return r;
}

void jit_copy_done(struct jit_copy *copy)
{
        jit_origin_done(&copy->origin);
        for (size_t i = 0; i < ELEMENTSOF(copy->files); i++)
                closep(&copy->files[i].fd);
}

void jit_copy_find(struct jit_copy *copy, const char *dump_path)
{
        struct jit_file *map = &copy->files[JIT_CHUNK_MAP], *dump = &copy->files[JIT_CHUNK_DUMP];

        int fd = jit_origin_open_map(&copy->origin);
        if (fd >= 0) {
                closep(&map->fd);
                map->fd = fd;
        }
        if (dump_path && dump->fd < 0)
                dump->fd = jit_origin_open_dump(&copy->origin, dump_path);
}

/* Of both ends of the bytes before the offset. It tells a file that grew from one that was written anew. */
static uint64_t fingerprint(int fd, uint64_t offset)
{
        uint8_t ends[2][FINGERPRINT_BYTES] = { 0 };
        size_t n_bytes = (size_t)MIN(offset, FINGERPRINT_BYTES);

        if (file_pread_all(fd, ends[0], n_bytes, 0) < 0 ||
            file_pread_all(fd, ends[1], n_bytes, offset - n_bytes) < 0)
                return 0;
        return hash_bytes(0, ends, sizeof(ends));
}

static void move_to(struct jit_file *file, uint64_t offset)
{
        file->offset = offset;
        file->fingerprint = fingerprint(file->fd, offset);
}

static bool predates(uint64_t changed_wall_ns, uint64_t time_ns)
{
        return changed_wall_ns + file_stamp_lag_ns() < clock_pair_to_wall(clock_pair_now(), time_ns);
}

static int open_entry(const struct jit_copy *copy, int store_fd)
{
        const char *path = PATH_FORMAT(SYMBOL_STORE_NAME "/%s", SYMBOL_PATH(&copy->id, SYMBOL_FILE_JIT));
        bool first = copy->stored_bytes == 0;

        for (const char *slash = path; first && (slash = strchr(slash + 1, '/'));)
                if (mkdirat(store_fd, PATH_FORMAT("%.*s", (int)(slash - path), path), 0750) < 0 && errno != EEXIST)
                        return -errno;

        int fd = openat(store_fd, path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC | (first ? O_CREAT : 0), 0640);
        if (fd < 0)
                return errno == ENOENT && !first ? -ESTALE : -errno;
        return fd;
}

static int write_chunk(struct jit_copy *copy, int store_fd, enum jit_chunk_kind kind, const struct jit_file *file,
                       const void *bytes, size_t n_bytes)
{
        struct jit_chunk head = { .kind = htole32(kind),
                                  .offset = htole64(file->offset),
                                  .n_bytes = htole64(n_bytes),
                                  .since_ns = htole64(file->looked_ns) };

        _cleanup_close_ int fd = open_entry(copy, store_fd);
        if (fd < 0)
                return fd;

        memcpy(head.magic, JIT_CHUNK_MAGIC, sizeof(head.magic));
        int r = file_pwrite_all(fd, &head, sizeof(head), copy->stored_bytes);
        if (r >= 0)
                r = file_pwrite_all(fd, bytes, n_bytes, copy->stored_bytes + sizeof(head));
        if (r < 0)
                return ftruncate(fd, (off_t)copy->stored_bytes) < 0 ? -errno : r;

        copy->stored_bytes += sizeof(head) + n_bytes;
        return 0;
}

static int store_chunk(struct jit_copy *copy, int store_fd, enum jit_chunk_kind kind, const struct jit_file *file,
                       const void *bytes, size_t n_bytes)
{
        int r = keeper_reserve_symbols(copy->keeper, &copy->id, n_bytes);
        if (r < 0)
                return r;

        r = write_chunk(copy, store_fd, kind, file, bytes, n_bytes);
        keeper_settle_symbols(copy->keeper, &copy->id, n_bytes);
        return r;
}

/* Asked after a read: whether what was read is the image's, and not its successor's under the same pid. */
static bool is_own(const struct jit_copy *copy, const struct jit_file *file, uint64_t ran_until_ns)
{
        struct stat status;

        return jit_origin_is_running(&copy->origin) ||
               (fstat(file->fd, &status) == 0 &&
                timespec_to_ns(status.st_ctim) <= clock_pair_to_wall(clock_pair_now(), ran_until_ns));
}

static int copy_until(struct jit_copy *copy, int store_fd, enum jit_chunk_kind kind, uint64_t end,
                      uint64_t ran_until_ns)
{
        struct jit_file *file = &copy->files[kind];

        _cleanup_free_ void *bytes = malloc(CHUNK_MAX_BYTES);
        if (!bytes)
                return -ENOMEM;

        while (file->offset < end) {
                size_t n_bytes = (size_t)MIN(end - file->offset, CHUNK_MAX_BYTES);

                if (file_pread_all(file->fd, bytes, n_bytes, file->offset) < 0 || !is_own(copy, file, ran_until_ns))
                        return -EAGAIN;
                if (copy->stored_bytes + n_bytes + 2 * sizeof(struct jit_chunk) > JIT_MAX_BYTES) {
                        int r = store_chunk(copy, store_fd, JIT_CHUNK_LIMIT, file, NULL, 0);
                        copy->full = r >= 0;
                        return r < 0 ? r : -EFBIG;
                }

                int r = store_chunk(copy, store_fd, kind, file, bytes, n_bytes);
                if (r < 0)
                        return r;
                move_to(file, file->offset + n_bytes);
        }
        return 0;
}

static int update_file(struct jit_copy *copy, int store_fd, enum jit_chunk_kind kind, uint64_t ran_until_ns)
{
        struct jit_file *file = &copy->files[kind];
        struct stat status;

        if (fstat(file->fd, &status) < 0)
                return -errno;

        uint64_t changed_wall_ns = timespec_to_ns(status.st_ctim), size = (uint64_t)status.st_size;
        if (status.st_ino == file->inode && changed_wall_ns == file->changed_wall_ns && size == file->offset)
                return 0;

        /* What an earlier process left is passed over, also if this one goes on to append to it. */
        if (file->inode == 0 && predates(changed_wall_ns, copy->origin.start_ns))
                move_to(file, size);
        else if (status.st_ino != file->inode || fingerprint(file->fd, file->offset) != file->fingerprint)
                move_to(file, 0);
        file->inode = status.st_ino;

        int r = copy_until(copy, store_fd, kind, size, ran_until_ns);
        if (r >= 0)
                file->changed_wall_ns = changed_wall_ns;
        return r;
}

int jit_copy_update(struct jit_copy *copy, int store_fd, uint64_t ran_until_ns)
{
        if (copy->stored_bytes > 0) {
                keeper_want_symbols(copy->keeper, &copy->id);
                _cleanup_close_ int fd = open_entry(copy, store_fd);
                if (fd < 0)
                        return fd;
        }

        for (enum jit_chunk_kind kind = JIT_CHUNK_MAP; kind <= JIT_CHUNK_DUMP && !copy->full; kind++) {
                uint64_t now_ns = clock_now_ns();

                int r = copy->files[kind].fd < 0 ? 0 : update_file(copy, store_fd, kind, ran_until_ns);
                if (r >= 0)
                        copy->files[kind].looked_ns = now_ns;
                else if (r != -EAGAIN)
                        return r;
        }
        return 0;
}

#include "binaries/jit-copy.h"

#include <perfrec/file.h>
#include <perfrec/quantity.h>

#define CHUNK_MAX_BYTES (256 * KIB)
#define FINGERPRINT_BYTES 2048U

int jit_copy_open(struct jit_copy *copy, struct store *store, uint64_t key, uint32_t pid, uint64_t start_ns,
                  uint64_t seen_ns)
{
        *copy = (struct jit_copy){ .store = store,
                                   .id = jit_id_from_key(key),
                                   .origin = JIT_ORIGIN_NONE,
                                   .files = { { .fd = -1 }, { .fd = -1 } } };

        int r = jit_origin_open(pid, seen_ns, &copy->origin);
        copy->origin.start_ns = MAX(copy->origin.start_ns, start_ns);
        return r;
}

void jit_copy_done(struct jit_copy *copy)
{
        if (copy->stored_bytes > 0)
                (void)store_want_symbols(copy->store, &copy->id, HOLD_FOR_OPEN_FILES,
                                         &(struct stored_symbols){ 0 });
        jit_origin_done(&copy->origin);
        for (size_t i = 0; i < ELEMENTSOF(copy->files); i++)
                closep(&copy->files[i].fd);
}

void jit_copy_find(struct jit_copy *copy, const char *dump_path, bool is_gone)
{
        struct jit_file *map = &copy->files[JIT_CHUNK_MAP], *dump = &copy->files[JIT_CHUNK_DUMP];

        /* Once it has been seen to be gone, a new map is another process's. */
        jit_origin_enter(&copy->origin);
        int fd = copy->has_seen_end ? -1 : jit_origin_open_map(&copy->origin);
        copy->has_seen_end = is_gone;
        if (fd >= 0) {
                closep(&map->fd);
                map->fd = fd;
        }
        if (dump_path && dump->fd < 0)
                dump->fd = jit_origin_open_dump(&copy->origin, dump_path);
}

void jit_copy_let_go(struct jit_copy *copy)
{
        struct jit_origin *origin = &copy->origin;
        int *dump_fd = &copy->files[JIT_CHUNK_DUMP].fd;

        if (origin->is_in_chroot) {
                closep(&origin->root_fd);
                closep(&origin->tmp_fd);
                closep(&copy->files[JIT_CHUNK_MAP].fd);
        }
        if (*dump_fd >= 0 && !is_on_same_mount(*dump_fd, origin->root_fd) &&
            !is_on_same_mount(*dump_fd, origin->tmp_fd))
                closep(dump_fd);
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

static int store_chunk(struct jit_copy *copy, enum jit_chunk_kind kind, const struct jit_file *file,
                       const void *bytes, size_t n_bytes)
{
        struct jit_chunk head = { .kind = htole32(kind),
                                  .offset = htole64(file->offset),
                                  .n_bytes = htole64(n_bytes),
                                  .since_ns = htole64(file->looked_ns) };
        _cleanup_close_ int fd = memfd_create("jit", MFD_CLOEXEC);
        struct symbol_write write = {
                copy->id, SYMBOL_FILE_JIT,        symbol_source_make(copy->origin.owner, 0, copy->origin.program),
                fd,       sizeof(head) + n_bytes, .jit_offset = copy->stored_bytes
        };

        memcpy(head.magic, JIT_CHUNK_MAGIC, sizeof(head.magic));
        int r = fd < 0 ? -errno : file_pwrite_all(fd, &head, sizeof(head), 0) ?: file_pwrite_all(fd, bytes, n_bytes, sizeof(head));
        if (r >= 0)
                r = store_write_symbols(copy->store, &write);
        if (r < 0)
                return r;
        if (copy->stored_bytes == 0)
                (void)store_want_symbols(copy->store, &copy->id, HOLD_FOR_PROCESS, &(struct stored_symbols){ 0 });
        copy->stored_bytes += write.n_bytes;
        return 0;
}

/* Asked after a read: whether what was read is the image's, and not its successor's under the same pid. */
static bool is_own(const struct jit_copy *copy, const struct jit_file *file, uint64_t ran_until_ns)
{
        struct stat status;

        return jit_origin_is_running(&copy->origin) ||
               (fstat(file->fd, &status) == 0 &&
                timespec_to_ns(status.st_ctim) <= clock_pair_to_wall(clock_pair_now(), ran_until_ns));
}

static int copy_until(struct jit_copy *copy, enum jit_chunk_kind kind, uint64_t end, uint64_t ran_until_ns)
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
                        int r = store_chunk(copy, JIT_CHUNK_LIMIT, file, NULL, 0);
                        copy->full = r >= 0;
                        return r < 0 ? r : -EFBIG;
                }

                int r = store_chunk(copy, kind, file, bytes, n_bytes);
                if (r < 0)
                        return r;
                move_to(file, file->offset + n_bytes);
        }
        return 0;
}

static int update_file(struct jit_copy *copy, enum jit_chunk_kind kind, uint64_t ran_until_ns)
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
                move_to(file, file->first_offset = size);
        else if (status.st_ino != file->inode || fingerprint(file->fd, file->offset) != file->fingerprint)
                move_to(file, file->first_offset = 0);
        file->inode = status.st_ino;

        int r = copy_until(copy, kind, size, ran_until_ns);
        if (r >= 0)
                file->changed_wall_ns = changed_wall_ns;
        return r;
}

static int update_files(struct jit_copy *copy, uint64_t ran_until_ns)
{
        for (enum jit_chunk_kind kind = JIT_CHUNK_MAP; kind <= JIT_CHUNK_DUMP && !copy->full; kind++) {
                uint64_t now_ns = clock_now_ns();

                int r = copy->files[kind].fd < 0 ? 0 : update_file(copy, kind, ran_until_ns);
                if (r >= 0)
                        copy->files[kind].looked_ns = now_ns;
                else if (r != -EAGAIN)
                        return r;
        }
        return copy->full ? -EFBIG : 0;
}

int jit_copy_update(struct jit_copy *copy, uint64_t ran_until_ns, bool checks_entry)
{
        struct stored_symbols stored;

        int r = checks_entry && copy->stored_bytes > 0 &&
                                store_want_symbols(copy->store, &copy->id, HOLD_FOR_PROCESS, &stored) >= 0 &&
                                stored.jit_bytes == 0
                        ? -ESTALE
                        : update_files(copy, ran_until_ns);
        if (r != -ESTALE)
                return r;

        copy->stored_bytes = 0;
        copy->full = false;
        for (struct jit_file *file = copy->files; file < copy->files + ELEMENTSOF(copy->files); file++) {
                move_to(file, file->first_offset);
                file->looked_ns = 0;
        }
        return update_files(copy, ran_until_ns);
}

#include "binaries/jit-copy.h"

#include <perfrec/file.h>
#include <perfrec/quantity.h>

#define CHUNK_MAX_BYTES (256 * KIB)
/* A part has two, and the limit and each epoch one. */
#define HEADS_RESERVED_BYTES ((3 + JIT_EPOCHS_MAX) * sizeof(struct jit_chunk))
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

/* By when all that a file holds had been written. A stamp from before the last look is not believed. */
static uint64_t written_by_ns(const struct jit_file *file, uint64_t changed_wall_ns)
{
        struct clock_pair now = clock_pair_now();
        uint64_t time_ns =
                saturating_sub(now.sample_ns, saturating_sub(now.wall_ns, changed_wall_ns + file_stamp_lag_ns()));

        return time_ns > file->looked_ns ? time_ns : now.sample_ns;
}

static struct jit_chunk chunk_head(enum jit_chunk_kind kind, uint64_t offset, uint64_t n_bytes, uint64_t time_ns)
{
        struct jit_chunk head = { .kind = htole32(kind),
                                  .offset = htole64(offset),
                                  .n_bytes = htole64(n_bytes),
                                  .since_ns = htole64(time_ns) };

        memcpy(head.magic, JIT_CHUNK_MAGIC, sizeof(head.magic));
        return head;
}

static struct symbol_source source_of(const struct jit_copy *copy)
{
        return symbol_source_make(copy->origin.owner, 0, copy->origin.program);
}

static int store_chunks(struct jit_copy *copy, const struct jit_chunk *chunks, size_t n_bytes)
{
        _cleanup_close_ int fd = memfd_create("jit", MFD_CLOEXEC);
        struct symbol_write write = { .id = copy->id,
                                      .file = SYMBOL_FILE_JIT,
                                      .source = source_of(copy),
                                      .fd = fd,
                                      .n_bytes = n_bytes,
                                      .jit_offset = copy->stored_bytes };

        int r = fd < 0 ? -errno : file_pwrite_all(fd, chunks, n_bytes, 0);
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

static int copy_until(struct jit_copy *copy, enum jit_chunk_kind kind, uint64_t end, uint64_t seen_ns,
                      uint64_t ran_until_ns)
{
        struct jit_file *file = &copy->files[kind];

        _cleanup_free_ struct jit_chunk *heads = malloc(2 * sizeof(*heads) + CHUNK_MAX_BYTES);
        if (!heads)
                return -ENOMEM;

        while (file->offset < end) {
                size_t n_bytes = (size_t)MIN(end - file->offset, CHUNK_MAX_BYTES);
                /* Taken first, so that it no longer fits if the file is written anew while it is read or stored. */
                uint64_t next_fingerprint = fingerprint(file->fd, file->offset + n_bytes);

                if (file_pread_all(file->fd, heads + 2, n_bytes, file->offset) < 0 ||
                    !is_own(copy, file, ran_until_ns))
                        return -EAGAIN;
                if (copy->stored_bytes + n_bytes + HEADS_RESERVED_BYTES > JIT_MAX_BYTES) {
                        heads[0] = chunk_head(JIT_CHUNK_LIMIT, file->offset, 0, file->looked_ns);
                        int r = store_chunks(copy, heads, sizeof(*heads));
                        copy->full = r >= 0;
                        return r < 0 ? r : -EFBIG;
                }

                heads[0] = chunk_head(JIT_CHUNK_SEEN, 0, 0, seen_ns);
                heads[1] = chunk_head(kind, file->offset, n_bytes, file->looked_ns);
                int r = store_chunks(copy, heads, 2 * sizeof(*heads) + n_bytes);
                if (r < 0)
                        return r;
                file->offset += n_bytes;
                file->fingerprint = next_fingerprint;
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
        else if (status.st_ino != file->inode || size < file->offset ||
                 fingerprint(file->fd, file->offset) != file->fingerprint)
                move_to(file, file->first_offset = 0);
        file->inode = status.st_ino;

        int r = copy_until(copy, kind, size, written_by_ns(file, changed_wall_ns), ran_until_ns);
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

        copy->stored_bytes = copy->named_bytes = copy->n_stored_epochs = 0;
        copy->full = false;
        for (struct jit_file *file = copy->files; file < copy->files + ELEMENTSOF(copy->files); file++) {
                move_to(file, file->first_offset);
                file->looked_ns = 0;
        }
        return update_files(copy, ran_until_ns);
}

static int store_epochs(struct jit_copy *copy, const uint64_t *starts_ns, uint32_t n_epochs)
{
        for (; copy->n_stored_epochs < n_epochs; copy->n_stored_epochs++) {
                struct jit_chunk head =
                        chunk_head(JIT_CHUNK_EPOCH, copy->n_stored_epochs, 0, starts_ns[copy->n_stored_epochs]);

                int r = store_chunks(copy, &head, sizeof(head));
                if (r < 0)
                        return r;
        }
        return 0;
}

int jit_copy_make_elf(struct jit_copy *copy, struct helpers *helpers, const uint64_t *epoch_starts_ns,
                      uint32_t n_epochs)
{
        _cleanup_(mapped_file_done) struct mapped_file stored = MAPPED_FILE_NONE;
        struct stat status;

        int r = store_epochs(copy, epoch_starts_ns, n_epochs);
        if (r < 0)
                return r;

        _cleanup_close_ int symbols_fd = store_open_symbols(copy->store);
        if (mapped_file_from_fd(symbol_store_open(symbols_fd, &copy->id, SYMBOL_FILE_JIT), &stored) < 0)
                return -ESTALE;
        _cleanup_close_ int fd = memfd_create("jit-names", MFD_CLOEXEC);
        if (fd < 0)
                return -errno;

        r = helpers_ask(helpers,
                        (struct helper_call){ { .kind = ELF_REQUEST_JIT_NAMES, .output_id = copy->id },
                                              .input = &stored,
                                              .output_fd = fd },
                        NULL);
        if (r < 0 && r != -ENOTUNIQ)
                return r;
        if (fstat(fd, &status) < 0)
                return -errno;

        copy->is_contested = r == -ENOTUNIQ;
        copy->elf_bytes = (uint64_t)status.st_size;
        r = store_write_symbols(copy->store, &(struct symbol_write){ .id = copy->id,
                                                                     .file = SYMBOL_FILE_NAMES,
                                                                     .source = source_of(copy),
                                                                     .fd = fd,
                                                                     .n_bytes = copy->elf_bytes,
                                                                     .overwrites = true });
        if (r >= 0)
                copy->named_bytes = copy->stored_bytes;
        return r;
}

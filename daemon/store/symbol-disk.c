#include "store/symbol-disk.h"
#include <inttypes.h>
#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/store.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define DRAFT_PREFIX ".draft-"
#define DRAFT_NAME(draft) PATH_FORMAT(DRAFT_PREFIX "%" PRIu64, (draft)->number)
#define TRAILER_MAGIC "perfrecd-names-1"
/* A folder's block, and its name in the folder above. */
#define FOLDER_BYTES (BLOCK_BYTES + 128)

/* Ends a file of names, so it also shows that the file is whole. Readers of ELF pass over it. */
struct trailer {
        struct symbol_source source;
        char magic[sizeof(TRAILER_MAGIC) - 1];
};

/* One file for each of the two folders that an id can have. */
static const enum symbol_file folder_kinds[] = { SYMBOL_FILE_ELF, SYMBOL_FILE_KALLSYMS };

static bool is_in_folder(enum symbol_file file, enum symbol_file kind)
{
        return (file == SYMBOL_FILE_KALLSYMS) == (kind == SYMBOL_FILE_KALLSYMS);
}

/* perf makes links in its cache, and what they lead to is not ours. */
static int open_folder(int symbols_fd, const struct build_id *id, enum symbol_file kind)
{
        char *path = SYMBOL_FOLDER(id, kind);
        _cleanup_close_ int fd = -1;

        if (faccessat(symbols_fd, path, F_OK, AT_EACCESS) < 0)
                return -errno;
        for (const char *name; (name = strsep(&path, "/"));) {
                int next_fd = openat(fd < 0 ? symbols_fd : fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
                if (next_fd < 0)
                        return -errno;
                closep(&fd);
                fd = next_fd;
        }
        return TAKE_FD(fd);
}

static bool stat_file(int folder_fd, enum symbol_file file, struct stat *ret)
{
        return fstatat(folder_fd, symbol_file_names[file], ret, AT_SYMLINK_NOFOLLOW) >= 0 && S_ISREG(ret->st_mode);
}

static bool read_source(int folder_fd, enum symbol_file file, uint64_t n_bytes, struct symbol_source *ret)
{
        _cleanup_close_ int fd = openat(folder_fd, symbol_file_names[file], O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        struct trailer trailer;

        if (n_bytes < sizeof(trailer) ||
            file_pread_all(fd, &trailer, sizeof(trailer), n_bytes - sizeof(trailer)) < 0 ||
            memcmp(trailer.magic, TRAILER_MAGIC, sizeof(trailer.magic)) != 0)
                return false;
        *ret = trailer.source;
        ret->name[sizeof(ret->name) - 1] = '\0';
        return true;
}

static void read_file(int folder_fd, enum symbol_file file, struct stored_symbols *stored)
{
        struct stat status;
        if (!stat_file(folder_fd, file, &status))
                return;

        uint64_t n_bytes = (uint64_t)status.st_size;
        bool is_names = (file == SYMBOL_FILE_DEBUG || file == SYMBOL_FILE_NAMES) && !stored->has_names &&
                        read_source(folder_fd, file, n_bytes, &stored->source);
        bool is_whole = file == SYMBOL_FILE_ELF || file == SYMBOL_FILE_DWZ || file == SYMBOL_FILE_DWP ||
                        (file == SYMBOL_FILE_DEBUG && !is_names);

        stored->has_names |= is_names;
        stored->has[file] = n_bytes > 0 && !(is_names && file == SYMBOL_FILE_DEBUG);
        if (file == SYMBOL_FILE_JIT)
                stored->jit_bytes = n_bytes;
        /* Some file systems count blocks only once they are written. */
        *(is_whole ? &stored->whole_bytes : &stored->names_bytes) +=
                MAX((uint64_t)status.st_blocks * S_BLKSIZE, ALIGN_TO(n_bytes, BLOCK_BYTES));
}

struct stored_symbols symbol_disk_read(int symbols_fd, const struct build_id *id)
{
        struct stored_symbols stored = { 0 };

        for (size_t i = 0; i < ELEMENTSOF(folder_kinds); i++) {
                _cleanup_close_ int fd = open_folder(symbols_fd, id, folder_kinds[i]);

                stored.names_bytes += fd >= 0 ? FOLDER_BYTES : 0;
                for (enum symbol_file file = 0; fd >= 0 && file < SYMBOL_FILE_KINDS; file++)
                        if (is_in_folder(file, folder_kinds[i]))
                                read_file(fd, file, &stored);
        }
        if (!stored.has_names) {
                stored.names_bytes += TAKE_STRUCT(stored.whole_bytes);
                stored.lacks_names = stored.has[SYMBOL_FILE_ELF];
                stored.source.quality =
                        stored.lacks_names || stored.has[SYMBOL_FILE_KALLSYMS] || stored.has[SYMBOL_FILE_VDSO]
                                ? UINT32_MAX
                                : 0;
        }
        return stored;
}

static int add_id(void *context, const struct build_id *id, _unused_ bool is_kallsyms)
{
        struct build_ids *ids = context;

        return ids->count < SYMBOL_ENTRIES_MAX ? array_append(ids, *id) : 0;
}

int symbol_disk_list(int symbols_fd, struct build_ids *ids)
{
        return store_walk_ids(symbols_fd, ".", add_id, ids);
}

int draft_create(int symbols_fd, uint64_t number, struct draft *ret)
{
        *ret = (struct draft){ .number = number };
        ret->fd = openat(symbols_fd, DRAFT_NAME(ret), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, STORE_FILE_MODE);
        return ret->fd < 0 ? -errno : 0;
}

static int send_all(int to_fd, int from_fd, uint64_t n_bytes)
{
        for (off_t offset = 0; (uint64_t)offset < n_bytes;) {
                ssize_t n = sendfile(to_fd, from_fd, &offset, (size_t)MIN(n_bytes - (uint64_t)offset, INT32_MAX));
                if (n <= 0)
                        return n < 0 ? -errno : -ENODATA;
        }
        return 0;
}

int draft_fill(const struct draft *draft, int fd, uint64_t n_bytes, const struct symbol_source *source)
{
        struct trailer trailer;

        int r = send_all(draft->fd, fd, n_bytes);
        if (r < 0 || !source)
                return r;
        trailer.source = *source;
        memcpy(trailer.magic, TRAILER_MAGIC, sizeof(trailer.magic));
        return file_pwrite_all(draft->fd, &trailer, sizeof(trailer), n_bytes);
}

void draft_discard(int symbols_fd, struct draft *draft)
{
        closep(&draft->fd);
        (void)unlinkat(symbols_fd, DRAFT_NAME(draft), 0);
}

int draft_commit(int symbols_fd, struct draft *draft, const struct build_id *id, enum symbol_file file)
{
        /* NFS tells of a failed write only here. */
        int r = close(TAKE_FD(draft->fd)) < 0 ? -errno : 0;

        if (r >= 0 && mkdirat(symbols_fd, SYMBOL_FOLDER(id, file), STORE_FOLDER_MODE) < 0 && errno != EEXIST) {
                _cleanup_close_ int folder_fd = store_open_folder(symbols_fd, SYMBOL_FOLDER(id, file));

                r = MIN(folder_fd, 0);
        }
        if (r >= 0)
                r = renameat(symbols_fd, DRAFT_NAME(draft), symbols_fd, SYMBOL_PATH(id, file)) < 0 ? -errno : 0;
        if (r < 0)
                draft_discard(symbols_fd, draft);
        return r;
}

void drafts_clear(int symbols_fd)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        (void)folder_list(symbols_fd, ".", &names);
        ARRAY_FOREACH(name, &names)
                if (startswith(*name, DRAFT_PREFIX))
                        (void)unlinkat(symbols_fd, *name, 0);
}

int symbol_disk_append_jit(int symbols_fd, const struct build_id *id, uint64_t offset, int fd, uint64_t n_bytes)
{
        _cleanup_close_ int jit_fd = openat(symbols_fd, SYMBOL_PATH(id, SYMBOL_FILE_JIT),
                                            O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, STORE_FILE_MODE);
        if (jit_fd < 0 || lseek(jit_fd, (off_t)offset, SEEK_SET) < 0)
                return -errno;

        int r = send_all(jit_fd, fd, n_bytes);
        return r < 0 && ftruncate(jit_fd, (off_t)offset) < 0 ? -errno : r;
}

int symbol_disk_park_names(int symbols_fd, const struct build_id *id)
{
        return renameat(symbols_fd, SYMBOL_PATH(id, SYMBOL_FILE_DEBUG), symbols_fd,
                        SYMBOL_PATH(id, SYMBOL_FILE_NAMES)) < 0
                       ? -errno
                       : 0;
}

static int remove_file(int folder_fd, enum symbol_file file)
{
        struct stat status;

        return stat_file(folder_fd, file, &status) && unlinkat(folder_fd, symbol_file_names[file], 0) < 0 &&
                               errno != ENOENT
                       ? -errno
                       : 0;
}

int symbol_disk_remove_file(int symbols_fd, const struct build_id *id, enum symbol_file file)
{
        _cleanup_close_ int fd = open_folder(symbols_fd, id, file);

        return fd < 0 ? 0 : remove_file(fd, file);
}

int symbol_disk_remove_binary(int symbols_fd, const struct build_id *id)
{
        _cleanup_close_ int fd = open_folder(symbols_fd, id, SYMBOL_FILE_ELF);

        return fd < 0 ? 0 : remove_file(fd, SYMBOL_FILE_ELF) ?: remove_file(fd, SYMBOL_FILE_DWZ) ?: remove_file(fd, SYMBOL_FILE_DWP);
}

int symbol_disk_remove_whole(int symbols_fd, const struct build_id *id)
{
        _cleanup_close_ int fd = open_folder(symbols_fd, id, SYMBOL_FILE_ELF);

        if (fd >= 0 &&
            renameat(fd, symbol_file_names[SYMBOL_FILE_NAMES], fd, symbol_file_names[SYMBOL_FILE_DEBUG]) < 0 &&
            errno != ENOENT)
                return -errno;
        return symbol_disk_remove_binary(symbols_fd, id);
}

int symbol_disk_remove(int symbols_fd, const struct build_id *id)
{
        char path[SYMBOL_PATH_BYTES];
        int r = 0;

        for (size_t i = 0; i < ELEMENTSOF(folder_kinds); i++) {
                _cleanup_close_ int fd = open_folder(symbols_fd, id, folder_kinds[i]);
                if (fd < 0)
                        continue;

                for (enum symbol_file file = 0; file < SYMBOL_FILE_KINDS; file++)
                        if (is_in_folder(file, folder_kinds[i]))
                                r = remove_file(fd, file) ?: r;
                /* A folder that holds anything else stays. */
                if (unlinkat(symbols_fd, symbol_store_folder(id, folder_kinds[i], path), AT_REMOVEDIR) >= 0 &&
                    folder_kinds[i] == SYMBOL_FILE_ELF)
                        (void)unlinkat(symbols_fd, dirname(path), AT_REMOVEDIR);
        }
        return r;
}

static int compare_files(const void *a, const void *b)
{
        return memcmp(a, b, sizeof(struct stored_file));
}

/* It may have been renamed or evicted since. */
static int sync_if_there(int symbols_fd, const char *path, bool only_begin)
{
        _cleanup_close_ int fd = openat(symbols_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

        if (fd >= 0 && (only_begin ? sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE) : fsync(fd)) >= 0)
                return 0;
        return errno == ENOENT || errno == EINVAL || only_begin ? 0 : -errno;
}

/* All writes begin before the first wait, so that one commit of the journal serves them all. That commit has the
 * new folders too. */
int symbol_disk_sync(int symbols_fd, struct stored_files *files)
{
        static const char *const shared[] = { SYMBOL_STORE_IDS_FOLDER, SYMBOL_STORE_KERNELS_FOLDER, ".", ".." };
        int r = 0;

        array_sort(files, compare_files);
        for (int pass = 0; pass < 2; pass++)
                ARRAY_FOREACH(each, files)
                        if (each == files->items || compare_files(each, each - 1) != 0)
                                r = sync_if_there(symbols_fd, SYMBOL_PATH(&each->id, each->file), pass == 0) ?: r;
        for (size_t i = 0; i < ELEMENTSOF(shared); i++)
                r = sync_if_there(symbols_fd, shared[i], false) ?: r;
        return r;
}

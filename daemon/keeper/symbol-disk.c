#include "keeper/symbol-disk.h"

#include "keeper/claim-table.h"
#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/symbol-store.h>
#include <sys/stat.h>

/* perf makes links in its cache, and what they lead to is not ours. */
static int open_without_links(int symbols_fd, char *path)
{
        _cleanup_close_ int fd = -1;

        for (const char *name; (name = strsep(&path, "/"));) {
                int next_fd = openat(fd < 0 ? symbols_fd : fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
                if (next_fd < 0)
                        return -errno;
                closep(&fd);
                fd = next_fd;
        }
        return TAKE_FD(fd);
}

static uint64_t allocated_bytes(int folder_fd, const char *name, mode_t type)
{
        struct stat status;

        if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || (status.st_mode & S_IFMT) != type)
                return 0;
        return MAX((uint64_t)status.st_blocks * S_BLKSIZE, 1);
}

static int list_ids(int symbols_fd, const char *folder, const char *prefix, struct build_ids *ids)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        struct build_id id;

        int r = folder_list(symbols_fd, folder, &names);
        ARRAY_FOREACH(name, &names)
                if (r >= 0 && ids->count < SYMBOL_ENTRIES_MAX &&
                    build_id_from_text(PATH_FORMAT("%s%s", prefix, *name), &id) >= 0)
                        r = array_append(ids, id);
        return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

int symbol_disk_list(int symbols_fd, struct build_ids *ids)
{
        _cleanup_(strings_done) struct strings prefixes = { 0 };

        int r = list_ids(symbols_fd, SYMBOL_STORE_KERNELS_FOLDER, "", ids);
        if (r >= 0)
                r = folder_list(symbols_fd, SYMBOL_STORE_IDS_FOLDER, &prefixes);
        ARRAY_FOREACH(prefix, &prefixes)
                if (r >= 0 && strlen(*prefix) == 2)
                        r = list_ids(symbols_fd, PATH_FORMAT(SYMBOL_STORE_IDS_FOLDER "/%s", *prefix), *prefix, ids);
        return r == -ENOENT ? 0 : r;
}

/* One file for each of the two folders that an id can have. */
static const enum symbol_file folder_kinds[] = { SYMBOL_FILE_ELF, SYMBOL_FILE_KALLSYMS };

/* What is ours in one of them. */
struct id_folder {
        int fd;
        uint64_t n_bytes; /* with the folder's own */
        bool has[SYMBOL_FILE_KINDS];
};

static void id_folder_done(struct id_folder *folder)
{
        closep(&folder->fd);
}

/* One that cannot be opened has no descriptor, and is empty. */
static struct id_folder id_folder_read(int symbols_fd, const struct build_id *id, enum symbol_file kind)
{
        struct id_folder folder = { .fd = open_without_links(symbols_fd, SYMBOL_FOLDER(id, kind)) };
        if (folder.fd < 0)
                return folder;

        folder.n_bytes = allocated_bytes(folder.fd, ".", S_IFDIR);
        for (enum symbol_file file = 0; file < SYMBOL_FILE_KINDS; file++)
                if (streq(SYMBOL_FOLDER(id, file), SYMBOL_FOLDER(id, kind))) {
                        uint64_t n_bytes = allocated_bytes(folder.fd, symbol_file_names[file], S_IFREG);

                        folder.has[file] = n_bytes > 0;
                        folder.n_bytes += n_bytes;
                }
        return folder;
}

uint64_t symbol_disk_measure(int symbols_fd, const struct build_id *id)
{
        uint64_t n_bytes = 0;

        for (size_t i = 0; i < ELEMENTSOF(folder_kinds); i++) {
                _cleanup_(id_folder_done) struct id_folder folder = id_folder_read(symbols_fd, id, folder_kinds[i]);
                n_bytes += folder.n_bytes;
        }
        return n_bytes;
}

uint64_t symbol_disk_measure_shared(int symbols_fd, uint8_t first_byte)
{
        return allocated_bytes(symbols_fd, PATH_FORMAT(SYMBOL_STORE_IDS_FOLDER "/%02x", first_byte), S_IFDIR);
}

uint64_t symbol_disk_measure_top(int symbols_fd)
{
        return allocated_bytes(symbols_fd, ".", S_IFDIR) +
               allocated_bytes(symbols_fd, SYMBOL_STORE_IDS_FOLDER, S_IFDIR) +
               allocated_bytes(symbols_fd, SYMBOL_STORE_KERNELS_FOLDER, S_IFDIR);
}

int symbol_disk_remove(int symbols_fd, const struct build_id *id)
{
        char path[SYMBOL_PATH_BYTES];
        int r = 0;

        for (size_t i = 0; i < ELEMENTSOF(folder_kinds); i++) {
                _cleanup_(id_folder_done) struct id_folder folder = id_folder_read(symbols_fd, id, folder_kinds[i]);
                if (folder.fd < 0)
                        continue;

                for (enum symbol_file file = 0; file < SYMBOL_FILE_KINDS; file++)
                        if (folder.has[file] && unlinkat(folder.fd, symbol_file_names[file], 0) < 0 &&
                            errno != ENOENT)
                                r = -errno;
                /* A folder that holds anything else stays. */
                if (unlinkat(symbols_fd, symbol_store_folder(id, folder_kinds[i], path), AT_REMOVEDIR) >= 0 &&
                    folder_kinds[i] == SYMBOL_FILE_ELF)
                        (void)unlinkat(symbols_fd, dirname(path), AT_REMOVEDIR);
        }
        return r;
}

static int compare_ids(const void *a, const void *b)
{
        return memcmp(a, b, sizeof(struct build_id));
}

/* Keeps the first error. An id has only some of the files and folders that it could have. */
static void sync_if_there(int symbols_fd, const char *path, int *result)
{
        _cleanup_close_ int fd = openat(symbols_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

        if ((fd < 0 || fsync(fd) < 0) && errno != ENOENT && errno != EINVAL && *result == 0)
                *result = -errno;
}

int symbol_disk_sync(const char *symbols_path, struct build_ids *ids)
{
        static const char *const shared[] = { SYMBOL_STORE_IDS_FOLDER, SYMBOL_STORE_KERNELS_FOLDER, ".", ".." };
        int r = 0;

        _cleanup_close_ int fd = open(symbols_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
                return errno == ENOENT ? 0 : -errno;

        array_sort(ids, compare_ids);
        ARRAY_FOREACH(id, ids) {
                if (id > ids->items && compare_ids(id, id - 1) == 0)
                        continue;
                /* The other files were synced before they got their names. */
                sync_if_there(fd, SYMBOL_PATH(id, SYMBOL_FILE_JIT), &r);
                for (size_t i = 0; i < ELEMENTSOF(folder_kinds); i++)
                        sync_if_there(fd, SYMBOL_FOLDER(id, folder_kinds[i]), &r);
                sync_if_there(fd, PATH_FORMAT(SYMBOL_STORE_IDS_FOLDER "/%02x", id->bytes[0]), &r);
        }
        for (size_t i = 0; i < ELEMENTSOF(shared); i++)
                sync_if_there(fd, shared[i], &r);
        return r;
}

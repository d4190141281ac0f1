#include "output/symbol-disk.h"

#include "output/ledger.h"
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
                if (r >= 0 && ids->count < LEDGER_ENTRIES_MAX &&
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

/* NULL if that file belongs in the other folder. */
static const char *name_in_folder(const struct build_id *id, enum symbol_file kind, enum symbol_file file,
                                  char path[static SYMBOL_PATH_BYTES])
{
        return streq(SYMBOL_FOLDER(id, kind), SYMBOL_FOLDER(id, file))
                       ? strrchr(symbol_store_path(id, file, path), '/') + 1
                       : NULL;
}

uint64_t symbol_disk_measure(int symbols_fd, const struct build_id *id)
{
        char path[SYMBOL_PATH_BYTES];
        uint64_t n_bytes = 0;

        for (size_t i = 0; i < ELEMENTSOF(folder_kinds); i++) {
                _cleanup_close_ int fd = open_without_links(symbols_fd, SYMBOL_FOLDER(id, folder_kinds[i]));
                if (fd < 0)
                        continue;

                n_bytes += allocated_bytes(fd, ".", S_IFDIR);
                for (enum symbol_file file = 0; file < SYMBOL_FILE_KINDS; file++) {
                        const char *name = name_in_folder(id, folder_kinds[i], file, path);
                        n_bytes += name ? allocated_bytes(fd, name, S_IFREG) : 0;
                }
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
                _cleanup_close_ int fd = open_without_links(symbols_fd, SYMBOL_FOLDER(id, folder_kinds[i]));
                if (fd < 0)
                        continue;

                for (enum symbol_file file = 0; file < SYMBOL_FILE_KINDS; file++) {
                        const char *name = name_in_folder(id, folder_kinds[i], file, path);
                        if (name && allocated_bytes(fd, name, S_IFREG) > 0 && unlinkat(fd, name, 0) < 0 &&
                            errno != ENOENT)
                                r = -errno;
                }
                /* A folder that holds anything else stays. */
                if (unlinkat(symbols_fd, symbol_store_folder(id, folder_kinds[i], path), AT_REMOVEDIR) >= 0 &&
                    folder_kinds[i] == SYMBOL_FILE_ELF)
                        (void)unlinkat(symbols_fd, dirname(path), AT_REMOVEDIR);
        }
        return r;
}

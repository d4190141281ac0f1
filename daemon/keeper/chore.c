#include "keeper/chore.h"

#include "keeper/catalog.h"
#include <perfrec/file.h>
#include <perfrec/log.h>

struct chore *chore_new(const char *folder, struct store_file file, bool is_leftover)
{
        size_t name_bytes = strlen(folder) + 1;
        struct chore *chore = malloc(sizeof(*chore) + name_bytes);

        if (chore) {
                chore->file = file;
                chore->is_leftover = is_leftover;
                memcpy(chore->folder, folder, name_bytes);
        }
        return chore;
}

static int open_folder(const char *store_path, const char *folder)
{
        int fd = open(PATH_FORMAT("%s/%s", store_path, folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        return fd < 0 ? -errno : fd;
}

static int sync_content(int folder_fd, struct store_file file)
{
        _cleanup_close_ int fd =
                openat(folder_fd, STORE_NAME(file), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

        return fd < 0 || fsync(fd) < 0 ? -errno : 0;
}

/* A folder may be as new as its file, and so may the store. We need not be allowed to read what is above that. */
static int sync_names(const char *store_path, const char *folder)
{
        int r = folder_sync(AT_FDCWD, PATH_FORMAT("%s/%s", store_path, folder));

        if (r >= 0 && startswith(folder, CAPTURES_FOLDER "/"))
                r = folder_sync(AT_FDCWD, PATH_FORMAT("%s/" CAPTURES_FOLDER, store_path));
        if (r >= 0)
                r = folder_sync(AT_FDCWD, store_path);
        (void)folder_sync(AT_FDCWD, PATH_FORMAT("%s/..", store_path));
        return r;
}

int sync_open_file(const char *store_path, const char *folder, uint64_t start_wall_ns, bool with_name)
{
        _cleanup_close_ int folder_fd = open_folder(store_path, folder);

        int r = folder_fd < 0 ? folder_fd
                              : sync_content(folder_fd, (struct store_file){ start_wall_ns, STORE_OPEN });
        return r >= 0 && with_name ? sync_names(store_path, folder) : r;
}

static int recover_file(int folder_fd, struct chore *chore, struct error *error)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

        int r = root_fd < 0 ? error_set(error, -errno, "cannot open /: %m")
                            : store_recover(folder_fd, &chore->file, root_fd, error);
        if (r == -ENODATA && store_remove(folder_fd, chore->file) >= 0) {
                log_recording(LOG_INFO, chore->folder, "recovered",
                              "removed %s, of which nothing had reached the disk", STORE_NAME(chore->file));
                return -ENOENT;
        }
        if (r < 0)
                return error_prefix(error, r, "leaving %s as it is", STORE_NAME(chore->file));

        if (r > 0)
                log_recording(LOG_WARNING, chore->folder, "recovered",
                              "%s was torn, as by a power cut, and now ends at its last whole commit",
                              STORE_NAME(chore->file));
        else
                log_recording(LOG_INFO, chore->folder, "recovered", "finalized %s, which was left open",
                              STORE_NAME(chore->file));
        return 0;
}

int chore_do(struct chore *chore, const char *store_path, struct error *error)
{
        _cleanup_close_ int folder_fd = open_folder(store_path, chore->folder);
        if (folder_fd < 0)
                return error_set(error, folder_fd, "cannot open the folder of %s: %m", STORE_NAME(chore->file));

        if (chore->is_leftover && chore->file.state == STORE_CLOSED) {
                /* Whatever else has such a name is none of our business. */
                if (!store_is_torn(folder_fd, chore->file)) {
                        (void)sync_content(folder_fd, chore->file);
                        return 0;
                }
                int r = store_advance(folder_fd, &chore->file, STORE_OPEN);
                if (r < 0)
                        return error_set(error, r, "cannot rename %s: %m", STORE_NAME(chore->file));
        }

        int r = chore->file.state == STORE_OPEN ? recover_file(folder_fd, chore, error)
                                                : sync_content(folder_fd, chore->file);
        if (r < 0 && chore->file.state == STORE_OPEN) {
                /* On a full disk it cannot be finalized, and is worth keeping all the same. */
                (void)sync_open_file(store_path, chore->folder, chore->file.start_wall_ns, true);
                return r;
        }

        /* The folders above a recording's are synced with its open files. */
        if (r >= 0)
                r = folder_kind_of(chore->folder) == FOLDER_TRIGGER ? sync_names(store_path, chore->folder)
                                                                    : folder_sync(folder_fd, ".");
        return r < 0 ? error_set(error, r, "cannot sync %s: %m", STORE_NAME(chore->file)) : 0;
}

struct chore *chores_pop(struct chores *chores)
{
        struct chore *chore = STAILQ_FIRST(chores);

        if (chore)
                STAILQ_REMOVE_HEAD(chores, link);
        return chore;
}

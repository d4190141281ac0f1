#include "keeper/chore.h"

#include <perfrec/file.h>
#include <perfrec/log.h>

struct chore *chore_new(const char *folder, struct store_file file)
{
        size_t name_bytes = strlen(folder) + 1;
        struct chore *chore = malloc(sizeof(*chore) + name_bytes);

        if (chore) {
                chore->file = file;
                memcpy(chore->folder, folder, name_bytes);
        }
        return chore;
}

static int sync_file(int folder_fd, struct store_file file, struct error *error)
{
        _cleanup_close_ int fd =
                openat(folder_fd, STORE_NAME(file), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

        /* The folder's turn makes the new name last. */
        if (fd < 0 || fsync(fd) < 0 || fsync(folder_fd) < 0)
                return error_set(error, -errno, "cannot sync %s: %m", STORE_NAME(file));
        return 0;
}

static int recover_file(int folder_fd, struct chore *chore, struct error *error)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

        int r = root_fd < 0 ? error_set(error, -errno, "cannot open /: %m")
                            : store_recover(folder_fd, &chore->file, root_fd, error);
        if (r < 0)
                return error_prefix(error, r, "leaving %s as it is", STORE_NAME(chore->file));

        log_recording(LOG_INFO, chore->folder, "recovered", "finalized %s, which was left open",
                      STORE_NAME(chore->file));
        return 0;
}

int chore_do(struct chore *chore, const char *store_path, struct error *error)
{
        _cleanup_close_ int folder_fd =
                open(PATH_FORMAT("%s/%s", store_path, chore->folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder_fd < 0)
                return error_set(error, -errno, "cannot open the folder of %s: %m", STORE_NAME(chore->file));

        int r = chore->file.state == STORE_OPEN ? recover_file(folder_fd, chore, error) : 0;
        return r < 0 ? r : sync_file(folder_fd, chore->file, error);
}

struct chore *chores_pop(struct chores *chores)
{
        struct chore *chore = STAILQ_FIRST(chores);

        if (chore)
                STAILQ_REMOVE_HEAD(chores, link);
        return chore;
}

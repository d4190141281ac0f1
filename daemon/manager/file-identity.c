#include "manager/file-identity.h"

#include "binaries/helper.h"
#include <grp.h>
#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/store.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#define OPERATORS_GROUP "perfrec"

/* Describes the path, and returns 1, or else its nearest ancestor that exists, and returns 0. */
static int stat_nearest(const char *path, struct stat *ret)
{
        char *rest = PATH_FORMAT("%s", path);
        int exact = 1;

        while (stat(rest, ret) < 0) {
                if (errno != ENOENT || streq(rest, ".") || streq(rest, "/"))
                        return -errno;
                rest = dirname(rest);
                exact = 0;
        }
        return exact;
}

void file_identity_assume(const char *store_path)
{
        struct stat folder;

        umask(0777 & ~STORE_FOLDER_MODE);
        if (geteuid() != 0)
                return;
        /* Opening the store will report a failure. */
        int exists = stat_nearest(store_path, &folder);
        if (exists < 0)
                return;

        /* A folder in which anyone may write says nothing of who should read. */
        bool is_private = !(folder.st_mode & S_IWOTH);
        const struct group *operators = getgrnam(OPERATORS_GROUP);
        if (exists && folder.st_gid != 0)
                setfsgid(folder.st_gid);
        else if (operators)
                setfsgid(operators->gr_gid);
        if (is_private && folder.st_uid != 0) {
                setfsuid(folder.st_uid);
                if ((uid_t)setfsuid((uid_t)-1) == folder.st_uid)
                        log_info("The files in %s will belong to its owner, user %u. Others, root too, need perf's "
                                 "-f.",
                                 store_path, folder.st_uid);
        }
}

/* access() would answer for the real ids and count our capabilities. */
static bool mode_allows(const struct stat *file, mode_t access_bits)
{
        /* An invalid id changes nothing, and returns the present one. */
        bool is_owner = file->st_uid == (uid_t)setfsuid((uid_t)-1);
        bool is_member = file->st_gid == (gid_t)setfsgid((gid_t)-1) || group_member(file->st_gid);
        unsigned shift = is_member ? 3 : 0;

        return (file->st_mode >> (is_owner ? 6 : shift) & access_bits) == access_bits;
}

static int check_mode(const char *path, mode_t access_bits, struct error *obstacle)
{
        struct stat file;

        if (stat(path, &file) < 0 || mode_allows(&file, access_bits))
                return 0;
        return error_set(obstacle, -EACCES, "the owner and mode of %s would shut us out", path);
}

int file_identity_prepare(const struct config *config, struct error *obstacle)
{
        static const char *const helpers[] = { "perfrecd-elf", "perfrecd-frames", "perfrecd-spikes" };
        char helper_path[PATH_MAX];
        struct stat folder;

        /* Some distributions make / and /root read-only even for their owner. */
        if (stat_nearest(config->store_path, &folder) == 0 && !mode_allows(&folder, W_OK | X_OK)) {
                int fd = store_open_folder(AT_FDCWD, config->store_path);
                closep(&fd);
        }

        int r = check_mode(config->store_path, W_OK | X_OK, obstacle);
        ARRAY_FOREACH(recording, &config->recordings)
                if (r >= 0)
                        r = check_mode(PATH_FORMAT("%s/%s", config->store_path, recording->name), W_OK | X_OK,
                                       obstacle);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(helpers); i++)
                if (helper_find(helpers[i], helper_path, obstacle) >= 0)
                        r = check_mode(helper_path, X_OK, obstacle);
        return r;
}

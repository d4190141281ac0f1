#include "draft.h"

#include <ftw.h>
#include <libgen.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/store.h>
#include <sys/stat.h>

bool target_is_stream(const char *target)
{
        struct stat status;

        return streq(target, "-") || (stat(target, &status) >= 0 && !S_ISREG(status.st_mode));
}

bool target_is_recorded(const char *target)
{
        char resolved[PATH_MAX];
        struct store_file file;

        return realpath(target, resolved) && store_name_parse(strrchr(resolved, '/') + 1, &file) >= 0;
}

const char *scratch_folder(void)
{
        return secure_getenv("TMPDIR") ?: "/var/tmp";
}

int scratch_file_open(struct error *error)
{
        const char *folder = scratch_folder();
        char *path = PATH_FORMAT("%s/perfrec-XXXXXX", folder);

        int fd = mkostemp(path, O_CLOEXEC);
        if (fd < 0)
                return error_set(error, -errno, "Cannot create a temporary file in %s: %m", folder);
        unlink(path);
        return fd;
}

int stream_copy(int from_fd, int to_fd)
{
        char block[64 * 1024];
        ssize_t n;

        while ((n = read(from_fd, block, sizeof(block))) > 0)
                for (ssize_t done = 0, more; done < n; done += more)
                        if ((more = write(to_fd, block + done, (size_t)(n - done))) < 0)
                                return -errno;
        return n < 0 ? -errno : 0;
}

static char *follow_links(const char *target, char path[static PATH_MAX])
{
        return realpath(target, path) ?: path_format(path, "%s", target);
}

int draft_open(struct draft *draft, const char *target, struct error *error)
{
        char resolved[PATH_MAX];
        struct stat status;

        *draft = (struct draft){ .fd = -1 };
        if (endswith(target, "/") || (stat(target, &status) >= 0 && S_ISDIR(status.st_mode)))
                return error_set(error, -EISDIR, "%s is a folder; name a file in it", target);
        if (streq(target, "-") && isatty(STDOUT_FILENO))
                return error_set(error, -EINVAL, "Standard output is a terminal, which is no place for perf.data");
        if (target_is_stream(target)) {
                draft->fd = scratch_file_open(error);
                return MIN(draft->fd, 0);
        }

        _cleanup_free_ char *path =
                strdup(PATH_FORMAT("%s/.perfrec-XXXXXX", dirname(follow_links(target, resolved))));
        if (!path)
                return error_no_memory(error);
        draft->fd = mkostemp(path, O_CLOEXEC);
        if (draft->fd < 0)
                return error_set(error, -errno, "Cannot create %s: %m", target);
        draft->path = TAKE_PTR(path);
        return 0;
}

static bool is_perf_data(int fd)
{
        char magic[8];
        return pread(fd, magic, sizeof(magic), 0) == sizeof(magic) && memcmp(magic, "PERFILE2", sizeof(magic)) == 0;
}

static int copy_to_stream(int fd, const char *target)
{
        _cleanup_close_ int stream_fd = streq(target, "-") ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)
                                                           : open(target, O_WRONLY | O_CLOEXEC | O_NOCTTY);

        struct stat status;

        /* Said first, since perf hangs up on it. */
        if (stream_fd >= 0 && fstat(stream_fd, &status) >= 0 && S_ISFIFO(status.st_mode) && is_perf_data(fd))
                log_info("This is not perf's pipe format: perf reads it once it is stored in a file, not with -i "
                         "-.");
        return stream_fd < 0 || lseek(fd, 0, SEEK_SET) < 0 ? -errno : stream_copy(fd, stream_fd);
}

int draft_publish(struct draft *draft, const char *target, struct error *error)
{
        char resolved[PATH_MAX];
        int r = 0;

        if (!draft->path)
                r = copy_to_stream(draft->fd, target);
        else if ((draft->fd >= 0 && close(TAKE_FD(draft->fd)) < 0) ||
                 rename(draft->path, follow_links(target, resolved)) < 0)
                r = -errno;
        if (r < 0)
                return error_set(error, r, "Cannot write %s: %m", target);
        free(TAKE_PTR(draft->path));
        return 0;
}

void draft_done(struct draft *draft)
{
        closep(&draft->fd);
        if (draft->path)
                unlink(draft->path);
        free(TAKE_PTR(draft->path));
}

static int remove_one(const char *path, __attribute__((unused)) const struct stat *status,
                      __attribute__((unused)) int type, __attribute__((unused)) struct FTW *walk)
{
        (void)remove(path);
        return 0;
}

void folder_remove(const char *folder)
{
        (void)nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

#include "files/draft.h"
#include "files/scratch.h"

#include <libgen.h>
#include <perfrec/file.h>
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
                return error_set(error, -EINVAL, "Standard output is a terminal; name a file with -o");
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

int draft_open_text(struct draft *draft, const char *target, struct error *error)
{
        int r = draft_open(draft, target, error);
        if (r < 0)
                return r;

        _cleanup_close_ int fd = fcntl(draft->fd, F_DUPFD_CLOEXEC, 3);
        draft->text = fd >= 0 ? fdopen(fd, "w") : NULL;
        if (!draft->text)
                return error_set(error, -errno, "Cannot write %s: %m", target);
        TAKE_FD(fd);
        return 0;
}

static int copy_to_stream(int fd, const char *target)
{
        _cleanup_close_ int stream_fd = streq(target, "-") ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)
                                                           : open(target, O_WRONLY | O_CLOEXEC | O_NOCTTY);

        return stream_fd < 0 || lseek(fd, 0, SEEK_SET) < 0 ? -errno : stream_copy(fd, stream_fd);
}

int draft_publish(struct draft *draft, const char *target, struct error *error)
{
        char resolved[PATH_MAX];
        int r = 0;

        if (draft->text && (fflush(draft->text) != 0 || ferror(draft->text)))
                r = -(errno ?: EIO);
        else if (!draft->path)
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
        if (draft->text)
                fclose(TAKE_PTR(draft->text));
        closep(&draft->fd);
        if (draft->path)
                unlink(draft->path);
        free(TAKE_PTR(draft->path));
}

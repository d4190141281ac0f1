#include <perfrec/file.h>
#include <stdarg.h>

int file_read_fd(int fd, size_t limit_bytes, struct buffer *buffer)
{
        enum {
                STEP_BYTES = 16384
        };
        size_t start = buffer->size;

        for (;;) {
                char *room = buffer_reserve(buffer, STEP_BYTES);
                if (!room)
                        return -ENOMEM;

                ssize_t n = TEMP_FAILURE_RETRY(read(fd, room, STEP_BYTES));
                if (n == 0) {
                        *room = '\0';
                        return 0;
                }
                if (n < 0 || buffer->size - start + (size_t)n > limit_bytes) {
                        buffer->size = start;
                        return n < 0 ? -errno : -EFBIG;
                }
                buffer->size += (size_t)n;
        }
}

int file_read(int dir_fd, const char *path, size_t limit_bytes, struct buffer *buffer)
{
        _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

        return fd < 0 ? -errno : file_read_fd(fd, limit_bytes, buffer);
}

int file_read_text(int dir_fd, const char *path, char *text, size_t text_bytes)
{
        _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        if (fd < 0)
                return -errno;

        ssize_t n = TEMP_FAILURE_RETRY(read(fd, text, text_bytes));
        if (n < 0)
                return -errno;
        if (n > 0 && text[n - 1] == '\n')
                n--;
        if ((size_t)n == text_bytes)
                return -EFBIG;
        text[n] = '\0';
        return 0;
}

int file_read_i64(int dir_fd, const char *path, int64_t *ret)
{
        char text[32], *end;

        int r = file_read_text(dir_fd, path, text, sizeof(text));
        if (r < 0)
                return r;

        errno = 0;
        int64_t value = strtoll(text, &end, 10);
        if (errno || end == text || *end)
                return -EINVAL;
        *ret = value;
        return 0;
}

FILE *file_open_stream(int dir_fd, const char *path)
{
        _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        FILE *stream = fd >= 0 ? fdopen(fd, "r") : NULL;

        if (stream)
                TAKE_FD(fd);
        return stream;
}

DIR *folder_open(int dir_fd, const char *path)
{
        _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;

        if (folder)
                TAKE_FD(fd);
        return folder;
}

int folder_next(DIR *folder, const struct dirent **ret)
{
        for (;;) {
                /* readdir() tells a failure from the end only by errno. */
                errno = 0;
                const struct dirent *entry = readdir(folder);
                int r = -errno;
                if (!entry)
                        return MIN(r, 0);
                if (!streq(entry->d_name, ".") && !streq(entry->d_name, "..")) {
                        *ret = entry;
                        return 1;
                }
        }
}

int folder_list(int dir_fd, const char *path, struct strings *names)
{
        const struct dirent *entry;
        size_t count_before = names->count;
        int r = 0;

        _cleanup_(closedirp) DIR *folder = folder_open(dir_fd, path);
        if (!folder)
                return -errno;

        while (r >= 0 && (r = folder_next(folder, &entry)) > 0)
                r = strings_add(names, entry->d_name);

        while (r < 0 && names->count > count_before)
                free(names->items[--names->count]);
        if (r >= 0)
                strings_sort(names);
        return r;
}

int folder_sync(int dir_fd, const char *path)
{
        _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        /* Some file systems cannot sync a folder, and need not. */
        return fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -errno : 0;
}

int file_pread_all(int fd, void *data, size_t n_bytes, uint64_t offset)
{
        for (size_t done = 0; done < n_bytes;) {
                ssize_t n =
                        TEMP_FAILURE_RETRY(pread(fd, (char *)data + done, n_bytes - done, (off_t)(offset + done)));
                if (n <= 0)
                        return n < 0 ? -errno : -ENODATA;
                done += (size_t)n;
        }
        return 0;
}

int file_pwrite_all(int fd, const void *data, size_t n_bytes, uint64_t offset)
{
        for (size_t done = 0; done < n_bytes;) {
                ssize_t n = TEMP_FAILURE_RETRY(
                        pwrite(fd, (const char *)data + done, n_bytes - done, (off_t)(offset + done)));
                if (n <= 0)
                        return n < 0 ? -errno : -EIO;
                done += (size_t)n;
        }
        return 0;
}

char *path_format(char path[static PATH_MAX], const char *format, ...)
{
        va_list arguments;

        va_start(arguments, format);
        if (vsnprintf(path, PATH_MAX, format, arguments) >= PATH_MAX)
                path[0] = '\0';
        va_end(arguments);
        return path;
}

int file_replace(const char *path, const void *data, size_t n_bytes, mode_t mode)
{
        const char *draft = PATH_FORMAT("%s.new", path);

        _cleanup_close_ int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
        if (fd < 0)
                return -errno;

        int r = file_pwrite_all(fd, data, n_bytes, 0);
        if (r >= 0 && (fdatasync(fd) < 0 || rename(draft, path) < 0))
                return -errno;
        return r;
}

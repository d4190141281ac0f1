/* Whole-file reads and complete writes. Paths are relative to a directory descriptor, or to AT_FDCWD. */
#pragma once

#include <fcntl.h>
#include <perfrec/buffer.h>
#include <perfrec/strings.h>

/* Appends the file's content, with an uncounted NUL after it. -EFBIG if it is longer than the limit. */
int file_read(int dir_fd, const char *path, size_t limit_bytes, struct buffer *buffer);
/* The same, from the descriptor's position on. */
int file_read_fd(int fd, size_t limit_bytes, struct buffer *buffer);
/* A short file, such as a sysfs attribute, without its last newline. -EFBIG if it does not fit. */
int file_read_text(int dir_fd, const char *path, char *text, size_t text_bytes);
/* A file that holds one decimal number. */
int file_read_i64(int dir_fd, const char *path, int64_t *ret);

/* fopen() for reading, relative to a descriptor. NULL sets errno. */
FILE *file_open_stream(int dir_fd, const char *path);

/* Appends a folder's names, without "." and "..", and sorts the list. A failure appends none. */
int folder_list(int dir_fd, const char *path, struct strings *names);
/* opendir() relative to a descriptor. NULL sets errno. */
DIR *folder_open(int dir_fd, const char *path);
/* readdir() without "." and "..". Returns 1 with an entry, 0 at the end, or a negative errno. */
int folder_next(DIR *folder, const struct dirent **ret);
/* Makes the names in a folder outlast a power cut. */
int folder_sync(int dir_fd, const char *path);

/* Writes PATH.new, syncs it and renames it, so that a crash leaves the old content or the new. One writer at a
 * time. */
int file_replace(const char *path, const void *data, size_t n_bytes, mode_t mode);

/* -ENODATA if the file ends first. */
int file_pread_all(int fd, void *data, size_t n_bytes, uint64_t offset);
int file_pwrite_all(int fd, const void *data, size_t n_bytes, uint64_t offset);

/* A path that lasts until the end of the enclosing block. One that is too long comes out empty. */
#define PATH_FORMAT(...) path_format((char[PATH_MAX]){ 0 }, __VA_ARGS__)
char *path_format(char path[static PATH_MAX], const char *format, ...) _printf_(2, 3);
/* Names a descriptor's file, with no second look-up of its path. */
#define FD_PATH(fd) PATH_FORMAT("/proc/self/fd/%d", fd)

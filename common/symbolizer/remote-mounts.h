/* Opens files by untrusted paths, without hanging on a FUSE or network mount that has stopped answering.
 *
 * A wait for a FUSE server cannot be killed, so a process with a thread in one is never reaped. Even close() can
 * wait. So only a child process touches such a mount, and we get a copy of the file. */
#pragma once

#include <perfrec/macro.h>

/* Which file is wanted. It is copied to the child, so the context holds no pointer to data. */
struct file_filter {
        bool (*accepts)(int fd, const void *context); /* NULL takes any */
        uint64_t context[5];
};

struct remote_mounts;

/* NULL without memory. */
struct remote_mounts *remote_mounts_new(void);
void remote_mounts_free(struct remote_mounts *mounts);
/* Forgets the mounts, but for those whose child is still waiting. */
void remote_mounts_reset(struct remote_mounts *mounts);

/* As regular_file_open(), for an absolute path. The filter saves the copying of a remote file that is not wanted,
 * and is not asked about a local one. -ETIMEDOUT if the mount does not answer: only the first call waits for that.
 */
int remote_mounts_open(struct remote_mounts *mounts, const char *path, const struct file_filter *filter);
/* How many calls have given -ETIMEDOUT. */
uint64_t remote_mounts_count_timeouts(const struct remote_mounts *mounts);

/* Returns a descriptor. -ENOENT for anything but a regular file with content. */
int regular_file_open(const char *path);
/* An empty file without a name, for a copy. Negative if there is none. */
int temporary_file_open(void);

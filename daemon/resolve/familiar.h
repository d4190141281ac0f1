/* The files that were identified a moment ago, kept open. Nearly every new mapping is of one of them, such as libc,
 * and then takes one fstat() instead of a thread's wakeup and a walk through /proc. Any thread may call. */
#pragma once

#include "id-cache.h"
#include <perfrec/mapping.h>

/* A descriptor blocks an unmount, so all are closed this long after the first was opened. */
#define FAMILIAR_NS NS_PER_S

struct familiar_files {
        pthread_mutex_t lock;
        struct u64map files;
        size_t max_files;
        uint64_t until_ns;
};

void familiar_init(struct familiar_files *familiar);
/* Whether it is one on which an inode number tells a file, and fstat() never waits. The device is the file's. */
bool familiar_suits_file_system(int path_fd, dev_t device);
/* The O_PATH descriptor is of the file that the binary was found to be, in this version. Its file system must suit.
 */
void familiar_add(struct familiar_files *familiar, const struct binary *binary, int path_fd,
                  const struct file_version *version, const struct file_facts *facts);
/* Never waits for a file system. */
bool familiar_recognize(struct familiar_files *familiar, const struct binary *binary, struct file_facts *ret);

bool familiar_is_overdue(struct familiar_files *familiar, uint64_t now_ns);
/* May wait, since the last descriptor of a deleted file or a detached mount takes long to close. */
void familiar_forget(struct familiar_files *familiar);

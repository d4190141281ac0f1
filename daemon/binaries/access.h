/* The daemon can read every file. These say which ones a user may bring it to store. */
#pragma once

#include "binaries/mapped-file.h"

/* Whether all who can run the file can also read it. It holds for whoever mapped the file, then, so there is no
 * need to ask a process for credentials that it may have changed since. */
bool access_runners_can_read(const struct mapped_file *file);
/* Finds a regular file without leaving the root, and returns an O_PATH descriptor. -EACCES unless everyone can read
 * it who can reach the binary, which has this name in its folder. */
int access_open_in_root(int root_fd, const char *path, const struct mapped_file *binary, const char *binary_name);

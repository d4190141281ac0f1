/* The daemon can read every file. These say which ones a user may bring it to store. */
#pragma once

#include <perfrec/mapping.h>
#include <sys/stat.h>

/* Whether all who can run the file can also read it. It holds for whoever mapped the file, then, so there is no
 * need to ask a process for credentials that it may have changed since. */
bool access_runners_can_read(int path_fd, const struct stat *status);

/* Finds a regular file without leaving the root, and returns an O_PATH descriptor. -EACCES unless it is the
 * binary's own file, or everyone can read it who can reach that. */
int access_open_in_root(int root_fd, const char *path, const struct binary *binary);

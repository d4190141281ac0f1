/* Temporary files and folders. */
#pragma once

#include <perfrec/error.h>

/* $TMPDIR or /var/tmp. */
const char *scratch_folder(void);
/* Returns the descriptor of a file there that has no name. */
int scratch_file_open(struct error *error);
/* With all that is in it, as far as that works. Follows no link. */
void folder_remove(const char *folder);
int stream_copy(int from_fd, int to_fd);

/* The temporary folders of captures. */
#pragma once

#include "work/pool.h"

/* Followed by a number. */
#define CAPTURE_FOLDER_PREFIX ".running-"

/* Returns at once, since the disk may be stalled. */
void capture_folder_discard(struct pool *pool, const char *path);
/* Removes what a crash left in this folder: temporary folders, and the files that triggers had not finished. */
void capture_folders_clear(const char *parent_path);

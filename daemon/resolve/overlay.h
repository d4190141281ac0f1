/* Writing to a mapped file of an overlay's lower layer copies it up. The process keeps the old content, while every
 * path and link leads to the new one, under the same device and inode. A mapping of known age is covered by the
 * file's ctime; this covers one that was found in /proc. */
#pragma once

#include "identify.h"

/* Whether the file, open with O_PATH, is on overlayfs and may not be what the process maps. */
bool overlay_hides_mapped_file(int path_fd, const struct file_history *history, const struct binary *binary,
                               const struct sighting *sighting);

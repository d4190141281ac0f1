/* The text of /proc/PID/maps. */
#pragma once

#include <perfrec/buffer.h>

struct maps_line {
        uint64_t start, end, file_offset, device, inode;
        uint32_t prot, flags;
        const char *path; /* points into the text; empty for anonymous memory */
};

/* Replaces the buffer's content, and ends it with a NUL. */
int maps_text_read(int dir_fd, const char *path, struct buffer *text);

/* Parses, in place, the next line that has all the PROT_ bits of prot, and moves the cursor past it. */
bool maps_text_next(char **cursor, uint32_t prot, struct maps_line *ret);

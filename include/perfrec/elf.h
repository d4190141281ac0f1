/* Reads ELF. It is a library of its own, "symbols", which the privileged daemon does not link. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/segments.h>

/* -ENOEXEC if the file is not ELF, -ENODATA if it has no id, -EIO if it could not be read. */
int elf_file_build_id(int fd, struct build_id *ret);
/* The first loadable segments, but for those beyond 4 GiB. None if the file cannot be read. */
struct segments elf_file_segments(int fd);
/* Notes in our own byte order, as sysfs has them, aligned to 4 or 8 bytes. -ENODATA if none is an id. */
int elf_notes_build_id(const void *notes, size_t n_bytes, size_t alignment_bytes, struct build_id *ret);
/* The id of the calling process's vdso. */
int elf_vdso_build_id(struct build_id *ret);

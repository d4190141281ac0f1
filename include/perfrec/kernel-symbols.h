/* From /proc/kallsyms to the symbol store's files, which do not depend on where code was loaded, and from those
 * back to the kallsyms of one recording. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/mapping.h>

#define KALLSYMS_MAX_BYTES ((size_t)128 << 20)

/* Appends what is stored for the kernel or for one module, which is mapped like this, out of the whole text. */
int kernel_symbols_extract(const char *kallsyms, const struct mapping *mapping, struct buffer *stored);
/* Appends the stored symbols at the addresses that this mapping gives them. -EBADMSG if they cannot be placed. */
int kernel_symbols_place(const char *stored, const struct mapping *mapping, struct buffer *kallsyms);

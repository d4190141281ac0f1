/* From /proc/kallsyms to the symbol store's files, which do not depend on where code was loaded, and from those
 * back to the kallsyms of one recording. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/mapping.h>

#define KALLSYMS_MAX_BYTES ((size_t)128 << 20)

/* "ADDRESS TYPE NAME", and perhaps a tab and "[OWNER]". */
struct kallsyms_line {
        uint64_t address;
        char type;
        bool is_code;
        char name[1024], owner[128]; /* the owner has its brackets, and is empty for the kernel itself */
};

/* Takes the next line off the text, passing over any that make no sense. False at the end. */
bool kallsyms_next(const char **text, struct kallsyms_line *ret);

/* Appends what is stored for the kernel or for one module, which is mapped like this, out of the whole text. */
int kernel_symbols_extract(const char *kallsyms, const struct mapping *mapping, struct buffer *stored);
/* Appends the stored symbols at the addresses that this mapping gives them. -EBADMSG if they cannot be placed. */
int kernel_symbols_place(const char *stored, const struct mapping *mapping, struct buffer *kallsyms);

/* From an address to files, lines and inlined functions, by DWARF. What is damaged is left out. */
#pragma once

#include <perfrec/symbolizer.h>

/* The files in which a split unit may be. */
struct split_files {
        /* Appends a name for each. A name that has come before is not opened again. */
        int (*list)(void *context, const char *dwo_name, const char *folder, struct strings *names);
        int (*open)(void *context, const char *name);
        void *context;
};

struct source_index;

/* Reads what it needs of the files. That of dwz may be an error, as it is when there is none. */
int source_index_new(int debug_fd, int dwz_fd, struct split_files split_files, struct source_index **ret);
void source_index_free(struct source_index *index);
/* Of memory, roughly. It grows with each unit that is asked about. NULL has none. */
size_t source_index_bytes(const struct source_index *index);

/* Returns the number of frames, innermost first and at least one, or -ENOMEM. The last is the function that holds
 * the code, and is left without a name. Of the others, `name` is the plain one, and `system_name` may be mangled.
 * The index may be NULL. */
int source_index_find(struct source_index *index, uint64_t address,
                      struct symbol_frame ret[static SYMBOL_FRAMES_MAX]);

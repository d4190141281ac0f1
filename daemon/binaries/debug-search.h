/* Finds the files that have a binary's debug information, under its process's root and then under ours. Only files
 * that everyone may read count, and only root's or those of the binary's owner. */
#pragma once

#include "binaries/identify.h"

/* It has no descriptor if none was found. */
struct debug_file {
        struct mapped_file file;
        struct build_id id; /* its own, which is made of its content if it has none */
        struct debug_links links;
        uint32_t quality;
        bool has_dwarf;
};

static inline void debug_file_done(struct debug_file *debug)
{
        mapped_file_done(&debug->file);
}

/* The first with a symbol table. */
struct debug_file debug_file_find(struct helpers *helpers, struct mapped_file *binary,
                                  const struct file_facts *facts, const char *path);
/* The same while samples wait: it reads no file whole, so it finds only one with the binary's build-id. */
struct debug_file debug_file_find_by_id(struct helpers *helpers, struct mapped_file *binary,
                                        const struct file_facts *facts, const char *path);
/* The same for one file, by its build-id. Takes over the O_PATH descriptor, which may be an error. */
struct debug_file debug_file_check(struct helpers *helpers, int path_fd, const struct file_facts *facts);

/* dwz's common file, and the package of split units. */
struct dwarf_parts {
        struct debug_file dwz, dwp;
};

#define DWARF_PARTS_NONE ((struct dwarf_parts){ .dwz.file = MAPPED_FILE_NONE, .dwp.file = MAPPED_FILE_NONE })

static inline void dwarf_parts_done(struct dwarf_parts *parts)
{
        debug_file_done(&parts->dwz);
        debug_file_done(&parts->dwp);
}

/* Those of the debug file, or of the binary itself if that is NULL. */
struct dwarf_parts dwarf_parts_find(struct helpers *helpers, struct mapped_file *binary,
                                    const struct debug_file *debug, const struct file_facts *facts,
                                    const char *path);

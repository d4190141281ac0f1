/* Puts one binary into the store, with its separate debug file. It blocks for as long as file systems do. */
#pragma once

#include "keeper/keeper.h"
#include "resolve/identify.h"
#include "symbols/copier.h"
#include "symbols/settings.h"

/* O_PATH descriptors, or -1, of a mapped file and of its process's root. */
struct origin {
        int file_fd, root_fd;
};

#define ORIGIN_NONE ((struct origin){ -1, -1 })
void origin_done(struct origin *origin);
int process_open_root(uint32_t tid);

/* An O_PATH descriptor, or -1, of what this thread has mapped there now. */
int sighting_open_mapped(const struct sighting *sighting, uint32_t tid);

/* A mapping in which a sample fell. */
struct use {
        struct binary *binary;
        struct sighting sighting;
};

/* It borrows the binary. */
static inline struct use use_of(uint32_t pid, uint32_t tid, const struct mapping *mapping)
{
        return (struct use){ mapping->binary, { pid, tid, mapping->start, mapping->end, false } };
}

struct deposit {
        const char *store_path;
        struct symbol_settings settings;
        struct keeper *keeper;
        struct copier *copier;
        struct origin held;
        const struct use *uses; /* at least one, all of the same id */
        size_t n_uses;
        bool seeks_debug_file; /* even if the binary is there already */

        uint64_t n_files_added, n_bytes_added;
};

/* -ENOENT if the file is gone, -EACCES if it is execute-only, -EFBIG if it is too large. */
int deposit_run(struct deposit *deposit);

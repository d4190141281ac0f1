/* Makes the files of the symbol store from binaries. Each call blocks for as long as file systems do. */
#pragma once

#include "binaries/identify.h"
#include "binaries/settings.h"
#include "store/symbols.h"

/* What the work on binaries needs, as of its start. */
struct build_id_cache {
        struct helpers *helpers;
        struct store *store;
        struct symbol_settings settings;
        uint32_t while_pid; /* a whole copy is given up when this process ends, unless it is 0 */
        uint64_t n_files_added, n_bytes_added;
};

/* The names of one binary, or its unwind table, in memory. */
struct names {
        int fd;
        uint64_t n_bytes;
        struct build_id id;
        struct symbol_source source;
};

#define NAMES_NONE ((struct names){ .fd = -1 })

static inline void names_done(struct names *names)
{
        closep(&names->fd);
}

/* Takes the names from the binary or its debug file, and closes the binary as soon as it can. -ENOENT if it has
 * changed, -EACCES if it is execute-only. */
int names_make(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
               const char *path, struct names *ret);
/* Succeeds also if the store has better ones, unless it overwrites those. */
int names_store(struct build_id_cache *cache, const struct names *names, bool overwrites);
/* Makes names for an entry that has only a whole binary. -ENOEXEC if that is damaged. */
int names_store_from_entry(struct build_id_cache *cache, const struct build_id *id);

/* Whether a search would find a debug file with symbols that the binary lacks. */
bool has_debug_file(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                    const char *path);
/* Has the store make room for a whole file. */
int whole_begin(struct build_id_cache *cache, enum symbol_file kind, const struct file_version *version,
                const struct file_facts *facts, const struct stored_symbols *stored, struct whole_copy *ret);

struct copy_input {
        const char *path;   /* of the binary */
        struct build_id id; /* that the file must have */
        bool relinks;       /* dwz's common file has been stored for it */
};

/* Must follow, also if the file could not be opened. It closes the file. -EFBIG if that is too large. */
int whole_finish(struct build_id_cache *cache, int open_result, struct mapped_file *file, struct copy_input input,
                 struct whole_copy *copy);
/* Copies the files in which the binary's own DWARF goes on, and closes the binary. Returns whether dwz's is stored.
 */
bool dwarf_parts_store(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                       const char *path, const struct stored_symbols *stored);
/* Copies the binary's debug file whole, if it has one with DWARF, and the rest of that. It closes the binary. */
int debug_file_store(struct build_id_cache *cache, struct mapped_file *file, const struct file_facts *facts,
                     const char *path, const struct stored_symbols *stored);

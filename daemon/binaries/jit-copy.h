/* Keeps the stored copy of one image's JIT files up with them. It compares and copies bytes, and parses none. */
#pragma once

#include "binaries/helper.h"
#include "binaries/jit-origin.h"
#include "store/symbols.h"
#include <perfrec/jit.h>

struct jit_file {
        int fd;
        uint64_t inode, changed_wall_ns; /* when it was last caught up with */
        uint64_t offset;                 /* what comes before has been dealt with */
        uint64_t fingerprint;            /* of that */
        uint64_t first_offset;           /* what comes before is an earlier process's */
        uint64_t looked_ns;
};

struct jit_copy {
        struct store *store;
        struct build_id id;
        struct jit_origin origin;
        struct jit_file files[JIT_CHUNK_DUMP + 1];
        uint64_t stored_bytes;
        uint32_t n_stored_epochs;
        bool full, has_seen_end;

        /* Of the ELF file for perf, as it was last made. */
        uint64_t named_bytes; /* what had been stored by then */
        uint64_t elf_bytes;
        bool is_contested; /* addresses have had several names in the last epoch */
};

/* The start is that of the image, or 0 if unknown. */
int jit_copy_open(struct jit_copy *copy, struct store *store, uint64_t key, uint32_t pid, uint64_t start_ns,
                  uint64_t seen_ns);
void jit_copy_done(struct jit_copy *copy);
/* Gets hold of the files, so that they can be read even once they are deleted. The path may be NULL. */
void jit_copy_find(struct jit_copy *copy, const char *dump_path, bool is_gone);
/* Closes what could keep a file system from being unmounted. */
void jit_copy_let_go(struct jit_copy *copy);
/* Stores what is new. Once the image is gone, that is only files that have not changed since the given time, at
 * which it still ran. An entry that has left the store begins anew, which is looked for at each write
 * and if asked. After a failure the next call tries again. */
int jit_copy_update(struct jit_copy *copy, uint64_t ran_until_ns, bool checks_entry);
/* Stores the starts of the epochs that are new, and has perfrecd-elf make the ELF file of all that is stored. */
int jit_copy_make_elf(struct jit_copy *copy, struct helpers *helpers, const uint64_t *epoch_starts_ns,
                      uint32_t n_epochs);

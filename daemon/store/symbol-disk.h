/* The entries of the symbol store on the disk. It measures and deletes only regular files under our own names, and
 * through no link. */
#pragma once

#include "store/symbol-source.h"
#include <perfrec/symbol-store.h>

#define BLOCK_BYTES UINT64_C(4096)
/* Bounds all that is kept in memory for each id. */
#define SYMBOL_ENTRIES_MAX 262144U

struct build_ids {
        struct build_id *items;
        size_t count, capacity;
};

/* What is stored under one id. All zeroes is nothing. */
struct stored_symbols {
        /* In whole blocks. The first has all that stays as long as its samples, with the folders. */
        uint64_t names_bytes, whole_bytes;
        uint64_t jit_bytes;          /* exact */
        bool has[SYMBOL_FILE_KINDS]; /* not if it is empty; SYMBOL_FILE_DEBUG only for a whole debug file */
        bool has_names;
        /* The first release stored whole binaries and no source. They count as root's, and as the best there is
         * until names have been made of them. */
        bool lacks_names;
        struct symbol_source source;
};

/* perf prefers the table of such a copy to the names, so it is to be replaced when the binary runs again. */
static inline bool stored_copy_is_outdated(const struct stored_symbols *stored)
{
        return stored->has_names && stored->has[SYMBOL_FILE_ELF] && stored->source.edition == 0;
}

struct stored_symbols symbol_disk_read(int symbols_fd, const struct build_id *id);
/* Appends the ids that have a folder. */
int symbol_disk_list(int symbols_fd, struct build_ids *ids);

/* A file that has yet to get its name. O_TMPFILE would do, but NFS lacks it. */
struct draft {
        int fd;
        uint64_t number;
};

int draft_create(int symbols_fd, uint64_t number, struct draft *ret);
/* Writes so many bytes of a file, and then the source, unless that is NULL. */
int draft_fill(const struct draft *draft, int fd, uint64_t n_bytes, const struct symbol_source *source);
/* Closes it, and gives it its name or else removes it. */
int draft_commit(int symbols_fd, struct draft *draft, const struct build_id *id, enum symbol_file file);
void draft_discard(int symbols_fd, struct draft *draft);
/* Removes those that a crash has left. */
void drafts_clear(int symbols_fd);

/* Adds the content of a file to the JIT names, which have this size. A failure leaves them as they were. */
int symbol_disk_append_jit(int symbols_fd, const struct build_id *id, uint64_t offset, int fd, uint64_t n_bytes);
/* For when whole files have all that they have. */
int symbol_disk_park_names(int symbols_fd, const struct build_id *id);
int symbol_disk_remove_file(int symbols_fd, const struct build_id *id, enum symbol_file file);
/* With the files in which its DWARF goes on. */
int symbol_disk_remove_binary(int symbols_fd, const struct build_id *id);
/* Leaves the names, where perf finds them. */
int symbol_disk_remove_whole(int symbols_fd, const struct build_id *id);
int symbol_disk_remove(int symbols_fd, const struct build_id *id);

struct stored_files {
        struct stored_file {
                struct build_id id;
                uint8_t file; /* an enum symbol_file */
        } * items;
        size_t count, capacity;
};

/* Makes these files outlast a power cut. Sorts them. */
int symbol_disk_sync(int symbols_fd, struct stored_files *files);

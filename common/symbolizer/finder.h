/* Finds the files that have a build-id. Whatever place a file comes from, its own id is checked, or else the CRC
 * that its binary gives. */
#pragma once

#include "remote-mounts.h"
#include "servers.h"

#include <gelf.h>
#include <perfrec/debug-files.h>
#include <perfrec/symbol-store.h>
#include <perfrec/symbolizer.h>

struct finder {
        struct strings folders; /* in perf's cache layout */
        const char *cache;      /* the last of them if it is perf's own, which the user has not asked for */
        struct remote_mounts *mounts;
        struct servers *servers; /* NULL unless the user has named some, and they may be asked */
        bool for_bundle;
        int (*open_stored)(const struct build_id *id, enum symbol_file file); /* if set, in place of one folder */
};

/* An ELF file. It is read and not mapped, since it may shrink meanwhile. */
struct found_file {
        Elf *elf; /* NULL if there is none */
        int fd;
};

typedef bool file_test(Elf *elf);
file_test elf_is_whole_binary;

int finder_init(struct finder *finder, const struct symbolizer_options *options);
void finder_done(struct finder *finder);

/* The first that passes the test, of the binary's copies or of its debug files. The path is where the binary was.
 * For an empty id, only the file at the path and the one that it links to are tried. */
struct found_file finder_find(const struct finder *finder, const struct build_id *id, const char *path, bool debug,
                              file_test *test);
/* The same for one kind of place: the folders but perf's cache, or one path. */
struct found_file finder_find_stored(const struct finder *finder, const struct build_id *id, enum symbol_file file,
                                     file_test *test);
struct found_file finder_find_at(const struct finder *finder, const struct build_id *id, const char *path,
                                 file_test *test);
/* Returns a descriptor of whatever regular file with content is there. The folder is one of the finder's. */
int finder_open_stored(const struct finder *finder, const char *folder, const struct build_id *id,
                       enum symbol_file file);
/* The size of all that the folders but perf's cache have for the id. */
uint64_t finder_stored_bytes(const struct finder *finder, const struct build_id *id);
/* Gives the id of the file that is at the path now, if there is one. */
void finder_read_id(const struct finder *finder, const char *path, struct build_id *ret);
/* As symbolizer_open_binary() and symbolizer_open_debug_frame(). */
int finder_open_binary(const struct finder *finder, const struct build_id *id, const char *path);
int finder_open_debug_frame(const struct finder *finder, const struct build_id *id, const char *path);
/* Returns a descriptor of dwz's common file for this debug file of the binary, or -ENOENT. */
int finder_open_dwz(const struct finder *finder, const struct build_id *id, const char *path,
                    const struct found_file *debug);
/* As symbolizer_open_unstored(). */
void finder_find_unstored(const struct finder *finder, const struct build_id *id, const char *path,
                          int ret_fds[static SYMBOL_FILE_KINDS]);

/* Where it is, with links resolved. */
char *found_file_path(const struct found_file *file, char path[static PATH_MAX]);
/* Ends all but the descriptor, and returns that or -ENOENT. */
int found_file_take_fd(struct found_file file);
void found_file_done(struct found_file *file);

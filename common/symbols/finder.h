/* Finds the files that have a build-id. Whatever place a file comes from, its own id is checked. */
#pragma once

#include <elfutils/debuginfod.h>
#include <gelf.h>
#include <perfrec/strings.h>
#include <perfrec/symbol-store.h>
#include <perfrec/symbolizer.h>

struct finder {
        struct strings folders;    /* in perf's cache layout */
        debuginfod_client *client; /* NULL unless the user has named servers */
        bool only_folders;
};

/* An ELF file. It is read and not mapped, since it may shrink meanwhile. */
struct found_file {
        Elf *elf; /* NULL if there is none */
        int fd;
};

typedef bool file_test(Elf *elf);

int finder_init(struct finder *finder, const struct symbolizer_options *options);
void finder_done(struct finder *finder);

/* The first that passes the test, of the binary's copies or of its debug files. The path is where the binary was.
 * For an empty id, only the file at the path is tried. */
struct found_file finder_find(const struct finder *finder, const struct build_id *id, const char *path, bool debug,
                              file_test *test);
/* Whatever regular file is there. */
int regular_file_open(const char *path);

/* Closes the descriptor. What has been read stays. */
void found_file_detach(struct found_file *file);
void found_file_done(struct found_file *file);

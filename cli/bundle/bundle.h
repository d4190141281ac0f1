/* A bundle is a tar.zst of one folder: a perf.data file, its symbols, notes on what it lacks, and a script that
 * opens it in perf. */
#pragma once

#include <perfrec/error.h>
#include <perfrec/symbolizer.h>
#include <stdatomic.h>

#define BUNDLE_SUFFIX ".tar.zst"
#define BUNDLE_DATA "perf.data"
#define BUNDLE_VERSION_NAME "VERSION"
#define BUNDLE_VERSION "perfrec bundle 1\n"

/* A bundle may unpack to this much, and so many times its size more. */
#define BUNDLE_UNPACKED_BASE_BYTES (UINT64_C(256) << 20)
#define BUNDLE_UNPACKED_RATIO 1000U
#define BUNDLE_MEMBER_OVERHEAD_BYTES UINT64_C(12288) /* its last block, and folders */
#define BUNDLE_MEMBERS_MAX 100000U

struct bundle_order {
        int data_fd;
        const char *target;                   /* gives the folder its name */
        const struct strings *symbol_folders; /* searched in order */
        struct symbolizer *symbolizer;        /* finds what the folders lack */
        struct strings *notes;                /* what it lacks; may grow */
        const atomic_bool *cancel;
};

int bundle_write(const struct bundle_order *order, int fd, struct error *error);

/* Whether a regular file starts as a bundle does. */
bool bundle_detect(int fd);

/* A folder that goes away with bundle_done(), or with this process, however that ends. */
struct bundle {
        char *folder;
        int janitor_fd;
        pid_t janitor_pid;
};

/* Unpacks the file and the symbols, and nothing else. bundle_done() must follow, even after a failure. */
int bundle_unpack(int fd, const char *name, struct bundle *bundle, struct error *error);
void bundle_done(struct bundle *bundle);

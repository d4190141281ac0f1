/* A recording's files on the disk, one after another. Every call may wait for the disk, and failures are logged
 * here. */
#pragma once

#include "store/store.h"
#include <perfrec/log.h>
#include <perfrec/writer.h>

struct rotation {
        struct store *store;
        char *recording;
        struct writer *writer;
        atomic_int error; /* of the last attempt to write; the one field that other threads may read */

        int folder_fd, fd; /* -1 between files, and once a file is given up */
        struct store_file file;
        bool has_records;
        bool cleared_up; /* until then, each new file tries again */
        struct rate_limit list_warning;
        uint64_t next_name_wall_ns; /* names increase, whatever the wall clock does */
};

/* Does not touch the disk. The rotation needs rotation_done() even after a failure. */
int rotation_init(struct rotation *rotation, struct store *store, const char *recording);
void rotation_done(struct rotation *rotation);

/* Creates the folder. */
int rotation_check_folder(struct rotation *rotation, struct error *error);
/* Hands what an earlier run left open, or closed just before its end, to the store, and learns where its names
 * ended. */
void rotation_clear_up(struct rotation *rotation);

/* A failure gives the file up, and is repeated by later calls for the same file. */
int rotation_begin(struct rotation *rotation, struct description *description, struct clock_pair start);
int rotation_write(struct rotation *rotation, const struct buffer *records);
int rotation_end(struct rotation *rotation, const struct file_summary *summary);
/* Leaves the file, if there is one, to the store as far as it got. */
void rotation_give_up(struct rotation *rotation);

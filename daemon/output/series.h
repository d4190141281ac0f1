/* A recording's files on the disk, one after another. Every call may wait for the disk, and failures are logged
 * here. */
#pragma once

#include "keeper/keeper.h"
#include <perfrec/log.h>
#include <perfrec/writer.h>

struct series {
        struct keeper *keeper;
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

/* Does not touch the disk. The series needs series_done() even after a failure. */
int series_init(struct series *series, struct keeper *keeper, const char *recording);
void series_done(struct series *series);

/* Creates the folder. */
int series_check_folder(struct series *series, struct error *error);
/* Hands what an earlier run left open, or closed just before its end, to the keeper, and learns where its names
 * ended. */
void series_clear_up(struct series *series);

/* A failure gives the file up, and is repeated by later calls for the same file. */
int series_begin(struct series *series, struct description *description, struct clock_pair start);
int series_write(struct series *series, const struct buffer *records);
int series_end(struct series *series, const struct file_summary *summary);
/* Leaves the file, if there is one, to the keeper as far as it got. */
void series_give_up(struct series *series);

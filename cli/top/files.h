/* The files that top reads, for any time, while the daemon adds and deletes them. */
#pragma once

#include "query/profiling.h"

#include <perfrec/timeline.h>

/* All zeroes but for the first two fields is empty. Times are on the wall clock, unless the files have none. */
struct top_files {
        const struct cli *cli;
        const atomic_bool *cancel;
        struct profiling profiling; /* what the flags gave. Its selection has no window once the files are open */

        bool in_folders; /* otherwise the operands name files, and nothing changes */
        bool lacks_wall_clock;
        bool recording, paused;
        uint64_t written_ns;     /* when the recording's file last grew */
        bool missed;             /* a file has turned up that holds some of the time that was read */
        struct time_span extent; /* of all files; zeroes if there is none */

        char *store;
        struct query found;
        struct time_span searched;
        uint64_t folder_changed_ns; /* as of the search; 0 to search again */
        uint64_t open_identity;     /* of the file that is being written */
        uint64_t read_until_ns;
};

/* What some time needs of the files. It borrows from them, until they are next searched. */
struct top_part {
        struct selection selection;
        ARRAY(struct input) inputs;
        struct replay_part replay;
};

/* Has the daemon flush, this once, if the flags select up to now. Gives the window that they select. */
int top_files_open(struct top_files *files, struct time_span *ret_window, struct error *error);
/* Finds the files of this time, and whether one is being written. It is cheap unless the folder has changed. */
int top_files_search(struct top_files *files, struct time_span span, struct error *error);
void top_files_done(struct top_files *files);

/* The span must have been searched. The bookmark may be NULL. */
int top_part_init(struct top_part *part, struct top_files *files, const struct selection *selection,
                  struct time_span span, struct replay_bookmark *bookmark);
void top_part_done(struct top_part *part);

enum top_reading {
        READ_CPU,
        READ_VITALS, /* and perhaps the CPU time */
        READ_BOTH,
};

int top_files_read_timeline(struct top_files *files, struct time_span span, enum top_reading reading,
                            struct replay_bookmark *bookmark, struct timeline *ret, struct error *error);

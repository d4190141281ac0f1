/* Follows a capture in the daemon from its start to its end. */
#pragma once

#include "client/client.h"
#include <perfrec/strings.h>

struct capture_run {
        const struct cli *cli;
        struct client client; /* the files last as long as this is connected */
        int signal_fd;
        uint64_t id, start_ns;
        struct strings notes; /* those that have been printed */
        char *folder;
        bool is_of_memory;
};

/* Takes the parameters, and returns once the daemon is sampling. From here on, SIGINT and SIGTERM only end the
 * capture. capture_run_done() must follow, even after a failure. */
int capture_run_start(struct capture_run *run, json_object *parameters, struct error *error);
/* Shows progress until the files are complete. The duration is 0 if none was asked for. */
int capture_run_wait(struct capture_run *run, uint64_t duration_ns, struct error *error);
/* Prints a note, unless that has been done. */
void capture_run_note(struct capture_run *run, const char *note);
void capture_run_done(struct capture_run *run);

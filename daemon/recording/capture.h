/* Captures: recordings with an end, each written to a temporary folder. For the manager's thread. */
#pragma once

#include "recording/recordings.h"
#include <systemd/sd-event.h>

enum capture_ending {
        CAPTURE_RAN_ITS_TIME,
        CAPTURE_STOPPED, /* by capture_stop() */
        CAPTURE_FULL,    /* by its own limit, or by keep-free */
        CAPTURE_DAEMON_STOPPED,
};

struct capture;

struct capture_request {
        const struct recording_config *config; /* copied; its rotation and retention are ignored */
        uint64_t duration_ns;
        uint64_t max_bytes; /* it ends at the first tick that finds so much on the disk; 0 for no limit */

        /* Each tick while it runs. May be NULL, and must not release the capture. */
        void (*progress)(void *context, struct capture *capture);
        /* Once, when its files are closed; never from within a call of this header. It may release the capture. */
        void (*finished)(void *context, struct capture *capture);
        void *context;
};

/* Its owner may read the fields. */
struct capture {
        struct captures *captures;
        struct capture_request request;
        struct recording *recording; /* NULL once it has finished */
        sd_event_source *timer;
        bool released;

        char *path; /* of its folder, absolute, which store_list() can list */
        /* It has every sample after the start and none before. Its last may come a little after the end. */
        struct clock_pair start;
        uint64_t end_ns;
        struct recorder_totals totals;
        uint64_t n_bytes;
        enum capture_ending ending;
        int write_error; /* a negative errno if the disk cost it samples or the end of a file */
};

struct captures {
        struct recordings *recordings;
        sd_event *loop;
        char *store_path; /* absolute */
        bool closed;
        ARRAY(struct capture *) all;
};

/* The events are on when it returns. -EINVAL if the request is wrong. No limit for clients is applied here. */
int capture_start(struct captures *captures, const struct capture_request *request, struct capture **ret,
                  struct error *error);
/* Ends it early. It finishes as usual. */
void capture_stop(struct capture *capture);
/* Every capture must be released. That stops it, ends the callbacks, and has its folder removed. */
void capture_release(struct capture *capture);

/* The rest is for the manager. */

/* Also removes the temporary folders that an earlier daemon left. The store must be locked. */
int captures_init(struct captures *captures, struct recordings *recordings, sd_event *loop, const char *store_path,
                  struct error *error);
void captures_watch(struct captures *captures);
/* Closes a capture's recording, which recordings_take_finished() has returned. */
void captures_finish(struct captures *captures, struct recording *recording);
/* Ends those that run, and refuses new ones. */
void captures_close(struct captures *captures);
/* After the owners have released theirs. */
void captures_done(struct captures *captures);

/* A place that files are shipped to. Each has a process and an upload state of its own, so none waits for another.
 *
 * A target only sends. Finding files, remembering what was sent, backoff and the status are done for it. It can be
 * killed at any instant and is then given the same files again, perhaps in other batches, so sending must be
 * idempotent file by file. */
#pragma once

#include "ship/config.h"

#include <perfrec/profile.h>

enum ship_outcome {
        SHIP_PENDING, /* to be tried again */
        SHIP_SENT,
        SHIP_GONE,    /* retention came first */
        SHIP_SKIPPED, /* damaged, so that trying again is of no use */
};

struct ship_file {
        const char *path; /* relative to the store: default/NAME.perf.data, captures/TRIGGER/..., symbols/... */
        uint64_t n_bytes;
        uint64_t replaced_bytes;   /* of the poorer file that was sent under this path before; else 0 */
        enum ship_outcome outcome; /* for the target to set */
};

struct ship_batch {
        const struct ship_config *config; /* its paths are absolute */
        const char *scratch_path;         /* an empty folder of this target's */
        struct ship_file *files;          /* oldest first */
        size_t n_files;
        void **memory; /* NULL at first; what the target puts there lasts as long as its process */
        struct symbolizer
                *symbolizer; /* for all its files, since reading symbols costs more than reading samples */
};

/* Outcomes count also if it fails. The error is logged and stored, so it holds no secret. */
typedef int ship_send_function(struct ship_batch *batch, struct error *error);

struct ship_target {
        const char *name;
        /* NULL if the target is not configured. When the text changes, everything is sent again. */
        const char *(*destination)(const struct ship_config *config);
        bool takes_captures; /* triggers' files, whose samples are in a recording's too */
        ship_send_function *send;
        ship_send_function *send_symbols; /* may be NULL; called before the files that need them */
};

/* Each is listed in ship.c. */
extern const struct ship_target ship_target_rclone, ship_target_pprof, ship_target_clickhouse;

/* Symbolises one file from the store's symbols. Returns 1 with a profile, which may have no entries. Returns 0
 * after setting the outcome of a file that is gone or unreadably damaged. */
int ship_file_profile(const struct ship_batch *batch, struct ship_file *file, const struct profile_options *options,
                      struct profile *ret, struct error *error);

/* date=YYYY-MM-DD/host=HOST/RECORDING/NAME, without a suffix: unique in a fleet, and the same at each try. Returns
 * 1, or 0 after setting the outcome of a file that is gone. */
int ship_file_object(const struct ship_batch *batch, struct ship_file *file, char object[static PATH_MAX],
                     struct error *error);

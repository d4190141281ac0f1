/* STATE/status.json: how far each target has come. It is replaced whole, at least once per interval while a target
 * is not in the middle of a batch. Counters last across restarts.
 *
 *   { "version": 1, "targets": [ { "name": "rclone", "backlog_files": 0, ... } ] }
 *
 * with the fields below under their own names. */
#pragma once

#include <perfrec/error.h>

#define SHIP_STATUS_NAME "status.json"
#define SHIP_STATUS_VERSION 1
#define SHIP_TARGETS_MAX 8

struct ship_target_status {
        char name[32]; /* rclone, pprof or clickhouse */
        uint64_t updated_wall_ns;
        uint64_t backlog_files, backlog_bytes; /* closed files that wait; symbols are not among them */
        uint64_t oldest_wall_ns;               /* when the oldest of them was closed; 0 without a backlog */
        uint64_t sent_files, sent_bytes;       /* bytes as in the store */
        uint64_t sent_symbols;
        uint64_t deleted_unsent_files;
        uint64_t skipped_files;   /* damaged */
        uint64_t failures;        /* rounds that failed */
        uint64_t success_wall_ns; /* when the backlog was last cleared; 0 if never */
        char error[768];          /* of the last round; empty if that went well */
};

struct ship_status {
        struct ship_target_status targets[SHIP_TARGETS_MAX]; /* those that are configured */
        size_t n_targets;
};

/* -ENOENT if nothing has shipped from this folder, and -EBADMSG for a damaged file or another version. */
int ship_status_read(const char *state_path, struct ship_status *ret, struct error *error);
int ship_status_write(const char *state_path, const struct ship_status *status, struct error *error);

/* The recordings that exist, and the changes that bring them in line with a configuration. */
#pragma once

#include "recording/governor.h"
#include "recording/recording.h"

struct recordings {
        struct host *host;
        ARRAY(struct recording *) all;
        uint32_t last_number;
        uint64_t queue_limit_bytes;
        uint64_t last_capture_end_ns;
        struct load load;
};

/* Opens the events of every recording that is new or changed. Disturbs nothing, and after a failure leaves nothing
 * behind. -EINVAL if the configuration is wrong. */
int recordings_prepare(struct recordings *recordings, const struct config *config, struct error *error);
/* Whether a prepared recording synthesizes every task, and so has to wait for the first scan. */
bool recordings_wait_for_scan(const struct recordings *recordings);
/* Starts what was prepared and need not wait, and ends what the configuration no longer has. */
int recordings_commit(struct recordings *recordings, const struct config *config, uint64_t end_ns,
                      struct error *error);

/* Starts a recording that no configuration touches, in a folder of the store. */
int recordings_start_capture(struct recordings *recordings, const struct recording_config *config,
                             const char *folder, struct recording **ret, struct error *error);
/* Tells the table of binaries whose files it may open. To be called at each tick. */
void recordings_select_processes(struct recordings *recordings);
size_t recordings_count_captures(const struct recordings *recordings);
/* The load of their samples since the last call. */
struct load recordings_take_load(struct recordings *recordings);

/* Does host_follow_cpus(). Recordings open their events anew at their next tick. */
int recordings_follow_cpus(struct recordings *recordings, struct error *error);

/* The one of this name that is neither ending nor a capture, or NULL. */
struct recording *recordings_find(const struct recordings *recordings, const char *name);
/* Takes out one that has finished, or gives NULL. To be called at each tick, and when the host's eventfd is
 * written. */
struct recording *recordings_take_finished(struct recordings *recordings);
/* The merge must have stopped. */
void recordings_done(struct recordings *recordings);

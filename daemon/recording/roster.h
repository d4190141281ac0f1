/* The recordings that exist, and the changes that bring them in line with a configuration. */
#pragma once

#include "recording/recording.h"

/* Roughly the bytes of samples that were handled, which is what CPU time goes by. */
struct load {
        uint64_t of_recordings, of_captures;
};

struct roster {
        struct machine *machine;
        ARRAY(struct recording *) recordings;
        uint32_t last_number;
        uint64_t queue_limit_bytes;
        uint64_t last_capture_end_ns;
        struct load load;
};

/* Opens the events of every recording that is new or changed. Disturbs nothing, and after a failure leaves nothing
 * behind. -EINVAL if the configuration is wrong. */
int roster_prepare(struct roster *roster, const struct config *config, struct error *error);
/* Whether a prepared recording announces every task, and so has to wait for the first scan. */
bool roster_waits_for_scan(const struct roster *roster);
/* Starts what was prepared and need not wait, and ends what the configuration no longer has. */
int roster_commit(struct roster *roster, const struct config *config, uint64_t end_ns, struct error *error);

/* Starts a recording that no configuration touches, in a folder of the store. */
int roster_start_capture(struct roster *roster, const struct recording_config *config, const char *folder,
                         struct recording **ret, struct error *error);
size_t roster_count_captures(const struct roster *roster);
/* The load since the last call. */
struct load roster_take_load(struct roster *roster);

/* To be called when machine_follow_cpus() asks for it. Recordings open their events anew at their next tick. */
int roster_follow_cpus(struct roster *roster, struct error *error);

/* The one of this name that is neither ending nor a capture, or NULL. */
struct recording *roster_find(const struct roster *roster, const char *name);
/* Takes out one that has finished. NULL if there is none. */
struct recording *roster_take_finished(struct roster *roster);
/* Nothing says when a writer has ended, so the caller has to ask again soon. */
bool roster_waits_for_writer(const struct roster *roster);
/* The merge must have stopped. */
void roster_done(struct roster *roster);

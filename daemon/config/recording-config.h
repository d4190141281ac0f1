/* The settings of one recording, whether from flags, a section or a client's request for a capture. */
#pragma once

#include "events/event.h"
#include <perfrec/retention.h>

#define DEFAULT_RECORDING_NAME "default"
#define RECORDING_NAME_MAX_BYTES 64U
#define LABELS_MAX 64U
#define CAPTURE_PIDS_MAX 64U

enum side_band_mode {
        SIDE_BAND_AUTOMATIC, /* all if a sched: tracepoint is recorded */
        SIDE_BAND_NEEDED,
        SIDE_BAND_ALL,
};

struct recording_config {
        char *name;
        struct strings settings; /* as KEY=VALUE, in order: all that differs from the defaults */

        /* For messages. Where a setting stands is no part of what it says, so these are not among the settings. */
        char *origin;                 /* FILE:LINE of its first section, or NULL if no file names it */
        struct strings event_origins; /* FILE:LINE or "--event" for each of request.specs, if known */

        struct event_request request;
        struct cpuset cpus; /* empty for all */
        char *cgroup;
        uint32_t pids[CAPTURE_PIDS_MAX], n_pids; /* of a capture: only these processes and their descendants */
        uint64_t ring_bytes;                     /* 0 leaves it to us */
        enum side_band_mode side_band;
        bool all_cgroups;
        int32_t compression_level;
        uint64_t rotate_ns, rotate_bytes;
        struct retention keep;
        struct strings labels; /* KEY=VALUE */
};

/* Sets the defaults. */
int recording_config_init(struct recording_config *config, const char *name);
int recording_config_copy(const struct recording_config *config, struct recording_config *ret);
void recording_config_done(struct recording_config *config);

/* A setting of a recording: a long flag, and a key of its section. */
struct recording_key {
        const char *name;
        char letter;          /* of the short flag, or 0 */
        const char *argument; /* its name in the help; NULL if the flag takes none and the key yes or no */
        const char *help;
        int (*set)(struct recording_config *config, const char *value, struct error *error);
};

/* Ends with an entry that has no name. */
extern const struct recording_key recording_keys[];
const struct recording_key *recording_key_find(const char *name);

/* -EINVAL with the reason if the value is wrong. The reason does not name the key. */
int recording_config_set(struct recording_config *config, const struct recording_key *key, const char *value,
                         struct error *error);
/* Gives the key its default again, as if it had never been set. */
int recording_config_reset(struct recording_config *config, const struct recording_key *key, struct error *error);
/* As a line of a file does: sets the key, or resets it if the value is empty. */
int recording_config_assign(struct recording_config *config, const struct recording_key *key, const char *value,
                            struct error *error);
/* The label that has the same key as this KEY=VALUE, or NULL. */
char **recording_config_find_label(const struct recording_config *config, const char *label);

/* A name is also that of a folder in the store. The kind is what it names, for the message. */
int folder_name_check(const char *name, const char *kind, struct error *error);
int recording_name_check(const char *name, struct error *error);

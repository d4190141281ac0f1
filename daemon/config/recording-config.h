/* The settings of one recording, whether from flags, a section or a client's request for a capture. */
#pragma once

#include "events/event.h"
#include <perfrec/config-key.h>
#include <perfrec/retention.h>
#include <perfrec/store.h>

#define DEFAULT_RECORDING_NAME "default"
#define RECORDING_NAME_MAX_BYTES STORE_FOLDER_NAME_MAX_BYTES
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
        bool sums_short_sleeps; /* off-cpu has no threshold of the user's */
        bool stalls, vitals;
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

/* Of [recording NAME]. They have no presets, since some keys add up. */
extern const struct config_key recording_keys[];
const struct config_key *recording_key_find(const char *name);

/* -EINVAL with the reason if the value is wrong. The reason does not name the key. */
int recording_config_set(struct recording_config *config, const struct config_key *key, const char *value,
                         struct error *error);
/* Gives the key its default again, as if it had never been set. */
int recording_config_reset(struct recording_config *config, const struct config_key *key, struct error *error);
/* Takes a line of a file, whose key must be a recording's. An empty value resets it. */
int recording_config_assign(struct recording_config *config, const struct ini_entry *entry, struct error *error);
/* The label that has the same key as this KEY=VALUE, or NULL. */
char **recording_config_find_label(const struct recording_config *config, const char *label);

/* A name is also that of a folder in the store. The kind is what it names, for the message. */
int folder_name_check(const char *name, const char *kind, struct error *error);
int recording_name_check(const char *name, struct error *error);

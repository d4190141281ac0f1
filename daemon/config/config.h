/* What the daemon is asked to do, whether by flags or by a file. */
#pragma once

#include "events/event.h"
#include "symbols/settings.h"
#include <perfrec/retention.h>
#include <perfrec/store.h>

#define RECORDINGS_MAX 64U
#define LABELS_MAX 64U
#define CAPTURE_PIDS_MAX 64U
#define RECORDING_NAME_MAX_BYTES 64U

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
        char letter; /* of the short flag, or 0 */
        const char *
                argument; /* its name in the help; NULL for a flag that takes none, and whose key takes yes or no */
        const char *help;
        int (*set)(struct recording_config *config, const char *value, struct error *error);
};

/* Ends with an entry that has no name. */
extern const struct recording_key recording_keys[];

/* -EINVAL with the reason if the value is wrong. The reason does not name the key. */
int recording_config_set(struct recording_config *config, const struct recording_key *key, const char *value,
                         struct error *error);
/* Gives the key its default again, as if it had never been set. */
int recording_config_reset(struct recording_config *config, const struct recording_key *key, struct error *error);
const struct recording_key *recording_key_find(const char *name);
/* A name is also that of a folder in the store. The kind is what it names, for the message. */
int folder_name_check(const char *name, const char *kind, struct error *error);
int recording_name_check(const char *name, struct error *error);

/* What a client of the control socket may ask for. */
struct capture_limits {
        uint64_t n_at_once, n_per_minute, duration_ns, freq_hz, n_bytes;
        bool stacks_for_all; /* copies of stacks are not only for root */
};

struct config {
        char *store_path;
        char *socket_path;          /* NULL leaves it to us */
        bool has_own_store;         /* --output was given, so the socket belongs there */
        uint64_t duration_ns;       /* 0 for no end */
        uint64_t queue_limit_bytes; /* 0 leaves it to us */
        uint32_t cpu_budget_ppm;    /* of all CPUs together; 0 for none */
        struct reserve keep_free;
        struct symbol_settings symbols;
        struct capture_limits capture_limits;
        bool check_only;
        ARRAY(struct recording_config) recordings;
        ARRAY(struct trigger_config) triggers;
};

void config_done(struct config *config);

/* A setting of the daemon: a long flag, and a key of [daemon]. */
struct daemon_key {
        const char *name;
        char letter; /* of the short flag, or 0 */
        const char *argument, *help;
        const char *preset; /* the default, as a value */
        int (*set)(struct config *config, const char *value, struct error *error);
};

/* Ends with an entry that has no name. */
extern const struct daemon_key daemon_keys[];

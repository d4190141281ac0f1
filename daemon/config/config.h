/* What the daemon is asked to do, whether by flags or by a file. */
#pragma once

#include "binaries/settings.h"
#include "config/recording-config.h"

#define RECORDINGS_MAX 64U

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
        bool runtimes; /* frames of Python, Java and JavaScript are read from their processes */
        struct capture_limits capture_limits;
        bool check_only;
        ARRAY(struct recording_config) recordings;
        ARRAY(struct trigger_config) triggers;
};

void config_done(struct config *config);

/* Without the symbol store, their frames would have no names. */
static inline bool config_reads_runtimes(const struct config *config)
{
        return config->runtimes && config->symbols.level != SYMBOLS_NONE;
}

/* Of [daemon]. */
extern const struct config_key daemon_keys[];

/* The [trigger NAME] sections. */
#pragma once

#include "config/config.h"
#include <perfrec/ini-file.h>

#define TRIGGERS_MAX 128U

/* What a trigger can watch. The kernel counts the first ones in time. */
enum gauge {
        GAUGE_CPU_PRESSURE,
        GAUGE_MEMORY_PRESSURE,
        GAUGE_IO_PRESSURE,
        GAUGE_CPU_USE,
        GAUGES_OF_TIME,
        GAUGE_MEMORY_USE = GAUGES_OF_TIME,
        GAUGES_COUNT,
};

/* As their keys are spelled. */
extern const char *const gauge_names[GAUGES_COUNT];

struct threshold {
        uint64_t ppm;    /* of the window, or of the memory limit; 0 if the gauge is not watched */
        bool full;       /* of pressure: all tasks were stalled, and not just some */
        bool of_one_cpu; /* of CPU use: a share of one CPU, and not of all together */
};

struct trigger_config {
        /* The name, the origin, and the keys that a recording has too: cgroup, freq, compress, keep and label. */
        struct recording_config base;
        bool enabled;
        bool memory; /* it saves a capture of memory instead of the recording */
        char recording[RECORDING_NAME_MAX_BYTES + 1];
        struct threshold thresholds[GAUGES_COUNT];
        uint64_t window_ns;
        uint64_t every_ns, jitter_ns; /* 0 for none */
        uint64_t before_ns, after_ns, cooldown_ns;
};

int trigger_config_copy(const struct trigger_config *config, struct trigger_config *ret);
void trigger_config_done(struct trigger_config *config);
bool trigger_watches_gauge(const struct trigger_config *trigger);

int trigger_configs_take(struct config *config, const struct ini_entry *entry, struct error *error);
/* Once the recordings are known: drops the triggers that are off, and checks the keys of the others together. */
int trigger_configs_finish(struct config *config, struct error *error);

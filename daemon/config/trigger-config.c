#include "config/trigger-config.h"
#include <perfrec/clock.h>
#include <perfrec/description.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

const char *const gauge_names[GAUGES_COUNT] = { "cpu-pressure", "memory-pressure", "io-pressure", "cpu-use",
                                                "memory-use" };

static const char *const base_keys[] = { "cgroup", "freq", "compress", "keep", "label", NULL };

int trigger_config_copy(const struct trigger_config *config, struct trigger_config *ret)
{
        struct trigger_config copy = *config;

        int r = recording_config_copy(&config->base, &copy.base);
        if (r >= 0)
                *ret = copy;
        return r;
}

void trigger_config_done(struct trigger_config *config)
{
        recording_config_done(&config->base);
}

/* "some 10%" or "full 10%", as the kernel's files name them. */
static const char *skip_extent(const char *value, bool *ret_full)
{
        *ret_full = strncasecmp(value, "full", 4) == 0;
        return *ret_full || strncasecmp(value, "some", 4) == 0 ? value + 4 + strspn(value + 4, " \t") : value;
}

static bool parse_cpus(const char *value, uint64_t *ret_ppm)
{
        char *end;
        double n_cpus = strtod(value, &end);

        if (end != value + strspn(value, "0123456789.") || n_cpus < 0.001 || n_cpus > CPUS_MAX)
                return false;
        end += strspn(end, " \t");
        *ret_ppm = (uint64_t)(n_cpus * 1e6);
        return strcasecmp(end, "cpu") == 0 || strcasecmp(end, "cpus") == 0;
}

static int set_threshold(struct threshold *threshold, bool is_pressure, const char *value, struct error *error)
{
        uint32_t ppm = 0;

        *threshold = (struct threshold){ .of_one_cpu = !is_pressure };
        if (value_is_none(value) || (!is_pressure && parse_cpus(value, &threshold->ppm)))
                return 0;
        if (value_parse_percent(is_pressure ? skip_extent(value, &threshold->full) : value, &ppm, error) < 0 ||
            ppm == 0)
                return error_set(error, -EINVAL, "'%s' is not a share above zero and up to 100%%, such as %s",
                                 value, is_pressure ? "20% or full 5%" : "80% (of all CPUs) or 1.5 CPUs");
        threshold->ppm = ppm;
        threshold->of_one_cpu = false;
        return 0;
}

static int set_pressure(void *threshold, const char *value, struct error *error)
{
        return set_threshold(threshold, true, value, error);
}

static int set_cpu_use(void *threshold, const char *value, struct error *error)
{
        return set_threshold(threshold, false, value, error);
}

static int set_memory_use(void *field, const char *value, struct error *error)
{
        uint32_t ppm = 0;

        if (!value_is_none(value) && (value_parse_percent(value, &ppm, error) < 0 || ppm == 0))
                return error_set(error, -EINVAL, "'%s' is not a share of the memory limit, such as 80%%", value);
        *(struct threshold *)field = (struct threshold){ .ppm = ppm };
        return 0;
}

static int set_recording(void *name, const char *value, struct error *error)
{
        text_copy(name, RECORDING_NAME_MAX_BYTES + 1, value);
        return *value ? recording_name_check(value, error) : 0;
}

#define FIELD(type, field) KEY_FIELD(type, trigger_config, field)

static const struct config_key trigger_keys[] = {
        { "window", .preset = "2s", FIELD(KEY_DURATION, window_ns), .min = NS_PER_S, .max = NS_PER_HOUR },
        { "every", .preset = "none", FIELD(KEY_DURATION, every_ns), .min = NS_PER_S, .max = 365 * NS_PER_DAY },
        { "jitter", .preset = "none", FIELD(KEY_DURATION, jitter_ns), .max = 365 * NS_PER_DAY },
        { "before", .preset = "30s", FIELD(KEY_DURATION, before_ns), .max = NS_PER_HOUR },
        { "after", .preset = "10s", FIELD(KEY_DURATION, after_ns), .max = 10 * NS_PER_MINUTE },
        { "cooldown", .preset = "5min", FIELD(KEY_DURATION, cooldown_ns), .max = 365 * NS_PER_DAY },
        { "cpu-pressure", .preset = "none", FIELD(KEY_CUSTOM, thresholds[GAUGE_CPU_PRESSURE]),
          .parse = set_pressure },
        { "memory-pressure", .preset = "none", FIELD(KEY_CUSTOM, thresholds[GAUGE_MEMORY_PRESSURE]),
          .parse = set_pressure },
        { "io-pressure", .preset = "none", FIELD(KEY_CUSTOM, thresholds[GAUGE_IO_PRESSURE]),
          .parse = set_pressure },
        { "cpu-use", .preset = "none", FIELD(KEY_CUSTOM, thresholds[GAUGE_CPU_USE]), .parse = set_cpu_use },
        { "memory-use", .preset = "none", FIELD(KEY_CUSTOM, thresholds[GAUGE_MEMORY_USE]),
          .parse = set_memory_use },
        { "memory", .preset = "no", FIELD(KEY_BOOLEAN, memory) },
        { "recording", .preset = "", FIELD(KEY_CUSTOM, recording), .parse = set_recording },
        { "enabled", .preset = "yes", FIELD(KEY_BOOLEAN, enabled) },
        { 0 },
};

static int take_entry(struct trigger_config *trigger, const struct ini_entry *entry, struct error *error)
{
        const struct config_key *key = config_key_find(trigger_keys, entry->key);

        if (key)
                return config_key_assign(key, trigger, entry, error);
        for (const char *const *name = base_keys; *name; name++)
                if (streq(entry->key, *name))
                        return recording_config_assign(&trigger->base, entry, error);
        if (recording_key_find(entry->key))
                return error_set(error, -EINVAL,
                                 "the key '%s' belongs in the trigger's [recording NAME], not in [trigger %s]",
                                 entry->key, entry->name);
        return config_keys_refuse(trigger_keys, base_keys, entry, error);
}

static int add_trigger(struct config *config, const struct ini_entry *entry, struct error *error)
{
        _cleanup_(trigger_config_done) struct trigger_config trigger = { 0 };

        int r = folder_name_check(entry->name, "trigger", error)
                        ?: config_keys_set_presets(trigger_keys, &trigger, error);
        if (r < 0)
                return r;
        if (config->triggers.count == TRIGGERS_MAX)
                return error_set(error, -EINVAL, "there can be at most %u triggers", TRIGGERS_MAX);

        if (recording_config_init(&trigger.base, entry->name) < 0)
                return error_no_memory(error);
        trigger.base.origin = strdup(PATH_FORMAT("%s:%u", entry->file, entry->line));
        if (!trigger.base.origin || array_append(&config->triggers, TAKE_STRUCT(trigger)) < 0)
                return error_no_memory(error);
        return 0;
}

int trigger_configs_take(struct config *config, const struct ini_entry *entry, struct error *error)
{
        ARRAY_FOREACH(trigger, &config->triggers)
                if (strcasecmp(trigger->base.name, entry->name) == 0)
                        return entry->key ? take_entry(trigger, entry, error) : 0;
        return add_trigger(config, entry, error);
}

bool trigger_watches_gauge(const struct trigger_config *trigger)
{
        for (enum gauge gauge = 0; gauge < GAUGES_COUNT; gauge++)
                if (trigger->thresholds[gauge].ppm > 0)
                        return true;
        return false;
}

/* Unless it is named: the default one, or else the first. */
static const struct recording_config *find_recording(const struct config *config, const char *name)
{
        ARRAY_FOREACH(recording, &config->recordings)
                if (strcasecmp(recording->name, *name ? name : DEFAULT_RECORDING_NAME) == 0)
                        return recording;
        return *name || config->recordings.count == 0 ? NULL : config->recordings.items;
}

static int finish_trigger(struct trigger_config *trigger, const struct config *config, struct error *error)
{
        const struct recording_config *recording = find_recording(config, trigger->recording);
        const struct threshold *cpu_pressure = &trigger->thresholds[GAUGE_CPU_PRESSURE];

        trigger->memory |= trigger->thresholds[GAUGE_MEMORY_USE].ppm > 0;
        if (trigger->memory && trigger->after_ns == 0)
                return error_set(error, -EINVAL, "a capture of memory runs for the time after, but after is zero");
        if (!recording && *trigger->recording)
                return error_set(error, -EINVAL, "recording: no recording named '%s' is enabled",
                                 trigger->recording);
        if (trigger->before_ns == 0 && trigger->after_ns == 0)
                return error_set(error, -EINVAL, "before and after are both zero, so there is nothing to save");
        if (trigger->base.request.freq_hz > 0 && trigger->after_ns == 0)
                return error_set(error, -EINVAL, "freq is the rate of the time after, but after is zero");
        if (trigger->base.request.freq_hz > 0 && !trigger->memory && recording && recording->request.period > 0)
                return error_set(error, -EINVAL,
                                 "freq: the recording %s samples by count, so it has no rate to raise",
                                 recording->name);
        if (trigger->jitter_ns > trigger->every_ns)
                return error_set(error, -EINVAL, "jitter needs an every that is at least as long");
        if (trigger->base.cgroup && !trigger->memory && !trigger_watches_gauge(trigger))
                return error_set(error, -EINVAL,
                                 "cgroup says whose pressure or CPU use is watched, but neither has a threshold");
        if (!trigger->base.cgroup && cpu_pressure->ppm > 0 && cpu_pressure->full)
                return error_set(error, -EINVAL, "cpu-pressure: the kernel counts full only for a cgroup");

        if (recording)
                text_copy(trigger->recording, sizeof(trigger->recording), recording->name);
        if (!strings_value(&trigger->base.settings, "compress"))
                trigger->base.compression_level = COMPRESSION_NONE;
        return 0;
}

int trigger_configs_finish(struct config *config, struct error *error)
{
        size_t n_enabled = 0;

        ARRAY_FOREACH(trigger, &config->triggers)
                if (trigger->enabled)
                        config->triggers.items[n_enabled++] = *trigger;
                else
                        trigger_config_done(trigger);
        config->triggers.count = n_enabled;

        ARRAY_FOREACH(trigger, &config->triggers) {
                int r = finish_trigger(trigger, config, error);
                if (r < 0)
                        return error_prefix(error, r, "%s: [trigger %s]", trigger->base.origin, trigger->base.name);
        }
        return 0;
}

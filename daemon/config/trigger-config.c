#include "config/trigger-config.h"
#include <perfrec/clock.h>
#include <perfrec/description.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

const char *const gauge_names[GAUGES_COUNT] = { "cpu-pressure", "memory-pressure", "io-pressure", "cpu-use" };

static const char *const base_keys[] = { "cgroup", "freq", "compress", "keep", "label" };

static const struct duration_key {
        const char *name;
        size_t offset;
        uint64_t preset_ns, min_ns, max_ns; /* "none" means 0, where that is the preset or the least */
} duration_keys[] = {
        { "window", offsetof(struct trigger_config, window_ns), 2 * NS_PER_S, NS_PER_S, NS_PER_HOUR },
        { "every", offsetof(struct trigger_config, every_ns), 0, NS_PER_S, 365 * NS_PER_DAY },
        { "jitter", offsetof(struct trigger_config, jitter_ns), 0, 0, 365 * NS_PER_DAY },
        { "before", offsetof(struct trigger_config, before_ns), 30 * NS_PER_S, 0, NS_PER_HOUR },
        { "after", offsetof(struct trigger_config, after_ns), 10 * NS_PER_S, 0, 10 * NS_PER_MINUTE },
        { "cooldown", offsetof(struct trigger_config, cooldown_ns), 5 * NS_PER_MINUTE, 0, 365 * NS_PER_DAY },
};

static uint64_t *duration_of(struct trigger_config *config, const struct duration_key *key)
{
        return (uint64_t *)((char *)config + key->offset);
}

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

static int set_duration(struct trigger_config *config, const struct duration_key *key, const char *value,
                        struct error *error)
{
        uint64_t ns = *value ? 0 : key->preset_ns;

        if (*value && strcasecmp(value, "none") != 0 && !streq(value, "0") && parse_duration(value, &ns) < 0)
                return value_parse_duration(value, &ns, error);
        if (ns != key->preset_ns && (ns < key->min_ns || ns > key->max_ns))
                return error_set(error, -EINVAL, "'%s' is not from %s to %s", value, FORMAT_DURATION(key->min_ns),
                                 FORMAT_DURATION(key->max_ns));
        *duration_of(config, key) = ns;
        return 0;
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

static int set_threshold(struct trigger_config *config, enum gauge gauge, const char *value, struct error *error)
{
        struct threshold threshold = { .of_one_cpu = gauge == GAUGE_CPU_USE };
        bool is_pressure = gauge != GAUGE_CPU_USE;
        uint32_t ppm = 0;

        if (*value && !value_is_none(value) && (is_pressure || !parse_cpus(value, &threshold.ppm))) {
                const char *percent = is_pressure ? skip_extent(value, &threshold.full) : value;

                if (value_parse_percent(percent, &ppm, error) < 0 || ppm == 0)
                        return error_set(error, -EINVAL,
                                         "'%s' is not a share above zero and up to 100%%, such as %s", value,
                                         is_pressure ? "20% or full 5%" : "80% (of all CPUs) or 1.5 CPUs");
                threshold.ppm = ppm;
                threshold.of_one_cpu = false;
        }
        config->thresholds[gauge] = threshold;
        return 0;
}

static int set_recording(struct trigger_config *config, const char *value, struct error *error)
{
        int r = *value ? recording_name_check(value, error) : 0;
        if (r >= 0)
                text_copy(config->recording, sizeof(config->recording), value);
        return r;
}

static bool key_is(struct suggestion *key, const char *name)
{
        suggestion_offer(key, name);
        return streq(key->word, name);
}

/* -ENOENT for an unknown key, which then has the nearest known one. */
static int set_key(struct trigger_config *config, struct suggestion *key, const char *value, struct error *error)
{
        for (size_t i = 0; i < ELEMENTSOF(duration_keys); i++)
                if (key_is(key, duration_keys[i].name))
                        return set_duration(config, &duration_keys[i], value, error);
        for (enum gauge gauge = 0; gauge < GAUGES_COUNT; gauge++)
                if (key_is(key, gauge_names[gauge]))
                        return set_threshold(config, gauge, value, error);
        for (size_t i = 0; i < ELEMENTSOF(base_keys); i++)
                if (key_is(key, base_keys[i]))
                        return recording_config_assign(&config->base, recording_key_find(key->word), value, error);
        if (key_is(key, "recording"))
                return set_recording(config, value, error);
        if (key_is(key, "enabled"))
                return value_parse_boolean(*value ? value : "yes", &config->enabled, error);
        return -ENOENT;
}

static int add_trigger(struct config *config, const struct ini_entry *entry, struct error *error)
{
        _cleanup_(trigger_config_done) struct trigger_config trigger = { .enabled = true };

        int r = folder_name_check(entry->name, "trigger", error);
        if (r < 0)
                return r;
        if (config->triggers.count == TRIGGERS_MAX)
                return error_set(error, -EINVAL, "there can be at most %u triggers", TRIGGERS_MAX);

        for (size_t i = 0; i < ELEMENTSOF(duration_keys); i++)
                *duration_of(&trigger, &duration_keys[i]) = duration_keys[i].preset_ns;
        if (recording_config_init(&trigger.base, entry->name) < 0)
                return error_no_memory(error);
        trigger.base.origin = strdup(PATH_FORMAT("%s:%u", entry->file, entry->line));
        if (!trigger.base.origin || array_append(&config->triggers, TAKE_STRUCT(trigger)) < 0)
                return error_no_memory(error);
        return 0;
}

int trigger_configs_take(struct config *config, const struct ini_entry *entry, struct error *error)
{
        struct suggestion key = { .word = entry->key };

        ARRAY_FOREACH(trigger, &config->triggers) {
                if (strcasecmp(trigger->base.name, entry->name) != 0)
                        continue;

                int r = entry->key ? set_key(trigger, &key, entry->value, error) : 0;
                if (r == -ENOENT && recording_key_find(entry->key))
                        return error_set(
                                error, -EINVAL,
                                "the key '%s' belongs in the trigger's [recording NAME], not in [trigger %s]",
                                entry->key, entry->name);
                if (r == -ENOENT)
                        return ini_refuse_key(entry, key.best, error);
                return r < 0 ? error_prefix(error, r, "%s", entry->key) : 0;
        }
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

        if (!recording && *trigger->recording)
                return error_set(error, -EINVAL, "recording: no recording named '%s' is enabled",
                                 trigger->recording);
        if (trigger->before_ns == 0 && trigger->after_ns == 0)
                return error_set(error, -EINVAL, "before and after are both zero, so there is nothing to save");
        if (trigger->base.request.freq_hz > 0 && trigger->after_ns == 0)
                return error_set(error, -EINVAL, "freq is the rate of the time after, but after is zero");
        if (trigger->base.request.freq_hz > 0 && recording && recording->request.period > 0)
                return error_set(error, -EINVAL,
                                 "freq: the recording %s samples by count, so it has no rate to raise",
                                 recording->name);
        if (trigger->jitter_ns > trigger->every_ns)
                return error_set(error, -EINVAL, "jitter needs an every that is at least as long");
        if (trigger->base.cgroup && !trigger_watches_gauge(trigger))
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

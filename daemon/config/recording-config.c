#include "config/recording-config.h"
#include <perfrec/clock.h>
#include <perfrec/quantity.h>

int recording_config_init(struct recording_config *config, const char *name)
{
        *config = (struct recording_config){
                .name = strdup(name),
                .stalls = true,
                .vitals = true,
                .compression_level = 3,
                .rotate_ns = 60 * NS_PER_S,
                .rotate_bytes = 64 * MIB,
                .keep = { GIB, 7 * NS_PER_DAY },
        };
        return config->name ? 0 : -ENOMEM;
}

void recording_config_done(struct recording_config *config)
{
        free(TAKE_PTR(config->name));
        free(TAKE_PTR(config->cgroup));
        free(TAKE_PTR(config->origin));
        strings_done(&config->event_origins);
        strings_done(&config->settings);
        strings_done(&config->request.specs);
        strings_done(&config->labels);
}

int recording_config_copy(const struct recording_config *config, struct recording_config *ret)
{
        _cleanup_(recording_config_done) struct recording_config copy = *config;

        copy.settings = copy.request.specs = copy.labels = copy.event_origins = (struct strings){ 0 };
        copy.origin = config->origin ? strdup(config->origin) : NULL;
        copy.name = strdup(config->name);
        copy.cgroup = config->cgroup ? strdup(config->cgroup) : NULL;
        if (!copy.name || (config->cgroup && !copy.cgroup) || (config->origin && !copy.origin) ||
            strings_extend(&copy.event_origins, &config->event_origins) < 0 ||
            strings_extend(&copy.settings, &config->settings) < 0 ||
            strings_extend(&copy.request.specs, &config->request.specs) < 0 ||
            strings_extend(&copy.labels, &config->labels) < 0)
                return -ENOMEM;
        *ret = TAKE_STRUCT(copy);
        return 0;
}

const struct config_key *recording_key_find(const char *name)
{
        return config_key_find(recording_keys, name);
}

int recording_config_set(struct recording_config *config, const struct config_key *key, const char *value,
                         struct error *error)
{
        int r = config_key_set(key, config, value, error);
        if (r < 0)
                return r;
        return strings_addf(&config->settings, "%s=%s", key->name, value) < 0 ? error_no_memory(error) : 0;
}

/* The settings say all, so the others are applied again to the defaults. */
int recording_config_reset(struct recording_config *config, const struct config_key *key, struct error *error)
{
        _cleanup_(recording_config_done) struct recording_config fresh = { 0 };

        if (!strings_value(&config->settings, key->name))
                return 0;
        if (recording_config_init(&fresh, config->name) < 0)
                return error_no_memory(error);

        ARRAY_FOREACH(setting, &config->settings)
                for (const struct config_key *other = recording_keys; other->name; other++) {
                        const char *rest = startswith(*setting, other->name);
                        int r = other != key && rest && *rest == '='
                                        ? recording_config_set(&fresh, other, rest + 1, error)
                                        : 0;
                        if (r < 0)
                                return r;
                }

        fresh.origin = TAKE_PTR(config->origin);
        if (fresh.request.specs.count > 0)
                fresh.event_origins = TAKE_STRUCT(config->event_origins);
        recording_config_done(config);
        *config = TAKE_STRUCT(fresh);
        return 0;
}

int recording_config_assign(struct recording_config *config, const struct ini_entry *entry, struct error *error)
{
        const struct config_key *key = recording_key_find(entry->key);

        int r = *entry->value ? recording_config_set(config, key, entry->value, error)
                              : recording_config_reset(config, key, error);
        return r < 0 ? error_prefix(error, r, "%s", key->name) : 0;
}

char **recording_config_find_label(const struct recording_config *config, const char *label)
{
        ARRAY_FOREACH(own, &config->labels)
                if (strncmp(*own, label, strcspn(label, "=") + 1) == 0)
                        return own;
        return NULL;
}

int folder_name_check(const char *name, const char *kind, struct error *error)
{
        if (!store_folder_name_is_valid(name))
                return error_set(error, -EINVAL,
                                 "'%s' cannot name a %s: use up to %u letters, digits and _-. and begin "
                                 "with neither . nor -",
                                 name, kind, RECORDING_NAME_MAX_BYTES);
        return 0;
}

int recording_name_check(const char *name, struct error *error)
{
        if (store_folder_name_is_reserved(name))
                return error_set(error, -EINVAL,
                                 "'%s' cannot name a recording: it is reserved in the output folder", name);
        return folder_name_check(name, "recording", error);
}

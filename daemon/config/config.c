#include "config/config.h"
#include <perfrec/clock.h>
#include <perfrec/quantity.h>

int recording_config_init(struct recording_config *config, const char *name)
{
        *config = (struct recording_config){
                .name = strdup(name),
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
        strings_done(&config->settings);
        strings_done(&config->request.specs);
        strings_done(&config->labels);
}

int recording_config_copy(const struct recording_config *config, struct recording_config *ret)
{
        _cleanup_(recording_config_done) struct recording_config copy = *config;

        copy.settings = copy.request.specs = copy.labels = (struct strings){ 0 };
        copy.name = strdup(config->name);
        copy.cgroup = config->cgroup ? strdup(config->cgroup) : NULL;
        if (!copy.name || (config->cgroup && !copy.cgroup) ||
            strings_extend(&copy.settings, &config->settings) < 0 ||
            strings_extend(&copy.request.specs, &config->request.specs) < 0 ||
            strings_extend(&copy.labels, &config->labels) < 0)
                return -ENOMEM;
        *ret = TAKE_STRUCT(copy);
        return 0;
}

const struct recording_key *recording_key_find(const char *name)
{
        for (const struct recording_key *key = recording_keys; key->name; key++)
                if (streq(key->name, name))
                        return key;
        return NULL;
}

int recording_config_set(struct recording_config *config, const struct recording_key *key, const char *value,
                         struct error *error)
{
        int r = key->set(config, value, error);
        if (r < 0)
                return r;
        return strings_addf(&config->settings, "%s=%s", key->name, value) < 0 ? error_no_memory(error) : 0;
}

void config_done(struct config *config)
{
        ARRAY_FOREACH(recording, &config->recordings)
                recording_config_done(recording);
        array_done(&config->recordings);
        free(TAKE_PTR(config->store_path));
}

#include "config/draft.h"
#include "config/trigger-config.h"
#include <perfrec/file.h>
#include <perfrec/value.h>

#define LAYER_OF_FLAGS UINT32_MAX

int draft_init(struct draft *draft, struct error *error)
{
        *draft = (struct draft){ 0 };
        if (recording_config_init(&draft->shared, "") < 0 || recording_config_init(&draft->flagged, "") < 0)
                return error_no_memory(error);
        return config_keys_set_presets(daemon_keys, &draft->config, error);
}

void draft_done(struct draft *draft)
{
        ARRAY_FOREACH(recording, &draft->recordings)
                recording_config_done(&recording->config);
        array_done(&draft->recordings);
        recording_config_done(&draft->shared);
        recording_config_done(&draft->flagged);
        config_done(&draft->config);
}

/* Finds the recording, or adds it. */
static int get_recording(struct draft *draft, const char *name, struct draft_recording **ret, struct error *error)
{
        ARRAY_FOREACH(recording, &draft->recordings)
                if (strcasecmp(recording->config.name, name) == 0) {
                        *ret = recording;
                        return 0;
                }

        int r = recording_name_check(name, error);
        if (r < 0)
                return r;
        if (draft->recordings.count == RECORDINGS_MAX) {
                error_set(error, -EINVAL, "there can be at most %u recordings", RECORDINGS_MAX);
                return -EINVAL;
        }
        *ret = array_push(&draft->recordings);
        if (!*ret || recording_config_init(&(*ret)->config, strcasecmp(name, DEFAULT_RECORDING_NAME) == 0
                                                                    ? DEFAULT_RECORDING_NAME
                                                                    : name) < 0) {
                error_no_memory(error);
                return -ENOMEM;
        }
        (*ret)->enabled = true;
        return 0;
}

/* freq and count exclude each other within a file; across files the later one wins. */
static int displace_rate(struct draft_recording *recording, const struct config_key *key, uint32_t layer,
                         struct error *error)
{
        bool is_freq = streq(key->name, "freq");

        if ((!is_freq && !streq(key->name, "count")) || recording->rate_layer == layer)
                return 0;
        recording->rate_layer = layer;
        return recording_config_reset(&recording->config, recording_key_find(is_freq ? "count" : "freq"), error);
}

static int amend(struct draft_recording *recording, const struct config_key *key, const char *value, uint32_t layer,
                 const char *origin, struct error *error)
{
        struct recording_config *config = &recording->config;

        int r = displace_rate(recording, key, layer, error);
        if (r >= 0)
                r = recording_config_set(config, key, value, error);
        if (r >= 0 && config->event_origins.count < config->request.specs.count &&
            strings_add(&config->event_origins, origin) < 0)
                return error_no_memory(error);
        return r;
}

int draft_take_flag(struct draft *draft, const struct config_key *key, const char *value, struct error *error)
{
        struct draft_recording *recording;

        if (streq(key->name, "label"))
                return recording_config_set(&draft->flagged, key, value, error);

        int r = get_recording(draft, DEFAULT_RECORDING_NAME, &recording, error);
        if (r < 0)
                return r;
        recording->enabled = true;
        return amend(recording, key, value, LAYER_OF_FLAGS, "--event", error);
}

static int take_daemon_entry(void *context, const struct ini_entry *entry, struct error *error)
{
        struct draft *draft = context;

        if (!entry->key)
                return 0;

        const struct config_key *key = config_key_find(daemon_keys, entry->key);
        if (key)
                return config_key_assign(key, &draft->config, entry, error);
        if (streq(entry->key, "label"))
                return recording_config_assign(&draft->shared, entry, error);
        if (recording_key_find(entry->key) || streq(entry->key, "enabled"))
                return error_set(error, -EINVAL, "the key '%s' belongs in a [recording NAME], not in [daemon]",
                                 entry->key);
        return config_keys_refuse(daemon_keys, (const char *[]){ "label", NULL }, entry, error);
}

static int refuse_recording_key(const struct ini_entry *entry, struct error *error)
{
        if (config_key_find(daemon_keys, entry->key))
                return error_set(error, -EINVAL, "the key '%s' belongs in [daemon], not in [recording %s]",
                                 entry->key, entry->name);
        /* Spelled out, it is nearer to other keys than to its own. */
        if (startswith(entry->key, "freq"))
                return ini_refuse_key(entry, "freq", error);
        return config_keys_refuse(recording_keys, (const char *[]){ "enabled", NULL }, entry, error);
}

static int take_recording_entry(void *context, const struct ini_entry *entry, struct error *error)
{
        struct draft_recording *recording;

        int r = get_recording(context, entry->name, &recording, error);
        if (r < 0)
                return r;
        if (!entry->key) {
                if (!recording->config.origin)
                        recording->config.origin = strdup(PATH_FORMAT("%s:%u", entry->file, entry->line));
                return recording->config.origin ? 0 : error_no_memory(error);
        }

        const struct config_key *key = recording_key_find(entry->key);
        if (streq(entry->key, "enabled"))
                r = value_parse_boolean(*entry->value ? entry->value : "yes", &recording->enabled, error);
        else if (!key)
                return refuse_recording_key(entry, error);
        else if (*entry->value)
                r = amend(recording, key, entry->value, entry->file_number,
                          PATH_FORMAT("%s:%u", entry->file, entry->line), error);
        else
                r = recording_config_reset(&recording->config, key, error);
        return r < 0 ? error_prefix(error, r, "%s", entry->key) : 0;
}

static int take_trigger_entry(void *context, const struct ini_entry *entry, struct error *error)
{
        struct draft *draft = context;
        return trigger_configs_take(&draft->config, entry, error);
}

const struct ini_section draft_sections[] = {
        { "daemon", false, take_daemon_entry },
        { "recording", true, take_recording_entry },
        { "trigger", true, take_trigger_entry },
        { "ship", false, NULL },
        { 0 },
};

static int add_labels(struct recording_config *config, const struct strings *labels, bool replace,
                      struct error *error)
{
        ARRAY_FOREACH(label, labels) {
                int r = replace || !recording_config_find_label(config, *label)
                                ? recording_config_set(config, recording_key_find("label"), *label, error)
                                : 0;
                if (r < 0)
                        return error_prefix(error, r, "%s: label", config->origin ? config->origin : config->name);
        }
        return 0;
}

int draft_finish(struct draft *draft, struct config *ret, struct error *error)
{
        struct draft_recording *only;

        int r = draft->recordings.count == 0 ? get_recording(draft, DEFAULT_RECORDING_NAME, &only, error) : 0;
        if (r < 0)
                return r;

        ARRAY_FOREACH(recording, &draft->recordings) {
                if (!recording->enabled)
                        continue;
                r = add_labels(&recording->config, &draft->shared.labels, false, error);
                if (r >= 0)
                        r = add_labels(&recording->config, &draft->flagged.labels, true, error);
                if (r < 0)
                        return r;
                if (array_append(&draft->config.recordings, TAKE_STRUCT(recording->config)) < 0)
                        return error_no_memory(error);
        }
        r = trigger_configs_finish(&draft->config, error);
        if (r < 0)
                return r;
        *ret = TAKE_STRUCT(draft->config);
        return 0;
}

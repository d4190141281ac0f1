#include <perfrec/config-key.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

const struct config_key *config_key_find(const struct config_key *keys, const char *name)
{
        for (const struct config_key *key = keys; key->name; key++)
                if (streq(key->name, name))
                        return key;
        return NULL;
}

static int set_duration(const struct config_key *key, uint64_t *field, const char *value, struct error *error)
{
        uint64_t ns = 0;

        if (key->max == 0 ||
            (strcasecmp(value, "none") != 0 && !streq(value, "0") && parse_duration(value, &ns) < 0))
                return value_parse_duration(value, field, error);
        if ((ns < key->min && (ns > 0 || !streq(key->preset, "none"))) || ns > key->max)
                return error_set(error, -EINVAL, "'%s' is not from %s to %s", value, FORMAT_DURATION(key->min),
                                 FORMAT_DURATION(key->max));
        *field = ns;
        return 0;
}

static int set_text(const struct config_key *key, char **field, const char *value, struct error *error)
{
        if (key->type == KEY_PATH ? *value != '/' && streq(value, key->preset) : !*value) {
                free(TAKE_PTR(*field));
                return 0;
        }
        if (!*value)
                return error_set(error, -EINVAL, "the path is empty");
        if (key->type == KEY_PATH && strlen(value) >= PATH_MAX)
                return error_set(error, -EINVAL, "the path is longer than %d bytes", PATH_MAX - 1);

        int r = key->check ? key->check(value, error) : 0;
        return r >= 0 && text_replace(field, value) < 0 ? error_no_memory(error) : r;
}

int config_key_set(const struct config_key *key, void *config, const char *value, struct error *error)
{
        void *field = (char *)config + key->offset;

        switch (key->type) {
        case KEY_BOOLEAN:
                return value_parse_boolean(value, field, error);
        case KEY_NUMBER:
                return value_parse_number(value, key->min, key->max, field, error);
        case KEY_SIZE:
                return value_parse_size(value, field, error);
        case KEY_DURATION:
                return set_duration(key, field, value, error);
        case KEY_TEXT:
        case KEY_PATH:
                return set_text(key, field, value, error);
        default:
                return key->parse(field, value, error);
        }
}

int config_keys_set_presets(const struct config_key *keys, void *config, struct error *error)
{
        int r = 0;

        for (const struct config_key *key = keys; r >= 0 && key->name; key++)
                r = config_key_set(key, config, key->preset, error);
        return r;
}

int config_key_assign(const struct config_key *key, void *config, const struct ini_entry *entry,
                      struct error *error)
{
        const char *value = *entry->value ? entry->value : key->preset;

        int r = key->type == KEY_PATH && *value != '/' && !streq(value, key->preset)
                        ? error_set(error, -EINVAL, "'%s' is not an absolute path", value)
                        : config_key_set(key, config, value, error);
        return r < 0 ? error_prefix(error, r, "%s", key->name) : 0;
}

int config_keys_refuse(const struct config_key *keys, const char *const *others, const struct ini_entry *entry,
                       struct error *error)
{
        struct suggestion nearest = { .word = entry->key };

        for (const struct config_key *key = keys; key->name; key++)
                suggestion_offer(&nearest, key->name);
        for (; others && *others; others++)
                suggestion_offer(&nearest, *others);
        return ini_refuse_key(entry, nearest.best, error);
}

void key_flags_init(struct key_flags *flags, const struct config_key *keys,
                    int (*take)(void *context, const struct flag *flag, const char *value, struct error *error))
{
        *flags = (struct key_flags){ 0 };
        for (size_t i = 0; i < CONFIG_KEYS_MAX && keys[i].name; i++) {
                const struct config_key *key = &keys[i];

                snprintf(flags->helps[i], sizeof(flags->helps[i]), "%s%s", key->help,
                         key->preset && *key->preset ? PATH_FORMAT(" (%s)", key->preset) : "");
                flags->flags[i] = (struct flag){ key->name, key->letter, key->argument, flags->helps[i], take };
        }
}

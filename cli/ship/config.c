#include "ship/config.h"

#include "ship/clickhouse-client.h"

#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/ini-file.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

#define INTERVAL_MIN_NS (100 * NS_PER_MS)

int ship_config_set_text(char **text, const char *value, struct error *error)
{
        free(*text);
        *text = *value ? strdup(value) : NULL;
        return *text || !*value ? 0 : error_no_memory(error);
}

static int set_remote(struct ship_config *config, const char *value, struct error *error)
{
        /* Which of a back end's parameters are secret only rclone knows, so none is let through. */
        size_t name_bytes = (*value == ':') + strcspn(value + (*value == ':'), ":,/");

        if (*value != '/' && (value[name_bytes] == ',' || strstr(value, "://")))
                return error_set(error, -EINVAL,
                                 "parameters and URLs are refused, since every user could read a secret in them; "
                                 "define the remote in rclone's configuration, and write NAME:PATH");
        if (*value && *value != '/' && (value[name_bytes] != ':' || *value == '-'))
                return error_set(
                        error, -EINVAL,
                        "this is neither NAME:PATH, with the name of a remote of rclone's, nor an absolute path");
        if (strlen(value) >= PATH_MAX / 2)
                return error_set(error, -EINVAL, "this is longer than %d bytes", PATH_MAX / 2 - 1);
        return ship_config_set_text(&config->remote, value, error);
}

static int set_rclone_config(struct ship_config *config, const char *value, struct error *error)
{
        return ship_config_set_text(&config->rclone_config_path, value, error);
}

static int set_pprof(struct ship_config *config, const char *value, struct error *error)
{
        return value_parse_boolean(value, &config->pprof, error);
}

static int set_clickhouse(struct ship_config *config, const char *value, struct error *error)
{
        int r = *value ? clickhouse_check_url(value, error) : 0;
        return r < 0 ? r : ship_config_set_text(&config->clickhouse_url, value, error);
}

static int set_clickhouse_user(struct ship_config *config, const char *value, struct error *error)
{
        if (strchr(value, ':'))
                return error_set(error, -EINVAL, "a user's name has no colon; see clickhouse-password-file");
        return ship_config_set_text(&config->clickhouse_user, value, error);
}

static int set_clickhouse_password_file(struct ship_config *config, const char *value, struct error *error)
{
        if (*value && *value != '/')
                return error_set(error, -EINVAL, "this is not the absolute path of a file");
        return ship_config_set_text(&config->clickhouse_password_path, value, error);
}

static int set_clickhouse_table(struct ship_config *config, const char *value, struct error *error)
{
        return clickhouse_check_table(value, error)
                       ?: ship_config_set_text(&config->clickhouse_table, value, error);
}

static int set_bandwidth(struct ship_config *config, const char *value, struct error *error)
{
        const char *size = PATH_FORMAT("%.*s", (int)strlen(value) - (endswith(value, "/s") ? 2 : 0), value);

        config->bandwidth_bytes = 0;
        if (!value_is_none(value) &&
            (parse_size(size, &config->bandwidth_bytes) < 0 || config->bandwidth_bytes < KIB))
                return error_set(error, -EINVAL,
                                 "'%s' is neither none nor bytes per second with a unit, from 1K up, such as 2M",
                                 value);
        return 0;
}

static int set_interval(struct ship_config *config, const char *value, struct error *error)
{
        int r = value_parse_duration(value, &config->interval_ns, error);
        if (r >= 0 && (config->interval_ns < INTERVAL_MIN_NS || config->interval_ns > NS_PER_DAY))
                return error_set(error, -EINVAL, "'%s' is not between 100ms and 1d", value);
        return r;
}

static int set_state(struct ship_config *config, const char *value, struct error *error)
{
        return ship_config_set_text(&config->state_path, value, error);
}

const struct ship_key ship_keys[] = {
        { "remote", "NAME:PATH", "where rclone puts files and symbols", "", set_remote },
        { "rclone-config", "FILE", "rclone's configuration", "", set_rclone_config },
        { "pprof", "[=yes|no]", "put a pprof profile beside each file", "no", set_pprof },
        { "clickhouse", "URL", "insert rows through this server's HTTP interface", "", set_clickhouse },
        { "clickhouse-user", "NAME", "as this user (default)", "default", set_clickhouse_user },
        { "clickhouse-password-file", "FILE", "with the password in this file", "", set_clickhouse_password_file },
        { "clickhouse-table", "NAME", "into this table (perfrec.samples)", "perfrec.samples",
          set_clickhouse_table },
        { "bandwidth", "SIZE|none", "bytes per second, for each target (none)", "none", set_bandwidth },
        { "interval", "TIME", "between looks at the store (10min)", "10min", set_interval },
        { "state", "DIR", "where to remember what was sent", SHIP_DEFAULT_STATE_PATH, set_state },
        { 0 },
};
_Static_assert(ELEMENTSOF(ship_keys) <= SHIP_KEYS_MAX, "each key needs room for its flag");

static const struct ship_key *find_key(const char *name, struct error *error)
{
        struct suggestion suggestion = { .word = name };

        for (const struct ship_key *key = ship_keys; key->name; key++) {
                if (streq(key->name, name))
                        return key;
                suggestion_offer(&suggestion, key->name);
        }
        if (strstr(name, "secret") || strstr(name, "pass") || strstr(name, "key") || strstr(name, "token"))
                error_set(error, -EINVAL,
                          "unknown key '%s' in [ship]; secrets belong in systemd's credentials or in rclone's "
                          "configuration",
                          name);
        else
                ini_refuse_key(&(struct ini_entry){ .kind = "ship", .name = "", .key = name }, suggestion.best,
                               error);
        return NULL;
}

int ship_config_set(struct ship_config *config, const char *name, const char *value, struct error *error)
{
        const struct ship_key *key = find_key(name, error);

        return key ? key->set(config, *value ? value : key->preset, error) : -EINVAL;
}

static int check_absolute(const struct ini_entry *entry, struct error *error)
{
        if (*entry->value && *entry->value != '/')
                return error_set(error, -EINVAL, "%s: '%s' is not an absolute path", entry->key, entry->value);
        return 0;
}

static int take_ship_entry(void *context, const struct ini_entry *entry, struct error *error)
{
        if (!entry->key)
                return 0;
        if (!find_key(entry->key, error))
                return -EINVAL;
        if ((streq(entry->key, "state") || streq(entry->key, "rclone-config")) && check_absolute(entry, error) < 0)
                return -EINVAL;

        int r = ship_config_set(context, entry->key, entry->value, error);
        return r < 0 ? error_prefix(error, r, "%s", entry->key) : 0;
}

static int take_daemon_entry(void *context, const struct ini_entry *entry, struct error *error)
{
        struct ship_config *config = context;

        if (entry->key && streq(entry->key, "symbols"))
                config->dwarf = strcasecmp(entry->value, "dwarf") == 0;
        if (!entry->key || !streq(entry->key, "output"))
                return 0;
        return check_absolute(entry, error)
                       ?: ship_config_set_text(&config->store_path,
                                               *entry->value ? entry->value : DEFAULT_STORE_PATH, error);
}

int ship_config_read(struct ship_config *config, const char *path, struct error *error)
{
        static const struct ini_section sections[] = {
                { "ship", false, take_ship_entry },
                { "daemon", false, take_daemon_entry },
                { "recording", true, NULL },
                { "trigger", true, NULL },
                { 0 },
        };
        struct ini_reader reader = { .sections = sections, .context = config };

        int r = ship_config_set_text(&config->store_path, DEFAULT_STORE_PATH, error);
        for (const struct ship_key *key = ship_keys; r >= 0 && key->name; key++)
                r = key->set(config, key->preset, error);
        return r < 0 ? r : ini_read_files(&reader, path ?: INI_MAIN_PATH, !path, error);
}

void ship_config_done(struct ship_config *config)
{
        free(config->store_path);
        free(config->state_path);
        free(config->remote);
        free(config->clickhouse_url);
        free(config->clickhouse_user);
        free(config->clickhouse_password_path);
        free(config->clickhouse_table);
        free(config->rclone_config_path);
}

const char *ship_credential_path(const char *name, char path[static PATH_MAX])
{
        const char *folder = getenv("CREDENTIALS_DIRECTORY");

        return folder && access(path_format(path, "%s/%s", folder, name), F_OK) >= 0 ? path : NULL;
}

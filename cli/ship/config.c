#include "ship/config.h"

#include "ship/clickhouse-client.h"

#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>
#include <perfrec/value.h>

#define INTERVAL_MIN_NS (100 * NS_PER_MS)

static int check_remote(const char *value, struct error *error)
{
        /* Which of a back end's parameters are secret only rclone knows, so none is let through. */
        size_t name_bytes = (*value == ':') + strcspn(value + (*value == ':'), ":,/");

        if (*value != '/' && (value[name_bytes] == ',' || strstr(value, "://")))
                return error_set(error, -EINVAL,
                                 "parameters and URLs are refused, since every user could read a secret in them; "
                                 "define the remote in rclone's configuration, and write NAME:PATH");
        if (*value != '/' && (value[name_bytes] != ':' || *value == '-'))
                return error_set(
                        error, -EINVAL,
                        "this is neither NAME:PATH, with the name of a remote of rclone's, nor an absolute path");
        if (strlen(value) >= PATH_MAX / 2)
                return error_set(error, -EINVAL, "this is longer than %d bytes", PATH_MAX / 2 - 1);
        return 0;
}

static int check_user(const char *value, struct error *error)
{
        return strchr(value, ':')
                       ? error_set(error, -EINVAL, "a user's name has no colon; see clickhouse-password-file")
                       : 0;
}

/* Unlike a path's message, this one does not quote what may be the password itself. */
static int check_password_file(const char *value, struct error *error)
{
        return *value != '/' ? error_set(error, -EINVAL, "this is not the absolute path of a file") : 0;
}

static int set_bandwidth(void *field, const char *value, struct error *error)
{
        const char *size = PATH_FORMAT("%.*s", (int)strlen(value) - (endswith(value, "/s") ? 2 : 0), value);
        uint64_t *n_bytes = field;

        *n_bytes = 0;
        if (!value_is_none(value) && (parse_size(size, n_bytes) < 0 || *n_bytes < KIB))
                return error_set(error, -EINVAL,
                                 "'%s' is neither none nor bytes per second with a unit, from 1K up, such as 2M",
                                 value);
        return 0;
}

#define FIELD(type, field) KEY_FIELD(type, ship_config, field)

const struct config_key ship_keys[] = {
        { "remote", 0, "NAME:PATH", "where rclone puts files and symbols", "", FIELD(KEY_TEXT, remote),
          .check = check_remote },
        { "rclone-config", 0, "FILE", "rclone's configuration", "", FIELD(KEY_PATH, rclone_config_path) },
        { "pprof", 0, "[=yes|no]", "put a pprof profile beside each file", "no", FIELD(KEY_BOOLEAN, pprof) },
        { "clickhouse", 0, "URL", "insert rows through this server's HTTP interface", "",
          FIELD(KEY_TEXT, clickhouse_url), .check = clickhouse_check_url },
        { "clickhouse-user", 0, "NAME", "as this user", "default", FIELD(KEY_TEXT, clickhouse_user),
          .check = check_user },
        { "clickhouse-password-file", 0, "FILE", "with the password in this file", "",
          FIELD(KEY_TEXT, clickhouse_password_path), .check = check_password_file },
        { "clickhouse-table", 0, "NAME", "into this table", "perfrec.samples", FIELD(KEY_TEXT, clickhouse_table),
          .check = clickhouse_check_table },
        { "bandwidth", 0, "SIZE|none", "bytes per second, for each target", "none",
          FIELD(KEY_CUSTOM, bandwidth_bytes), .parse = set_bandwidth },
        { "interval", 0, "TIME", "between looks at the store", "10min", FIELD(KEY_DURATION, interval_ns),
          .min = INTERVAL_MIN_NS, .max = NS_PER_DAY },
        { "state", 0, "DIR", "where to remember what was sent", SHIP_DEFAULT_STATE_PATH,
          FIELD(KEY_PATH, state_path) },
        { 0 },
};

static const struct config_key output_key = { "output", .preset = DEFAULT_STORE_PATH, FIELD(KEY_PATH, store_path) };

static int take_ship_entry(void *context, const struct ini_entry *entry, struct error *error)
{
        const char *name = entry->key;

        if (!name)
                return 0;

        const struct config_key *key = config_key_find(ship_keys, name);
        if (key)
                return config_key_assign(key, context, entry, error);
        if (strstr(name, "secret") || strstr(name, "pass") || strstr(name, "key") || strstr(name, "token"))
                return error_set(
                        error, -EINVAL,
                        "unknown key '%s' in [ship]; secrets belong in systemd's credentials or in rclone's "
                        "configuration",
                        name);
        return config_keys_refuse(ship_keys, NULL, entry, error);
}

static int take_daemon_entry(void *context, const struct ini_entry *entry, struct error *error)
{
        struct ship_config *config = context;

        if (entry->key && streq(entry->key, "symbols"))
                config->dwarf = strcasecmp(entry->value, "dwarf") == 0;
        return entry->key && streq(entry->key, output_key.name)
                       ? config_key_assign(&output_key, config, entry, error)
                       : 0;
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

        int r = config_key_set(&output_key, config, output_key.preset, error)
                        ?: config_keys_set_presets(ship_keys, config, error);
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

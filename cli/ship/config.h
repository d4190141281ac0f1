/* The [ship] section. Each key is also a flag. */
#pragma once

#include <perfrec/config-key.h>
#include <perfrec/strings.h>

#define SHIP_DEFAULT_STATE_PATH "/var/lib/perfrec-ship"

/* A text that is not set is NULL. */
struct ship_config {
        char *store_path;         /* output in [daemon], or --store */
        bool dwarf;               /* whether symbols in [daemon] says so */
        bool no_debuginfod;       /* --no-debuginfod */
        char *state_path;         /* state */
        uint64_t interval_ns;     /* interval: between looks at the store */
        uint64_t bandwidth_bytes; /* bandwidth: per second and target; 0 for no limit */
        char *remote;             /* remote */
        char *rclone_config_path; /* rclone-config */
        bool pprof;               /* pprof */

        /* clickhouse, clickhouse-user, clickhouse-password-file and clickhouse-table */
        char *clickhouse_url, *clickhouse_user, *clickhouse_password_path, *clickhouse_table;
};

/* No error quotes a value that may hold a secret. */
extern const struct config_key ship_keys[];

/* Presets, and then the files. NULL is the usual path, which may be absent. */
int ship_config_read(struct ship_config *config, const char *path, struct error *error);
void ship_config_done(struct ship_config *config);

/* The path of the systemd credential of this name, or NULL if there is none. */
const char *ship_credential_path(const char *name, char path[static PATH_MAX]);

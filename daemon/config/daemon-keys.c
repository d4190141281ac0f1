/* The one table of the daemon's own settings. */
#include "config/config.h"
#include <perfrec/quantity.h>
#include <perfrec/value.h>

#define MEMORY_LIMIT_MIN_BYTES (64 * KIB)

static int set_output(struct config *config, const char *value, struct error *error)
{
        if (*value == '\0')
                return error_set(error, -EINVAL, "the path is empty");
        if (strlen(value) >= PATH_MAX)
                return error_set(error, -EINVAL, "the path is longer than %d bytes", PATH_MAX - 1);
        free(config->store_path);
        config->store_path = strdup(value);
        return config->store_path ? 0 : error_no_memory(error);
}

static int set_memory_limit(struct config *config, const char *value, struct error *error)
{
        uint64_t n_bytes = 0;

        if (strcasecmp(value, "auto") != 0 && (parse_size(value, &n_bytes) < 0 || n_bytes < MEMORY_LIMIT_MIN_BYTES))
                return error_set(error, -EINVAL,
                                 "'%s' is neither auto nor a size with a unit, from %s up, such as 64M", value,
                                 FORMAT_SIZE(MEMORY_LIMIT_MIN_BYTES));
        config->queue_limit_bytes = n_bytes;
        return 0;
}

static int set_cpu_budget(struct config *config, const char *value, struct error *error)
{
        config->cpu_budget_ppm = 0;
        if (value_is_none(value))
                return 0;

        int r = value_parse_percent(value, &config->cpu_budget_ppm, error);
        if (r >= 0 && config->cpu_budget_ppm == 0)
                return error_set(error, -EINVAL, "'%s' allows nothing; write none for no budget", value);
        return r;
}

static int set_keep_free(struct config *config, const char *value, struct error *error)
{
        config->keep_free = (struct reserve){ 0 };
        if (strchr(value, '%'))
                return value_parse_percent(value, &config->keep_free.ppm, error);
        if (strcasecmp(value, "none") == 0 || streq(value, "0") ||
            parse_size(value, &config->keep_free.n_bytes) >= 0)
                return 0;
        return error_set(error, -EINVAL, "'%s' is not a percentage, a size with a unit or none, such as 5%% or 2G",
                         value);
}

const struct daemon_key daemon_keys[] = {
        { "output", 'o', "DIR", "where the files go", DEFAULT_STORE_PATH, set_output },
        { "memory-limit", 0, "SIZE", "for samples that wait in queues", "auto", set_memory_limit },
        { "cpu-budget", 0, "N%|none", "share of all CPUs above which rates are lowered", "1%", set_cpu_budget },
        { "keep-free", 0, "N%|SIZE|none", "what is left free on the file system", "5%", set_keep_free },
        { 0 },
};

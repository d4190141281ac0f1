/* The one table of the daemon's own settings. */
#include "config/config.h"
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

#define MEMORY_LIMIT_MIN_BYTES (64 * KIB)
#define CAPTURES_MAX 16U
#define CAPTURES_PER_MINUTE_MAX 600U

static int set_path(char **path, const char *value, struct error *error)
{
        if (*value == '\0')
                return error_set(error, -EINVAL, "the path is empty");
        if (strlen(value) >= PATH_MAX)
                return error_set(error, -EINVAL, "the path is longer than %d bytes", PATH_MAX - 1);
        return text_replace(path, value) < 0 ? error_no_memory(error) : 0;
}

static int set_output(struct config *config, const char *value, struct error *error)
{
        return set_path(&config->store_path, value, error);
}

static int set_socket(struct config *config, const char *value, struct error *error)
{
        free(TAKE_PTR(config->socket_path));
        return streq(value, "auto") ? 0 : set_path(&config->socket_path, value, error);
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

static int set_symbols(struct config *config, const char *value, struct error *error)
{
        for (enum symbol_level level = SYMBOLS_NONE; level <= SYMBOLS_DWARF; level++)
                if (strcasecmp(value, symbol_level_names[level]) == 0) {
                        config->symbols.level = level;
                        return 0;
                }
        return error_set(error, -EINVAL, "'%s' is not none, tables or dwarf", value);
}

static int set_symbol_file_size(struct config *config, const char *value, struct error *error)
{
        return value_parse_size(value, &config->symbols.file_max_bytes, error);
}

static int set_max_captures(struct config *config, const char *value, struct error *error)
{
        return value_parse_number(value, 0, CAPTURES_MAX, &config->capture_limits.n_at_once, error);
}

static int set_captures_per_minute(struct config *config, const char *value, struct error *error)
{
        return value_parse_number(value, 1, CAPTURES_PER_MINUTE_MAX, &config->capture_limits.n_per_minute, error);
}

static int set_capture_duration(struct config *config, const char *value, struct error *error)
{
        return value_parse_duration(value, &config->capture_limits.duration_ns, error);
}

static int set_capture_freq(struct config *config, const char *value, struct error *error)
{
        return value_parse_number(value, 1, INT32_MAX, &config->capture_limits.freq_hz, error);
}

static int set_capture_size(struct config *config, const char *value, struct error *error)
{
        return value_parse_size(value, &config->capture_limits.n_bytes, error);
}

static int set_capture_stacks(struct config *config, const char *value, struct error *error)
{
        config->capture_limits.stacks_for_all = strcasecmp(value, "all") == 0;
        if (!config->capture_limits.stacks_for_all && strcasecmp(value, "root") != 0)
                return error_set(error, -EINVAL, "'%s' is neither root nor all", value);
        return 0;
}

const struct daemon_key daemon_keys[] = {
        { "output", 'o', "DIR", "where the files go", DEFAULT_STORE_PATH, set_output },
        { "socket", 0, "PATH", "the control socket", "auto", set_socket },
        { "memory-limit", 0, "SIZE", "for samples that wait in queues", "auto", set_memory_limit },
        { "cpu-budget", 0, "N%|none", "share of all CPUs above which rates are lowered", "1%", set_cpu_budget },
        { "keep-free", 0, "N%|SIZE|none", "the free space that the store does not grow into", "5%", set_keep_free },
        { "symbols", 0, "none|tables|dwarf", "what the symbol store keeps", "tables", set_symbols },
        { "symbol-file-size", 0, "SIZE", "the largest file in the symbol store", "256M", set_symbol_file_size },
        { "max-captures", 0, "N", "captures that clients may have at once", "4", set_max_captures },
        { "captures-per-minute", 0, "N", "captures that clients may start", "60", set_captures_per_minute },
        { "capture-duration", 0, "TIME", "the longest capture", "1h", set_capture_duration },
        { "capture-freq", 0, "HZ", "the highest rate of a capture", "25000", set_capture_freq },
        { "capture-size", 0, "SIZE", "a capture ends once it takes so much disk", "1G", set_capture_size },
        { "capture-stacks", 0, "root|all", "who may capture copies of stacks", "root", set_capture_stacks },
        { 0 },
};

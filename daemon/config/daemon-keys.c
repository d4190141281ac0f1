/* The one table of the daemon's own settings. */
#include "config/config.h"
#include <perfrec/quantity.h>
#include <perfrec/value.h>

#define MEMORY_LIMIT_MIN_BYTES (64 * KIB)
#define CAPTURES_MAX 16U
#define CAPTURES_PER_MINUTE_MAX 600U

static int set_memory_limit(void *field, const char *value, struct error *error)
{
        struct config *config = field;
        uint64_t n_bytes = 0;

        if (strcasecmp(value, "auto") != 0 && (parse_size(value, &n_bytes) < 0 || n_bytes < MEMORY_LIMIT_MIN_BYTES))
                return error_set(error, -EINVAL,
                                 "'%s' is neither auto nor a size with a unit, from %s up, such as 64M", value,
                                 FORMAT_SIZE(MEMORY_LIMIT_MIN_BYTES));
        config->queue_limit_bytes = n_bytes;
        return 0;
}

static int set_cpu_budget(void *field, const char *value, struct error *error)
{
        struct config *config = field;

        config->cpu_budget_ppm = 0;
        if (value_is_none(value))
                return 0;

        int r = value_parse_percent(value, &config->cpu_budget_ppm, error);
        if (r >= 0 && config->cpu_budget_ppm == 0)
                return error_set(error, -EINVAL, "'%s' allows nothing; write none for no budget", value);
        return r;
}

static int set_keep_free(void *field, const char *value, struct error *error)
{
        struct config *config = field;

        config->keep_free = (struct reserve){ 0 };
        if (strchr(value, '%'))
                return value_parse_percent(value, &config->keep_free.ppm, error);
        if (strcasecmp(value, "none") == 0 || streq(value, "0") ||
            parse_size(value, &config->keep_free.n_bytes) >= 0)
                return 0;
        return error_set(error, -EINVAL, "'%s' is not a percentage, a size with a unit or none, such as 5%% or 2G",
                         value);
}

static int set_symbols(void *field, const char *value, struct error *error)
{
        struct config *config = field;

        for (enum symbol_level level = SYMBOLS_NONE; level <= SYMBOLS_DWARF; level++)
                if (strcasecmp(value, symbol_level_names[level]) == 0) {
                        config->symbols.level = level;
                        return 0;
                }
        return error_set(error, -EINVAL, "'%s' is not none, tables or dwarf", value);
}

static int set_capture_stacks(void *field, const char *value, struct error *error)
{
        struct config *config = field;

        config->capture_limits.stacks_for_all = strcasecmp(value, "all") == 0;
        if (!config->capture_limits.stacks_for_all && strcasecmp(value, "root") != 0)
                return error_set(error, -EINVAL, "'%s' is neither root nor all", value);
        return 0;
}

const struct config_key daemon_keys[] = {
        { "output", 'o', "DIR", "where the files go", DEFAULT_STORE_PATH, KEY_FIELD(KEY_PATH, config, store_path) },
        { "socket", 0, "PATH", "the control socket", "auto", KEY_FIELD(KEY_PATH, config, socket_path) },
        { "memory-limit", 0, "SIZE", "for samples that wait in queues", "auto", .parse = set_memory_limit },
        { "cpu-budget", 0, "N%|none", "share of all CPUs for the daemon and its helpers", "1%",
          .parse = set_cpu_budget },
        { "keep-free", 0, "N%|SIZE|none", "the free space that the store does not grow into", "5%",
          .parse = set_keep_free },
        { "symbols", 0, "none|tables|dwarf", "what the symbol store keeps", "tables", .parse = set_symbols },
        { "symbol-file-size", 0, "SIZE", "the largest binary that is kept whole", "256M",
          KEY_FIELD(KEY_SIZE, config, symbols.file_max_bytes) },
        { "runtimes", 0, "yes|no", "read the frames of Python, Java and JavaScript", "yes",
          KEY_FIELD(KEY_BOOLEAN, config, runtimes) },
        { "max-captures", 0, "N", "captures that clients may have at once", "4",
          KEY_FIELD(KEY_NUMBER, config, capture_limits.n_at_once), .max = CAPTURES_MAX },
        { "captures-per-minute", 0, "N", "captures that clients may start", "60",
          KEY_FIELD(KEY_NUMBER, config, capture_limits.n_per_minute), .min = 1, .max = CAPTURES_PER_MINUTE_MAX },
        { "capture-duration", 0, "TIME", "the longest capture", "1h",
          KEY_FIELD(KEY_DURATION, config, capture_limits.duration_ns) },
        { "capture-freq", 0, "HZ", "the highest rate of a capture", "25000",
          KEY_FIELD(KEY_NUMBER, config, capture_limits.freq_hz), .min = 1, .max = INT32_MAX },
        { "capture-size", 0, "SIZE", "a capture ends once it takes so much disk", "1G",
          KEY_FIELD(KEY_SIZE, config, capture_limits.n_bytes) },
        { "capture-stacks", 0, "root|all", "who may capture copies of stacks", "root",
          .parse = set_capture_stacks },
        { 0 },
};

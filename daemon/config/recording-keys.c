/* The one table of a recording's settings. */
#include "config/recording-config.h"
#include <perfrec/description.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <perfrec/value.h>

#define RING_MAX_BYTES GIB
#define ROTATE_MIN_NS NS_PER_MS
#define ROTATE_MIN_BYTES KIB
/* Less would not hold even a few empty files. */
#define KEEP_MIN_BYTES (64 * KIB)
#define OFF_CPU_DEFAULT_NS NS_PER_MS
#define LABEL_MAX_BYTES 1024U

static int set_event(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        if (config->request.specs.count == EVENTS_MAX)
                return error_set(error, -EINVAL, "a recording has at most %u events", EVENTS_MAX);
        return strings_add(&config->request.specs, value) < 0 ? error_no_memory(error) : 0;
}

static int set_freq(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        if (config->request.period > 0)
                return error_set(error, -EINVAL, "a count is set already, and the two exclude each other");
        if (strcasecmp(value, "max") != 0)
                return value_parse_number(value, 1, INT32_MAX, &config->request.freq_hz, error);

        /* It is then clamped to what the kernel allows. */
        config->request.freq_hz = INT32_MAX;
        return 0;
}

static int set_count(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        if (config->request.freq_hz > 0)
                return error_set(error, -EINVAL, "a freq is set already, and the two exclude each other");
        return value_parse_number(value, 1, INT64_MAX, &config->request.period, error);
}

static int set_call_graph(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        return call_graph_parse(value, &config->request.call_graph, error);
}

/* A bare 0 could mean never or always, so it is refused. */
static int set_off_cpu(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;
        uint64_t *threshold_ns = &config->request.off_cpu_threshold_ns;
        bool wanted;

        config->sums_short_sleeps =
                !streq(value, "0") && !streq(value, "1") && value_parse_boolean(value, &wanted, error) >= 0;
        if (config->sums_short_sleeps)
                *threshold_ns = wanted ? OFF_CPU_DEFAULT_NS : 0;
        else if (value_parse_duration(value, threshold_ns, error) < 0)
                return error_set(error, -EINVAL,
                                 "'%s' is not yes, no, or a duration above zero with a unit, such as 10ms or 1us",
                                 value);
        return 0;
}

static int set_cpu(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        if (cpuset_parse(value, &config->cpus) < 0 || cpuset_count(&config->cpus) == 0)
                return error_set(error, -EINVAL, "'%s' is not a list of CPUs below %u, such as 0-3,8", value,
                                 CPUS_MAX);
        return 0;
}

static int set_cgroup(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;
        size_t length = strlen(value);

        if (length == 0 || length >= PATH_MAX / 2 || streq(value, "..") || startswith(value, "../") ||
            strstr(value, "/../") || endswith(value, "/.."))
                return error_set(error, -EINVAL,
                                 "'%.200s' is not the path of a cgroup, such as system.slice/cron.service", value);

        return text_replace(&config->cgroup, value) < 0 ? error_no_memory(error) : 0;
}

/* As in perf, a bare number counts pages, and the size is rounded up to a power of two. */
static int set_mmap_pages(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;
        uint64_t page_bytes = (uint64_t)getpagesize(), n_pages, n_bytes = 0;

        if (parse_u64(value, 10, &n_pages) >= 0)
                n_bytes = MIN(n_pages, RING_MAX_BYTES) * page_bytes;
        else
                (void)parse_size(value, &n_bytes);
        if (n_bytes == 0 || n_bytes > RING_MAX_BYTES)
                return error_set(error, -EINVAL, "'%s' is not a number of pages or a size, above zero and up to %s",
                                 value, FORMAT_SIZE(RING_MAX_BYTES));

        for (config->ring_bytes = page_bytes; config->ring_bytes < n_bytes;)
                config->ring_bytes *= 2;
        return 0;
}

static int set_side_band(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        if (strcasecmp(value, "needed") == 0)
                config->side_band = SIDE_BAND_NEEDED;
        else if (strcasecmp(value, "all") == 0)
                config->side_band = SIDE_BAND_ALL;
        else
                return error_set(error, -EINVAL, "'%s' is neither needed nor all", value);
        return 0;
}

static int set_compress(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        return value_parse_compression(value, &config->compression_level, error);
}

static int set_rotate(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        int r = value_parse_limit(value, &config->rotate_bytes, &config->rotate_ns, error);
        if (r >= 0 && (config->rotate_ns < ROTATE_MIN_NS || config->rotate_bytes < ROTATE_MIN_BYTES))
                return error_set(error, -EINVAL, "'%s' is below the least, which is %s or %s", value,
                                 FORMAT_DURATION(ROTATE_MIN_NS), FORMAT_SIZE(ROTATE_MIN_BYTES));
        return r;
}

static int set_keep(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;

        if (value_is_none(value)) {
                config->keep = RETENTION_UNLIMITED;
                return 0;
        }

        int r = value_parse_limit(value, &config->keep.max_bytes, &config->keep.max_age_ns, error);
        if (r >= 0 && config->keep.max_bytes < KEEP_MIN_BYTES)
                return error_set(error, -EINVAL, "'%s' is below the least, which is %s", value,
                                 FORMAT_SIZE(KEEP_MIN_BYTES));
        return r;
}

static int set_label(void *field, const char *value, struct error *error)
{
        struct recording_config *config = field;
        size_t key_length = strspn(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./");

        if (strlen(value) > LABEL_MAX_BYTES)
                return error_set(error, -EINVAL, "a label has at most %u bytes", LABEL_MAX_BYTES);
        if (key_length == 0 || value[key_length] != '=')
                return error_set(error, -EINVAL, "'%s' is not KEY=VALUE with a key of letters, digits and _-./",
                                 value);

        char **earlier = recording_config_find_label(config, value);
        if (!earlier && config->labels.count == LABELS_MAX)
                return error_set(error, -EINVAL, "a recording has at most %u labels", LABELS_MAX);
        int r = earlier ? text_replace(earlier, value) : strings_add(&config->labels, value);
        return r < 0 ? error_no_memory(error) : 0;
}

const struct config_key recording_keys[] = {
        { "event", 'e', "EVENT", "what to sample, in perf's spelling (cpu-clock)", .parse = set_event },
        { "freq", 'F', "HZ", "samples per second and CPU (99)", .parse = set_freq },
        { "count", 'c', "PERIOD", "sample every so many events instead", .parse = set_count },
        { "call-graph", 0, "MODE", "auto, fp, unwind, dwarf, lbr or none (auto)", .parse = set_call_graph },
        { "idle", 0, NULL, "keep samples of the idle loop too",
          KEY_FIELD(KEY_BOOLEAN, recording_config, request.idle) },
        { "off-cpu", 0, "[=TIME]", "also record sleeps, or those longer than this", .parse = set_off_cpu },
        { "stalls", 0, "yes|no", "record threads that block for over a second (yes)",
          KEY_FIELD(KEY_BOOLEAN, recording_config, stalls) },
        { "vitals", 0, "yes|no", "record pressure, throttling and memory (yes)",
          KEY_FIELD(KEY_BOOLEAN, recording_config, vitals) },
        { "cpu", 'C', "CPUS", "only these CPUs, such as 0-3,8 (all but isolated ones)", .parse = set_cpu },
        { "cgroup", 'G', "CGROUP", "only this cgroup and those below it", .parse = set_cgroup },
        { "all-cgroups", 0, NULL, "keep the cgroup field in uncompressed files too",
          KEY_FIELD(KEY_BOOLEAN, recording_config, all_cgroups) },
        { "mmap-pages", 'm', "SIZE", "each CPU's ring, in pages or as a size", .parse = set_mmap_pages },
        { "side-band", 0, "needed|all", "which records of tasks and mappings a file gets", .parse = set_side_band },
        { "compress", 0, "LEVEL|none", "zstd level (3)", .parse = set_compress },
        { "rotate", 0, "TIME|SIZE", "when a new file begins (60s, 64M)", .parse = set_rotate },
        { "keep", 0, "TIME|SIZE|none", "how much is kept (7d, 1G)", .parse = set_keep },
        { "label", 0, "KEY=VALUE", "stored in every file", .parse = set_label },
        { 0 },
};

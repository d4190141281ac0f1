#include "config/check.h"
#include "config/trigger-config.h"
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

static int try_events(const struct event_request *request, int root_fd, struct error *error)
{
        _cleanup_(event_list_done) struct event_list events = { 0 };
        return event_list_parse(request, root_fd, &events, error);
}

static int blame_recording(const struct recording_config *config, int code, struct error *error)
{
        return config->origin ? error_prefix(error, code, "%s: [recording %s]", config->origin, config->name)
                              : code;
}

/* Finds the line whose events fail as the whole recording's did. */
static int blame_event(const struct recording_config *config, int root_fd, int code, struct error *error)
{
        for (size_t i = 0; i < config->event_origins.count; i++) {
                struct event_request one = config->request;
                struct error cause;

                one.specs = (struct strings){ .items = &config->request.specs.items[i], .count = 1 };
                if (try_events(&one, root_fd, &cause) == code) {
                        *error = cause;
                        return error_prefix(error, code, "%s", config->event_origins.items[i]);
                }
        }
        return blame_recording(config, code, error);
}

static int check_events(const struct recording_config *config, int root_fd, struct error *error)
{
        int r = try_events(&config->request, root_fd, error);
        return r < 0 ? blame_event(config, root_fd, r, error) : 0;
}

static int check_cpus(const struct recording_config *config, int root_fd, struct error *error)
{
        struct cpuset possible;

        if (cpuset_count(&config->cpus) == 0)
                return 0;
        int r = cpuset_read(root_fd, "sys/devices/system/cpu/possible", &possible);
        if (r < 0)
                return blame_recording(config, error_set(error, r, "cpu: cannot list this machine's CPUs: %m"),
                                       error);

        uint32_t absent = cpuset_next(&config->cpus, cpuset_end(&possible));
        if (absent < CPUS_MAX)
                return blame_recording(config,
                                       error_set(error, -EINVAL,
                                                 "cpu: there is no CPU %u: this machine's go up to %u", absent,
                                                 cpuset_end(&possible) - 1),
                                       error);
        return 0;
}

/* Only a wrong request is a failure. */
static int weigh(int result, struct strings *unchecked, struct error *error)
{
        if (result >= 0 || result == -EINVAL || result == -ENOMEM)
                return result;
        return strings_add(unchecked, error->text) < 0 ? error_no_memory(error) : 0;
}

int config_check(const struct config *config, struct strings *unchecked, struct error *error)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (root_fd < 0)
                return error_set(error, -errno, "Cannot open /: %m");

        ARRAY_FOREACH(recording, &config->recordings) {
                int r = weigh(check_cpus(recording, root_fd, error), unchecked, error);
                if (r >= 0)
                        r = weigh(check_events(recording, root_fd, error), unchecked, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static void print_keys(const struct recording_config *config, bool rotates, FILE *stream)
{
        const struct retention *keep = &config->keep;

        for (const struct recording_key *key = recording_keys; key->name; key++) {
                const char *value = strings_value(&config->settings, key->name);

                if (streq(key->name, "event"))
                        ARRAY_FOREACH(spec, &config->request.specs)
                                fprintf(stream, "  event: %s\n", TEXT_ESCAPED(*spec));
                else if (streq(key->name, "label"))
                        ARRAY_FOREACH(label, &config->labels)
                                fprintf(stream, "  label: %s\n", TEXT_ESCAPED(*label));
                else if (streq(key->name, "rotate") && rotates)
                        fprintf(stream, "  rotate: %s, %s\n", FORMAT_DURATION(config->rotate_ns),
                                FORMAT_SIZE(config->rotate_bytes));
                else if (streq(key->name, "keep"))
                        fprintf(stream, "  keep: %s, %s\n",
                                keep->max_age_ns == UINT64_MAX ? "any age" : FORMAT_DURATION(keep->max_age_ns),
                                keep->max_bytes == UINT64_MAX ? "any size" : FORMAT_SIZE(keep->max_bytes));
                else if (value)
                        fprintf(stream, "  %s: %s\n", key->name, TEXT_ESCAPED(value));
        }
}

void config_print(const struct config *config, FILE *stream)
{
        fprintf(stream, "daemon\n  output: %s\n", TEXT_ESCAPED(config->store_path));
        if (config->socket_path)
                fprintf(stream, "  socket: %s\n", TEXT_ESCAPED(config->socket_path));
        fprintf(stream, "  memory-limit: %s\n",
                config->queue_limit_bytes > 0 ? FORMAT_SIZE(config->queue_limit_bytes) : "auto");
        if (config->cpu_budget_ppm > 0)
                fprintf(stream, "  cpu-budget: %g%%\n", config->cpu_budget_ppm / 1e4);
        else
                fprintf(stream, "  cpu-budget: none\n");
        if (config->keep_free.ppm > 0)
                fprintf(stream, "  keep-free: %g%%\n", config->keep_free.ppm / 1e4);
        else
                fprintf(stream, "  keep-free: %s\n", FORMAT_SIZE(config->keep_free.n_bytes));
        fprintf(stream, "  symbols: %s\n  symbol-file-size: %s\n", symbol_level_names[config->symbols.level],
                FORMAT_SIZE(config->symbols.file_max_bytes));
        ARRAY_FOREACH(recording, &config->recordings) {
                fprintf(stream, "recording %s\n", recording->name);
                print_keys(recording, true, stream);
        }
        ARRAY_FOREACH(trigger, &config->triggers) {
                trigger_config_print(trigger, stream);
                print_keys(&trigger->base, false, stream);
        }
}

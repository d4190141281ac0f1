#include "config/check.h"
#include <perfrec/file.h>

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

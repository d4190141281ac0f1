/* Captures that clients ask for. */
#include "events/cgroup.h"
#include "manager/manager.h"
#include "manager/methods.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>

/* It lasts as long as the client stays, since that has to read the files after the last reply. */
struct client_capture {
        struct capture_quota *quota;
        struct capture *capture;
        struct call *call;
        uint64_t id;
        uid_t uid;
};

static void client_capture_free(void *context)
{
        struct client_capture *client = context;

        client->quota->n_held--;
        capture_release(client->capture);
        free(client);
}

static json_object *describe(const struct client_capture *client)
{
        const struct capture *capture = client->capture;
        json_object *reply = json_object_new_object();

        json_set_u64(reply, "id", client->id);
        json_set_path(reply, "folder", capture->path);
        json_set_u64(reply, "start_ns", capture->start.sample_ns);
        json_set_u64(reply, "elapsed_ns", MIN(capture->end_ns, clock_now_ns()) - capture->start.sample_ns);
        json_set_u64(reply, "samples", capture->totals.accounts.of[ACCOUNT_WRITTEN]);
        json_set_u64(reply, "lost", account_row_lost(&capture->totals.accounts));
        return reply;
}

static void on_progress(void *context, _unused_ struct capture *capture)
{
        const struct client_capture *client = context;

        call_report(client->call, describe(client));
}

static void on_finished(void *context, struct capture *capture)
{
        static const char *const endings[] = {
                [CAPTURE_RAN_ITS_TIME] = "duration",
                [CAPTURE_STOPPED] = "stopped",
                [CAPTURE_FULL] = "size",
                [CAPTURE_DAEMON_STOPPED] = "shutdown",
        };
        const struct client_capture *client = context;
        json_object *reply = describe(client);

        json_set_text(reply, "ending", endings[capture->ending]);
        if (capture->write_error < 0)
                json_set_text(reply, "write_error", strerrordesc_np(-capture->write_error));
        call_reply(client->call, reply);
}

/* A key that is added to recordings is closed to clients until it is named here. */
static const struct config_key *find_open_key(const char *name)
{
        static const char *const names[] = { "event", "freq",   "count",      "call-graph", "idle", "off-cpu",
                                             "cpu",   "cgroup", "mmap-pages", "side-band",  "label" };

        for (size_t i = 0; i < ELEMENTSOF(names); i++)
                if (streq(name, names[i]))
                        return recording_key_find(name);
        return NULL;
}

static int read_settings(json_object *parameters, struct recording_config *config, struct error *error)
{
        _cleanup_(strings_done) struct strings settings = { 0 };

        int r = json_read_texts(parameters, "settings", &settings, error);
        if (r < 0)
                return r;
        ARRAY_FOREACH(setting, &settings) {
                char *value = *setting;
                const struct config_key *key = find_open_key(strsep(&value, "="));

                if (!key || !value)
                        return error_set(error, -EINVAL, "'%s' is not KEY=VALUE with a key that a capture takes",
                                         *setting);
                r = recording_config_set(config, key, value, error);
                if (r < 0)
                        return error_prefix(error, r, "%s", key->name);
        }
        return 0;
}

static int check_process(int root_fd, int64_t pid, struct error *error)
{
        _cleanup_(buffer_done) struct buffer status = { 0 };

        if (file_read(root_fd, PATH_FORMAT("proc/%" PRIi64 "/status", pid), MIB, &status) < 0)
                return error_set(error, -ENOENT, "There is no process %" PRIi64, pid);

        const char *line = strstr((const char *)status.data, "\nTgid:");
        int64_t leader = line ? strtoll(line + strlen("\nTgid:"), NULL, 10) : pid;
        if (leader != pid)
                return error_set(error, -EINVAL, "%" PRIi64 " is a thread; its process is %" PRIi64, pid, leader);
        return 0;
}

static int read_pids(json_object *parameters, int root_fd, struct recording_config *config, struct error *error)
{
        json_object *pids = json_object_object_get(parameters, "pids");

        if (!pids)
                return 0;
        if (!json_object_is_type(pids, json_type_array) || json_object_array_length(pids) > CAPTURE_PIDS_MAX)
                return error_set(error, -EINVAL, "'pids' must be a list of at most %u", CAPTURE_PIDS_MAX);
        for (size_t i = 0; i < json_object_array_length(pids); i++) {
                json_object *pid = json_element(pids, i);

                if (!json_object_is_type(pid, json_type_int))
                        return error_set(error, -EINVAL, "'pids' must hold whole numbers");
                int r = check_process(root_fd, json_object_get_int64(pid), error);
                if (r < 0)
                        return r;
                config->pids[config->n_pids++] = (uint32_t)json_object_get_int64(pid);
        }
        return 0;
}

/* A recording waits for its cgroup. Someone who asks now has more likely mistyped it. */
static int check_cgroup(int root_fd, const char *name, struct error *error)
{
        _cleanup_free_ char *path = NULL;

        int r = cgroup_locate(root_fd, name, &path, error) ?: cgroup_check_reach(root_fd, name, path, error);
        if (r >= 0 && cgroup_identify(root_fd, path) == 0)
                return error_set(error, -ENOENT, "There is no cgroup /%s", path);
        return r;
}

static int read_request(const struct manager *manager, json_object *parameters, uid_t uid,
                        struct recording_config *config, uint64_t *duration_ns, struct error *error)
{
        const struct capture_limits *limits = &manager->config->capture_limits;
        _cleanup_(event_list_done) struct event_list events = { 0 };
        int root_fd = manager->host.root_fd;

        int r = json_read_u64(parameters, "duration_ns", duration_ns, error);
        if (r >= 0)
                r = json_read_bool(parameters, "memory", &config->request.memory, error);
        if (r >= 0)
                r = read_settings(parameters, config, error);
        if (r >= 0)
                r = read_pids(parameters, root_fd, config, error);
        if (r >= 0 && config->cgroup)
                r = check_cgroup(root_fd, config->cgroup, error);
        if (r < 0)
                return r;

        if (strcasecmp(strings_value(&config->settings, "freq") ?: "", "max") == 0)
                config->request.freq_hz = limits->freq_hz;
        r = event_list_parse(&config->request, root_fd, &events, error);
        return r < 0 ? r : capture_limits_check(limits, config, &events, *duration_ns, uid, error);
}

int method_capture(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        const struct capture_limits *limits = &manager->config->capture_limits;
        _cleanup_(recording_config_done) struct recording_config config = { 0 };
        _cleanup_free_ struct client_capture *client = malloc(sizeof(*client));

        if (!client || recording_config_init(&config, "capture") < 0)
                return error_no_memory(error);
        *client = (struct client_capture){ .quota = &manager->capture_quota,
                                           .call = call,
                                           .uid = call_peer(call).uid };
        /* The files are read once and thrown away. */
        config.compression_level = 1;

        struct capture_request request = {
                .config = &config,
                .duration_ns = limits->duration_ns,
                .max_bytes = limits->n_bytes,
                .progress = on_progress,
                .finished = on_finished,
                .context = client,
        };
        call_hold(call, NULL, NULL);
        int r = capture_quota_check(client->quota, limits, clock_now_ns(), error);
        if (r >= 0)
                r = read_request(manager, parameters, client->uid, &config, &request.duration_ns, error);
        if (r >= 0)
                r = capture_start(&manager->captures, &request, &client->capture, error);
        if (r < 0)
                return r;

        client->id = capture_quota_take(client->quota, limits, clock_now_ns());
        log_event(LOG_INFO, "capture-started", "Started capture %" PRIu64 " for uid %u.", client->id, client->uid);

        json_object *reply = describe(client), *notes = json_set(reply, "notes", json_object_new_array());
        ARRAY_FOREACH(note, &client->capture->recording->setup->notes)
                json_append(notes, json_text(*note));
        call_report(call, reply);
        call_hold(call, client_capture_free, TAKE_PTR(client));
        return 0;
}

int method_stop_capture(struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        uid_t uid = call_peer(call).uid;
        uint64_t id = 0;

        int r = json_read_u64(parameters, "id", &id, error);
        if (r < 0)
                return r;
        ARRAY_FOREACH(capture, &manager->captures.all) {
                const struct client_capture *client = (*capture)->request.context;

                if ((*capture)->released || (*capture)->request.finished != on_finished || client->id != id)
                        continue;
                if (uid != 0 && uid != client->uid)
                        return error_set(error, -EPERM, "Capture %" PRIu64 " belongs to uid %u", id, client->uid);
                capture_stop(*capture);
                call_reply(call, NULL);
                return 0;
        }
        return error_set(error, -ENOENT, "There is no capture %" PRIu64, id);
}

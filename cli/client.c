#include "client.h"
#include "unit-cgroup.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>
#include <poll.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#define REPLY_MAX_BYTES (16 * MIB)

static bool is_same_folder(const char *one, const char *other)
{
        struct stat a, b;

        return stat(one, &a) >= 0 && stat(other, &b) >= 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool has_own_socket(const char *store)
{
        return access(PATH_FORMAT("%s/" STORE_SOCKET_NAME, store), F_OK) >= 0;
}

static bool holds_file(const char *store, enum store_state state)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        if (folder_list(AT_FDCWD, store, &names) < 0)
                return false;
        ARRAY_FOREACH(name, &names) {
                _cleanup_(store_files_done) struct store_files files = { 0 };

                if (store_list(AT_FDCWD, PATH_FORMAT("%s/%s", store, *name), &files) < 0)
                        continue;
                ARRAY_FOREACH(file, &files)
                        if (file->state == state)
                                return true;
        }
        return false;
}

/* Found out without connecting, upon which systemd would start the service. */
static bool service_is_stopped(void)
{
        _cleanup_free_ char *cgroup = NULL;
        struct error error;

        return sd_booted() > 0 && unit_cgroup_find("perfrecd.service", &cgroup, &error) < 0 &&
               !holds_file(DEFAULT_STORE_PATH, STORE_OPEN);
}

static bool default_store_is_at_rest(void)
{
        return service_is_stopped() && holds_file(DEFAULT_STORE_PATH, STORE_CLOSED);
}

static const char *choose_socket(const struct cli *cli, char in_store[static PATH_MAX])
{
        bool is_in_store = cli->store_path && (has_own_socket(cli->store_path) ||
                                               !is_same_folder(cli->store_path, DEFAULT_STORE_PATH));

        path_format(in_store, "%s/" STORE_SOCKET_NAME, cli->store_path ?: "");
        return cli->socket_path ?: is_in_store ? in_store : DEFAULT_SOCKET_PATH;
}

bool client_would_start_service(const struct cli *cli)
{
        char in_store[PATH_MAX];

        return streq(choose_socket(cli, in_store), DEFAULT_SOCKET_PATH) && service_is_stopped();
}

int client_connect(struct client *client, const struct cli *cli, struct error *error)
{
        char in_store[PATH_MAX];
        const char *path = choose_socket(cli, in_store);

        int r = varlink_connect(path, CLIENT_PATIENCE_NS);
        if (r == -ENOENT || r == -ECONNREFUSED || r == -ENOTDIR)
                return error_set(error, -ENOTCONN, "perfrecd is not running: nothing listens on %s", path);
        if (r == -EACCES)
                return error_set(error, r,
                                 "Cannot connect to %s: %m. It takes root, or membership of the socket's group",
                                 path);
        if (r < 0)
                return error_set(error, r, "Cannot connect to %s: %m", path);
        client->fd = r;
        return 0;
}

void client_done(struct client *client)
{
        closep(&client->fd);
        buffer_done(&client->input);
}

static int wait_for(const struct client *client, short events, uint64_t timeout_ns)
{
        struct timespec timeout = timespec_from_ns(timeout_ns);

        int n = ppoll(&(struct pollfd){ .fd = client->fd, .events = events }, 1, &timeout, NULL);
        if (n <= 0)
                return n < 0 ? -errno : -ETIMEDOUT;
        return 0;
}

int client_send(struct client *client, const char *method, json_object *parameters, bool more, struct error *error)
{
        _cleanup_json_ json_object *request = json_object_new_object();
        _cleanup_(buffer_done) struct buffer output = { 0 };

        json_set_text(request, "method", PATH_FORMAT(CONTROL_INTERFACE ".%s", method));
        json_set(request, "parameters", parameters ?: json_object_new_object());
        if (more)
                json_set_bool(request, "more", true);

        int r = varlink_append_message(&output, request);
        while (r >= 0 && output.size > 0 && (r = wait_for(client, POLLOUT, CLIENT_PATIENCE_NS)) >= 0)
                r = varlink_write(client->fd, &output);
        /* A daemon that hangs up has said why. */
        return r < 0 && r != -EPIPE && r != -ECONNRESET ? error_set(error, r, "Cannot send the request: %m") : 0;
}

static int explain_refusal(const char *name, json_object *parameters, struct error *error)
{
        const char *message = json_get_text(parameters, "message");

        if (*message)
                return error_set(error, varlink_error_code(name), "%s", message);
        return error_set(error, -EREMOTEIO, "The daemon, which may be of another version, answers %s %s", name,
                         json_object_to_json_string(parameters));
}

int client_receive(struct client *client, uint64_t timeout_ns, json_object **ret, struct error *error)
{
        _cleanup_json_ json_object *reply = NULL;
        uint64_t deadline_ns = saturating_add(clock_now_ns(), timeout_ns);
        int r;

        while ((r = varlink_take_message(&client->input, REPLY_MAX_BYTES, &reply, error)) == 0) {
                r = wait_for(client, POLLIN, saturating_sub(deadline_ns, clock_now_ns()));
                if (r >= 0)
                        r = varlink_read(client->fd, &client->input);
                if (r == -ETIMEDOUT)
                        return error_set(error, r, "The daemon has not answered within %s",
                                         FORMAT_DURATION(timeout_ns));
                if (r == -ECONNRESET)
                        return error_set(error, r, "The daemon went away before it answered");
                if (r < 0 && r != -EAGAIN)
                        return error_set(error, r, "Cannot read the daemon's answer: %m");
        }
        if (r < 0)
                return error_prefix(error, r, "Cannot read the daemon's answer");

        json_object *parameters = json_object_object_get(reply, "parameters");
        if (*json_get_text(reply, "error"))
                return explain_refusal(json_get_text(reply, "error"), parameters, error);
        if (ret)
                *ret = json_object_get(parameters);
        return json_get_bool(reply, "continues");
}

int client_call(const struct cli *cli, const char *method, json_object *parameters, json_object **ret,
                struct error *error)
{
        _cleanup_(client_done) struct client client = CLIENT_INIT;
        _cleanup_json_ json_object *owned = parameters;

        int r = client_connect(&client, cli, error);
        if (r >= 0)
                r = client_send(&client, method, TAKE_PTR(owned), false, error);
        if (r >= 0)
                r = client_receive(&client, CLIENT_PATIENCE_NS, ret, error);
        return MIN(r, 0);
}

int client_find_store(const struct cli *cli, char **ret, struct error *error)
{
        _cleanup_json_ json_object *reply = NULL;

        bool is_at_rest = !cli->store_path && !cli->socket_path && default_store_is_at_rest();

        if (is_at_rest)
                log_info("perfrecd.service is stopped; reading " DEFAULT_STORE_PATH
                         ". --store names another folder.");
        int r = cli->store_path || is_at_rest ? 0 : client_call(cli, "GetStore", NULL, &reply, error);
        /* The default store has nothing to do with a daemon that was named. */
        if (r < 0 && cli->socket_path)
                return error_prefix(error, r, "Cannot ask for the folder of recordings, which --store would name");
        *ret = reply ? json_get_path(reply, "path") : strdup(cli->store_path ?: DEFAULT_STORE_PATH);
        return *ret ? 0 : error_no_memory(error);
}

/* 1 if the system's daemon has flushed this store, and 0 if it does not write it. */
static int flush_service(const char *store, struct error *error)
{
        const struct cli service = { .socket_path = DEFAULT_SOCKET_PATH };
        _cleanup_json_ json_object *reply = NULL;

        if (is_same_folder(store, DEFAULT_STORE_PATH) ? default_store_is_at_rest() : !holds_file(store, STORE_OPEN))
                return 0;
        int r = client_call(&service, "GetStore", NULL, &reply, error);
        if (r < 0)
                return r;

        _cleanup_free_ char *served = json_get_path(reply, "path");
        if (!served)
                return error_no_memory(error);
        return is_same_folder(store, served) ? client_call(&service, "Flush", NULL, NULL, error) ?: 1 : 0;
}

bool client_flush(const struct cli *cli, const char *store)
{
        struct error error;

        int r = cli->socket_path || (cli->store_path ? has_own_socket(store) : !default_store_is_at_rest())
                        ? client_call(cli, "Flush", NULL, NULL, &error) ?: 1
                        : flush_service(store, &error);
        if (r < 0 && r != -ENOTCONN)
                log_warning(0, "The last moments may be missing. %s", error.text);
        return r > 0;
}

#include "client/client.h"
#include "client/service.h"
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <poll.h>

#define REPLY_MAX_BYTES (16 * MIB)

static const char *choose_socket(const struct cli *cli, char in_store[static PATH_MAX])
{
        bool is_in_store = cli->store_path && (store_has_socket(cli->store_path) ||
                                               !folder_is_same(cli->store_path, DEFAULT_STORE_PATH));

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

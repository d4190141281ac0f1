#include "control/connection.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>

/* A client that talks faster is made to wait. */
#define PACE_INTERVAL_US 100000U
#define PACE_TURNS 40U

struct call {
        struct connection *connection;
        bool open, more, oneway;
        void (*abandoned)(void *context);
        void *context;
};

struct connection {
        struct connection_owner owner;
        int fd;
        sd_event_source *source;
        struct ucred peer;
        struct buffer input, output;
        struct call call;
        void (*release)(void *held);
        void *held;
        uint64_t active_ns;
        bool closing; /* once the output is sent */
};

/* A socket with room is writable at once, which also brings us back for a request that has already been read. */
static void choose_events(struct connection *connection)
{
        uint32_t events = EPOLLIN;

        if (connection->call.open && connection->output.size == 0)
                events = 0; /* a hang-up is reported anyway */
        else if (connection->output.size > 0 || connection->closing || varlink_has_message(&connection->input))
                events = EPOLLOUT;
        (void)sd_event_source_set_io_events(connection->source, events);
}

static void send_reply(struct connection *connection, const char *error_name, json_object *parameters,
                       bool continues)
{
        _cleanup_json_ json_object *message = json_object_new_object();

        if (error_name)
                json_set_text(message, "error", error_name);
        json_set(message, "parameters", parameters ?: json_object_new_object());
        if (continues)
                json_set_bool(message, "continues", true);
        if (!connection->call.oneway && (varlink_append_message(&connection->output, message) < 0 ||
                                         varlink_write(connection->fd, &connection->output) < 0))
                connection->closing = true;
}

static void end_call(struct call *call, const char *error_name, json_object *parameters)
{
        struct connection *connection = call->connection;

        send_reply(connection, error_name, parameters, false);
        *call = (struct call){ .connection = connection };
        connection->active_ns = clock_now_ns();
        choose_events(connection);
}

static json_object *one_field(const char *key, const char *text)
{
        json_object *object = json_object_new_object();

        json_set_text(object, key, text);
        return object;
}

void call_reply(struct call *call, json_object *parameters)
{
        end_call(call, NULL, parameters);
}

void call_fail(struct call *call, int code, const struct error *error)
{
        end_call(call, varlink_error_name(code), one_field("message", error->text));
}

void call_refuse(struct call *call, const char *name, const char *key, const char *value)
{
        end_call(call, PATH_FORMAT("org.varlink.service.%s", name), one_field(key, value));
}

void call_report(struct call *call, json_object *parameters)
{
        if (call->more && call->connection->output.size == 0)
                send_reply(call->connection, NULL, parameters, true);
        else
                json_object_put(parameters);
        choose_events(call->connection);
}

void call_defer(struct call *call, void (*abandoned)(void *context), void *context)
{
        call->abandoned = abandoned;
        call->context = context;
}

void call_hold(struct call *call, void (*release)(void *context), void *context)
{
        struct connection *connection = call->connection;

        if (connection->release)
                connection->release(connection->held);
        connection->release = release;
        connection->held = context;
}

struct ucred call_peer(const struct call *call)
{
        return call->connection->peer;
}

bool call_peer_is_in_group(const struct call *call, gid_t gid)
{
        socklen_t n_bytes = NGROUPS_MAX * sizeof(gid_t);
        _cleanup_free_ gid_t *groups = malloc(n_bytes);

        if (groups && getsockopt(call->connection->fd, SOL_SOCKET, SO_PEERGROUPS, groups, &n_bytes) >= 0)
                for (size_t i = 0; i < n_bytes / sizeof(gid_t); i++)
                        if (groups[i] == gid)
                                return true;
        return call->connection->peer.gid == gid;
}

static int begin_call(struct connection *connection, json_object *request, struct error *error)
{
        json_object *parameters = json_object_object_get(request, "parameters");
        struct call *call = &connection->call;
        const char *method = NULL;

        if (json_read_bool(request, "oneway", &call->oneway, error) < 0 ||
            json_read_bool(request, "more", &call->more, error) < 0 ||
            json_read_text(request, "method", &method, error) < 0)
                return -EINVAL;
        if (!method)
                return error_set(error, -EINVAL, "The request names no method");
        if (parameters && !json_object_is_type(parameters, json_type_object))
                return error_set(error, -EINVAL, "'parameters' must be of type object");
        call->open = true;
        return connection->owner.dispatch(connection->owner.context, call, method, parameters, error);
}

void connection_refuse(struct connection *connection, int code, const struct error *error)
{
        connection->closing = true;
        call_fail(&connection->call, code, error);
}

/* Does one step, so that clients take turns. A negative result ends the connection. */
static int take_turn(struct connection *connection, uint32_t events)
{
        _cleanup_json_ json_object *request = NULL;
        struct error error;

        if (connection->output.size > 0)
                return varlink_write(connection->fd, &connection->output);
        if (connection->call.open)
                return events & (EPOLLHUP | EPOLLERR) ? -ECONNRESET : 0;
        if (connection->closing)
                return -ECONNRESET;

        int r = varlink_has_message(&connection->input) ? 0 : varlink_read(connection->fd, &connection->input);
        if (r < 0)
                return r == -EAGAIN ? 0 : r;

        r = varlink_take_message(&connection->input, REQUEST_MAX_BYTES, &request, &error);
        if (r < 0)
                connection_refuse(connection, -EINVAL, &error);
        else if (r > 0 && (r = begin_call(connection, request, &error)) < 0)
                call_fail(&connection->call, r, &error);
        return 0;
}

static int on_ready(_unused_ sd_event_source *source, _unused_ int fd, uint32_t events, void *context)
{
        struct connection *connection = context;

        connection->active_ns = clock_now_ns();
        if (take_turn(connection, events) < 0)
                connection->owner.ended(connection->owner.context, connection);
        else
                choose_events(connection);
        return 0;
}

int connection_new(sd_event *loop, int fd, const struct connection_owner *owner, struct connection **ret)
{
        struct connection *connection = malloc(sizeof(*connection));
        socklen_t n_bytes = sizeof(connection->peer);

        if (!connection) {
                close(fd);
                return -ENOMEM;
        }
        *connection = (struct connection){
                .owner = *owner, .fd = fd, .call.connection = connection, .active_ns = clock_now_ns()
        };

        int r = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &connection->peer, &n_bytes) < 0 ? -errno : 0;
        if (r >= 0)
                r = sd_event_add_io(loop, &connection->source, fd, EPOLLIN, on_ready, connection);
        if (r >= 0)
                r = sd_event_source_set_ratelimit(connection->source, PACE_INTERVAL_US, PACE_TURNS);
        if (r < 0) {
                connection_free(connection);
                return r;
        }
        *ret = connection;
        return 0;
}

void connection_free(struct connection *connection)
{
        if (connection->call.abandoned)
                connection->call.abandoned(connection->call.context);
        call_hold(&connection->call, NULL, NULL);
        sd_event_source_disable_unref(connection->source);
        close(connection->fd);
        buffer_done(&connection->input);
        buffer_done(&connection->output);
        free(connection);
}

uint64_t connection_idle_since_ns(const struct connection *connection)
{
        return connection->call.open ? TIME_NEVER : connection->active_ns;
}

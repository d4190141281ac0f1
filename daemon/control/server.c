#include "control/server.h"
#include "control/connection.h"
#include "control/interface.h"
#include <perfrec/clock.h>
#include <perfrec/log.h>
#include <perfrec/u64map.h>

#define CLIENTS_MAX 128U
#define ACCEPT_INTERVAL_US 100000U
#define ACCEPTS_PER_INTERVAL 50U
#define CHANGES_INTERVAL_NS (10 * NS_PER_S)
#define CHANGES_PER_INTERVAL 120U

struct server {
        const struct method *methods;
        struct manager *manager;
        gid_t operators;
        sd_event_source *source;
        struct connection *connections[CLIENTS_MAX + 1];
        size_t n_connections;
        struct u64map changes; /* in this interval, by uid plus one */
        struct rate_limit changes_interval;
        bool winding_down;
};

static int admit_change(struct server *server, struct call *call, const struct method *method,
                        json_object *parameters, struct error *error)
{
        struct ucred peer = call_peer(call);
        uint64_t key = (uint64_t)peer.uid + 1;

        if (rate_limit_allows(&server->changes_interval, clock_now_ns(), CHANGES_INTERVAL_NS))
                u64map_done(&server->changes);
        uint64_t n_changes = u64map_get(&server->changes, key);
        if (n_changes >= CHANGES_PER_INTERVAL)
                return error_set(error, -EBUSY, "A user may ask for at most %u changes in %s", CHANGES_PER_INTERVAL,
                                 FORMAT_DURATION(CHANGES_INTERVAL_NS));
        if (u64map_put(&server->changes, key, n_changes + 1) < 0)
                return error_no_memory(error);

        bool allowed = peer.uid == 0 || peer.uid == geteuid() || call_peer_is_in_group(call, server->operators);
        log_event(LOG_NOTICE, allowed ? "request" : "request-denied", "%s %s from uid %u, pid %d: %.400s",
                  allowed ? "Request" : "Denied request", method->name, peer.uid, peer.pid,
                  parameters ? json_object_to_json_string_ext(parameters, JSON_C_TO_STRING_NOSLASHESCAPE) : "{}");
        if (!allowed)
                return error_set(error, -EPERM,
                                 "Only root, the daemon's user and members of group %u may ask for that",
                                 server->operators);
        return server->winding_down ? error_set(error, -EBUSY, "The daemon is stopping") : 0;
}

static const char *find_undeclared(const char *description, const char *method, json_object *parameters)
{
        if (parameters)
                for (struct lh_entry *entry = lh_table_head(json_object_get_object(parameters)); entry;
                     entry = lh_entry_next(entry))
                        if (!interface_declares(description, method, lh_entry_k(entry)))
                                return lh_entry_k(entry);
        return NULL;
}

static int dispatch(void *context, struct call *call, const char *name, json_object *parameters,
                    struct error *error)
{
        struct server *server = context;
        const char *dot = strrchr(name, '.');
        _cleanup_free_ char *interface = dot ? strndup(name, (size_t)(dot - name)) : strdup(CONTROL_INTERFACE);
        if (!interface)
                return error_no_memory(error);

        const struct method *method = streq(interface, SERVICE_INTERFACE) ? service_methods : server->methods;
        while (method->name && !(dot && streq(method->name, dot + 1)))
                method++;

        const char *description = interface_description(interface), *undeclared;
        if (!description)
                call_refuse(call, "InterfaceNotFound", "interface", interface);
        else if (!method->name)
                call_refuse(call, "MethodNotFound", "method", name);
        else if ((undeclared = find_undeclared(description, method->name, parameters)))
                call_refuse(call, "InvalidParameter", "parameter", undeclared);
        else {
                int r = method->changes ? admit_change(server, call, method, parameters, error) : 0;
                return r < 0 ? r : method->run(server->manager, call, parameters, error);
        }
        return 0;
}

static void drop(void *context, struct connection *connection)
{
        struct server *server = context;
        size_t i = 0;

        while (server->connections[i] != connection)
                i++;
        server->connections[i] = server->connections[--server->n_connections];
        connection_free(connection);
}

/* So silent clients cannot keep others out. It is the newcomer only if all the others wait for answers. */
static void drop_longest_idle(struct server *server)
{
        struct connection *idlest = server->connections[0];
        struct error error;

        for (size_t i = 1; i < server->n_connections; i++)
                if (connection_idle_since_ns(server->connections[i]) < connection_idle_since_ns(idlest))
                        idlest = server->connections[i];
        connection_refuse(idlest, error_set(&error, -EBUSY, "At most %u clients can be connected", CLIENTS_MAX),
                          &error);
        drop(server, idlest);
}

static int on_client(sd_event_source *source, int listen_fd, _unused_ uint32_t events, void *context)
{
        struct server *server = context;
        const struct connection_owner owner = { dispatch, drop, server };

        int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0 &&
            connection_new(sd_event_source_get_event(source), fd, &owner,
                           &server->connections[server->n_connections]) >= 0 &&
            ++server->n_connections > CLIENTS_MAX)
                drop_longest_idle(server);
        return 0;
}

int server_new(sd_event *loop, const struct listener *listener, const struct method *methods,
               struct manager *manager, struct server **ret)
{
        struct server *server = malloc(sizeof(*server));
        if (!server)
                return -ENOMEM;
        *server = (struct server){ .methods = methods, .manager = manager, .operators = listener->operators };

        int r = sd_event_add_io(loop, &server->source, listener->fd, EPOLLIN, on_client, server);
        if (r >= 0)
                r = sd_event_source_set_ratelimit(server->source, ACCEPT_INTERVAL_US, ACCEPTS_PER_INTERVAL);
        if (r < 0) {
                server_free(server);
                return r;
        }
        *ret = server;
        return 0;
}

void server_free(struct server *server)
{
        if (!server)
                return;
        while (server->n_connections > 0)
                drop(server, server->connections[0]);
        sd_event_source_disable_unref(server->source);
        u64map_done(&server->changes);
        free(server);
}

void server_watch(struct server *server, struct listener *listener)
{
        _cleanup_close_ int old_fd = server ? listener_renew(listener) : -1;
        if (old_fd < 0)
                return;

        server->operators = listener->operators;
        int r = sd_event_source_set_io_fd(server->source, listener->fd);
        if (r < 0)
                log_error(r, "Cannot answer on the new control socket: %m");
}

void server_wind_down(struct server *server)
{
        if (server)
                server->winding_down = true;
}

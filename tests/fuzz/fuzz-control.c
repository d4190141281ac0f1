/* Sends any bytes to the control socket. All that comes back must be whole replies in valid UTF-8. */
#include "control/server.h"
#include "fuzz.h"
#include "manager/methods.h"
#include <perfrec/quantity.h>
#include <sys/un.h>

static int echo(_unused_ struct manager *manager, struct call *call, json_object *parameters, struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int r = json_read_texts(parameters, "recordings", &names, error);
        if (r < 0)
                return r;
        ARRAY_FOREACH(name, &names) {
                json_object *report = json_object_new_object();

                json_set_path(report, "path", *name);
                _cleanup_free_ char *again = json_get_path(report, "path");
                require(streq(again, *name));
                call_report(call, report);
        }
        call_reply(call, NULL);
        return 0;
}

/* The leak check finds a call that is not abandoned. */
static int never_answer(_unused_ struct manager *manager, struct call *call, _unused_ json_object *parameters,
                        _unused_ struct error *error)
{
        call_defer(call, free, malloc(1));
        return 0;
}

static void check_replies(struct buffer *replies)
{
        struct error error;

        while (varlink_has_message(replies)) {
                _cleanup_json_ json_object *reply = NULL;
                json_tokener *tokener = json_tokener_new();

                json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
                require(json_object_put(json_tokener_parse_ex(tokener, (const char *)replies->data, -1)));
                json_tokener_free(tokener);
                require(varlink_take_message(replies, GIB, &reply, &error) == 1);
                require(json_object_object_get(reply, "parameters"));
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        static const struct method methods[] = {
                { "Flush", echo, false }, { "Rotate", echo, true }, { "GetStatus", never_answer, false }, { 0 }
        };
        const int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
        _cleanup_(listener_done) struct listener listener = { .fd = socket(AF_UNIX, type, 0) };
        _cleanup_close_ int client_fd = socket(AF_UNIX, type, 0);
        _cleanup_(buffer_done) struct buffer requests = { 0 }, replies = { 0 };
        _cleanup_(sd_event_unrefp) sd_event *loop = NULL;
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        socklen_t address_bytes = sizeof(address);
        struct server *server = NULL;

        /* The kernel picks an abstract name. */
        require(bind(listener.fd, (struct sockaddr *)&address, sizeof(sa_family_t)) >= 0 &&
                listen(listener.fd, 1) >= 0);
        require(getsockname(listener.fd, (struct sockaddr *)&address, &address_bytes) >= 0);
        require(connect(client_fd, (struct sockaddr *)&address, address_bytes) >= 0);
        require(sd_event_new(&loop) >= 0 && server_new(loop, &listener, methods, NULL, &server) >= 0);

        buffer_append(&requests, data, n_bytes);
        do {
                (void)varlink_write(client_fd, &requests);
                while (varlink_read(client_fd, &replies) >= 0)
                        check_replies(&replies);
        } while (sd_event_run(loop, 0) > 0);
        server_free(server);
        return 0;
}

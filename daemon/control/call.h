/* A request, as the method that answers it sees it. */
#pragma once

#include <perfrec/varlink.h>
#include <sys/socket.h>

struct call;
struct manager;

/* The parameters are NULL or an object whose keys the interface declares, and last until the function returns. It
 * either returns a negative errno with the error set, which becomes the reply, or replies, or defers. */
typedef int method_function(struct manager *manager, struct call *call, json_object *parameters,
                            struct error *error);

struct method {
        const char *name;
        method_function *run;
        bool changes; /* for operators only, and logged */
};

/* Each of these three ends the call. The first takes the parameters, which may be NULL. */
void call_reply(struct call *call, json_object *parameters);
void call_fail(struct call *call, int code, const struct error *error);
/* With one of org.varlink.service's errors, which have one parameter each. */
void call_refuse(struct call *call, const char *name, const char *key, const char *value);

/* A reply that is not the last. It is dropped unless the client asked for more, and has read those before. */
void call_report(struct call *call, json_object *parameters);

/* Keeps the call open. If the client goes first, or the server does, the call ends with this callback. */
void call_defer(struct call *call, void (*abandoned)(void *context), void *context);

/* Keeps something for the client past the end of the call. It is released when the client goes, or when something
 * else, or NULL, is held in its place. A call that is still open then is over, as if abandoned. */
void call_hold(struct call *call, void (*release)(void *context), void *context);

struct ucred call_peer(const struct call *call);
bool call_peer_is_in_group(const struct call *call, gid_t gid);

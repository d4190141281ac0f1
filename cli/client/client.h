/* Talking to the daemon. Methods are named without their interface. */
#pragma once

#include "cli.h"
#include <perfrec/clock.h>
#include <perfrec/varlink.h>

#define CLIENT_PATIENCE_NS (30 * NS_PER_S)

struct client {
        int fd;
        struct buffer input;
};

#define CLIENT_INIT                                                                                                \
        {                                                                                                          \
                .fd = -1                                                                                           \
        }

/* To --socket; else to the socket in --store; else to the system's. -ENOTCONN if no daemon is there. */
int client_connect(struct client *client, const struct cli *cli, struct error *error);
void client_done(struct client *client);
/* Whether the socket is that of perfrecd.service, and the service is stopped. */
bool client_would_start_service(const struct cli *cli);

/* Takes the parameters, which may be NULL. With "more", the daemon may send several replies. */
int client_send(struct client *client, const char *method, json_object *parameters, bool more, struct error *error);
/* Gives a reply's parameters, if they are wanted, and returns 1 if more replies follow. A refusal comes as the
 * errno and the text that the method gave. -EINTR if a signal handler ran; one may then call again. */
int client_receive(struct client *client, uint64_t timeout_ns, json_object **ret, struct error *error);

/* All of the above, for one reply. */
int client_call(const struct cli *cli, const char *method, json_object *parameters, json_object **ret,
                struct error *error);

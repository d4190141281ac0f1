/* Varlink: JSON objects, each followed by a NUL, on a Unix stream socket. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/json.h>

#define CONTROL_INTERFACE "io.perfrecd"
#define DEFAULT_SOCKET_PATH "/run/perfrecd/control"
#define STORE_SOCKET_NAME "control"
#define VARLINK_DEPTH_MAX 16

/* Both take a path of any length, and return a descriptor that does not block. */
int varlink_connect(const char *path, uint64_t timeout_ns);
/* Only the owner can connect, until the mode is changed. Replaces a socket that nobody listens on; -EADDRINUSE if
 * anything else is there. */
int varlink_listen(const char *path);

/* Reads once. -EAGAIN if nothing has come, and -ECONNRESET at the end. */
int varlink_read(int fd, struct buffer *input);
/* Sends and removes as much as the socket takes. */
int varlink_write(int fd, struct buffer *output);

bool varlink_has_message(const struct buffer *input);
/* Removes the first message and returns 1, or 0 if it is incomplete. After -EMSGSIZE or -EBADMSG the rest of the
 * input means nothing. */
int varlink_take_message(struct buffer *input, size_t limit_bytes, json_object **ret, struct error *error);
int varlink_append_message(struct buffer *output, json_object *message);

/* Each of the interface's errors stands for an errno, and has the parameter "message". */
const char *varlink_error_name(int code);
int varlink_error_code(const char *name);

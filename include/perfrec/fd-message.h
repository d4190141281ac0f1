/* A datagram with descriptors beside it, as the daemon sends to its helpers. */
#pragma once

#include <perfrec/macro.h>

#define MESSAGE_FDS_MAX 3U

/* It does not wait. */
int fd_message_send(int socket_fd, const void *data, size_t n_bytes, const int *fds, size_t n_fds);
/* Returns the number of descriptors, or -EPIPE once the other end has closed. */
int fd_message_receive(int socket_fd, void *data, size_t n_bytes, int ret_fds[static MESSAGE_FDS_MAX]);

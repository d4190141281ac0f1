#include <perfrec/fd-message.h>
#include <sys/socket.h>

#define CONTROL_BYTES CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))

int fd_message_send(int socket_fd, const void *data, size_t n_bytes, const int *fds, size_t n_fds)
{
        _Alignas(struct cmsghdr) char control[CONTROL_BYTES] = { 0 };
        struct msghdr message = { .msg_iov = &(struct iovec){ (void *)data, n_bytes }, .msg_iovlen = 1 };

        if (n_fds > 0) {
                message.msg_control = control;
                message.msg_controllen = CMSG_SPACE(n_fds * sizeof(*fds));

                struct cmsghdr *rights = (struct cmsghdr *)control;
                *rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(n_fds * sizeof(*fds)),
                                            .cmsg_level = SOL_SOCKET,
                                            .cmsg_type = SCM_RIGHTS };
                memcpy(CMSG_DATA(rights), fds, n_fds * sizeof(*fds));
        }
        return sendmsg(socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int fd_message_receive(int socket_fd, void *data, size_t n_bytes, int ret_fds[static MESSAGE_FDS_MAX])
{
        _Alignas(struct cmsghdr) char control[CONTROL_BYTES];
        struct msghdr message = { .msg_iov = &(struct iovec){ data, n_bytes },
                                  .msg_iovlen = 1,
                                  .msg_control = control,
                                  .msg_controllen = sizeof(control) };

        if (TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, 0)) <= 0)
                return -EPIPE;

        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        if (!rights || rights->cmsg_type != SCM_RIGHTS)
                return 0;

        size_t n_fds = MIN((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), MESSAGE_FDS_MAX);
        memcpy(ret_fds, CMSG_DATA(rights), n_fds * sizeof(int));
        return (int)n_fds;
}

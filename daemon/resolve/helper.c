#include "helper.h"

#include <linux/ioprio.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define HELPER_NAME "perfrecd-elf"
#define START_TIMEOUT_MS 20000
#define ANSWER_TIMEOUT_MS 2000
#define ERRNO_MAX 4095

struct helper {
        pid_t pid;
        int socket_fd;
};

/* Plain access() would leave out the capabilities of a user other than root. */
static bool can_run(const char *path)
{
        return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0;
}

int helper_find(char ret_path[static PATH_MAX], struct error *error)
{
        char folder[PATH_MAX] = "";

        if (readlink("/proc/self/exe", folder, sizeof(folder) - 1) < 0)
                return error_set(error, -errno,
                                 "cannot read /proc/self/exe (is /proc mounted for our pid namespace?): %m");
        *(char *)(strrchr(folder, '/') ?: folder) = '\0';

        if (can_run(path_format(ret_path, "%s/" HELPER_NAME, folder)) ||
            can_run(path_format(ret_path, "%s/../libexec/perfrecd/" HELPER_NAME, folder)) ||
            can_run(path_format(ret_path, "%s/" HELPER_NAME, ELF_HELPER_FOLDER)))
                return 0;
        return error_set(error, -ENOENT, "cannot find " HELPER_NAME " in %s or %s", folder, ELF_HELPER_FOLDER);
}

/* The helper gets the socket, our standard error and no environment. Its signals are blocked, so that it outlasts a
 * Ctrl-C until we have drained; it ends when the socket closes. */
static int spawn(const char *path, int socket_fd, pid_t *ret)
{
        char name[] = HELPER_NAME, *arguments[] = { name, NULL }, *environment[] = { NULL };
        posix_spawn_file_actions_t actions;
        posix_spawnattr_t attributes;
        sigset_t all;

        sigfillset(&all);
        posix_spawnattr_init(&attributes);
        posix_spawnattr_setsigmask(&attributes, &all);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
        posix_spawn_file_actions_init(&actions);

        int r = posix_spawn_file_actions_adddup2(&actions, socket_fd, STDIN_FILENO);
        if (r == 0)
                r = posix_spawn_file_actions_adddup2(&actions, socket_fd, STDOUT_FILENO);
        if (r == 0)
                r = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
        if (r == 0)
                r = posix_spawn(ret, path, &actions, &attributes, arguments, environment);

        posix_spawn_file_actions_destroy(&actions);
        posix_spawnattr_destroy(&attributes);
        return -r;
}

int helper_receive(struct helper *helper, int timeout_ms, struct elf_reply *ret)
{
        struct pollfd readable = { .fd = helper->socket_fd, .events = POLLIN };
        struct elf_reply reply;

        if (TEMP_FAILURE_RETRY(poll(&readable, 1, timeout_ms)) == 0)
                return -ETIMEDOUT;

        ssize_t n = recv(helper->socket_fd, &reply, sizeof(reply), MSG_DONTWAIT | MSG_TRUNC);
        if (n <= 0)
                return n < 0 ? -errno : -EPIPE;
        if (n != sizeof(reply) || reply.version != ELF_PROTOCOL_VERSION || reply.status > 0 ||
            reply.status < -ERRNO_MAX || reply.id.size > BUILD_ID_MAX_BYTES || reply.segments.count > SEGMENTS_MAX)
                return -EPROTO;

        *ret = (struct elf_reply){ .status = reply.status,
                                   .id = build_id_make(reply.id.bytes, reply.id.size),
                                   .segments = reply.segments,
                                   .debug = reply.debug };
        ret->debug.link[DEBUG_LINK_BYTES - 1] = '\0';
        return 0;
}

int helper_start(const char *path, struct helper **ret, struct error *error)
{
        struct elf_reply greeting = { 0 };
        int ends[2];

        _cleanup_(helper_stopp) struct helper *helper = malloc(sizeof(*helper));
        if (!helper)
                return error_no_memory(error);
        *helper = (struct helper){ .socket_fd = -1 };

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return error_set(error, -errno, "cannot create a socket for %s: %m", path);
        helper->socket_fd = ends[0];

        int r = spawn(path, ends[1], &helper->pid);
        close(ends[1]);
        if (r < 0)
                return error_set(error, r, "cannot run %s: %m", path);

        r = helper_receive(helper, START_TIMEOUT_MS, &greeting);
        if (r == -EPROTO)
                return error_set(error, r, "%s belongs to another version of perfrecd", path);
        if (r < 0)
                return error_set(error, r, "%s did not start: %m", path);
        if (greeting.status < 0)
                return error_set(error, greeting.status, "%s cannot enter its seccomp sandbox: %m", path);

        *ret = TAKE_PTR(helper);
        return 0;
}

void helper_stop(struct helper *helper)
{
        if (!helper)
                return;

        closep(&helper->socket_fd);
        if (helper->pid > 0) {
                kill(helper->pid, SIGKILL);
                TEMP_FAILURE_RETRY(waitpid(helper->pid, NULL, 0));
        }
        free(helper);
}

void helper_make_idle(struct helper *helper)
{
        sched_setscheduler(helper->pid, SCHED_IDLE, &(struct sched_param){ 0 });
        syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, helper->pid, IOPRIO_PRIO_VALUE(IOPRIO_CLASS_IDLE, 0));
}

int helper_send(struct helper *helper, struct elf_request request, const int *fds, size_t n_fds)
{
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(ELF_REQUEST_FDS_MAX * sizeof(*fds))] = { 0 };
        struct iovec data = { &request, sizeof(request) };
        struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1 };

        if (n_fds > 0) {
                message.msg_control = control;
                message.msg_controllen = CMSG_SPACE(n_fds * sizeof(*fds));
                struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
                rights->cmsg_len = CMSG_LEN(n_fds * sizeof(*fds));
                rights->cmsg_level = SOL_SOCKET;
                rights->cmsg_type = SCM_RIGHTS;
                memcpy(CMSG_DATA(rights), fds, n_fds * sizeof(*fds));
        }
        return sendmsg(helper->socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int helper_ask(struct helper *helper, enum elf_request_kind kind, int fd, struct elf_reply *ret)
{
        int r = helper_send(helper, (struct elf_request){ .kind = kind }, &fd, fd >= 0);

        /* Not held during the wait: any child that we spawn would close its copy, which a FUSE server can stall. */
        closep(&fd);
        return r < 0 ? r : helper_receive(helper, ANSWER_TIMEOUT_MS, ret);
}

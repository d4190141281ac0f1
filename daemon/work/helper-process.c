#include "work/helper-process.h"
#include "elf/protocol.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define START_TIMEOUT_MS 20000

/* Plain access() would leave out the capabilities of a user other than root. */
static bool can_run(const char *path)
{
        return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0;
}

int helper_find(const char *name, char ret_path[static PATH_MAX], struct error *error)
{
        char folder[PATH_MAX] = "";

        if (readlink("/proc/self/exe", folder, sizeof(folder) - 1) < 0)
                return error_set(error, -errno,
                                 "cannot read /proc/self/exe (is /proc mounted for our pid namespace?): %m");
        *(char *)(strrchr(folder, '/') ?: folder) = '\0';

        if (can_run(path_format(ret_path, "%s/%s", folder, name)) ||
            can_run(path_format(ret_path, "%s/../libexec/perfrecd/%s", folder, name)) ||
            can_run(path_format(ret_path, "%s/%s", ELF_HELPER_FOLDER, name)))
                return 0;
        return error_set(error, -ENOENT, "cannot find %s in %s or %s", name, folder, ELF_HELPER_FOLDER);
}

/* The helper gets the socket, our standard error and no environment. Its signals are blocked, so that it outlasts a
 * Ctrl-C until we have drained; it ends when the socket closes.
 *
 * An input on FUSE is opened by the child, before the exec takes its capabilities. That child may outlive us, so
 * the input takes the place of our standard error. */
static int spawn(const char *path, int socket_fd, int input_fd, pid_t *ret)
{
        char *arguments[] = { basename(path), NULL }, *environment[] = { NULL };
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
        if (r == 0 && input_fd >= 0)
                r = posix_spawn_file_actions_adddup2(&actions, input_fd, STDERR_FILENO);
        if (r == 0)
                r = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
        if (r == 0 && input_fd >= 0)
                r = posix_spawn_file_actions_addopen(&actions, ELF_OWN_INPUT_FD, FD_PATH(STDERR_FILENO),
                                                     O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
        if (r == 0)
                r = posix_spawn(ret, path, &actions, &attributes, arguments, environment);

        posix_spawn_file_actions_destroy(&actions);
        posix_spawnattr_destroy(&attributes);
        return -r;
}

/* Returns the whole length of the message, of which only so much is kept. */
static ssize_t receive(struct helper *helper, int timeout_ms, int process_fd, void *ret, size_t n_bytes)
{
        struct pollfd readable[] = { { helper->socket_fd, POLLIN, 0 }, { process_fd, POLLIN, 0 } };
        const struct helper_greeting *head = ret;

        if (TEMP_FAILURE_RETRY(poll(readable, ELEMENTSOF(readable), timeout_ms)) == 0)
                return -ETIMEDOUT;
        if (!readable[0].revents)
                return -ESRCH;

        ssize_t n = recv(helper->socket_fd, ret, n_bytes, MSG_DONTWAIT | MSG_TRUNC);
        if (n <= 0)
                return n < 0 ? -errno : -EPIPE;
        if ((size_t)n < sizeof(*head) || head->version != helper->version || head->status > 0 ||
            head->status < -ERRNO_MAX)
                return -EPROTO;
        return n;
}

int helper_receive(struct helper *helper, int timeout_ms, int process_fd, void *ret, size_t n_bytes)
{
        ssize_t n = receive(helper, timeout_ms, process_fd, ret, n_bytes);

        return n < 0 ? (int)n : (size_t)n == n_bytes ? 0 : -EPROTO;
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

int helper_start(const char *path, uint32_t version, int input_fd, struct helper **ret, struct error *error)
{
        struct helper_greeting greeting = { 0 };
        int ends[2];

        _cleanup_(helper_stopp) struct helper *helper = malloc(sizeof(*helper));
        if (!helper)
                return error_no_memory(error);
        *helper = (struct helper){ .socket_fd = -1, .version = version };

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return error_set(error, -errno, "cannot create a socket for %s: %m", path);
        helper->socket_fd = ends[0];

        int r = spawn(path, ends[1], input_fd, &helper->pid);
        close(ends[1]);
        if (r < 0)
                return error_set(error, r, "cannot run %s: %m", path);

        r = (int)receive(helper, START_TIMEOUT_MS, -1, &greeting, sizeof(greeting));
        if (r == -EPROTO)
                return error_set(error, r, "%s belongs to another version of perfrecd", path);
        if (r < 0)
                return error_set(error, r, "%s did not start: %m", path);
        if (greeting.status < 0)
                return error_set(error, greeting.status, "%s cannot enter its seccomp sandbox: %m", path);

        *ret = TAKE_PTR(helper);
        return 0;
}

uint64_t helper_take_cpu_ns(struct helper *helper)
{
        uint64_t before_ns = helper->counted_cpu_ns;
        clockid_t clock;

        if (clock_getcpuclockid(helper->pid, &clock) == 0)
                helper->counted_cpu_ns = MAX(before_ns, clock_read_ns(clock));
        return helper->counted_cpu_ns - before_ns;
}

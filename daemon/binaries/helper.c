#include "binaries/helper.h"
#include "work/thread.h"
#include <perfrec/log.h>
#include <perfrec/text.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define HELPER_NAME "perfrecd-elf"
#define START_TIMEOUT_MS 20000
#define ID_TIMEOUT_MS 2000
#define OUTPUT_TIMEOUT_MS 120000
/* The second goes to a new helper. If that fails too, the file is the cause. */
#define ATTEMPTS 2
#define SPARE_IDLE_NS (10 * NS_PER_S)
#define ERRNO_MAX 4095

struct helper {
        pid_t pid;
        int socket_fd;
        uint64_t counted_cpu_ns;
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
 * Ctrl-C until we have drained; it ends when the socket closes.
 *
 * An input on FUSE is opened by the child, before the exec takes its capabilities. That child may outlive us, so
 * the input takes the place of our standard error. */
static int spawn(const char *path, int socket_fd, int input_fd, pid_t *ret)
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

static int helper_receive(struct helper *helper, int timeout_ms, int process_fd, struct elf_reply *ret)
{
        struct pollfd readable[] = { { helper->socket_fd, POLLIN, 0 }, { process_fd, POLLIN, 0 } };
        struct elf_reply reply;

        if (TEMP_FAILURE_RETRY(poll(readable, ELEMENTSOF(readable), timeout_ms)) == 0)
                return -ETIMEDOUT;
        if (!readable[0].revents)
                return -ESRCH;

        ssize_t n = recv(helper->socket_fd, &reply, sizeof(reply), MSG_DONTWAIT | MSG_TRUNC);
        if (n <= 0)
                return n < 0 ? -errno : -EPIPE;
        if (n != sizeof(reply) || reply.version != ELF_PROTOCOL_VERSION || reply.status > 0 ||
            reply.status < -ERRNO_MAX || reply.id.size > BUILD_ID_MAX_BYTES ||
            reply.segments.count > SEGMENTS_MAX || reply.links.dwz_id.size > BUILD_ID_MAX_BYTES)
                return -EPROTO;

        *ret = (struct elf_reply){ .status = reply.status,
                                   .needs_names = reply.needs_names,
                                   .id = build_id_make(reply.id.bytes, reply.id.size),
                                   .segments = reply.segments,
                                   .debug = reply.debug,
                                   .links = reply.links,
                                   .crc = reply.crc };
        ret->links.name[DEBUG_LINK_BYTES - 1] = ret->links.dwz_path[DWZ_LINK_BYTES - 1] = '\0';
        return 0;
}

/* Kills it and waits, which takes as long as a file system holds it. */
static void helper_stop(struct helper *helper)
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
DEFINE_CLEANUP(struct helper *, helper_stop)

static int helper_start(const char *path, int input_fd, struct helper **ret, struct error *error)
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

        int r = spawn(path, ends[1], input_fd, &helper->pid);
        close(ends[1]);
        if (r < 0)
                return error_set(error, r, "cannot run %s: %m", path);

        r = helper_receive(helper, START_TIMEOUT_MS, -1, &greeting);
        if (r == -EPROTO)
                return error_set(error, r, "%s belongs to another version of perfrecd", path);
        if (r < 0)
                return error_set(error, r, "%s did not start: %m", path);
        if (greeting.status < 0)
                return error_set(error, greeting.status, "%s cannot enter its seccomp sandbox: %m", path);

        *ret = TAKE_PTR(helper);
        return 0;
}

static int helper_send(struct helper *helper, struct elf_request request, const int fds[static ELF_FDS])
{
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(ELF_FDS * sizeof(*fds))] = { 0 };
        struct iovec data = { &request, sizeof(request) };
        struct msghdr message = {
                .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)
        };
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        size_t n_bytes = 0;

        for (size_t i = 0; i < ELF_FDS; i++)
                if (fds[i] >= 0) {
                        memcpy(CMSG_DATA(rights) + n_bytes, &fds[i], sizeof(*fds));
                        n_bytes += sizeof(*fds);
                        request.fd_mask |= (uint8_t)(1U << i);
                }
        rights->cmsg_len = CMSG_LEN(n_bytes);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        message.msg_controllen = n_bytes > 0 ? CMSG_SPACE(n_bytes) : 0;
        return sendmsg(helper->socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int helpers_start(struct helpers *helpers, const char *path, struct error *error)
{
        struct helper *helper = NULL;

        text_copy(helpers->path, sizeof(helpers->path), path);
        int r = helper_start(path, -1, &helper, error);
        helpers->idle[0] = helper;
        return r;
}

void helpers_stop(struct helpers *helpers)
{
        for (size_t i = 0; i < HELPERS_IDLE_MAX; i++)
                helper_stop(atomic_exchange(&helpers->idle[i], NULL));
}

void helpers_trim(struct helpers *helpers, uint64_t now_ns)
{
        if (now_ns >= helpers->spare_used_ns + SPARE_IDLE_NS)
                helper_stop(atomic_exchange(&helpers->idle[HELPERS_IDLE_MAX - 1], NULL));
}

static int acquire(struct helpers *helpers, int own_input_fd, struct helper **ret)
{
        struct error error;

        for (size_t i = 0; own_input_fd < 0 && i < HELPERS_IDLE_MAX; i++)
                if ((*ret = atomic_exchange(&helpers->idle[i], NULL)))
                        return 0;

        int r = helper_start(helpers->path, own_input_fd, ret, &error);
        if (r < 0 && own_input_fd < 0 && shared_limit_allows(&helpers->next_warning_ns, NS_PER_MINUTE))
                log_warning(r, "New binaries get no build-id: %s", error.text);
        /* Its own error, such as -ENOENT, would be taken for one of the binary. */
        return r < 0 ? -EPIPE : 0;
}

static void keep_if_needed(struct helpers *helpers, struct helper **helper)
{
        for (size_t i = 0; *helper && i < HELPERS_IDLE_MAX; i++) {
                if (i > 0)
                        helpers->spare_used_ns = clock_now_ns();
                if (atomic_compare_exchange_strong(&helpers->idle[i], &(struct helper *){ NULL }, *helper))
                        TAKE_PTR(*helper);
        }
}

static void count_cpu(struct helpers *helpers, struct helper *helper)
{
        struct timespec used;
        clockid_t clock;

        if (clock_getcpuclockid(helper->pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
                return;
        helpers->cpu_ns += timespec_to_ns(used) - helper->counted_cpu_ns;
        helper->counted_cpu_ns = timespec_to_ns(used);
}

/* Returns 1 if the helper has failed. */
static int send_call(struct helper *helper, const struct helper_call *call)
{
        bool sends_input = call->input && !call->request.has_own_input;
        _cleanup_close_ int input_fd = sends_input ? foreign_file_open(FD_PATH(call->input->path_fd)) : -1;
        _cleanup_close_ int debug_fd = call->debug ? foreign_file_open(FD_PATH(call->debug->path_fd)) : -1;

        if ((sends_input && input_fd < 0) || (call->debug && debug_fd < 0))
                return sends_input && input_fd < 0 ? input_fd : debug_fd;
        return helper_send(helper, call->request, (int[]){ input_fd, call->output_fd, debug_fd }) < 0;
}

int helpers_ask(struct helpers *helpers, struct helper_call call, struct elf_reply *ret)
{
        call.request.has_own_input = call.input && call.input->file_system == FILE_SYSTEM_FUSE;
        _cleanup_close_ int process_fd = call.while_pid > 0 ? (int)syscall(SYS_pidfd_open, call.while_pid, 0) : -1;
        if (call.while_pid > 0 && process_fd < 0 && errno == ESRCH)
                return -ESRCH;

        for (int attempt = 0; attempt < ATTEMPTS && (!call.input || call.input->path_fd >= 0); attempt++) {
                _cleanup_(helper_stopp) struct helper *helper = NULL;
                struct elf_reply reply = { 0 };

                if (attempt > 0 && call.output_fd >= 0 && ftruncate(call.output_fd, 0) < 0)
                        return -errno;
                int r = acquire(helpers, call.request.has_own_input ? call.input->path_fd : -1, &helper);
                if (r < 0)
                        return r;

                r = send_call(helper, &call);
                if (r == 0 && call.closes_inputs) {
                        mapped_file_done(call.input);
                        mapped_file_done(call.debug ?: call.input);
                }
                int q = r != 0 ? -r
                               : helper_receive(helper,
                                                call.output_fd >= 0 || call.may_take_long ? OUTPUT_TIMEOUT_MS
                                                                                          : ID_TIMEOUT_MS,
                                                process_fd, &reply);
                count_cpu(helpers, helper);
                if (q >= 0) {
                        if (!call.request.has_own_input)
                                keep_if_needed(helpers, &helper);
                        if (ret)
                                *ret = reply;
                        return r < 0 ? r : reply.status;
                }
                if (q == -ESRCH)
                        return q;
                if (!call.request.has_own_input && shared_limit_allows(&helpers->next_warning_ns, NS_PER_MINUTE))
                        log_warning(q, "perfrecd-elf %s; starting another.",
                                    q == -ETIMEDOUT ? "does not answer" : "has failed");
        }
        return -EPIPE;
}

struct build_id helpers_identify_notes(struct helpers *helpers, const char *path)
{
        _cleanup_(mapped_file_done) struct mapped_file notes = MAPPED_FILE_NONE;
        struct elf_reply reply;

        if (mapped_file_from_fd(open(path, O_PATH | O_CLOEXEC), &notes) < 0 ||
            helpers_ask(helpers,
                        (struct helper_call){ { .kind = ELF_REQUEST_NOTES_ID }, .input = &notes, .output_fd = -1 },
                        &reply) < 0)
                return (struct build_id){ 0 };
        return reply.id;
}

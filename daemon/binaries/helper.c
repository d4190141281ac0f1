#include "binaries/helper.h"
#include "work/thread.h"
#include <perfrec/log.h>
#include <perfrec/runtime.h>
#include <perfrec/text.h>
#include <sys/syscall.h>

#define ID_TIMEOUT_MS 2000
#define OUTPUT_TIMEOUT_MS 120000
/* The second goes to a new helper. If that fails too, the file is the cause. */
#define ATTEMPTS 2
#define SPARE_IDLE_NS (10 * NS_PER_S)

static int receive_reply(struct helper *helper, int timeout_ms, int process_fd, struct elf_reply *ret)
{
        struct elf_reply reply;

        int r = helper_receive(helper, timeout_ms, process_fd, &reply, sizeof(reply));
        if (r < 0)
                return r;
        if (reply.id.size > BUILD_ID_MAX_BYTES || reply.segments.count > SEGMENTS_MAX ||
            reply.links.dwz_id.size > BUILD_ID_MAX_BYTES || reply.runtime >= RUNTIME_KINDS)
                return -EPROTO;

        *ret = reply;
        ret->id = build_id_make(reply.id.bytes, reply.id.size);
        ret->links.name[DEBUG_LINK_BYTES - 1] = ret->links.dwz_path[DWZ_LINK_BYTES - 1] = '\0';
        return 0;
}

static int send_request(struct helper *helper, struct elf_request request, const int fds[static ELF_FDS])
{
        int sent_fds[ELF_FDS];
        size_t n_fds = 0;

        for (size_t i = 0; i < ELF_FDS; i++)
                if (fds[i] >= 0) {
                        sent_fds[n_fds++] = fds[i];
                        request.fd_mask |= (uint8_t)(1U << i);
                }
        return fd_message_send(helper->socket_fd, &request, sizeof(request), sent_fds, n_fds);
}

int helpers_start(struct helpers *helpers, const char *path, struct error *error)
{
        struct helper *helper = NULL;

        text_copy(helpers->path, sizeof(helpers->path), path);
        int r = helper_start(path, ELF_PROTOCOL_VERSION, -1, &helper, error);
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

        int r = helper_start(helpers->path, ELF_PROTOCOL_VERSION, own_input_fd, ret, &error);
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

/* Returns 1 if the helper has failed. */
static int send_call(struct helper *helper, const struct helper_call *call)
{
        bool sends_input = call->input && !call->request.has_own_input;
        _cleanup_close_ int input_fd = sends_input ? foreign_file_open(FD_PATH(call->input->path_fd)) : -1;
        _cleanup_close_ int debug_fd = call->debug ? foreign_file_open(FD_PATH(call->debug->path_fd)) : -1;

        if ((sends_input && input_fd < 0) || (call->debug && debug_fd < 0))
                return sends_input && input_fd < 0 ? input_fd : debug_fd;
        return send_request(helper, call->request, (int[]){ input_fd, call->output_fd, debug_fd }) < 0;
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
                               : receive_reply(helper,
                                               call.output_fd >= 0 || call.may_take_long ? OUTPUT_TIMEOUT_MS
                                                                                         : ID_TIMEOUT_MS,
                                               process_fd, &reply);
                helpers->cpu_ns += helper_take_cpu_ns(helper);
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

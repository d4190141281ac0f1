#include "runtimes/frames-helper.h"
#include "proc/process-stat.h"
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <poll.h>
#include <signal.h>

/* The other processes' samples can wait for two of these, and still be read by the next helper. */
#define STEP_MS 100
#define STEPS_ASLEEP_MAX 4U
#define STEPS_MAX 100U
/* One that waits for a FUSE server cannot be killed. */
#define UNREAPED_MAX 32U

struct reaping {
        struct job job;
        struct frames_helper *helper;
        struct helper *process;
};

static void reap(struct job *job)
{
        _cleanup_free_ struct reaping *reaping = JOB_OWNER(job, struct reaping, job);

        helper_stop(reaping->process);
        reaping->helper->n_unreaped--;
}

static void end_process(struct frames_helper *helper, struct helper *process)
{
        struct reaping *reaping = malloc(sizeof(*reaping));

        if (!reaping) {
                helper_stop(process);
                return;
        }
        kill(process->pid, SIGKILL);
        helper->n_unreaped++;
        *reaping = (struct reaping){
                { .run = reap, .key = (uintptr_t)reaping, .priority = JOB_NORMAL, .timeout_ns = NS_PER_S },
                helper,
                process,
        };
        pool_submit(helper->setup->pool, &reaping->job, 0, TIME_NEVER);
}

void frames_helper_end(struct frames_helper *helper)
{
        if (helper->process)
                end_process(helper, TAKE_PTR(helper->process));
        if (helper->memory)
                munmap(TAKE_PTR(helper->memory), sizeof(*helper->memory));
        function_store_close(TAKE_PTR(helper->functions));
        helper->serial++;
}

static void give_up(struct frames_helper *helper, int code)
{
        if (shared_limit_allows(&helper->next_warning_ns, NS_PER_MINUTE))
                log_warning(code, "perfrecd-frames %s; starting another.",
                            code == -ETIMEDOUT ? "does not answer" : "has failed");
        frames_helper_end(helper);
}

void frames_helper_check(struct frames_helper *helper)
{
        if (helper->process && poll(&(struct pollfd){ helper->process->socket_fd, POLLIN, 0 }, 1, 0) > 0)
                give_up(helper, -EPIPE);
}

void frames_helper_done(struct frames_helper *helper)
{
        helper_stop(TAKE_PTR(helper->process));
}

/* A busy machine is slow to run the helper, and a process may have pages in swap. Neither counts as a stall, which
 * is a whole step in which the helper has slept. */
static int await_reply(struct frames_helper *helper, struct frames_reply *ret)
{
        for (unsigned n_steps = 1, n_asleep = 0;; n_steps++) {
                int r = helper_receive(helper->process, STEP_MS, -1, ret, sizeof(*ret));
                uint64_t used_ns = helper_take_cpu_ns(helper->process);
                struct process_stat stat;

                helper->cpu_ns += used_ns;
                if (r != -ETIMEDOUT)
                        return r;
                if (process_stat_read(AT_FDCWD, PATH_FORMAT("/proc/%d/stat", helper->process->pid), &stat) < 0 ||
                    stat.is_stopped)
                        return -EPIPE;

                n_asleep += !stat.is_running;
                if ((!stat.is_running && used_ns == 0) || n_asleep == STEPS_ASLEEP_MAX || n_steps == STEPS_MAX)
                        return r;
        }
}

static int exchange(struct frames_helper *helper, const struct frames_request *request, const int *fds,
                    size_t n_fds, struct frames_reply *ret)
{
        int r = fd_message_send(helper->process->socket_fd, request, sizeof(*request), fds, n_fds)
                        ?: await_reply(helper, ret);

        if (r == 0 && ret->table_bytes > FUNCTION_TABLE_MAX_BYTES)
                r = -EPROTO;
        if (r < 0)
                give_up(helper, r);
        return r;
}

int frames_helper_ask(struct frames_helper *helper, const struct frames_request *request, int fd,
                      struct frames_reply *ret)
{
        return exchange(helper, request, &fd, fd >= 0, ret);
}

/* Sealed, since a helper that made it shorter would crash the daemon. */
static int share_memory(struct frames_helper *helper)
{
        _cleanup_close_ int fd = memfd_create("samples", MFD_CLOEXEC | MFD_ALLOW_SEALING);
        if (fd < 0 || ftruncate(fd, sizeof(*helper->memory)) < 0 ||
            fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
                return -errno;

        void *memory = mmap(NULL, sizeof(*helper->memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (memory == MAP_FAILED)
                return -errno;
        helper->memory = memory;
        return TAKE_FD(fd);
}

static int start(struct frames_helper *helper)
{
        struct frames_reply reply;
        char path[PATH_MAX];
        struct error error;

        int r = helper_find("perfrecd-frames", path, &error)
                        ?: helper_start(path, FRAMES_PROTOCOL_VERSION, -1, &helper->process, &error);
        if (r < 0) {
                if (shared_limit_allows(&helper->next_warning_ns, NS_PER_MINUTE))
                        log_warning(r, "Runtimes get only native frames: %s", error.text);
                return r;
        }

        _cleanup_close_ int memory_fd = share_memory(helper);
        r = memory_fd < 0 ? memory_fd : function_store_new(helper->setup, &helper->store_error, &helper->functions);
        if (r < 0)
                return r;
        return exchange(helper, &(struct frames_request){ .kind = FRAMES_REQUEST_START },
                        (int[]){ memory_fd, function_store_fd(helper->functions) }, 2, &reply)
                       ?: reply.status;
}

int frames_helper_start(struct frames_helper *helper)
{
        if (helper->process)
                return 0;

        /* No process has been attached to 0. */
        helper->serial++;
        int r = helper->n_unreaped < UNREAPED_MAX ? start(helper) : -EBUSY;
        if (r < 0)
                frames_helper_end(helper);
        return r;
}

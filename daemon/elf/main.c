/* perfrecd-elf: parses the files that perfrecd hands it, so that the privileged process never does. */
#include "protocol.h"
#include "sandbox.h"

#include <perfrec/elf.h>
#include <perfrec/error.h>
#include <perfrec/unwind.h>
#include <sys/socket.h>
#include <sys/stat.h>

struct job {
        struct elf_request request;
        int fds[ELF_REQUEST_FDS_MAX]; /* -1 where none was sent */
};

static bool job_receive(struct job *job)
{
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(job->fds))];
        struct iovec data = { &job->request, sizeof(job->request) };
        struct msghdr message = {
                .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)
        };

        *job = (struct job){ .fds = { -1, -1 } };
        if (TEMP_FAILURE_RETRY(recvmsg(STDIN_FILENO, &message, 0)) <= 0)
                return false;

        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS)
                memcpy(job->fds, CMSG_DATA(rights), MIN(rights->cmsg_len - CMSG_LEN(0), sizeof(job->fds)));
        return true;
}

static int identify_notes(int fd, struct build_id *ret)
{
        uint8_t notes[4096];

        ssize_t n = pread(fd, notes, sizeof(notes), 0);
        return n < 0 ? -errno : elf_notes_build_id(notes, (size_t)n, 4, ret);
}

static int compile_table(const struct job *job)
{
        struct build_id id;

        if (elf_file_id(job->fds[0], &id) < 0 || memcmp(&id, &job->request.id, sizeof(id)) != 0)
                return -ESTALE;
        return unwind_table_compile(job->fds[0], job->fds[1]);
}

static int job_run(const struct job *job, struct elf_reply *reply)
{
        switch (job->request.kind) {
        case ELF_REQUEST_FILE_ID:
                reply->segments = elf_file_segments(job->fds[0]);
                return elf_file_id(job->fds[0], &reply->id);
        case ELF_REQUEST_COPY:
                return elf_copy(job->fds[0], job->fds[1], &job->request.id, job->request.with_dwarf,
                                job->request.max_bytes);
        case ELF_REQUEST_DEBUG_FACTS:
                return elf_file_debug_facts(job->fds[0], &reply->debug);
        case ELF_REQUEST_NOTES_ID:
                return identify_notes(job->fds[0], &reply->id);
        case ELF_REQUEST_VDSO_ID:
                return elf_vdso_build_id(&reply->id);
        case ELF_REQUEST_UNWIND_TABLE:
                return compile_table(job);
        case ELF_REQUEST_VDSO_UNWIND_TABLE:
                return unwind_table_compile_vdso(job->fds[0]);
        default:
                return -EOPNOTSUPP;
        }
}

static bool reply_send(const struct elf_reply *reply)
{
        return TEMP_FAILURE_RETRY(write(STDIN_FILENO, reply, sizeof(*reply))) == sizeof(*reply);
}

static int serve(void)
{
        struct elf_reply reply = { .version = ELF_PROTOCOL_VERSION, .status = sandbox_enter() };
        struct job job;

        if (reply.status < 0) {
                reply_send(&reply);
                return EXIT_FAILURE;
        }

        while (reply_send(&reply) && job_receive(&job)) {
                reply = (struct elf_reply){ .version = ELF_PROTOCOL_VERSION };
                reply.status = job_run(&job, &reply);

                /* Before the reply, so that a close that stalls is not blamed on the next file. */
                for (size_t i = 0; i < ELEMENTSOF(job.fds); i++)
                        closep(&job.fds[i]);
        }
        return EXIT_SUCCESS;
}

int main(int argc, _unused_ char **argv)
{
        struct stat input;

        if (argc > 1 || fstat(STDIN_FILENO, &input) < 0 || !S_ISSOCK(input.st_mode)) {
                fputs("perfrecd-elf is a part of perfrecd, which starts it when needed.\n", stderr);
                return EXIT_USAGE;
        }

        /* Exit handlers, such as a leak checker's, cannot run in the sandbox. */
        _exit(serve());
}

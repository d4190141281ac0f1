/* perfrecd-elf: parses the files that perfrecd hands it, so that the privileged process never does. */
#include "function-names.h"
#include "jit-table.h"
#include "protocol.h"
#include "sandbox.h"

#include <malloc.h>
#include <perfrec/elf.h>
#include <perfrec/error.h>
#include <perfrec/exports.h>
#include <perfrec/fd-message.h>
#include <perfrec/unwind.h>

#define MMAP_THRESHOLD_BYTES (128 * 1024)

struct job {
        struct elf_request request;
        int fds[ELF_FDS]; /* -1 where none was sent */
};

static bool job_receive(struct job *job)
{
        int fds[MESSAGE_FDS_MAX];

        *job = (struct job){ .fds = { -1, -1, -1 } };
        int n_fds = fd_message_receive(STDIN_FILENO, &job->request, sizeof(job->request), fds);
        if (n_fds < 0)
                return false;

        for (int i = 0, n_taken = 0; i < ELF_FDS && n_taken < n_fds; i++)
                if (job->request.fd_mask & 1U << i)
                        job->fds[i] = fds[n_taken++];
        job->request.file_name[NAME_MAX] = '\0';
        if (job->request.has_own_input)
                job->fds[ELF_FD_INPUT] = ELF_OWN_INPUT_FD;
        return true;
}

static int identify_notes(int fd, struct build_id *ret)
{
        uint8_t notes[4096];

        ssize_t n = pread(fd, notes, sizeof(notes), 0);
        return n < 0 ? -errno : elf_notes_build_id(notes, (size_t)n, 4, ret);
}

static int identify_by_note(int fd, struct build_id *ret)
{
        int r = elf_file_build_id(fd, ret);

        return r == -ENODATA ? 0 : r;
}

static int check_id(int fd, const struct build_id *wanted)
{
        struct build_id id;

        return elf_file_id(fd, &id) < 0 || memcmp(&id, wanted, sizeof(id)) != 0 ? -ESTALE : 0;
}

static int copy(int input_fd, int output_fd, const struct elf_request *request, struct elf_reply *reply)
{
        const struct build_id *output_id = request->output_id.size > 0 ? &request->output_id : &request->id;

        int r = elf_copy(input_fd, request->file_name, output_fd, &request->id, output_id, request->max_bytes);
        if (r < 0)
                return r;
        reply->needs_names = r > 0;
        return request->relinks ? elf_file_relink(output_fd) : 0;
}

static int job_run(struct job *job, struct elf_reply *reply)
{
        const struct elf_request *request = &job->request;
        int input_fd = job->fds[ELF_FD_INPUT], output_fd = job->fds[ELF_FD_OUTPUT];

        switch (request->kind) {
        case ELF_REQUEST_FILE_ID:
        case ELF_REQUEST_BUILD_ID:
                reply->segments = elf_file_segments(input_fd);
                reply->runtime = (uint8_t)elf_file_runtime(input_fd);
                (void)elf_file_debug_facts(input_fd, &reply->debug);
                reply->links = elf_file_debug_links(input_fd);
                return request->kind == ELF_REQUEST_FILE_ID ? elf_file_id(input_fd, &reply->id)
                                                            : identify_by_note(input_fd, &reply->id);
        case ELF_REQUEST_CRC:
                return elf_file_crc(input_fd, request->max_bytes, &reply->crc);
        case ELF_REQUEST_NOTES_ID:
                return identify_notes(input_fd, &reply->id);
        case ELF_REQUEST_VDSO_ID:
                return elf_vdso_build_id(&reply->id);
        case ELF_REQUEST_NAMES:
                return check_id(input_fd, &request->id)
                               ?: elf_write_names(&job->fds[ELF_FD_INPUT], &job->fds[ELF_FD_DEBUG],
                                                  request->file_name, output_fd, &request->output_id);
        case ELF_REQUEST_COPY:
                return copy(input_fd, output_fd, request, reply);
        case ELF_REQUEST_UNWIND_TABLE:
                return check_id(input_fd, &request->id)
                               ?: unwind_table_compile(input_fd, job->fds[ELF_FD_DEBUG], output_fd);
        case ELF_REQUEST_VDSO_UNWIND_TABLE:
                return unwind_table_compile_vdso(output_fd);
        case ELF_REQUEST_JIT_NAMES:
                return jit_write_elf(input_fd, &request->output_id, output_fd);
        case ELF_REQUEST_FUNCTION_NAMES:
                return function_names_write_elf(input_fd, &request->output_id, output_fd);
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

        /* Left to itself, the threshold rises, and the tables of one large binary then stay in the heap. */
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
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
                malloc_trim(0);
        }
        return EXIT_SUCCESS;
}

int main(int argc, _unused_ char **argv)
{
        return helper_main(argc, serve);
}

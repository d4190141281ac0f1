/* perfrecd-frames: reads the frames of runtimes out of the processes that perfrecd hands it, so that the privileged
 * process never parses another's memory. */
#include "elf/sandbox.h"
#include "runtimes/reader/chain.h"
#include "runtimes/reader/target.h"
#include <malloc.h>
#include <perfrec/error.h>
#include <perfrec/fd-message.h>
#include <perfrec/quantity.h>
#include <sys/mman.h>
#include <sys/prctl.h>

/* Of all processes together. */
#define CACHES_MAX_BYTES (6 * MIB)
#define MMAP_THRESHOLD_BYTES (128 * 1024)

struct server {
        struct frames_memory *memory;
        int table_fd;
        struct function_table table;
        struct u64map targets;
};

static int start(struct server *server, int memory_fd, int *table_fd)
{
        server->memory = mmap(NULL, sizeof(*server->memory), PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
        server->table_fd = TAKE_FD(*table_fd);
        return server->memory == MAP_FAILED ? -errno : 0;
}

static int attach(struct server *server, const struct frames_request *request, int *memory_fd,
                  struct frames_reply *reply)
{
        if (*memory_fd < 0)
                return -EMFILE;

        _cleanup_(target_freep) struct target *target = target_new(TAKE_FD(*memory_fd), request->runtime);
        if (!target)
                return -ENOMEM;

        int r = target_attach(target, request->loaded_at, request->batch_ns);
        memcpy(reply->runtime_version, target->attachment.version, sizeof(reply->runtime_version));
        if (r >= 0)
                r = u64map_put_pointer(&server->targets, request->process, target);
        if (r < 0)
                return r;

        reply->has_layout = target->attachment.has_layout;
        reply->needs_stack = target->attachment.needs_stack;
        reply->layout.checksum = target->layout_checksum;
        memcpy(reply->layout.data, TAKE_PTR(target)->attachment.layout, sizeof(reply->layout.data));
        return 0;
}

/* The largest goes, so that no process can push out a smaller one's. */
static void trim_caches(const struct server *server)
{
        for (;;) {
                struct target *largest = NULL;
                size_t n_bytes = 0;

                U64MAP_FOREACH(slot, &server->targets) {
                        struct target *target = u64map_pointer(slot->value);

                        n_bytes += target->cache_bytes;
                        largest = !largest || target->cache_bytes > largest->cache_bytes ? target : largest;
                }
                if (n_bytes <= CACHES_MAX_BYTES)
                        return;
                target_drop_cache(largest);
        }
}

static int read_samples(struct server *server, const struct frames_request *request, struct frames_reply *reply)
{
        struct target *target = u64map_get_pointer(&server->targets, request->process);
        const uint8_t *next = server->memory->samples;
        size_t n_chain_bytes = 0;

        if (!target)
                return -ESRCH;

        size_t cache_bytes = target->cache_bytes;
        target_begin_batch(target, request->batch_ns, request->batch_local_ns);
        while (reply->n_samples < request->n_samples &&
               n_chain_bytes + frames_chain_bytes(CHAIN_MAX_FRAMES) <= sizeof(server->memory->chains)) {
                struct frames_chain *chain = (struct frames_chain *)(server->memory->chains + n_chain_bytes);

                target_read_sample(target, (const struct frames_sample *)next, &server->table, chain);
                next += frames_sample_bytes((const struct frames_sample *)next);
                n_chain_bytes += frames_chain_bytes(chain->n_frames);
                reply->n_samples++;
        }
        if (target->cache_bytes > cache_bytes)
                trim_caches(server);

        int r = function_table_write(&server->table, server->table_fd);
        reply->n_functions = server->table.n_functions;
        reply->table_bytes = (uint32_t)server->table.n_written_bytes;
        reply->is_table_full = function_table_is_full(&server->table);
        return r;
}

static int copy_raw_frames(struct server *server, const struct frames_request *request, struct frames_reply *reply)
{
        struct target *target = u64map_get_pointer(&server->targets, request->process);

        if (!target)
                return -ESRCH;
        reply->raw_frames_bytes =
                target_copy_raw_frames(target, request->runtime, &request->thread, server->memory->chains);
        return 0;
}

static int answer(struct server *server, const struct frames_request *request, int *fds, struct frames_reply *reply)
{
        switch (request->kind) {
        case FRAMES_REQUEST_START:
                return start(server, fds[0], &fds[1]);
        case FRAMES_REQUEST_ATTACH:
                return attach(server, request, &fds[0], reply);
        case FRAMES_REQUEST_READ:
                return read_samples(server, request, reply);
        case FRAMES_REQUEST_COPY:
                return copy_raw_frames(server, request, reply);
        case FRAMES_REQUEST_DETACH:
                target_free(u64map_pointer(u64map_remove(&server->targets, request->process)));
                return 0;
        default:
                return -EOPNOTSUPP;
        }
}

/* It holds pieces of stacks, and descriptors that read other processes. Neither is for a core file, or for another
 * process of its user. */
static int confine(void)
{
        return prctl(PR_SET_DUMPABLE, 0UL) < 0 ? -errno : sandbox_enter();
}

static int serve(void)
{
        struct frames_reply reply = { .version = FRAMES_PROTOCOL_VERSION, .status = confine() };
        bool is_confined = reply.status >= 0;
        struct server server = { 0 };

        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
        while (TEMP_FAILURE_RETRY(write(STDIN_FILENO, &reply, sizeof(reply))) == sizeof(reply) && is_confined) {
                int fds[MESSAGE_FDS_MAX] = { -1, -1, -1 };
                struct frames_request request;

                if (fd_message_receive(STDIN_FILENO, &request, sizeof(request), fds) < 0)
                        return EXIT_SUCCESS;
                reply = (struct frames_reply){ .version = FRAMES_PROTOCOL_VERSION };
                reply.status = answer(&server, &request, fds, &reply);
                for (size_t i = 0; i < ELEMENTSOF(fds); i++)
                        closep(&fds[i]);
        }
        return EXIT_FAILURE;
}

int main(int argc, _unused_ char **argv)
{
        return helper_main(argc, serve);
}

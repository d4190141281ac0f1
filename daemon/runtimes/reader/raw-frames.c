/* The runtimes' parts of the BPF program, as ordinary code for a thread that is blocked. Its frames stand still, so
 * they can be copied from here. The program's maps become variables with one entry, which a single thread can bear.
 */
#include "runtimes/reader/target.h"

#define COPY_READS_MAX 20000U

#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#define SEC(name)
#define __uint(name, value) char name
#define __type(name, type) type name
#define __noinline static
#define barrier_var(variable) (void)(variable)
#define bpf_map_lookup_elem(map, key) ((void)(key), &(map)->value)

static struct target *copied_target;

static int bpf_probe_read_user(void *ret, uint64_t n_bytes, const void *address)
{
        int r = target_read(copied_target, (uintptr_t)address, ret, (size_t)n_bytes);

        if (r < 0)
                memset(ret, 0, (size_t)n_bytes);
        return r;
}

#include "runtimes/python/python.bpf.h"
#include "runtimes/v8/v8.bpf.h"

uint32_t target_copy_raw_frames(struct target *target, enum runtime_kind runtime, const struct user_thread *thread,
                                uint8_t ret[static RAW_FRAMES_RECORD_MAX_BYTES])
{
        struct scratch *scratch = scratch_get();
        uint64_t n_reads_left = target->n_reads_left;

        copied_target = target;
        scratch->thread = *thread;
        scratch->head.checksum = target->layout_checksum;
        memcpy(scratch->layout.data, target->attachment.layout, sizeof(scratch->layout.data));

        /* The daemon asks once for each sleep, and the share of reads is for the names. */
        target->n_reads_left = COPY_READS_MAX;
        uint32_t n_bytes = runtime == RUNTIME_PYTHON ? python_read_frames(scratch) : v8_read_frames(scratch);
        bool is_whole = target->n_reads_left > 0;
        target->n_reads_left = n_reads_left;
        if (!is_whole || n_bytes == 0 || n_bytes > RAW_FRAMES_MAX_BYTES)
                return 0;

        /* The padding has the place of the kernel's length. */
        n_bytes = (uint32_t)ALIGN_TO(sizeof(scratch->padding) + sizeof(scratch->head) + n_bytes, 8);
        memcpy(ret, (const uint8_t *)scratch + offsetof(struct scratch, padding), n_bytes);
        return n_bytes;
}

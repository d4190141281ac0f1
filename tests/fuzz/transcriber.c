/* Linked into perfrecd-frames, this writes transcripts of real processes to a file beside the program. Random bytes
 * would never get a reader past attaching. The reader starts afresh every few samples, so that each transcript is
 * short and has all that its samples need. */
#include "transcript.h"
#include <perfrec/file.h>

#define SAMPLES_PER_TRANSCRIPT 2U

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the names are those of ld --wrap */
typeof(target_attach) __real_target_attach, __wrap_target_attach;
typeof(target_read_sample) __real_target_read_sample, __wrap_target_read_sample;

static int output_fd;
static const struct target *current;
static uint64_t binary_address;
static unsigned n_samples;

/* Before the sandbox. */
__attribute__((constructor)) static void open_output(void)
{
        char program[PATH_MAX];

        if (!realpath("/proc/self/exe", program))
                abort();
        output_fd = open(PATH_FORMAT("%s.transcripts", program), O_WRONLY | O_APPEND | O_CLOEXEC);
}

static void put(enum record_kind kind, uint64_t value, const void *bytes, size_t n_bytes)
{
        const struct record_head head = { kind, (uint32_t)n_bytes, value };

        if (write(output_fd, &head, sizeof(head)) != sizeof(head) ||
            write(output_fd, bytes, n_bytes) != (ssize_t)n_bytes)
                abort();
}

int target_memory_read(const struct target *target, uint64_t address, void *ret, size_t n_bytes)
{
        int r = file_pread_all(target->memory_fd, ret, n_bytes, address);

        if (r >= 0)
                put(RECORD_MEMORY, address, ret, n_bytes);
        return r;
}

int __wrap_target_attach(struct target *target, uint64_t loaded_at, uint64_t batch_ns)
{
        current = target;
        binary_address = loaded_at;
        n_samples = 0;
        put(RECORD_ATTACH, loaded_at, "", 0);
        return __real_target_attach(target, loaded_at, batch_ns);
}

void __wrap_target_read_sample(struct target *target, const struct frames_sample *sample,
                               struct function_table *table, struct frames_chain *ret)
{
        if (target == current && n_samples == SAMPLES_PER_TRANSCRIPT) {
                target_drop_cache(target);
                memset(target->state, 0, target->reader->state_bytes);
                target->attachment = (struct attachment){ 0 };
                if (__wrap_target_attach(target, binary_address, target->batch_ns) < 0) {
                        n_samples = SAMPLES_PER_TRANSCRIPT; /* it has ended */
                        *ret = (struct frames_chain){ .end = CHAIN_END_UNREAD };
                        return;
                }
        }
        n_samples += target == current;
        put(RECORD_SAMPLE, target->batch_ns, sample, frames_sample_bytes(sample));
        __real_target_read_sample(target, sample, table, ret);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

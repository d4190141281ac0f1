#include "rings/ring-owner.h"
#include "events/open.h"
#include <perfrec/quantity.h>
#include <sys/ioctl.h>

struct dummy_reading {
        uint64_t count, enabled_ns, n_lost;
};

static struct dummy_reading read_dummy(int fd)
{
        struct dummy_reading reading = { 0 };
        return read(fd, &reading, sizeof(reading)) > 0 ? reading : (struct dummy_reading){ 0 };
}

int ring_owner_open(const struct event *owner, uint32_t cpu, size_t ring_bytes, uint32_t recording,
                    struct share *share, struct drain *drain, struct ring_owner **ret, struct error *error)
{
        _cleanup_close_ int fd = event_open(owner, cpu, -1, -1, error);
        if (fd < 0)
                return fd;

        uint64_t id;
        if (ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0)
                return error_set(error, -errno, "Cannot learn the id of an event: %m");

        struct ring_buffer buffer;
        int r = ring_buffer_map(fd, ring_bytes, &buffer);
        if (r == -EPERM)
                return error_set(error, -ENOBUFS,
                                 "Cannot lock a ring of %s per CPU in memory: grant CAP_IPC_LOCK, raise the "
                                 "memlock limit (ulimit -l, LimitMEMLOCK=) or kernel.perf_event_mlock_kb, or "
                                 "choose a smaller --mmap-pages",
                                 FORMAT_SIZE(ring_bytes));
        if (r < 0)
                return error_set(error, r, "Cannot map a ring of %s for CPU %u: %m", FORMAT_SIZE(ring_bytes), cpu);

        struct ring *ring = ring_new(cpu, recording, TAKE_FD(fd), buffer, share);
        _cleanup_free_ struct ring_owner *ring_owner = malloc(sizeof(*ring_owner));
        if (!ring || !ring_owner) {
                ring_unref(ring);
                return error_no_memory(error);
        }

        ring->id = id;
        *ring_owner = (struct ring_owner){ .references = 1, .ring = ring, .drain = drain, .attr = owner->attr };
        *ret = TAKE_PTR(ring_owner);
        return 0;
}

struct ring_owner *ring_owner_ref(struct ring_owner *ring_owner)
{
        ring_owner->references++;
        return ring_owner;
}

void ring_owner_unref(struct ring_owner *ring_owner)
{
        if (!ring_owner || --ring_owner->references > 0)
                return;
        ioctl(ring_owner->ring->fd, PERF_EVENT_IOC_DISABLE, 0);
        if (ring_owner->bpf) {
                runtime_bpf_remove_output(ring_owner->bpf, ring_owner->output);
                close(ring_owner->output_fd);
        }
        if (ring_owner->is_drained)
                drain_remove(ring_owner->drain, ring_owner->ring);
        ring_unref(ring_owner->ring);
        array_done(&ring_owner->recent_ids);
        free(ring_owner);
}

int ring_owner_start(struct ring_owner *ring_owner)
{
        int r = ring_owner->is_drained ? 0 : drain_add(ring_owner->drain, ring_owner->ring);
        if (r < 0)
                return r;

        ring_owner->is_drained = true;
        return ring_owner->ring->recording == SIDE_BAND && ioctl(ring_owner->ring->fd, PERF_EVENT_IOC_ENABLE, 0) < 0
                       ? -errno
                       : 0;
}

int ring_owner_open_output(struct ring_owner *ring_owner, struct runtime_bpf *bpf)
{
        struct perf_event_attr attr = ring_owner->attr;
        struct ring *ring = ring_owner->ring;
        uint64_t id;

        if (ring_owner->bpf)
                return (int)ring_owner->output;

        attr.config = PERF_COUNT_SW_BPF_OUTPUT;
        attr.sample_type |= PERF_SAMPLE_RAW;
        _cleanup_close_ int fd = attr_open(&attr, ring->cpu, -1, -1);
        if (fd < 0)
                return fd;
        if (ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0 ||
            ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
                return -errno;

        int output = runtime_bpf_add_output(bpf, ring->cpu, fd);
        if (output < 0)
                return output;
        ring->raw_frames.id = id;
        ring_owner->bpf = bpf;
        ring_owner->output_fd = TAKE_FD(fd);
        ring_owner->output = (uint32_t)output;
        return output;
}

uint64_t ring_owner_read_lost(const struct ring_owner *ring_owner)
{
        return read_dummy(ring_owner->ring->fd).n_lost +
               (ring_owner->bpf ? read_dummy(ring_owner->output_fd).n_lost : 0);
}

uint64_t ring_owner_read_enabled_ns(const struct ring_owner *ring_owner)
{
        return read_dummy(ring_owner->ring->fd).enabled_ns;
}

#include "events/outlet.h"
#include <perfrec/quantity.h>
#include <sys/ioctl.h>

struct dummy_reading {
        uint64_t count, enabled_ns, n_lost;
};

static struct dummy_reading read_dummy(const struct outlet *outlet)
{
        struct dummy_reading reading = { 0 };
        return read(outlet->tap->fd, &reading, sizeof(reading)) > 0 ? reading : (struct dummy_reading){ 0 };
}

int outlet_open(const struct event *owner, uint32_t cpu, size_t ring_bytes, uint32_t recording, struct share *share,
                struct drain *drain, struct outlet **ret, struct error *error)
{
        _cleanup_close_ int fd = event_open(owner, cpu, -1, -1, error);
        if (fd < 0)
                return fd;

        uint64_t id;
        if (ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0)
                return error_set(error, -errno, "Cannot learn the id of an event: %m");

        struct ring ring;
        int r = ring_map(fd, ring_bytes, &ring);
        if (r == -EPERM)
                return error_set(error, -ENOBUFS,
                                 "Cannot lock a ring of %s per CPU in memory: grant CAP_IPC_LOCK, raise the "
                                 "memlock limit (ulimit -l, LimitMEMLOCK=) or kernel.perf_event_mlock_kb, or "
                                 "choose a smaller --mmap-pages",
                                 FORMAT_SIZE(ring_bytes));
        if (r < 0)
                return error_set(error, r, "Cannot map a ring of %s for CPU %u: %m", FORMAT_SIZE(ring_bytes), cpu);

        struct tap *tap = tap_new(cpu, recording, TAKE_FD(fd), ring, share);
        _cleanup_free_ struct outlet *outlet = malloc(sizeof(*outlet));
        if (tap)
                tap->id = id;
        r = tap && outlet ? drain_add(drain, tap) : -ENOMEM;
        if (r < 0) {
                tap_unref(tap);
                return error_set(error, r, "Cannot take on another ring for CPU %u: %m", cpu);
        }

        *outlet = (struct outlet){ .references = 1, .tap = tap, .drain = drain };
        *ret = TAKE_PTR(outlet);
        return 0;
}

struct outlet *outlet_ref(struct outlet *outlet)
{
        outlet->references++;
        return outlet;
}

void outlet_unref(struct outlet *outlet)
{
        if (!outlet || --outlet->references > 0)
                return;
        ioctl(outlet->tap->fd, PERF_EVENT_IOC_DISABLE, 0);
        drain_remove(outlet->drain, outlet->tap);
        tap_unref(outlet->tap);
        free(outlet);
}

int outlet_enable(struct outlet *outlet)
{
        return ioctl(outlet->tap->fd, PERF_EVENT_IOC_ENABLE, 0) < 0 ? -errno : 0;
}

uint64_t outlet_read_lost(const struct outlet *outlet)
{
        return read_dummy(outlet).n_lost;
}

uint64_t outlet_read_enabled_ns(const struct outlet *outlet)
{
        return read_dummy(outlet).enabled_ns;
}

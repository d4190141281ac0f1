#include "drain/hub.h"
#include <perfrec/quantity.h>
#include <poll.h>
#include <sys/eventfd.h>

/* Small enough that the merge finds the records in a cache. */
#define BACKLOG_BYTES MIB

struct slot {
        _Alignas(64) _Atomic(uint64_t) watermark_ns; /* TIME_NEVER until the CPU has a drain */
        int wake_fd;
};

struct hub {
        _Atomic(struct batch *) newest;
        atomic_size_t fresh_bytes;
        _Atomic(uint64_t) due_ns;
        int wake_fd;
        uint32_t n_cpus;
        struct slot slots[];
};

int hub_new(uint32_t n_cpus, struct hub **ret)
{
        _cleanup_close_ int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (wake_fd < 0)
                return -errno;
        struct hub *hub = aligned_alloc(_Alignof(struct hub), sizeof(*hub) + n_cpus * sizeof(struct slot));
        if (!hub)
                return -ENOMEM;

        *hub = (struct hub){ .due_ns = clock_now_ns(), .wake_fd = TAKE_FD(wake_fd), .n_cpus = n_cpus };
        for (uint32_t cpu = 0; cpu < n_cpus; cpu++)
                hub->slots[cpu] = (struct slot){ .watermark_ns = TIME_NEVER, .wake_fd = -1 };
        *ret = hub;
        return 0;
}

void hub_free(struct hub *hub)
{
        if (!hub)
                return;
        for (struct batch *batch = hub->newest; batch;)
                batch = batch_free(batch);
        for (uint32_t cpu = 0; cpu < hub->n_cpus; cpu++)
                closep(&hub->slots[cpu].wake_fd);
        close(hub->wake_fd);
        free(hub);
}

int hub_join(struct hub *hub, uint32_t cpu)
{
        struct slot *slot = &hub->slots[cpu];

        if (slot->wake_fd < 0)
                slot->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (slot->wake_fd < 0)
                return -errno;
        slot->watermark_ns = clock_now_ns() - SLACK_NS;
        return slot->wake_fd;
}

void hub_push(struct hub *hub, struct batch *batch)
{
        size_t n_bytes = batch->size;

        batch->next = hub->newest;
        while (!atomic_compare_exchange_weak(&hub->newest, &batch->next, batch))
                ;
        hub->fresh_bytes += n_bytes;
}

/* Starts with the neighbour, so that the drains do not all read the same slots. */
static bool all_reached(const struct hub *hub, uint32_t from_cpu, uint64_t time_ns)
{
        for (uint32_t i = 0; i < hub->n_cpus; i++)
                if (hub->slots[(from_cpu + i) % hub->n_cpus].watermark_ns < time_ns)
                        return false;
        return true;
}

uint64_t hub_publish(struct hub *hub, uint32_t cpu, uint64_t watermark_ns)
{
        /* We store and then load, and hub_wait() does the reverse, so one of the two sees the other. */
        hub->slots[cpu].watermark_ns = watermark_ns;
        uint64_t due_ns = hub->due_ns;

        if (hub->fresh_bytes >= BACKLOG_BYTES || all_reached(hub, cpu, due_ns))
                hub_wake(hub);
        return MIN(tick_after(watermark_ns + SLACK_NS), due_ns > watermark_ns ? due_ns + SLACK_NS : TIME_NEVER);
}

struct watermarks hub_watermarks(const struct hub *hub)
{
        /* A drain that joins after this instant brings nothing older. */
        struct watermarks watermarks = { .lowest_ns = clock_now_ns() - SLACK_NS };

        for (uint32_t cpu = 0; cpu < hub->n_cpus; cpu++) {
                uint64_t watermark_ns = hub->slots[cpu].watermark_ns;
                watermarks.lowest_ns = MIN(watermarks.lowest_ns, watermark_ns);
                if (watermark_ns != TIME_NEVER)
                        watermarks.highest_ns = MAX(watermarks.highest_ns, watermark_ns);
        }
        return watermarks;
}

struct batch *hub_take(struct hub *hub, bool *ret_backlog)
{
        struct batch *oldest = NULL;

        *ret_backlog = atomic_exchange(&hub->fresh_bytes, 0) >= BACKLOG_BYTES;
        for (struct batch *batch = atomic_exchange(&hub->newest, NULL), *older; batch; batch = older) {
                older = batch->next;
                batch->next = oldest;
                oldest = batch;
        }
        return oldest;
}

static void nudge_drains(struct hub *hub, uint64_t due_ns)
{
        for (uint32_t cpu = 0; cpu < hub->n_cpus; cpu++)
                if (hub->slots[cpu].watermark_ns < due_ns)
                        eventfd_write(hub->slots[cpu].wake_fd, 1);
}

void hub_wait(struct hub *hub, uint64_t due_ns, uint64_t deadline_ns)
{
        /* For a tick the drains wake by themselves. */
        if (atomic_exchange(&hub->due_ns, due_ns) != due_ns && (due_ns + SLACK_NS) % TICK_NS != 0)
                nudge_drains(hub, due_ns);
        if (hub_watermarks(hub).lowest_ns >= due_ns)
                return;

        struct timespec timeout = timespec_from_ns(saturating_sub(deadline_ns, clock_now_ns()));
        eventfd_t count;
        if (ppoll(&(struct pollfd){ .fd = hub->wake_fd, .events = POLLIN }, 1, &timeout, NULL) > 0)
                eventfd_read(hub->wake_fd, &count);
}

void hub_wake(struct hub *hub)
{
        eventfd_write(hub->wake_fd, 1);
}

bool hub_is_overdue(const struct hub *hub, uint32_t cpu, uint64_t now_ns)
{
        uint64_t due_ns = hub->due_ns;
        return hub->slots[cpu].watermark_ns < due_ns && now_ns >= due_ns + OVERDUE_NS;
}

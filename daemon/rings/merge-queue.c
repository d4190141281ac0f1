#include "rings/merge-queue.h"
#include <perfrec/quantity.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>

/* Small enough that the merge finds the records in a cache. */
#define BACKLOG_BYTES MIB

struct slot {
        _Alignas(64) _Atomic(uint64_t) watermark_ns; /* TIME_NEVER until the CPU has a drain */
        int wake_fd;
};

struct merge_queue {
        _Atomic(struct batch *) newest;
        atomic_size_t fresh_bytes;
        _Atomic(uint64_t) due_ns, continued_ns;
        int wake_fd;
        uint32_t n_cpus;
        struct slot slots[];
};

int merge_queue_new(uint32_t n_cpus, struct merge_queue **ret)
{
        _cleanup_close_ int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (wake_fd < 0)
                return -errno;
        struct merge_queue *queue =
                aligned_alloc(_Alignof(struct merge_queue), sizeof(*queue) + n_cpus * sizeof(struct slot));
        if (!queue)
                return -ENOMEM;

        *queue = (struct merge_queue){ .due_ns = clock_now_ns(), .wake_fd = TAKE_FD(wake_fd), .n_cpus = n_cpus };
        for (uint32_t cpu = 0; cpu < n_cpus; cpu++)
                queue->slots[cpu] = (struct slot){ .watermark_ns = TIME_NEVER, .wake_fd = -1 };
        *ret = queue;
        return 0;
}

void merge_queue_free(struct merge_queue *queue)
{
        if (!queue)
                return;
        for (struct batch *batch = queue->newest; batch;)
                batch = batch_free(batch);
        for (uint32_t cpu = 0; cpu < queue->n_cpus; cpu++)
                closep(&queue->slots[cpu].wake_fd);
        close(queue->wake_fd);
        free(queue);
}

int merge_queue_join(struct merge_queue *queue, uint32_t cpu)
{
        struct slot *slot = &queue->slots[cpu];

        if (slot->wake_fd < 0)
                slot->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (slot->wake_fd < 0)
                return -errno;
        slot->watermark_ns = clock_now_ns() - SLACK_NS;
        return slot->wake_fd;
}

void merge_queue_push(struct merge_queue *queue, struct batch *batch)
{
        size_t n_bytes = batch->size;

        batch->next = queue->newest;
        while (!atomic_compare_exchange_weak(&queue->newest, &batch->next, batch))
                ;
        queue->fresh_bytes += n_bytes;
}

/* Starts with the neighbour, so that the drains do not all read the same slots. */
static bool all_reached(const struct merge_queue *queue, uint32_t from_cpu, uint64_t time_ns)
{
        for (uint32_t i = 0; i < queue->n_cpus; i++)
                if (queue->slots[(from_cpu + i) % queue->n_cpus].watermark_ns < time_ns)
                        return false;
        return true;
}

uint64_t merge_queue_publish(struct merge_queue *queue, uint32_t cpu, uint64_t watermark_ns)
{
        /* We store and then load, and merge_queue_wait() does the reverse, so one of the two sees the other. */
        queue->slots[cpu].watermark_ns = watermark_ns;
        uint64_t due_ns = queue->due_ns;

        if (queue->fresh_bytes >= BACKLOG_BYTES || all_reached(queue, cpu, due_ns))
                merge_queue_wake(queue);
        return MIN(tick_after(watermark_ns + SLACK_NS), due_ns > watermark_ns ? due_ns + SLACK_NS : TIME_NEVER);
}

struct watermarks merge_queue_watermarks(const struct merge_queue *queue)
{
        /* A drain that joins after this instant brings nothing older. */
        struct watermarks watermarks = { .lowest_ns = clock_now_ns() - SLACK_NS };

        for (uint32_t cpu = 0; cpu < queue->n_cpus; cpu++) {
                uint64_t watermark_ns = queue->slots[cpu].watermark_ns;
                watermarks.lowest_ns = MIN(watermarks.lowest_ns, watermark_ns);
                if (watermark_ns != TIME_NEVER)
                        watermarks.highest_ns = MAX(watermarks.highest_ns, watermark_ns);
        }
        return watermarks;
}

struct batch *merge_queue_take(struct merge_queue *queue, bool *ret_backlog)
{
        struct batch *oldest = NULL;

        *ret_backlog = atomic_exchange(&queue->fresh_bytes, 0) >= BACKLOG_BYTES;
        for (struct batch *batch = atomic_exchange(&queue->newest, NULL), *older; batch; batch = older) {
                older = batch->next;
                batch->next = oldest;
                oldest = batch;
        }
        return oldest;
}

static void nudge_drains(struct merge_queue *queue, uint64_t due_ns)
{
        for (uint32_t cpu = 0; cpu < queue->n_cpus; cpu++)
                if (queue->slots[cpu].watermark_ns < due_ns)
                        eventfd_write(queue->slots[cpu].wake_fd, 1);
}

void merge_queue_wait(struct merge_queue *queue, uint64_t due_ns, uint64_t deadline_ns)
{
        /* For a tick the drains wake by themselves. */
        if (atomic_exchange(&queue->due_ns, due_ns) != due_ns && (due_ns + SLACK_NS) % TICK_NS != 0)
                nudge_drains(queue, due_ns);
        if (merge_queue_watermarks(queue).lowest_ns < due_ns)
                merge_queue_sleep(queue, deadline_ns);
}

void merge_queue_sleep(struct merge_queue *queue, uint64_t deadline_ns)
{
        struct timespec timeout = timespec_from_ns(saturating_sub(deadline_ns, clock_now_ns()));
        eventfd_t count;

        if (ppoll(&(struct pollfd){ .fd = queue->wake_fd, .events = POLLIN }, 1, &timeout, NULL) > 0)
                eventfd_read(queue->wake_fd, &count);
}

void merge_queue_wake(struct merge_queue *queue)
{
        eventfd_write(queue->wake_fd, 1);
}

uint64_t merge_queue_continued_ns(struct merge_queue *queue)
{
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, SIGCONT);
        if (sigtimedwait(&set, NULL, &(struct timespec){ 0 }) > 0)
                queue->continued_ns = clock_now_ns();
        return queue->continued_ns;
}

bool merge_queue_is_overdue(const struct merge_queue *queue, uint32_t cpu, uint64_t now_ns)
{
        uint64_t due_ns = queue->due_ns;
        return queue->slots[cpu].watermark_ns < due_ns && now_ns >= due_ns + OVERDUE_NS;
}

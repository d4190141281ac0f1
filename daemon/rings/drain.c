#include "rings/drain.h"
#include "work/thread.h"
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* After a wakeup by side-band, how long further records gather before they may cause the next. The files of a
 * program that runs for 100 ms are still opened in time. */
#define COALESCE_NS (TICK_NS / 8)
/* Steady churn has lulls. To listen during one would cost a wakeup for the single record that ends it. */
#define LULL_NS (2 * COALESCE_NS)
/* After such a silence, so many wakeups are in haste too. Only steady churn makes them dear. */
#define SILENCE_NS NS_PER_S
#define HASTY_WAKEUPS 128U
#define SLICE_NS (100 * NS_PER_US)
#define STAGGER_NS (400 * NS_PER_US)
#define COALESCE_IN_HASTE_NS (4 * NS_PER_MS)
#define COALESCE_IN_STORM_NS (500 * NS_PER_US)

struct drain {
        struct merge_queue *queue;
        struct binaries *binaries;
        struct scanner *scanner;
        uint32_t cpu;
        int wake_fd;
        pthread_t thread;
        atomic_bool stopping;
        _Atomic(struct ring *) new_rings;
        atomic_uint n_promised; /* the rings, new ones included */

        struct ring *rings[DRAIN_RINGS_MAX];
        uint32_t n_rings;
        uint64_t side_band_seen_ns, side_band_muted_until_ns;
        uint64_t n_wakeups_since_silence;
        bool expects_new_files;
};

static void deliver(void *context, struct batch *batch)
{
        merge_queue_push(((struct drain *)context)->queue, batch);
}

static void mapped(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping)
{
        struct drain *drain = context;

        drain->expects_new_files = binaries_note_mapping(drain->binaries, pid, tid, mapping);
}

static void exited(void *context, uint32_t pid)
{
        binaries_note_exit(((struct drain *)context)->binaries, pid);
}

/* A new file may be gone with its process, and where one has come more will. Cgroups that are read from /proc go
 * with the process too. */
static bool is_in_haste(const struct drain *drain)
{
        return drain->scanner || drain->expects_new_files || drain->n_wakeups_since_silence < HASTY_WAKEUPS;
}

static void coalesce_side_band(struct drain *drain, const struct ring *ring, size_t n_bytes, uint64_t now_ns)
{
        uint64_t silence_ns = now_ns - drain->side_band_seen_ns;

        if (n_bytes > 0) {
                drain->n_wakeups_since_silence = silence_ns < SILENCE_NS ? drain->n_wakeups_since_silence + 1 : 0;
                drain->side_band_seen_ns = now_ns;
        } else if (is_in_haste(drain) || silence_ns >= LULL_NS)
                return;

        if (n_bytes > ring->buffer.size_bytes / 8)
                drain->side_band_muted_until_ns = now_ns + COALESCE_IN_STORM_NS;
        else if (is_in_haste(drain))
                drain->side_band_muted_until_ns = now_ns + COALESCE_IN_HASTE_NS;
        else /* Drains that woke together would wait for each other's locks. */
                drain->side_band_muted_until_ns = now_ns + COALESCE_NS + drain->cpu % 16 * STAGGER_NS;
}

static void execed(void *context, uint32_t pid)
{
        scanner_request_process_cgroup(((struct drain *)context)->scanner, pid);
}

static uint64_t read_clock(_unused_ void *context)
{
        return clock_now_ns();
}

static void adopt_new_rings(struct drain *drain)
{
        for (struct ring *ring = atomic_exchange(&drain->new_rings, NULL); ring; ring = ring->next_new)
                drain->rings[drain->n_rings++] = ring;
}

static void drain_rings(struct drain *drain, uint64_t now_ns)
{
        const struct ring_client client = { deliver, mapped, read_clock, drain, drain->scanner ? execed : NULL,
                                            exited };

        for (uint32_t i = 0; i < drain->n_rings;) {
                struct ring *ring = drain->rings[i];
                bool closing = ring->closing;
                size_t n_bytes = ring_drain(ring, &client);

                if (ring->recording == SIDE_BAND)
                        coalesce_side_band(drain, ring, n_bytes, now_ns);
                if (closing) {
                        drain->rings[i] = drain->rings[--drain->n_rings];
                        drain->n_promised--;
                        ring_unref(ring);
                } else
                        i++;
        }
}

/* While side-band records gather, the drain is soon back anyway. */
static bool may_wait_for_side_band(const struct ring *ring)
{
        return ring->recording == SIDE_BAND ||
               (ring->trim_rules &&
                ring->trim_rules->bytes_per_s <= ring->buffer.size_bytes / 2 * NS_PER_S / COALESCE_NS);
}

static void sleep_until(struct drain *drain, uint64_t deadline_ns)
{
        struct pollfd fds[1 + DRAIN_RINGS_MAX];
        uint64_t now_ns = clock_now_ns();
        bool muted = now_ns < drain->side_band_muted_until_ns;
        nfds_t n_fds = 0;

        fds[n_fds++] = (struct pollfd){ .fd = drain->wake_fd, .events = POLLIN };
        for (uint32_t i = 0; i < drain->n_rings; i++)
                if (!muted || !may_wait_for_side_band(drain->rings[i]))
                        fds[n_fds++] = (struct pollfd){ .fd = drain->rings[i]->fd, .events = POLLIN };
        if (muted)
                deadline_ns = MIN(deadline_ns, drain->side_band_muted_until_ns);

        struct timespec timeout = timespec_from_ns(saturating_sub(deadline_ns, now_ns));
        eventfd_t count;
        if (ppoll(fds, n_fds, &timeout, NULL) > 0 && fds[0].revents != 0)
                eventfd_read(drain->wake_fd, &count);
}

/* The default ring is full in a sixth of a second, and an overloaded machine is the one to record. Anyone may ask
 * for a short slice, which from Linux 6.12 on has a thread run soon after it wakes. The priority takes RLIMIT_NICE.
 */
static void ask_to_run_soon(void)
{
        struct {
                uint32_t size, policy;
                uint64_t flags;
                int32_t nice;
                uint32_t priority;
                uint64_t runtime_ns, deadline_ns, period_ns;
        } attr = { .size = sizeof(attr), .nice = getpriority(PRIO_PROCESS, 0), .runtime_ns = SLICE_NS };

        if (sched_getscheduler(0) == SCHED_OTHER)
                (void)syscall(SYS_sched_setattr, 0, &attr, 0);
        (void)setpriority(PRIO_PROCESS, 0, MIN(attr.nice, DRAIN_NICE));
}

static void *run(void *argument)
{
        struct drain *drain = argument;

        ask_to_run_soon();
        while (!drain->stopping) {
                /* The clock comes first: whatever was published by then is in the rings when we look. */
                uint64_t now_ns = clock_now_ns();
                adopt_new_rings(drain);
                drain_rings(drain, now_ns);
                sleep_until(drain, merge_queue_publish(drain->queue, drain->cpu, now_ns - SLACK_NS));
        }
        return NULL;
}

int drain_start(struct merge_queue *queue, struct binaries *binaries, struct scanner *scanner, uint32_t cpu,
                struct drain **ret)
{
        _cleanup_free_ struct drain *drain = malloc(sizeof(*drain));
        if (!drain)
                return -ENOMEM;

        *drain = (struct drain){ .queue = queue,
                                 .binaries = binaries,
                                 .scanner = scanner,
                                 .cpu = cpu,
                                 .wake_fd = merge_queue_join(queue, cpu) };
        if (drain->wake_fd < 0)
                return drain->wake_fd;

        char name[COMM_BYTES];
        snprintf(name, sizeof(name), DRAIN_NAME_PREFIX "%u", cpu % CPUS_MAX);
        int r = thread_start(&drain->thread, name, run, drain);
        if (r < 0) {
                merge_queue_publish(queue, cpu, TIME_NEVER);
                return r;
        }
        *ret = TAKE_PTR(drain);
        return 0;
}

void drain_stop(struct drain *drain)
{
        if (!drain)
                return;
        drain->stopping = true;
        eventfd_write(drain->wake_fd, 1);
        pthread_join(drain->thread, NULL);

        adopt_new_rings(drain);
        for (uint32_t i = 0; i < drain->n_rings; i++)
                ring_unref(drain->rings[i]);
        free(drain);
}

int drain_add(struct drain *drain, struct ring *ring)
{
        if (drain->n_promised == DRAIN_RINGS_MAX)
                return -ENOSPC;
        drain->n_promised++;

        ring_ref(ring)->next_new = drain->new_rings;
        while (!atomic_compare_exchange_weak(&drain->new_rings, &ring->next_new, ring))
                ;
        eventfd_write(drain->wake_fd, 1);
        return 0;
}

void drain_remove(struct drain *drain, struct ring *ring)
{
        ring->closing = true;
        eventfd_write(drain->wake_fd, 1);
}

int drain_move(struct drain *drain, const struct cpuset *cpus)
{
        cpu_set_t mask[CPUS_MAX / CPU_SETSIZE] = { 0 };

        CPUSET_FOREACH(cpu, cpus)
                CPU_SET_S(cpu, sizeof(mask), mask);
        return -pthread_setaffinity_np(drain->thread, sizeof(mask), mask);
}

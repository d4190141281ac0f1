#include "drain/drain.h"
#include "thread.h"
#include <poll.h>
#include <sys/eventfd.h>

/* After a wakeup by side-band, how long further records gather before they may cause the next. */
#define COALESCE_NS (5 * NS_PER_MS)
#define COALESCE_IN_STORM_NS (500 * NS_PER_US)

struct drain {
        struct hub *hub;
        struct resolver *resolver;
        struct scanner *scanner;
        uint32_t cpu;
        int wake_fd;
        pthread_t thread;
        atomic_bool stopping;
        _Atomic(struct tap *) new_taps;
        atomic_uint n_promised; /* the taps, new ones included */
        atomic_uint n_closing;

        struct tap *taps[DRAIN_TAPS_MAX];
        uint32_t n_taps;
        uint64_t side_band_muted_until_ns;
};

static void deliver(void *context, struct batch *batch)
{
        hub_push(((struct drain *)context)->hub, batch);
}

static void mapped(void *context, uint32_t pid, uint32_t tid, const struct mapping *mapping)
{
        /* No other thread has it yet. */
        mapping->binary->asked_ns = clock_now_ns();
        resolver_submit(((struct drain *)context)->resolver, pid, tid, mapping, true);
}

static void execed(void *context, uint32_t pid)
{
        scanner_request_process_cgroup(((struct drain *)context)->scanner, pid);
}

static uint64_t read_clock(_unused_ void *context)
{
        return clock_now_ns();
}

static void adopt_new_taps(struct drain *drain)
{
        for (struct tap *tap = atomic_exchange(&drain->new_taps, NULL); tap; tap = tap->next_new)
                drain->taps[drain->n_taps++] = tap;
}

static void drain_taps(struct drain *drain, uint64_t now_ns)
{
        const struct tap_client client = { deliver, mapped, read_clock, drain, drain->scanner ? execed : NULL };

        for (uint32_t i = 0; i < drain->n_taps;) {
                struct tap *tap = drain->taps[i];
                bool closing = tap->closing;
                size_t n_bytes = tap_drain(tap, &client);

                if (tap->recording == SIDE_BAND && n_bytes > 0)
                        drain->side_band_muted_until_ns =
                                now_ns + (n_bytes > tap->ring.size_bytes / 16 ? COALESCE_IN_STORM_NS : COALESCE_NS);
                if (closing) {
                        drain->taps[i] = drain->taps[--drain->n_taps];
                        drain->n_promised--;
                        tap_unref(tap);
                        drain->n_closing--;
                } else
                        i++;
        }
}

static void sleep_until(struct drain *drain, uint64_t deadline_ns)
{
        struct pollfd fds[1 + DRAIN_TAPS_MAX];
        uint64_t now_ns = clock_now_ns();
        bool muted = now_ns < drain->side_band_muted_until_ns;
        nfds_t n_fds = 0;

        fds[n_fds++] = (struct pollfd){ .fd = drain->wake_fd, .events = POLLIN };
        for (uint32_t i = 0; i < drain->n_taps; i++)
                if (!muted || drain->taps[i]->recording != SIDE_BAND)
                        fds[n_fds++] = (struct pollfd){ .fd = drain->taps[i]->fd, .events = POLLIN };
        if (muted)
                deadline_ns = MIN(deadline_ns, drain->side_band_muted_until_ns);

        struct timespec timeout = timespec_from_ns(saturating_sub(deadline_ns, now_ns));
        eventfd_t count;
        if (ppoll(fds, n_fds, &timeout, NULL) > 0 && fds[0].revents != 0)
                eventfd_read(drain->wake_fd, &count);
}

static void *run(void *argument)
{
        struct drain *drain = argument;

        while (!drain->stopping) {
                /* The clock comes first: whatever was published by then is in the rings when we look. */
                uint64_t now_ns = clock_now_ns();
                adopt_new_taps(drain);
                drain_taps(drain, now_ns);
                sleep_until(drain, hub_publish(drain->hub, drain->cpu, now_ns - SLACK_NS));
        }
        return NULL;
}

int drain_start(struct hub *hub, struct resolver *resolver, struct scanner *scanner, uint32_t cpu,
                struct drain **ret)
{
        _cleanup_free_ struct drain *drain = malloc(sizeof(*drain));
        if (!drain)
                return -ENOMEM;

        *drain = (struct drain){
                .hub = hub, .resolver = resolver, .scanner = scanner, .cpu = cpu, .wake_fd = hub_join(hub, cpu)
        };
        if (drain->wake_fd < 0)
                return drain->wake_fd;

        char name[COMM_BYTES];
        snprintf(name, sizeof(name), "drain/%u", cpu % CPUS_MAX);
        int r = thread_start(&drain->thread, name, run, drain);
        if (r < 0) {
                hub_publish(hub, cpu, TIME_NEVER);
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

        adopt_new_taps(drain);
        for (uint32_t i = 0; i < drain->n_taps; i++)
                tap_unref(drain->taps[i]);
        free(drain);
}

int drain_add(struct drain *drain, struct tap *tap)
{
        if (drain->n_promised == DRAIN_TAPS_MAX)
                return -ENOSPC;
        drain->n_promised++;

        tap_ref(tap)->next_new = drain->new_taps;
        while (!atomic_compare_exchange_weak(&drain->new_taps, &tap->next_new, tap))
                ;
        eventfd_write(drain->wake_fd, 1);
        return 0;
}

void drain_remove(struct drain *drain, struct tap *tap)
{
        drain->n_closing++;
        tap->closing = true;
        eventfd_write(drain->wake_fd, 1);
}

void drain_await_removals(const struct drain *drain, uint64_t deadline_ns)
{
        const struct timespec step = timespec_from_ns(NS_PER_MS);

        while (drain->n_closing > 0 && clock_now_ns() < deadline_ns)
                nanosleep(&step, NULL);
}

int drain_move(struct drain *drain, const struct cpuset *cpus)
{
        cpu_set_t mask[CPUS_MAX / CPU_SETSIZE] = { 0 };

        CPUSET_FOREACH(cpu, cpus)
                CPU_SET_S(cpu, sizeof(mask), mask);
        return -pthread_setaffinity_np(drain->thread, sizeof(mask), mask);
}

uint64_t drain_cpu_ns(const struct drain *drain)
{
        return thread_cpu_ns(drain->thread);
}

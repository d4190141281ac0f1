#include "vitals/monitor.h"

#include "vitals/cgroups.h"
#include "vitals/machine.h"
#include "vitals/processes.h"
#include "work/thread.h"
#include <sys/eventfd.h>

/* Ticks are never quite on time. */
#define EARLY_NS (200 * NS_PER_MS)
#define MACHINE_INTERVAL_NS NS_PER_S
#define JOB_INTERVAL_NS (5 * NS_PER_S)
/* The job pays for its CPU time with this many times as much rest. It can save some of that up, and owe some. */
#define REST_FACTOR 1300U
#define REST_SAVED_MAX_NS (15 * NS_PER_S)
#define REST_OWED_MAX_NS NS_PER_MINUTE
/* What it may owe for a reading ahead of its time: when memory is going fast, and for a kill or a file's end. */
#define ADVANCE_NS (5 * NS_PER_S)
#define URGENT_ADVANCE_NS (30 * NS_PER_S)
#define PATIENCE_NS NS_PER_S

struct monitor {
        struct monitor_setup setup;
        struct job job;

        /* The manager's. */
        bool is_wanted;
        struct machine_vitals machine;
        struct vital_news *held; /* of the machine; each write costs more bytes than a few seconds of it */
        uint64_t posted_ns, asked_ns;
        uint64_t unserved_ns; /* when it was first asked for since it last delivered */

        pthread_mutex_t mutex;
        struct strings wanted_cgroups;
        uint64_t oom_since_ns;
        uint64_t served_ns; /* when the last job that has delivered began */
        uint64_t rested_ns; /* when it will have rested for all that it has cost */
        bool is_awaited;

        /* The job's. */
        struct cgroup_vitals cgroups;
        struct process_vitals processes;
};

static void deliver(const struct monitor *monitor, struct vital_news *news)
{
        if (news)
                monitor->setup.deliver(monitor->setup.context, news);
}

static uint64_t take_request(struct monitor *monitor, struct strings *wanted, uint64_t *ret_oom_since_ns)
{
        LOCK_SCOPE(&monitor->mutex);

        (void)strings_extend(wanted, &monitor->wanted_cgroups);
        *ret_oom_since_ns = TAKE_STRUCT(monitor->oom_since_ns);
        return clock_now_ns();
}

/* A reading that somebody waits for is free. Else a few queries during an incident would put off the next ones. */
static void serve(struct monitor *monitor, uint64_t begun_ns, uint64_t cost_ns)
{
        LOCK_SCOPE(&monitor->mutex);

        monitor->served_ns = begun_ns;
        if (TAKE_STRUCT(monitor->is_awaited))
                eventfd_write(monitor->setup.notify_fd, 1);
        else
                monitor->rested_ns = MIN(MAX(monitor->rested_ns, saturating_sub(begun_ns, REST_SAVED_MAX_NS)) +
                                                 cost_ns * REST_FACTOR,
                                         begun_ns + REST_OWED_MAX_NS);
}

static void run(struct job *job)
{
        struct monitor *monitor = JOB_OWNER(job, struct monitor, job);
        _cleanup_(strings_done) struct strings wanted = { 0 };
        struct cgroup_request request = { .root_fd = monitor->setup.root_fd, .wanted = &wanted };
        struct vital_news *news = NULL;
        uint64_t since_ns = monitor->cgroups.read_ns;
        bool is_first = since_ns == 0;
        uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        uint64_t now_ns = take_request(monitor, &wanted, &request.oom_since_ns);

        cgroup_vitals_read(&monitor->cgroups, &request, now_ns, &news);
        if (!is_first)
                process_vitals_read(&monitor->processes, monitor->setup.sampled, now_ns, &news);
        if (news)
                news->since_ns = since_ns;
        deliver(monitor, news);
        serve(monitor, now_ns, is_first ? 0 : clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns);

        /* The first recording need not wait for this. */
        if (is_first)
                process_vitals_begin(&monitor->processes, monitor->setup.root_fd, monitor->setup.reads_cgroups);
}

int monitor_new(const struct monitor_setup *setup, struct monitor **ret)
{
        struct monitor *monitor = malloc(sizeof(*monitor));
        if (!monitor)
                return -ENOMEM;

        *monitor = (struct monitor){
                .setup = *setup,
                .job = { .run = run, .key = (uintptr_t)monitor, .priority = JOB_URGENT },
                .mutex = PTHREAD_MUTEX_INITIALIZER,
        };
        *ret = monitor;
        return 0;
}

void monitor_free(struct monitor *monitor)
{
        if (!monitor)
                return;
        vital_news_free(monitor->held);
        strings_done(&monitor->wanted_cgroups);
        cgroup_vitals_done(&monitor->cgroups);
        process_vitals_done(&monitor->processes);
        free(monitor);
}

void monitor_select(struct monitor *monitor, bool is_wanted, const struct strings *cgroups)
{
        LOCK_SCOPE(&monitor->mutex);

        monitor->is_wanted = is_wanted;
        if (strings_equal(cgroups, &monitor->wanted_cgroups))
                return;
        strings_done(&monitor->wanted_cgroups);
        (void)strings_extend(&monitor->wanted_cgroups, cgroups);
}

static enum machine_state read_machine(struct monitor *monitor, uint64_t now_ns)
{
        uint64_t since_ns = monitor->machine.read_ns;
        enum machine_state state =
                machine_vitals_read(&monitor->machine, monitor->setup.root_fd, now_ns, &monitor->held);
        LOCK_SCOPE(&monitor->mutex);

        if (state == MACHINE_HAS_KILLED && monitor->oom_since_ns == 0)
                monitor->oom_since_ns = since_ns;
        return state;
}

static void post_machine(struct monitor *monitor, uint64_t now_ns)
{
        deliver(monitor, TAKE_PTR(monitor->held));
        monitor->posted_ns = now_ns;
}

static bool has_served(struct monitor *monitor, uint64_t time_ns, bool awaits)
{
        LOCK_SCOPE(&monitor->mutex);

        monitor->is_awaited |= awaits && monitor->served_ns < time_ns;
        return monitor->served_ns >= time_ns;
}

static void submit(struct monitor *monitor, uint64_t now_ns)
{
        if (has_served(monitor, monitor->unserved_ns, false))
                monitor->unserved_ns = now_ns;
        monitor->asked_ns = now_ns;
        pool_submit(monitor->setup.pool, &monitor->job, 0, TIME_NEVER);
}

static bool job_is_due(struct monitor *monitor, uint64_t now_ns, enum machine_state state, bool file_ends)
{
        LOCK_SCOPE(&monitor->mutex);

        if (file_ends || state == MACHINE_HAS_KILLED)
                return now_ns + URGENT_ADVANCE_NS >= monitor->rested_ns;
        if (state == MACHINE_LOSES_MEMORY)
                return now_ns + ADVANCE_NS >= monitor->rested_ns;
        return now_ns >= MAX(monitor->asked_ns + JOB_INTERVAL_NS, monitor->rested_ns);
}

void monitor_watch(struct monitor *monitor, uint64_t now_ns, bool file_ends)
{
        uint64_t soon_ns = now_ns + EARLY_NS;

        if (!monitor->is_wanted || (!file_ends && soon_ns < monitor->machine.read_ns + MACHINE_INTERVAL_NS))
                return;

        enum machine_state state = read_machine(monitor, now_ns);
        bool is_due = job_is_due(monitor, soon_ns, state, file_ends);
        if (is_due || file_ends || state == MACHINE_HAS_KILLED || soon_ns >= monitor->posted_ns + JOB_INTERVAL_NS)
                post_machine(monitor, now_ns);
        if (is_due)
                submit(monitor, now_ns);
}

bool monitor_catch_up(struct monitor *monitor, uint64_t until_ns)
{
        uint64_t now_ns = clock_now_ns();

        if (monitor->asked_ns < until_ns) {
                read_machine(monitor, now_ns);
                post_machine(monitor, now_ns);
                submit(monitor, now_ns);
        }
        if (has_served(monitor, until_ns, true))
                return true;
        return now_ns >=
               (has_served(monitor, monitor->unserved_ns, false) ? monitor->asked_ns : monitor->unserved_ns) +
                       PATIENCE_NS;
}

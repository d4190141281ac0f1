#include "manager.h"
#include "progress.h"
#include "recording/recording.h"
#include <perfrec/quantity.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-event.h>

/* The manager looks around just before each tick, so that what it finds holds for the records merged then. */
#define WATCH_LEAD_NS (20 * NS_PER_MS)
/* How long a stalled disk may hold up the end. */
#define CLOSE_PATIENCE_NS (10 * NS_PER_S)
#define QUEUE_LIMIT_BYTES (64 * MIB)
#define QUEUE_LIMIT_PER_CPU_BYTES MIB

struct manager {
        const struct config *config;
        struct machine machine;
        sd_event *loop;
        int notify_fd;
        ARRAY(struct recording *) recordings;
        uint32_t last_recording_number;
        uint64_t start_ns, end_ns;
        bool ready, stopping;
        int exit_status;
        struct rate_limit failure_log_limit;
};

static int fail(struct manager *manager, int status, const struct error *error)
{
        log_error(0, "%s", error->text);
        manager->exit_status = status;
        return -ECANCELED;
}

static void close_finished_recordings(struct manager *manager)
{
        for (size_t i = manager->recordings.count; i-- > 0;) {
                struct recording *recording = manager->recordings.items[i];
                struct recorder_totals totals;

                if (!recording_has_finished(recording))
                        continue;
                int r = recording_close(recording, clock_now_ns() + CLOSE_PATIENCE_NS, &totals);
                if (r < 0) {
                        log_error(r, "%s: The last file could not be finished: %m", recording->name);
                        manager->exit_status = EXIT_FAILURE;
                }
                if (manager->config->duration_ns > 0)
                        progress_summarize(&totals, manager->config->store_path, recording->name);
                recording_free(recording);
                manager->recordings.items[i] = manager->recordings.items[--manager->recordings.count];
        }
        if (manager->stopping && manager->recordings.count == 0)
                sd_event_exit(manager->loop, 0);
}

static void stop(struct manager *manager)
{
        manager->stopping = true;
        sd_notify(0, "STOPPING=1");
        ARRAY_FOREACH(recording, &manager->recordings)
                if (recording_end(*recording) < 0)
                        sd_event_exit(manager->loop, -ENOMEM);
        close_finished_recordings(manager);
}

static int on_duration_over(__attribute__((unused)) sd_event_source *source,
                            __attribute__((unused)) uint64_t time_us, void *context)
{
        stop(context);
        return 0;
}

/* A recording that announces every task waits for the first scan; the others need not. */
static bool waits_for_scan(const struct manager *manager, const struct recording *recording)
{
        return recording->prepared && recording->prepared->all_side_band &&
               !stream_is_primed(manager->machine.stream);
}

static int commit_recordings(struct manager *manager)
{
        struct error error;

        /* Under --duration all begin together, so that each gets the whole time. */
        if (manager->config->duration_ns > 0 && manager->end_ns == TIME_NEVER) {
                ARRAY_FOREACH(recording, &manager->recordings)
                        if (waits_for_scan(manager, *recording))
                                return 0;
                manager->start_ns = clock_now_ns();
                manager->end_ns = saturating_add(manager->start_ns, manager->config->duration_ns);
                int r = sd_event_add_time(manager->loop, NULL, CLOCK_MONOTONIC, manager->end_ns / NS_PER_US, 1,
                                          on_duration_over, manager);
                if (r < 0) {
                        error_set(&error, r, "Cannot set the timer for --duration: %m");
                        return fail(manager, EXIT_FAILURE, &error);
                }
        }

        ARRAY_FOREACH(item, &manager->recordings) {
                struct recording *recording = *item;
                if (!recording->prepared || waits_for_scan(manager, recording))
                        continue;
                recording->end_ns = manager->end_ns;
                if (recording_commit(recording, &error) < 0)
                        return fail(manager, EXIT_FAILURE, &error);
        }
        return 0;
}

static int on_stream_news(__attribute__((unused)) sd_event_source *source, int fd,
                          __attribute__((unused)) uint32_t events, void *context)
{
        struct manager *manager = context;
        eventfd_t count;

        eventfd_read(fd, &count);
        crew_rescue(manager->machine.crew, clock_now_ns());
        if (!manager->ready && !manager->stopping && stream_is_primed(manager->machine.stream)) {
                manager->ready = commit_recordings(manager) >= 0;
                if (manager->ready)
                        sd_notify(0, "READY=1");
                else
                        stop(manager);
        }
        close_finished_recordings(manager);
        return 0;
}

static void watch(struct manager *manager, uint64_t now_ns)
{
        struct cpuset unaffected;
        struct error error;

        int r = manager->ready ? machine_watch(&manager->machine, &unaffected, &error) : 0;
        if (r < 0 && rate_limit_allows(&manager->failure_log_limit, now_ns, NS_PER_MINUTE))
                log_error(0, "Cannot follow a change of CPUs: %s", error.text);
        if (r > 0)
                log_info("The CPUs have changed; %u are online.", cpuset_count(&manager->machine.cpus));

        ARRAY_FOREACH(recording, &manager->recordings) {
                if (r > 0)
                        recording_follow_hotplug(*recording, &unaffected);
                recording_watch(*recording, now_ns);
        }
}

static uint64_t next_watch_us(uint64_t now_ns)
{
        return (tick_after(now_ns + WATCH_LEAD_NS) - WATCH_LEAD_NS) / NS_PER_US;
}

static int on_tick(sd_event_source *source, __attribute__((unused)) uint64_t time_us, void *context)
{
        struct manager *manager = context;
        uint64_t now_ns = clock_now_ns();

        if (manager->stopping)
                return 0;
        watch(manager, now_ns);
        if (manager->start_ns > 0 && manager->recordings.count > 0) {
                struct recorder_totals totals = recording_totals(manager->recordings.items[0]);
                progress_show(&totals, now_ns - manager->start_ns, manager->config->duration_ns);
        }
        sd_event_source_set_time(source, next_watch_us(now_ns));
        return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

static int on_signal(__attribute__((unused)) sd_event_source *source, const struct signalfd_siginfo *signal,
                     void *context)
{
        struct manager *manager = context;

        if (signal->ssi_signo != SIGUSR2)
                stop(manager);
        else
                ARRAY_FOREACH(recording, &manager->recordings)
                        recording_rotate(*recording);
        return 0;
}

static int set_up_loop(struct manager *manager)
{
        static const int signals[] = { SIGTERM, SIGINT, SIGUSR2 };

        manager->notify_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (manager->notify_fd < 0)
                return -errno;

        int r = sd_event_new(&manager->loop);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(signals); i++) {
                sigset_t set;
                sigemptyset(&set);
                sigaddset(&set, signals[i]);
                pthread_sigmask(SIG_BLOCK, &set, NULL);
                r = sd_event_add_signal(manager->loop, NULL, signals[i], on_signal, manager);
        }
        if (r >= 0)
                r = sd_event_add_io(manager->loop, NULL, manager->notify_fd, EPOLLIN, on_stream_news, manager);
        if (r >= 0)
                r = sd_event_add_time(manager->loop, NULL, CLOCK_MONOTONIC, next_watch_us(clock_now_ns()), 1,
                                      on_tick, manager);
        return r;
}

static int prepare_recording(struct manager *manager, const struct recording_config *config, struct error *error)
{
        uint64_t limit_bytes = QUEUE_LIMIT_BYTES + manager->machine.n_present_cpus * QUEUE_LIMIT_PER_CPU_BYTES;
        _cleanup_(recording_freep) struct recording *recording = NULL;

        int r = recording_new(&manager->machine, ++manager->last_recording_number, config->name, &recording, error);
        if (r >= 0)
                r = recording_prepare(recording, config, error);
        if (r < 0)
                return r;
        recording_set_queue_limit(recording, limit_bytes / manager->config->recordings.count);
        if (array_append(&manager->recordings, recording) < 0)
                return error_no_memory(error);
        recording = NULL;
        return 0;
}

static int start(struct manager *manager, char *const *argv)
{
        const struct config *config = manager->config;
        struct error error;

        if (machine_init(&manager->machine, argv, &error) < 0)
                return fail(manager, EXIT_FAILURE, &error);
        ARRAY_FOREACH(recording, &config->recordings) {
                int r = setup_check(recording, &manager->machine, &error);
                if (r < 0)
                        return fail(manager, r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE, &error);
        }

        int r = set_up_loop(manager);
        if (r < 0)
                return log_error(r, "Cannot set up the event loop: %m");
        if (machine_start(&manager->machine, config->store_path, manager->notify_fd, &error) < 0)
                return fail(manager, EXIT_FAILURE, &error);
        keeper_set_reserve(manager->machine.keeper, config->keep_free);
        ARRAY_FOREACH(recording, &config->recordings)
                if (prepare_recording(manager, recording, &error) < 0)
                        return fail(manager, EXIT_FAILURE, &error);
        return commit_recordings(manager);
}

int manager_run(const struct config *config, char *const *argv)
{
        struct manager manager = { .config = config, .notify_fd = -1, .end_ns = TIME_NEVER };

        int r = start(&manager, argv);
        if (r >= 0) {
                r = sd_event_loop(manager.loop);
                if (r < 0)
                        log_error(r, "The event loop failed: %m");
        }

        machine_halt(&manager.machine);
        ARRAY_FOREACH(recording, &manager.recordings)
                recording_free(*recording);
        array_done(&manager.recordings);
        machine_done(&manager.machine, clock_now_ns() + CLOSE_PATIENCE_NS);
        sd_event_unref(manager.loop);
        closep(&manager.notify_fd);
        return r < 0 && manager.exit_status == EXIT_SUCCESS ? EXIT_FAILURE : manager.exit_status;
}

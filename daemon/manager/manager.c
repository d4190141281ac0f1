#include "manager/manager.h"
#include "events/cgroup.h"
#include "manager/methods.h"
#include "rings/drain-threads.h"
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <systemd/sd-daemon.h>

/* The manager looks around just before each tick, so that what it finds holds for the records merged then. */
#define WATCH_LEAD_NS (20 * NS_PER_MS)
#define TRIM_INTERVAL_NS (10 * NS_PER_S)

static int fail(struct manager *manager, int status, const struct error *error)
{
        log_error(0, "%s", error->text);
        manager->exit_status = status;
        return -ECANCELED;
}

static void show_progress(const struct recorder_totals *totals, uint64_t elapsed_ns, uint64_t duration_ns)
{
        char text[128];

        snprintf(text, sizeof(text), "Recording: %.1f of %.1f s, %" PRIu64 " samples, %" PRIu64 " lost",
                 (double)MIN(elapsed_ns, duration_ns) / NS_PER_S, (double)duration_ns / NS_PER_S,
                 totals->accounts.of[ACCOUNT_WRITTEN], account_row_lost(&totals->accounts));
        log_progress(text);
}

static void show_summary(const struct recorder_totals *totals, const char *store_path, const char *recording)
{
        if (isatty(STDERR_FILENO))
                log_info("Wrote %" PRIu64 " samples (%" PRIu64 " lost) to %" PRIu64
                         " file%s in %s/%s. Read one with: perf report -i FILE",
                         totals->accounts.of[ACCOUNT_WRITTEN], account_row_lost(&totals->accounts), totals->n_files,
                         totals->n_files == 1 ? "" : "s", store_path, recording);
}

static void close_finished_recordings(struct manager *manager)
{
        for (struct recording *recording; (recording = recordings_take_finished(&manager->recordings));
             recording_free(recording)) {
                struct recorder_totals totals;

                if (recording->is_capture) {
                        captures_finish(&manager->captures, recording);
                        continue;
                }
                int r = recording_close(recording, &totals);
                if (r < 0)
                        log_error(r, "%s: The last file could not be finished: %m", recording->name);
                if (r < 0 && manager->stopping)
                        manager->exit_status = EXIT_FAILURE;
                if (manager->config->duration_ns > 0)
                        show_summary(&totals, manager->config->store_path, recording->name);
        }
}

/* Moves on all that waits for other threads. Their news brings us here, and so does each tick, for the deadlines.
 */
static void advance(struct manager *manager)
{
        uint64_t now_ns = clock_now_ns(), due_ns = TIME_NEVER;

        close_finished_recordings(manager);
        flushes_advance(manager);
        triggers_advance(&manager->triggers, now_ns);
        if (manager->stopping && manager->recordings.all.count == 0 &&
            triggers_are_finished(&manager->triggers, now_ns))
                sd_event_exit(manager->loop, 0);

        ARRAY_FOREACH(recording, &manager->recordings.all)
                if ((*recording)->flush_due_ns > now_ns)
                        due_ns = MIN(due_ns, (*recording)->flush_due_ns);
        if (due_ns != TIME_NEVER) {
                sd_event_source_set_time(manager->flush_timer, clock_to_local_ns(due_ns) / NS_PER_US + 1);
                sd_event_source_set_enabled(manager->flush_timer, SD_EVENT_ONESHOT);
        }
}

static int on_flush_due(_unused_ sd_event_source *source, _unused_ uint64_t time_us, void *context)
{
        advance(context);
        return 0;
}

static void stop(struct manager *manager)
{
        manager->stopping = true;
        sd_notify(0, "STOPPING=1");
        server_wind_down(manager->server);
        triggers_close(&manager->triggers);
        captures_close(&manager->captures);
        ARRAY_FOREACH(recording, &manager->recordings.all)
                if (recording_end(*recording) < 0)
                        sd_event_exit(manager->loop, -ENOMEM);
        advance(manager);
}

static int on_duration_over(_unused_ sd_event_source *source, _unused_ uint64_t time_us, void *context)
{
        stop(context);
        return 0;
}

static int start_duration(struct manager *manager, struct error *error)
{
        manager->start_ns = clock_now_ns();
        manager->end_ns = saturating_add(manager->start_ns, manager->config->duration_ns);

        int r = sd_event_add_time(manager->loop, NULL, CLOCK_MONOTONIC,
                                  clock_to_local_ns(manager->end_ns) / NS_PER_US, 1, on_duration_over, manager);
        return r < 0 ? error_set(error, r, "Cannot set the timer for --duration: %m") : 0;
}

/* What runs in a new cgroup is missed until its events are open, so that should not wait for a tick. The tick still
 * finds what cannot be watched, such as a cgroup that comes with its parent. */
static void watch_cgroups(const struct manager *manager)
{
        ARRAY_FOREACH(recording, &manager->recordings.all)
                if (recording_is_running(*recording) && (*recording)->setup->cgroup_path)
                        (void)cgroup_watch_parent(manager->cgroup_watch_fd, (*recording)->setup->cgroup_path);
}

static int on_cgroup_news(_unused_ sd_event_source *source, int fd, _unused_ uint32_t events, void *context)
{
        struct manager *manager = context;
        char news[4096];

        if (read(fd, news, sizeof(news)) > 0)
                ARRAY_FOREACH(recording, &manager->recordings.all)
                        recording_follow(*recording, clock_now_ns());
        return 0;
}

static int start_recordings(struct manager *manager)
{
        struct error error;
        int r = 0;

        /* Under --duration all begin together, so that each gets the whole time. */
        if (manager->config->duration_ns > 0 && manager->start_ns == 0) {
                if (recordings_wait_for_scan(&manager->recordings))
                        return 0;
                r = start_duration(manager, &error);
        }
        if (r >= 0)
                r = recordings_commit(&manager->recordings, manager->config, manager->end_ns, &error);
        watch_cgroups(manager);
        return r < 0 ? fail(manager, EXIT_FAILURE, &error) : 0;
}

static void reload(struct manager *manager)
{
        struct error error;

        manager->reload_pending = !manager->ready;
        if (manager->ready && !manager->stopping)
                (void)manager_reload(manager, &error);
}

/* Clients that came earlier have been waiting in the socket's queue. */
static int start_serving(struct manager *manager)
{
        struct error error;

        int r = manager->listener.fd < 0
                        ? 0
                        : server_new(manager->loop, &manager->listener, control_methods, manager, &manager->server);
        if (r >= 0)
                return 0;
        error_set(&error, r, "Cannot answer on the control socket: %m");
        return fail(manager, EXIT_FAILURE, &error);
}

static void become_ready(struct manager *manager)
{
        if (start_recordings(manager) < 0 || start_serving(manager) < 0) {
                stop(manager);
                return;
        }
        manager->ready = true;
        service_say_ready(&manager->service, &manager->recordings);
        if (manager->reload_pending)
                reload(manager);
}

static sigset_t only_signal(int number)
{
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, number);
        return set;
}

static void block_signal(int number)
{
        sigset_t set = only_signal(number);
        pthread_sigmask(SIG_BLOCK, &set, NULL);
}

static void follow_cpus(struct manager *manager, uint64_t now_ns)
{
        struct error error;

        if (recordings_follow_cpus(&manager->recordings, &error) < 0 &&
            rate_limit_allows(&manager->failure_log_limit, now_ns, NS_PER_MINUTE))
                log_error(0, "Cannot follow a change of CPUs: %s", error.text);
}

static int on_news(_unused_ sd_event_source *source, int fd, _unused_ uint32_t events, void *context)
{
        struct manager *manager = context;
        eventfd_t count;

        eventfd_read(fd, &count);
        uint64_t now_ns = clock_now_ns();
        drain_threads_rescue(manager->host.drains, now_ns);
        follow_cpus(manager, now_ns);
        ARRAY_FOREACH(recording, &manager->recordings.all)
                recording_unthrottle(*recording);
        if (!manager->ready && !manager->stopping && stream_is_primed(manager->host.stream))
                become_ready(manager);
        advance(manager);
        return 0;
}

static uint64_t next_watch_us(uint64_t now_ns)
{
        /* Rounded up, or the timer would fire just before the instant, and be set for the same one again. */
        return (clock_to_local_ns(tick_after(now_ns + WATCH_LEAD_NS) - WATCH_LEAD_NS) + NS_PER_US - 1) / NS_PER_US;
}

static int on_tick(sd_event_source *source, _unused_ uint64_t time_us, void *context)
{
        struct manager *manager = context;
        struct recordings *recordings = &manager->recordings;
        uint64_t now_ns = clock_now_ns();

        clock_watch_check(&manager->clock_watch);
        binaries_watch(manager->host.binaries, now_ns);
        recordings_select_processes(recordings);
        if (manager->ready && !manager->stopping) {
                host_watch(&manager->host);
                follow_cpus(manager, now_ns);
                watch_cgroups(manager);
                triggers_watch(&manager->triggers, now_ns);
                budget_watch(&manager->budget, recordings, manager->config->cpu_budget_ppm,
                             triggers_saving_cpu_ns(&manager->triggers), now_ns);
                server_watch(manager->server, &manager->listener);
                service_watch(&manager->service, recordings, now_ns);
        }
        ARRAY_FOREACH(recording, &recordings->all)
                recording_watch(*recording, now_ns);
        captures_watch(&manager->captures);
        advance(manager);
        if (rate_limit_allows(&manager->trim_limit, now_ns, TRIM_INTERVAL_NS))
                malloc_trim(0);

        if (manager->start_ns > 0 && !manager->stopping && recordings->all.count > 0) {
                struct recorder_totals totals = recording_totals(recordings->all.items[0]);
                show_progress(&totals, now_ns - manager->start_ns, manager->config->duration_ns);
        }
        sd_event_source_set_time(source, next_watch_us(now_ns));
        return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

static int on_signal(_unused_ sd_event_source *source, const struct signalfd_siginfo *signal, void *context)
{
        struct manager *manager = context;

        if (signal->ssi_signo == SIGHUP)
                reload(manager);
        else if (signal->ssi_signo != SIGUSR2)
                stop(manager);
        else
                ARRAY_FOREACH(recording, &manager->recordings.all)
                        recording_rotate(*recording);
        return 0;
}

static int set_up_loop(struct manager *manager)
{
        static const int signals[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR2 };

        manager->notify_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (manager->notify_fd < 0)
                return -errno;

        block_signal(SIGCONT);

        int r = sd_event_new(&manager->loop);
        if (r >= 0)
                r = clock_watch_start(&manager->clock_watch, manager->loop, &manager->host);
        manager->cgroup_watch_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
        if (r >= 0 && manager->cgroup_watch_fd >= 0)
                r = sd_event_add_io(manager->loop, NULL, manager->cgroup_watch_fd, EPOLLIN, on_cgroup_news,
                                    manager);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(signals); i++) {
                block_signal(signals[i]);
                r = sd_event_add_signal(manager->loop, NULL, signals[i], on_signal, manager);
        }
        if (r >= 0)
                r = sd_event_add_io(manager->loop, NULL, manager->notify_fd, EPOLLIN, on_news, manager);
        if (r >= 0)
                r = sd_event_add_time(manager->loop, NULL, CLOCK_MONOTONIC, next_watch_us(clock_now_ns()), 1,
                                      on_tick, manager);
        if (r >= 0)
                r = sd_event_add_time(manager->loop, &manager->flush_timer, CLOCK_MONOTONIC, UINT64_MAX, 1,
                                      on_flush_due, manager);
        return r;
}

static int start(struct manager *manager, char *const *argv)
{
        const struct config *config = manager->config;
        struct error error;

        if (host_init(&manager->host, argv, &error) < 0)
                return fail(manager, EXIT_FAILURE, &error);
        int r = set_up_loop(manager);
        if (r < 0)
                return log_error(r, "Cannot set up the event loop: %m");
        if (host_start(&manager->host, config->store_path, manager->notify_fd, &error) < 0 ||
            captures_init(&manager->captures, &manager->recordings, manager->loop, config->store_path, &error) <
                    0 ||
            listener_open(&manager->listener, config, &error) < 0 ||
            triggers_configure(&manager->triggers, config, &error) < 0 ||
            recordings_prepare(&manager->recordings, config, &error) < 0)
                return fail(manager, EXIT_FAILURE, &error);

        return start_recordings(manager);
}

int manager_run(const struct config *config, char *const *argv)
{
        struct manager manager = {
                .config = config,
                .recordings.host = &manager.host,
                .triggers = { .host = &manager.host, .captures = &manager.captures },
                .listener.fd = -1,
                .born_ns = clock_now_ns(),
                .notify_fd = -1,
                .cgroup_watch_fd = -1,
                .end_ns = TIME_NEVER,
        };

        service_init(&manager.service);
        int r = start(&manager, argv);
        if (r >= 0) {
                r = sd_event_loop(manager.loop);
                if (r < 0)
                        log_error(r, "The event loop failed: %m");
        }

        server_free(manager.server);
        triggers_done(&manager.triggers);
        host_halt(&manager.host);
        recordings_done(&manager.recordings);
        listener_done(&manager.listener);

        captures_done(&manager.captures);
        host_done(&manager.host, clock_now_ns() + CLOSE_PATIENCE_NS);
        config_done(&manager.reloaded);
        sd_event_source_unref(manager.flush_timer);
        clock_watch_done(&manager.clock_watch);
        sd_event_unref(manager.loop);
        closep(&manager.cgroup_watch_fd);
        return r < 0 && manager.exit_status == EXIT_SUCCESS ? EXIT_FAILURE : manager.exit_status;
}

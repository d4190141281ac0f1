#include "manager.h"
#include "control/methods.h"
#include "drain/continued.h"
#include "progress.h"
#include "recording/cgroup-news.h"
#include <signal.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>

/* The manager looks around just before each tick, so that what it finds holds for the records merged then. */
#define WATCH_LEAD_NS (20 * NS_PER_MS)
#define CLOSE_POLL_US 5000U

static int fail(struct manager *manager, int status, const struct error *error)
{
        log_error(0, "%s", error->text);
        manager->exit_status = status;
        return -ECANCELED;
}

static void close_finished_recordings(struct manager *manager)
{
        for (struct recording *recording; (recording = roster_take_finished(&manager->roster));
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
                        progress_summarize(&totals, manager->config->store_path, recording->name);
        }
        triggers_advance(&manager->triggers, clock_now_ns());
        bool only_saving = manager->stopping && manager->roster.recordings.count == 0;
        if (only_saving && triggers_are_finished(&manager->triggers, clock_now_ns()))
                sd_event_exit(manager->loop, 0);
        if (only_saving || roster_waits_for_writer(&manager->roster)) {
                sd_event_source_set_time_relative(manager->close_poll, CLOSE_POLL_US);
                sd_event_source_set_enabled(manager->close_poll, SD_EVENT_ONESHOT);
        }
}

static int on_close_poll(_unused_ sd_event_source *source, _unused_ uint64_t time_us, void *context)
{
        close_finished_recordings(context);
        return 0;
}

static void stop(struct manager *manager)
{
        manager->stopping = true;
        sd_notify(0, "STOPPING=1");
        server_wind_down(manager->server);
        triggers_close(&manager->triggers);
        captures_close(&manager->captures);
        ARRAY_FOREACH(recording, &manager->roster.recordings)
                if (recording_end(*recording) < 0)
                        sd_event_exit(manager->loop, -ENOMEM);
        close_finished_recordings(manager);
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

static int start_recordings(struct manager *manager)
{
        struct error error;
        int r = 0;

        /* Under --duration all begin together, so that each gets the whole time. */
        if (manager->config->duration_ns > 0 && manager->start_ns == 0) {
                if (roster_waits_for_scan(&manager->roster))
                        return 0;
                r = start_duration(manager, &error);
        }
        if (r >= 0)
                r = roster_commit(&manager->roster, manager->config, manager->end_ns, &error);
        cgroup_news_subscribe(manager->cgroup_news_fd, &manager->roster);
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
        service_say_ready(&manager->service, &manager->roster);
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

        if (roster_follow_cpus(&manager->roster, &error) < 0 &&
            rate_limit_allows(&manager->failure_log_limit, now_ns, NS_PER_MINUTE))
                log_error(0, "Cannot follow a change of CPUs: %s", error.text);
}

static int on_stream_news(_unused_ sd_event_source *source, int fd, _unused_ uint32_t events, void *context)
{
        struct manager *manager = context;
        eventfd_t count;

        eventfd_read(fd, &count);
        uint64_t now_ns = clock_now_ns();
        if (!has_just_continued(&manager->continued_ns, now_ns))
                crew_rescue(manager->machine.crew, now_ns);
        follow_cpus(manager, now_ns);
        ARRAY_FOREACH(recording, &manager->roster.recordings)
                recording_unthrottle(*recording);
        if (!manager->ready && !manager->stopping && stream_is_primed(manager->machine.stream))
                become_ready(manager);
        close_finished_recordings(manager);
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
        struct roster *roster = &manager->roster;
        uint64_t now_ns = clock_now_ns();

        clock_watch_check(&manager->clock_watch);
        machine_tend(&manager->machine, now_ns);
        if (manager->ready && !manager->stopping) {
                machine_watch(&manager->machine);
                follow_cpus(manager, now_ns);
                cgroup_news_subscribe(manager->cgroup_news_fd, &manager->roster);
                triggers_watch(&manager->triggers, now_ns);
                budget_watch(&manager->budget, roster, manager->config->cpu_budget_ppm,
                             triggers_saving_cpu_ns(&manager->triggers), now_ns);
                server_watch(manager->server, &manager->listener);
                service_watch(&manager->service, roster, now_ns);
        }
        ARRAY_FOREACH(recording, &roster->recordings)
                recording_watch(*recording, now_ns);
        captures_watch(&manager->captures);
        close_finished_recordings(manager);

        if (manager->start_ns > 0 && !manager->stopping && roster->recordings.count > 0) {
                struct recorder_totals totals = recording_totals(roster->recordings.items[0]);
                progress_show(&totals, now_ns - manager->start_ns, manager->config->duration_ns);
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
                ARRAY_FOREACH(recording, &manager->roster.recordings)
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
                r = clock_watch_start(&manager->clock_watch, manager->loop, &manager->machine);
        if (r >= 0)
                r = cgroup_news_listen(manager->loop, &manager->roster, &manager->cgroup_news_fd);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(signals); i++) {
                block_signal(signals[i]);
                r = sd_event_add_signal(manager->loop, NULL, signals[i], on_signal, manager);
        }
        if (r >= 0)
                r = sd_event_add_io(manager->loop, NULL, manager->notify_fd, EPOLLIN, on_stream_news, manager);
        if (r >= 0)
                r = sd_event_add_time(manager->loop, NULL, CLOCK_MONOTONIC, next_watch_us(clock_now_ns()), 1,
                                      on_tick, manager);
        if (r >= 0)
                r = sd_event_add_time(manager->loop, &manager->close_poll, CLOCK_MONOTONIC, UINT64_MAX, 1,
                                      on_close_poll, manager);
        return r;
}

static int start(struct manager *manager, char *const *argv)
{
        const struct config *config = manager->config;
        struct error error;

        if (machine_init(&manager->machine, argv, &error) < 0)
                return fail(manager, EXIT_FAILURE, &error);
        int r = set_up_loop(manager);
        if (r < 0)
                return log_error(r, "Cannot set up the event loop: %m");
        if (machine_start(&manager->machine, config->store_path, manager->notify_fd, &error) < 0 ||
            captures_init(&manager->captures, &manager->roster, manager->loop, config->store_path, &error) < 0 ||
            listener_open(&manager->listener, config, &error) < 0 ||
            triggers_configure(&manager->triggers, config, &error) < 0 ||
            roster_prepare(&manager->roster, config, &error) < 0)
                return fail(manager, EXIT_FAILURE, &error);

        return start_recordings(manager);
}

int manager_run(const struct config *config, char *const *argv)
{
        struct manager manager = {
                .config = config,
                .roster.machine = &manager.machine,
                .triggers.captures = &manager.captures,
                .listener.fd = -1,
                .born_ns = clock_now_ns(),
                .notify_fd = -1,
                .cgroup_news_fd = -1,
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
        machine_halt(&manager.machine);
        roster_done(&manager.roster);
        listener_done(&manager.listener);

        captures_done(&manager.captures);
        machine_done(&manager.machine, clock_now_ns() + CLOSE_PATIENCE_NS);
        config_done(&manager.reloaded);
        sd_event_source_unref(manager.close_poll);
        clock_watch_done(&manager.clock_watch);
        sd_event_unref(manager.loop);
        closep(&manager.notify_fd);
        closep(&manager.cgroup_news_fd);
        return r < 0 && manager.exit_status == EXIT_SUCCESS ? EXIT_FAILURE : manager.exit_status;
}

#include "recording/recording.h"
#include "events/cgroup.h"
#include "recording/describe.h"
#include "recording/governor.h"
#include "recording/setup-sleepers.h"
#include "recording/vital-filter.h"

/* Each flush wakes every CPU and ends a compressed frame, so those who ask in quick succession share one. */
#define FLUSH_SPACING_NS (100 * NS_PER_MS)
/* So that a client cannot have all cgroups read at each flush. */
#define FLUSH_VITALS_AGE_NS (250 * NS_PER_MS)
#define WRITE_RATE_WINDOW_NS (2 * NS_PER_S)
/* An overrun is so many missed samples, of which so many are forgiven in each second. */
#define OVERRUN_SAMPLES 10000U
#define FORGIVEN_PER_S 1000U
#define STALL_NS (5 * NS_PER_S)
/* Beyond CLOSE_PATIENCE_NS, for the files of a capture of memory. */
#define REWRITE_PATIENCE_NS (50 * NS_PER_S)

int recording_new(struct host *host, uint32_t number, const char *name, const char *folder, struct recording **ret,
                  struct error *error)
{
        _cleanup_(recording_freep) struct recording *recording = malloc(sizeof(*recording));
        if (!recording)
                return error_no_memory(error);
        *recording = (struct recording){ .host = host,
                                         .number = number,
                                         .name = strdup(name),
                                         .folder = strdup(folder),
                                         .share = share_new(0),
                                         .end_ns = TIME_NEVER,
                                         .weighed_ns = clock_now_ns() };
        if (!recording->name || !recording->folder || !recording->share)
                return error_no_memory(error);

        int r = output_start(host->store, folder, &recording->output, error);
        if (r < 0)
                return r;
        output_set_notify_fd(recording->output, host->notify_fd);
        recording->recorder = recorder_new(recording->output, 0);
        if (!recording->recorder)
                return error_no_memory(error);
        recorder_set_touch_listener(recording->recorder, (struct touch_listener){ binaries_touch, host->binaries });
        *ret = TAKE_PTR(recording);
        return 0;
}

void recording_free(struct recording *recording)
{
        uint64_t n_unwritten = 0;

        if (!recording)
                return;
        setup_free(recording->prepared);
        setup_free(recording->setup);
        if (recording->output)
                (void)output_stop(recording->output, clock_now_ns() + NS_PER_S, &n_unwritten);
        recorder_free(recording->recorder);
        memory_tracker_release(recording->memory);
        share_unref(recording->share);
        free(recording->vitals_cgroup);
        free(recording->name);
        free(recording->folder);
        free(recording);
}

void recording_set_queue_limit(struct recording *recording, size_t limit_bytes)
{
        recording->share->limit_bytes = limit_bytes / 2;
        recorder_set_queue_limit(recording->recorder, limit_bytes / 2);
}

int recording_prepare(struct recording *recording, const struct recording_config *config, struct error *error)
{
        const struct setup_context context = { recording->host,        recording->number,    recording->share,
                                               recording->setup,       recording->halvings,  recording->paused,
                                               recording->has_overrun, recording->is_capture };

        recording_abandon(recording);
        return setup_new(config, &context, &recording->prepared, error);
}

void recording_abandon(struct recording *recording)
{
        setup_free(TAKE_PTR(recording->prepared));
}

static void log_changes(const struct recording *recording, const struct setup *before, const struct setup *after)
{
        ARRAY_FOREACH(note, &after->notes)
                if (!before || !strings_contain(&before->notes, *note))
                        log_recording(LOG_NOTICE, recording->name, "note", "%s", *note);

        if (before && before->is_slowed && !after->is_slowed)
                log_recording(LOG_NOTICE, recording->name, "rate-restored", "Sampling at the full rate again.");

        bool was_waiting = before && before->cgroup_path && before->cgroup_id == 0;
        if (after->cgroup_path && after->cgroup_id == 0 && !was_waiting)
                log_recording(LOG_WARNING, recording->name, "cgroup-absent",
                              "Cgroup /%s does not exist; it will be recorded once it does.", after->cgroup_path);
        else if (after->cgroup_id != 0 && before && before->cgroup_id != after->cgroup_id)
                log_recording(LOG_INFO, recording->name, "cgroup-present", "Recording cgroup /%s.",
                              after->cgroup_path);
}

/* Only the timing of sleeps and stalls needs to know when the events are on. */
static int post_switch(struct recording *recording, enum command_kind kind)
{
        if (!recording->setup->sleepers)
                return 0;
        return stream_post(recording->host->stream,
                           (struct command){ .kind = kind, .recording = recording->number });
}

static int switch_on(struct recording *recording, struct error *error)
{
        int r = event_set_enable(recording->setup->event_set, error);
        if (r < 0)
                return r;
        return post_switch(recording, COMMAND_RESUME) < 0 ? error_no_memory(error) : 0;
}

static bool takes_vitals(const struct setup *setup)
{
        return setup && setup->config.vitals && !setup->paused;
}

bool recording_takes_vitals(const struct recording *recording)
{
        return (!recording->ending || recording->stop_ns > 0) && takes_vitals(recording->setup);
}

bool recording_catch_up_vitals(const struct recording *recording, uint64_t until_ns)
{
        return !recording_takes_vitals(recording) || monitor_catch_up(recording->host->monitor, until_ns);
}

/* A reading at the start and one at the end give a recording the counters of its own time. */
static void begin_vitals(struct recording *recording)
{
        recording->vitals_since_ns = clock_now_ns();
        monitor_catch_up(recording->host->monitor, recording->vitals_since_ns);
}

static int plan_vitals(struct recording *recording, const struct setup *setup, struct plan *plan)
{
        if (!takes_vitals(setup))
                return 0;
        plan->vital_filter = setup_make_vital_filter(setup, recording->host);
        if (!plan->vital_filter)
                return -ENOMEM;
        plan->vital_filter->since_ns = recording->vitals_since_ns;

        const struct strings *cgroups = &plan->vital_filter->selection.cgroups;
        free(recording->vitals_cgroup);
        recording->vitals_cgroup = cgroups->count > 0 ? strdup(cgroups->items[0]) : NULL;
        return 0;
}

static int post_plan(struct recording *recording, const struct setup *setup, struct error *error)
{
        struct command command = {
                .kind = COMMAND_PLAN,
                .recording = recording->number,
                .recorder = recording->recorder,
                .plan = setup_make_plan(setup, recording->host),
        };
        if (!command.plan || plan_vitals(recording, setup, command.plan) < 0) {
                command_done(&command);
                return error_no_memory(error);
        }
        command.plan->end_ns = recording->end_ns;
        command.plan->fault_log = recording->memory ? memory_tracker_log(recording->memory) : NULL;
        command.plan->off_cpu.paused = recording->paused || (!recording->setup && !recording->is_capture);
        return stream_post_timed(recording->host->stream, command, &recording->plan_ns) < 0 ? error_no_memory(error)
                                                                                            : 0;
}

/* Both sets of events run across the instant of the plan, which says whose samples count on either side. */
static int take_over(struct recording *recording, struct setup *successor, struct error *error)
{
        int r = recording->paused ? 0 : event_set_enable(successor->event_set, error);
        if (r >= 0)
                r = post_plan(recording, successor, error);
        /* Afterwards, since what the old rings lose counts up to that instant. */
        if (r >= 0 && recording->setup)
                stream_post_losses(recording->host->stream, recording->setup->event_set, true);
        return r;
}

int recording_commit(struct recording *recording, struct error *error)
{
        _cleanup_(setup_freep) struct setup *successor = TAKE_PTR(recording->prepared);
        setup_attach_bpf(successor, recording->host);
        if (takes_vitals(successor) && !takes_vitals(recording->setup))
                begin_vitals(recording);

        /* A capture takes over from the past of another recording, so all its CPUs begin at one instant. */
        bool first = !recording->setup && !recording->is_capture;

        int r = first ? post_plan(recording, successor, error) : take_over(recording, successor, error);
        if (r < 0)
                return r;

        store_set_retention(recording->host->store, recording->folder, successor->config.keep);
        log_changes(recording, recording->setup, successor);
        setup_free(recording->setup);
        recording->setup = TAKE_PTR(successor);
        /* A first setup may have been waiting for the scan while CPUs came. */
        recording->needs_reopening &= first;
        return first ? switch_on(recording, error) : 0;
}

/* The recorder takes a sample for written once the writer has it. */
static struct recorder_totals totals_after_disk(const struct recording *recording, uint64_t n_unwritten)
{
        struct recorder_totals totals = recorder_totals(recording->recorder);

        totals.accounts.of[ACCOUNT_WRITTEN] = saturating_sub(totals.accounts.of[ACCOUNT_WRITTEN], n_unwritten);
        totals.accounts.of[ACCOUNT_DROPPED_DISK] += n_unwritten;
        return totals;
}

struct recorder_totals recording_totals(const struct recording *recording)
{
        return totals_after_disk(recording, output_samples_unwritten(recording->output));
}

bool recording_is_running(const struct recording *recording)
{
        return recording->setup && !recording->ending;
}

void recording_rotate(struct recording *recording)
{
        if (recording_is_running(recording))
                (void)stream_post(recording->host->stream,
                                  (struct command){ .kind = COMMAND_CUT, .recording = recording->number });
}

/* A pause has files of its own, so that a reader does not take it for an idle machine. */
static int mark_files(struct recording *recording, bool paused, struct error *error)
{
        struct setup *setup = recording->setup;
        struct description *description;

        setup->paused = paused;
        int r = describe_setup(setup, recording->host, &description, error);
        if (r < 0)
                return r;
        description_unref(setup->description);
        setup->description = description;
        return post_plan(recording, setup, error);
}

int recording_set_paused(struct recording *recording, bool paused, struct error *error)
{
        struct error ignored;

        if (recording->paused == paused)
                return 0;

        if (!paused && recording->setup->config.vitals)
                begin_vitals(recording);
        if (paused && post_switch(recording, COMMAND_PAUSE) < 0)
                return error_no_memory(error);

        int r = paused ? 0 : mark_files(recording, false, error) ?: switch_on(recording, error);
        if (paused || r < 0) {
                recording->paused = true;
                event_set_disable(recording->setup->event_set);
                recording->needs_reopening |= mark_files(recording, true, &ignored) < 0;
        }
        if (r < 0)
                return r;
        recording->paused = paused;
        log_recording(LOG_NOTICE, recording->name, paused ? "paused" : "resumed", paused ? "Paused." : "Resumed.");
        return 0;
}

bool recording_flush(struct recording *recording, uint64_t until_ns)
{
        struct stream *stream = recording->host->stream;
        uint64_t now_ns = clock_now_ns();
        /* The reading at its start has told it nothing. */
        uint64_t vitals_ns = MAX(saturating_sub(until_ns, FLUSH_VITALS_AGE_NS), MIN(recording->plan_ns, until_ns));

        if (recording->flush_posted_ns < until_ns)
                recording->flush_due_ns = recording->flush_posted_ns + FLUSH_SPACING_NS;
        if (recording->flush_posted_ns < until_ns && now_ns >= recording->flush_due_ns &&
            recording_catch_up_vitals(recording, vitals_ns)) {
                stream_post_losses(stream, recording->setup->event_set, true);
                if (stream_post(stream,
                                (struct command){ .kind = COMMAND_FLUSH, .recording = recording->number }) >= 0)
                        recording->flush_posted_ns = now_ns;
        }
        return recorder_has_written(recording->recorder, until_ns);
}

void recording_follow_hotplug(struct recording *recording, const struct cpuset *unaffected)
{
        recording->needs_reopening = true;
        if (recording->prepared)
                event_set_keep_cpus(recording->prepared->event_set, unaffected);
        if (!recording_is_running(recording))
                return;
        stream_post_losses(recording->host->stream, recording->setup->event_set, true);
        event_set_keep_cpus(recording->setup->event_set, unaffected);
}

static int reopen(struct recording *recording, struct error *error)
{
        int r = recording_prepare(recording, &recording->setup->config, error);
        if (r < 0)
                return r;

        /* A service that restarts is no reason for a new file. A change of CPUs is, since the file describes them.
         */
        if (!recording->needs_reopening && strings_equal(&recording->setup->notes, &recording->prepared->notes)) {
                description_unref(recording->prepared->description);
                recording->prepared->description = description_ref(recording->setup->description);
        }
        return recording_commit(recording, error);
}

void recording_unthrottle(const struct recording *recording)
{
        if (recording_is_running(recording))
                event_set_unthrottle(recording->setup->event_set);
}

/* How fast it writes, and whether its writer moves at all. */
static void watch_writing(struct recording *recording, uint64_t n_written, uint64_t now_ns)
{
        struct writing *writing = &recording->writing;
        uint64_t elapsed_ns = now_ns - writing->window_start_ns;

        if (elapsed_ns >= WRITE_RATE_WINDOW_NS) {
                writing->samples_per_s =
                        (double)saturating_sub(n_written, writing->window_start_samples) * 1e9 / (double)elapsed_ns;
                writing->window_start_ns = now_ns;
                writing->window_start_samples = n_written;
        }
        if (output_has_served(recording->output, writing->ticket)) {
                writing->ticket = output_ticket(recording->output);
                writing->ticket_ns = now_ns;
        }
        writing->stalled = now_ns - writing->ticket_ns >= STALL_NS;
}

void recording_stop_unwinding_sleeps(struct recording *recording)
{
        const struct setup *setup = recording->setup;

        if (setup && setup_times_sleeps(setup) && setup->events.items[setup->events.count - 1].may_stop_unwinding)
                recording->has_overrun = recording->needs_reopening = true;
}

/* A drain that was held up once is no reason for poor stacks from then on. */
static void watch_overrun(struct recording *recording, const struct account_row *totals, uint64_t now_ns)
{
        uint64_t n_missed = totals->of[ACCOUNT_LOST_IN_KERNEL] + totals->of[ACCOUNT_DROPPED_QUEUE];

        recording->forgiven_ns = MAX(recording->forgiven_ns, now_ns) +
                                 saturating_sub(n_missed, recording->n_missed) * (NS_PER_S / FORGIVEN_PER_S);
        recording->n_missed = n_missed;
        if (recording->forgiven_ns > now_ns + OVERRUN_SAMPLES * (NS_PER_S / FORGIVEN_PER_S))
                recording_stop_unwinding_sleeps(recording);
}

void recording_watch(struct recording *recording, uint64_t now_ns)
{
        if (!recording_is_running(recording))
                return;
        stream_post_losses(recording->host->stream, recording->setup->event_set, false);
        recording_unthrottle(recording);
        struct recorder_totals totals = recording_totals(recording);
        watch_writing(recording, totals.accounts.of[ACCOUNT_WRITTEN], now_ns);
        watch_overrun(recording, &totals.accounts, now_ns);
        loss_log_update(&recording->loss_log, recording->name, &totals.accounts, now_ns);
        if (!recording->paused)
                setup_watch_multiplexing(recording->setup, now_ns);
        setup_watch_stalls(recording->setup, now_ns);
        recording_follow(recording, now_ns);
}

void recording_follow(struct recording *recording, uint64_t now_ns)
{
        struct error error;

        if (!recording_is_running(recording))
                return;

        const struct setup *setup = recording->setup;
        bool cgroup_changed = setup->cgroup_path &&
                              cgroup_identify(recording->host->root_fd, setup->cgroup_path) != setup->cgroup_id;
        bool rate_changed = governor_rate_hz(setup->highest_wanted_hz, setup->halvings) !=
                            governor_rate_hz(setup->highest_wanted_hz, recording->halvings);
        if ((recording->needs_reopening || cgroup_changed || rate_changed || setup->notes_are_stale) &&
            reopen(recording, &error) < 0 &&
            rate_limit_allows(&recording->failure_log_limit, now_ns, NS_PER_MINUTE))
                log_recording(LOG_ERR, recording->name, "reopen-failed", "%s", error.text);
}

/* A short capture may end before any tick has looked. */
static void note_last_multiplexing(struct recording *recording)
{
        struct error ignored;

        if (!recording->paused)
                setup_watch_multiplexing(recording->setup, clock_now_ns());
        if (recording->setup->notes_are_stale)
                (void)reopen(recording, &ignored);
}

static void switch_off(struct recording *recording)
{
        (void)post_switch(recording, COMMAND_PAUSE);
        event_set_disable(recording->setup->event_set);
}

static int stop_when_read(struct recording *recording)
{
        struct stream *stream = recording->host->stream;

        if (recording->stop_ns == 0 || !recording_catch_up_vitals(recording, recording->stop_ns))
                return 0;
        if (recording->is_capture)
                switch_off(recording);
        stream_post_losses(stream, recording->setup->event_set, true);
        stream_post_losses(stream, recording->host->side_band, false);
        int r = stream_post(stream, (struct command){ .kind = COMMAND_END, .recording = recording->number });
        if (r >= 0)
                recording->stop_ns = 0;
        return r;
}

int recording_end(struct recording *recording)
{
        if (recording_is_running(recording)) {
                note_last_multiplexing(recording);
                recording->stop_ns = clock_now_ns();
                /* A reload's reply says that it is off. A capture is short, so it samples up to its file's end. */
                if (!recording->is_capture)
                        switch_off(recording);
        }
        recording->ending = true;
        return stop_when_read(recording);
}

bool recording_wind_down(struct recording *recording, uint64_t now_ns)
{
        /* After a failure, the next tick tries again. */
        (void)stop_when_read(recording);
        if (!recording->ending || (recording->setup && !recorder_is_handed_back(recording->recorder)))
                return false;
        if (recording->close_deadline_ns == 0) {
                recording->close_deadline_ns = now_ns + CLOSE_PATIENCE_NS;
                output_finish(recording->output);
        }

        /* Asked once, since the writer may end at any moment, and the rewriting must come between. */
        bool is_written = output_is_finished(recording->output);
        if (recording->memory && is_written && memory_tracker_finish(recording->memory) == 0 &&
            now_ns < recording->close_deadline_ns + REWRITE_PATIENCE_NS)
                return false;
        return binaries_have_caught_up(recording->host->binaries, &recording->symbols_wait_ns) &&
               (is_written || now_ns >= recording->close_deadline_ns);
}

int recording_close(struct recording *recording, struct recorder_totals *ret)
{
        uint64_t n_unwritten = 0;
        int r = output_stop(TAKE_PTR(recording->output), recording->close_deadline_ns, &n_unwritten);

        *ret = totals_after_disk(recording, n_unwritten);
        loss_log_finish(&recording->loss_log, recording->name, &ret->accounts);
        return r < 0 || !recording->memory ? r : MIN(memory_tracker_finish(recording->memory) ?: -ETIMEDOUT, 0);
}

#include "sim.h"
#include <poll.h>
#include <sys/eventfd.h>

#define WATCH_LEAD_NS (20 * NS_PER_MS)
#define CAPTURES_AT_ONCE 2U

#define ASSERT_DONE(call, error)                                                                                   \
        do {                                                                                                       \
                if ((call) < 0)                                                                                    \
                        fail_msg("%s", (error)->text);                                                             \
        } while (0)

static const char *const names[N_NAMES] = { "first", "second", "third" };

/* A dump that is on its way, perhaps that of a capture. */
struct errand {
        bool active;
        struct dump dump;
        uint64_t flush_ns, capture_end_ns;
};

struct manager {
        struct sim *sim;
        int news_fd;
        bool ready;
        struct wish wishes[N_NAMES];
        struct config config;
        struct errand errands[1 + CAPTURES_AT_ONCE]; /* the first is for plain dumps */
        uint64_t next_tick_ns, next_act_ns;
};

static struct recording *find_recording(struct sim *sim, uint32_t number)
{
        ARRAY_FOREACH(recording, &sim->recordings.all)
                if ((*recording)->number == number)
                        return *recording;
        return NULL;
}

/* NULL if the name that it picks is not in use. */
static struct recording *pick_recording(struct sim *sim)
{
        struct recording *recording = recordings_find(&sim->recordings, names[roll(sim, N_NAMES)]);

        return recording && recording_is_running(recording) ? recording : NULL;
}

static void begin_change(struct course *course, struct wish wish)
{
        course->next = wish;
        course->changing = true;
        course->longest_rotate_ns = MAX(course->longest_rotate_ns, wish.rotate_ms * NS_PER_MS);
}

static void end_changes(struct sim *sim)
{
        COURSE_FOREACH(course, sim)
        {
                course->wish = course->next;
                course->changing = false;
        }
}

static void commit(struct manager *manager)
{
        struct sim *sim = manager->sim;
        struct error error;

        for (uint32_t i = 0; i < N_NAMES; i++) {
                const struct recording *recording = recordings_find(&sim->recordings, names[i]);
                if (recording)
                        begin_change(&sim->courses[recording->number], manager->wishes[i]);
        }
        ASSERT_DONE(recordings_commit(&sim->recordings, &manager->config, TIME_NEVER, &error), &error);
        /* One that was passed over for the scan waits for the next commit, even if the scan has ended since. */
        ARRAY_FOREACH(recording, &sim->recordings.all)
                if ((*recording)->prepared)
                        return;
        end_changes(sim);
}

static bool configure(struct manager *manager, const struct wish wishes[static N_NAMES])
{
        struct sim *sim = manager->sim;
        _cleanup_(config_done) struct config config = {
                .queue_limit_bytes = sim->troubles.small_queues ? 16 * KIB + roll(sim, 128 * KIB) : 0
        };
        struct error error;

        for (uint32_t i = 0; i < N_NAMES; i++)
                if (wishes[i].kinds != 0)
                        wish_to_config(&wishes[i], names[i], array_push(&config.recordings));

        sim->may_refuse = manager->ready && sim->troubles.refusals;
        int r = recordings_prepare(&sim->recordings, &config, &error);
        if (TAKE_STRUCT(sim->may_refuse) && r == -ENOMEM)
                return false;
        ASSERT_DONE(r, &error);

        memcpy(manager->wishes, wishes, sizeof(manager->wishes));
        config_done(&manager->config);
        manager->config = TAKE_STRUCT(config);
        commit(manager);
        return true;
}

static void reload(struct manager *manager)
{
        struct sim *sim = manager->sim;
        struct wish wishes[N_NAMES];

        for (uint32_t i = 0; i < N_NAMES; i++) {
                struct wish wish = manager->wishes[i];

                if (one_in(sim, 8))
                        wish = wish.kinds != 0 ? (struct wish){ 0 } : wish_new(sim);
                else if (wish.kinds != 0 && one_in(sim, 2))
                        wish = wish_vary(sim, wish);
                wishes[i] = wish;
        }
        sim->tally->of[configure(manager, wishes) ? MET_RELOAD : MET_REFUSED_RELOAD]++;
}

static void start_capture(struct sim *sim, struct errand *errand)
{
        _cleanup_(recording_config_done) struct recording_config config = { 0 };
        struct wish wish = wish_new(sim);
        struct recording *capture, *past = pick_recording(sim);
        struct course *course = &sim->courses[sim->recordings.last_number + 1];
        struct error error;

        wish.rotate_ms = wish.rotate_bytes = UINT32_MAX;
        wish_to_config(&wish, "capture", &config);
        begin_change(course, wish);
        sim->may_refuse = sim->troubles.refusals;
        int r = recordings_start_capture(&sim->recordings, &config, "capture", &capture, &error);
        if (TAKE_STRUCT(sim->may_refuse) && r == -ENOMEM) {
                course->next = course->wish;
                return;
        }
        ASSERT_DONE(r, &error);
        end_changes(sim);
        /* Its past ends there, on all CPUs at once. */
        assert_true(course->missed_ns < capture->plan_ns);

        struct choice all = { capture->number, .kinds = UINT32_MAX, .cpus = UINT32_MAX };
        *errand = (struct errand){ true, { .capture = all }, capture->plan_ns + 1, within_ms(sim, 1000) };
        if (past) {
                errand->dump.past = all;
                errand->dump.past.recording = past->number;
                errand->dump.past.since_ns = capture->plan_ns - roll(sim, 1500) * NS_PER_MS;
                errand->dump.past.until_ns = capture->plan_ns + 1;
        }
}

static void start_dump(struct sim *sim, struct errand *errand)
{
        const struct recording *recording = pick_recording(sim);

        if (recording)
                *errand = (struct errand){ true,
                                           { .past = dump_choose(sim, recording->number) },
                                           .flush_ns = clock_now_ns() };
}

static void end_recording(struct sim *sim, struct recording *recording)
{
        begin_change(&sim->courses[recording->number], (struct wish){ 0 });
        assert_ok(recording_end(recording));
        end_changes(sim);
}

static void run_errand(struct sim *sim, struct errand *errand)
{
        struct dump *dump = &errand->dump;
        struct recording *past = find_recording(sim, dump->past.recording);
        struct recording *capture = find_recording(sim, dump->capture.recording);

        if (capture && !capture->ending && sim->now_ns >= errand->capture_end_ns)
                end_recording(sim, capture);
        if (past && recording_is_running(past) && dump->flushed_ns == 0) {
                if (!recording_flush(past, errand->flush_ns))
                        return;
                dump->flushed_ns = errand->flush_ns;
        }
        if (!capture) {
                dump_make(sim, *dump);
                errand->active = false;
        }
}

static void act(struct manager *manager)
{
        struct sim *sim = manager->sim;
        struct errand *for_capture = &manager->errands[1 + roll(sim, CAPTURES_AT_ONCE)];
        bool has_room = sim->recordings.last_number + N_NAMES < RECORDINGS_PER_SEED;
        uint32_t choice = roll(sim, 10);
        struct recording *recording;

        if (choice < 4 && sim->troubles.reloads && has_room)
                reload(manager);
        else if (choice == 4 && !for_capture->active && has_room)
                start_capture(sim, for_capture);
        else if ((choice == 5 || choice == 6) && !manager->errands[0].active)
                start_dump(sim, &manager->errands[0]);
        else if (choice == 7 && (recording = pick_recording(sim)))
                recording_rotate(recording);
}

static void follow_cpus(struct sim *sim)
{
        struct error error;

        ASSERT_DONE(recordings_follow_cpus(&sim->recordings, &error), &error);
}

static void tick(struct manager *manager)
{
        struct sim *sim = manager->sim;

        sim->tick_ns = clock_now_ns();
        if (manager->ready) {
                host_watch(&sim->host);
                follow_cpus(sim);
        }
        ARRAY_FOREACH(recording, &sim->recordings.all)
                recording_watch(*recording, sim->tick_ns);
        for (struct cpu *cpu = sim->cpus; cpu < sim->cpus + N_CPUS; cpu++)
                cpu->settled |= manager->ready && cpu->online && cpu->came_ns < sim->tick_ns;
        manager->next_tick_ns = tick_after(sim->tick_ns + WATCH_LEAD_NS) - WATCH_LEAD_NS;
}

static void close_finished(struct sim *sim)
{
        for (struct recording *recording; (recording = recordings_take_finished(&sim->recordings));) {
                (void)recording_close(recording, &sim->courses[recording->number].totals);
                recording_free(recording);
        }
}

/* Returns whether there are errands left. */
static bool turn(struct manager *manager)
{
        struct sim *sim = manager->sim;
        bool has_errands = false;

        if (!manager->ready && stream_is_primed(sim->host.stream)) {
                commit(manager);
                manager->ready = true;
        }
        if (sim->now_ns >= manager->next_tick_ns)
                tick(manager);
        if (manager->ready && sim->now_ns >= manager->next_act_ns && sim->now_ns < sim->busy_until_ns) {
                act(manager);
                manager->next_act_ns = within_ms(sim, one_in(sim, 4) ? 10 : 700);
        }
        close_finished(sim);
        for (struct errand *errand = manager->errands; errand <= manager->errands + CAPTURES_AT_ONCE; errand++)
                if (errand->active) {
                        run_errand(sim, errand);
                        has_errands = true;
                }

        struct pollfd news = { .fd = manager->news_fd, .events = POLLIN };
        struct timespec timeout =
                timespec_from_ns(MIN(saturating_sub(manager->next_tick_ns, sim->now_ns), 20 * NS_PER_MS));
        if (ppoll(&news, 1, &timeout, NULL) > 0) {
                eventfd_read(news.fd, &(eventfd_t){ 0 });
                follow_cpus(sim);
        }
        return has_errands;
}

/* host_start() calls this between sizing the side-band and opening it. Its sizes would take too long to fill. */
STAND_IN(store_start);
int __wrap_store_start(UNUSED const char *store_path, UNUSED struct store **ret, UNUSED struct error *error)
{
        struct sim *sim = the_sim;

        sim->host.side_band_ring_bytes = sim->troubles.storms ? 8 * KIB : 256 * KIB;
        if (sim->troubles.small_queues)
                sim->host.side_band_share->limit_bytes = 8 * KIB + roll(sim, 32 * KIB);
        return 0;
}

static void start(struct manager *manager)
{
        struct sim *sim = manager->sim;
        struct wish wishes[N_NAMES] = { 0 };
        struct error error;

        sim->recordings.host = &sim->host;
        ASSERT_DONE(host_start(&sim->host, "store", manager->news_fd, &error), &error);
        world_note_gap(sim, 0);
        for (uint32_t i = 0; i < N_NAMES; i++)
                if (i == 0 || !one_in(sim, 3))
                        wishes[i] = wish_new(sim);
        configure(manager, wishes);
}

void *manager_fiber(void *context)
{
        struct sim *sim = context;
        struct manager manager = { .sim = sim, .news_fd = eventfd(0, 0) };

        start(&manager);
        while (turn(&manager) || !manager.ready || sim->now_ns < sim->busy_until_ns)
                ;

        /* The disk mends, so that the last files can tell of all that was lost. */
        sim->disk_mended = true;
        for (uint64_t end_ns = sim->now_ns + 4 * NS_PER_S; sim->troubles.bad_disk && sim->now_ns < end_ns;)
                turn(&manager);

        configure(&manager, (struct wish[N_NAMES]){ 0 });
        while (sim->recordings.all.count > 0)
                turn(&manager);

        host_halt(&sim->host);
        recordings_done(&sim->recordings);
        sim->helpers.client.deliver = NULL;
        host_done(&sim->host, TIME_NEVER);
        config_done(&manager.config);
        close(manager.news_fd);
        return NULL;
}

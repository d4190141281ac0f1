/* Seeded trials of spikes_find(). `test-spike-trials SEED` runs them on other seeds. */
#include "fixture.h"
#include "made-timeline.h"

#include <math.h>

#define TRIALS_EACH 20U

static const char server[] = "server", job[] = "job";

struct quiet {
        const char *name;
        struct load load;
        double hz, slow_share;
        bool hides_own_bursts; /* its own noise is too near to one CPU for two seconds */
};

#define SERVER(...)                                                                                                \
        {                                                                                                          \
                server, 10, .kind = __VA_ARGS__                                                                    \
        }
static const struct quiet quiets[] = {
        { "idle", .load = SERVER(LOAD_POISSON, 0.002) },
        { "two spinning threads", .load = SERVER(LOAD_SPINNING, 2) },
        { "0.05 CPUs", .load = SERVER(LOAD_POISSON, 0.05) },
        { "1 CPU", .load = SERVER(LOAD_POISSON, 1) },
        { "3 CPUs", .load = SERVER(LOAD_POISSON, 3), .hides_own_bursts = true },
        { "30 CPUs", .load = SERVER(LOAD_POISSON, 30), .hides_own_bursts = true },
        { "60 CPUs", .load = SERVER(LOAD_POISSON, 60), .hides_own_bursts = true },
        { "0.3 CPUs at 10 Hz", .load = SERVER(LOAD_POISSON, 0.3), 10, .hides_own_bursts = true },
        { "30 CPUs at 10 Hz", .load = SERVER(LOAD_POISSON, 30), 10, .hides_own_bursts = true },
        { "3 CPUs, a tenth at 10 Hz", .load = SERVER(LOAD_POISSON, 3), .slow_share = 0.1, true },
        { "wandering in 3 s", .load = SERVER(LOAD_WANDERING, 4, .scale_s = 3), .hides_own_bursts = true },
        { "wandering in 60 s", .load = SERVER(LOAD_WANDERING, 8, .scale_s = 60), .hides_own_bursts = true },
        { "daily drift", .load = SERVER(LOAD_DAILY, 20), .hides_own_bursts = true },
        { "rare requests", .load = SERVER(LOAD_REQUESTS, 0.02, .scale_s = 0.1) },
        { "long requests", .load = SERVER(LOAD_REQUESTS, 0.3, .scale_s = 0.3), .hides_own_bursts = true },
        { "many requests", .load = SERVER(LOAD_REQUESTS, 0.5, .scale_s = 0.01) },
        { "process churn", .load = SERVER(LOAD_CHURN, 1, .scale_s = 0.4), .hides_own_bursts = true },
        { "on and off", .load = SERVER(LOAD_ON_OFF, 0.5, .scale_s = 0.25), .hides_own_bursts = true },
        { "on and off by the second", .load = SERVER(LOAD_ON_OFF, 0.5, .scale_s = 1), .hides_own_bursts = true },
        { "erratic", .load = SERVER(LOAD_ERRATIC, 0.5), .hides_own_bursts = true },
};

static uint64_t first_seed = 1000;

static struct timeline make(const struct quiet *quiet, uint64_t *state, uint32_t n_seconds, struct load planted)
{
        const struct load loads[] = { quiet->load,
                                      { "journald", 2, LOAD_POISSON, .cpus = 0.003 },
                                      { "agent", 3, LOAD_REQUESTS, 0.002, .scale_s = 0.03 },
                                      { "kworker", 4, LOAD_POISSON, .cpus = 0.01 },
                                      planted,
                                      { 0 } };
        struct scene scene = { .n_seconds = n_seconds, .hz = quiet->hz, .slow_s = quiet->slow_share * n_seconds };

        scene.slow_since_s = made_uniform(state) * n_seconds;
        scene.seed = (uint64_t)(made_uniform(state) * 1e15);
        return made_timeline(scene, loads);
}

static double offset_s(uint64_t ns)
{
        return (double)(ns - MADE_START_NS) / 1e9;
}

static bool is_planted(const struct timeline *timeline, const struct spike *spike, const struct load *planted)
{
        const struct profile_task *task = &timeline->tasks.items[spike->task];
        bool is_step = planted->until_s == 0;

        return task->process == planted->name && (planted->kind == LOAD_CHURN || task->pid == planted->pid) &&
               fabs(offset_s(spike->span.since_ns) - planted->since_s) <= 1 && spike->is_step == is_step &&
               (is_step || fabs(offset_s(spike->span.until_ns) - planted->until_s) <= 1) &&
               fabs(spike->cpus / planted->cpus - 1) < 0.35;
}

enum plant {
        BURST,
        OWN_BURST,
        BUILD,
        PLATEAU,
        STEP,
        OWN_STEP,
        PLANT_COUNT
};

static struct load plant(enum plant kind, uint64_t *state, uint32_t n_seconds)
{
        struct load load = { job, 20, LOAD_SPINNING, 1, .since_s = (0.25 + 0.3 * made_uniform(state)) * n_seconds };

        if (kind == OWN_BURST || kind == OWN_STEP)
                load = (struct load)SERVER(LOAD_SPINNING, 1, load.since_s);
        if (kind == BUILD)
                load = (struct load){ job, 20, LOAD_CHURN, 4, load.since_s, .scale_s = 0.02 };
        if (kind < STEP)
                load.until_s = load.since_s + (kind == PLATEAU ? 0.3 * n_seconds : kind == BUILD ? 3 : 2);
        return load;
}

static bool run_trial(const struct quiet *quiet, enum plant kind, uint64_t seed, uint32_t n_seconds)
{
        uint64_t state = seed;
        struct load planted = plant(kind, &state, n_seconds);
        _cleanup_(timeline_done) struct timeline timeline = make(quiet, &state, n_seconds, planted);
        _cleanup_(spikes_done) struct spikes spikes = { 0 };
        size_t n_near = 0;

        assert_int_equal(spikes_find(&timeline, &spikes), 0);
        /* It is to be found once, and to come first. */
        ARRAY_FOREACH(spike, &spikes)
                n_near += timeline.tasks.items[spike->task].process == planted.name;
        return n_near == 1 && is_planted(&timeline, spikes.items, &planted);
}

TEST(planted_bursts_and_steps_are_found)
{
        static const char *const names[] = { "bursts", "bursts of the busy process", "builds", "plateaus",
                                             "steps",  "steps of the busy process" };
        static const uint32_t lengths_s[] = { 10, 20, 60, 300, 1800 };
        uint64_t seed = first_seed << 32;
        bool ok = true;

        for (enum plant kind = 0; kind < PLANT_COUNT; kind++) {
                unsigned n_found = 0, count = 0;

                for (const struct quiet *quiet = quiets; quiet < quiets + ELEMENTSOF(quiets); quiet++)
                        for (unsigned i = 0; i < TRIALS_EACH; i++)
                                if (!quiet->hides_own_bursts || (kind != OWN_BURST && kind != OWN_STEP)) {
                                        n_found += run_trial(quiet, kind, seed++,
                                                             lengths_s[i % ELEMENTSOF(lengths_s)]);
                                        count++;
                                }
                print_message("# %s: %u of %u found\n", names[kind], n_found, count);
                ok &= 100 * n_found >= 95 * count;
        }
        assert_true(ok);
}

static size_t count_false(const struct quiet *quiet, uint64_t seed, uint32_t n_seconds)
{
        _cleanup_(timeline_done) struct timeline timeline = make(quiet, &seed, n_seconds, (struct load){ 0 });
        _cleanup_(spikes_done) struct spikes spikes = { 0 };

        assert_int_equal(spikes_find(&timeline, &spikes), 0);
        return spikes.count;
}

TEST(quiet_hours_have_no_spikes)
{
        uint64_t seed = first_seed << 32;
        bool ok = true;

        for (const struct quiet *quiet = quiets; quiet < quiets + ELEMENTSOF(quiets); quiet++) {
                size_t n_false = count_false(quiet, seed++, 24 * 3600);

                for (int hour = 0; hour < 26; hour++)
                        n_false += count_false(quiet, seed++, 3600);
                print_message("# %s: %zu false spikes in 50 hours\n", quiet->name, n_false);
                ok &= n_false < 5;
        }
        assert_true(ok);
}

/* A few seconds say little of the noise, so these are counted by the window: under 1 in 30 of those of 10 s, and
 * fewer as they get longer. Some of those windows look just like a planted burst. */
TEST(short_quiet_windows_seldom_have_one)
{
        static const uint32_t lengths_s[] = { 10, 20, 30, 60 };
        uint64_t seed = first_seed << 32;
        bool ok = true;

        for (size_t i = 0; i < ELEMENTSOF(lengths_s); i++) {
                unsigned n_false = 0, count = 0;

                for (const struct quiet *quiet = quiets; quiet < quiets + ELEMENTSOF(quiets); quiet++) {
                        for (unsigned trial = 0; trial < 100; trial++, count++)
                                n_false += count_false(quiet, seed++, lengths_s[i]) > 0;
                }
                print_message("# windows of %u s: %u of %u with a false spike\n", lengths_s[i], n_false, count);
                ok &= n_false * lengths_s[i] * 3 < count;
        }
        assert_true(ok);
}

int main(int argc, char **argv)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(planted_bursts_and_steps_are_found),
                cmocka_unit_test(quiet_hours_have_no_spikes),
                cmocka_unit_test(short_quiet_windows_seldom_have_one),
        };

        first_seed = argc > 1 ? strtoull(argv[1], NULL, 10) : first_seed;
        return cmocka_run_group_tests(tests, NULL, NULL);
}

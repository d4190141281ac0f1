/* Readings of made-up /proc and cgroup2 trees. */
#include "fixture.h"

#include "vitals/cgroups.h"
#include "vitals/machine.h"
#include "vitals/monitor.h"
#include "vitals/processes.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#define SLICE "/system.slice"
#define UNIT SLICE "/a.service"
#define PLAIN "/plain"

struct rig {
        struct tree tree;
        struct cgroup_vitals cgroups;
        struct vital_news *news;
        uint64_t now_ns, usage_us;
};

static void rig_done(struct rig *rig)
{
        vital_news_free(rig->news);
        cgroup_vitals_done(&rig->cgroups);
        tree_done(&rig->tree);
}

static struct vital_news **next_reading(struct rig *rig)
{
        vital_news_free(TAKE_PTR(rig->news));
        rig->now_ns += 5 * NS_PER_S;
        return &rig->news;
}

/* Its values in the last reading, in MiB for a level. */
static const char *told(const struct rig *rig, const char *subject, enum vital vital)
{
        static char text[256];
        int length = 0;

        text[0] = '\0';
        for (size_t i = 0; rig->news && i < rig->news->entries.count; i++) {
                const struct vital_entry *entry = &rig->news->entries.items[i];

                if (entry->vital == vital &&
                    streq(subject, entry->subject.pid > 0 ? entry->subject.process : entry->subject.cgroup))
                        length += sprintf(text + length, " %ju",
                                          (uintmax_t)(entry->value / (vital_is_level(vital) ? MIB : 1)));
        }
        return text + (length > 0);
}

static void put(const struct rig *rig, const char *cgroup, const char *name, const char *text)
{
        tree_write(&rig->tree, PATH_FORMAT("cg%s/%s", cgroup, name), text);
}

static void put_run(struct rig *rig, const char *cgroup, const char *more)
{
        put(rig, cgroup, "cpu.stat", PATH_FORMAT("usage_usec %ju\n%s", (uintmax_t)++rig->usage_us, more));
}

static void put_memory(const struct rig *rig, const char *cgroup, unsigned charge_mib, unsigned cache_mib,
                       const char *limit)
{
        put(rig, cgroup, "memory.current", PATH_FORMAT("%u\n", charge_mib << 20));
        put(rig, cgroup, "memory.stat", PATH_FORMAT("active_file 1\ninactive_file %u\n", cache_mib << 20));
        put(rig, cgroup, "memory.max", limit);
        put(rig, cgroup, "memory.high", "max\n");
}

static void read_cgroups(struct rig *rig, bool has_kills)
{
        const struct cgroup_request request = { rig->tree.fd, &(struct strings){ 0 }, has_kills ? rig->now_ns : 0 };
        struct vital_news **news = next_reading(rig);

        cgroup_vitals_read(&rig->cgroups, &request, rig->now_ns, news);
}

static struct rig rig_with_cgroups(void)
{
        struct rig rig = { .tree = tree_new() };

        tree_write(&rig.tree, "proc/self/mounts", "none /cg cgroup2 rw 0 0\n");
        tree_write(&rig.tree, "proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 none rw\n");
        put_run(&rig, SLICE, "");
        put_run(&rig, PLAIN, "nr_periods 0\n");
        put_run(&rig, UNIT, "nr_periods 900\nnr_throttled 800\nthrottled_usec 700\n");
        put_memory(&rig, UNIT, 100, 60, "104857600\n");
        put_memory(&rig, PLAIN, 10, 0, "max\n");
        put(&rig, SLICE, "memory.events", "oom 9\noom_kill 5\n");
        put(&rig, UNIT, "memory.events", "oom_kill 2\n");
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED), "");
        return rig;
}

TEST(a_leak_shows_at_the_limit_where_the_charge_stands_still)
{
        _cleanup_(rig_done) struct rig rig = rig_with_cgroups();

        put_run(&rig, SLICE, "");
        put_run(&rig, UNIT, "nr_periods 972\nnr_throttled 870\nthrottled_usec 5700\n");
        put_memory(&rig, UNIT, 100, 10, "104857600\n");
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, UNIT, VITAL_MEMORY), "40 90");
        assert_string_equal(told(&rig, UNIT, VITAL_MEMORY_LIMIT), "100");
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED), "5000");
        assert_string_equal(told(&rig, UNIT, VITAL_PERIODS), "72");
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED_PERIODS), "70");
}

TEST(a_plain_cgroup_counts_once_it_has_a_quota)
{
        _cleanup_(rig_done) struct rig rig = rig_with_cgroups();

        put_run(&rig, PLAIN, "nr_periods 0\n");
        put_memory(&rig, PLAIN, 50, 0, "max\n");
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, PLAIN, VITAL_MEMORY), "");

        put_run(&rig, PLAIN, "nr_periods 9\nnr_throttled 8\n");
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, PLAIN, VITAL_THROTTLED_PERIODS), "8");
        assert_string_equal(told(&rig, PLAIN, VITAL_MEMORY), "50");
}

TEST(the_period_in_which_a_unit_falls_idle_counts_when_it_ends)
{
        _cleanup_(rig_done) struct rig rig = rig_with_cgroups();

        put_run(&rig, SLICE, "");
        put_run(&rig, UNIT, "nr_periods 904\nnr_throttled 804\n");
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED_PERIODS), "4");

        /* Somebody asks for a reading before that. */
        rig.now_ns -= 5 * NS_PER_S - 20 * NS_PER_MS;
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED_PERIODS), "");

        rig.usage_us--;
        put_run(&rig, UNIT, "nr_periods 905\nnr_throttled 805\n");
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED_PERIODS), "1");

        /* From then on it is not read. */
        rig.usage_us--;
        put_run(&rig, UNIT, "nr_periods 906\nnr_throttled 806\n");
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED_PERIODS), "");
}

TEST(a_kill_counts_once_and_stays_with_the_parent_of_a_unit_that_restarts)
{
        _cleanup_(rig_done) struct rig rig = rig_with_cgroups();

        put(&rig, SLICE, "memory.events", "oom_kill 6\n");
        put(&rig, UNIT, "memory.events", "oom_kill 3\n");
        read_cgroups(&rig, true);
        assert_string_equal(told(&rig, UNIT, VITAL_OOM_KILLS), "1");
        assert_string_equal(told(&rig, SLICE, VITAL_OOM_KILLS), "");

        assert_ok(renameat(rig.tree.fd, "cg" UNIT, rig.tree.fd, "gone"));
        put_run(&rig, SLICE, "");
        put_run(&rig, UNIT, "nr_periods 4\nnr_throttled 3\n");
        put_memory(&rig, UNIT, 7, 0, "max\n");
        put(&rig, SLICE, "memory.events", "oom_kill 7\n");
        put(&rig, UNIT, "memory.events", "oom_kill 0\n");
        read_cgroups(&rig, true);
        assert_string_equal(told(&rig, SLICE, VITAL_OOM_KILLS), "1");
        assert_string_equal(told(&rig, UNIT, VITAL_MEMORY), "40 0 0 7");
        assert_string_equal(told(&rig, UNIT, VITAL_MEMORY_LIMIT), "100 0");
        assert_string_equal(told(&rig, UNIT, VITAL_THROTTLED_PERIODS), "3");
}

TEST(a_unit_that_never_gets_to_run_has_its_pressure)
{
        _cleanup_(rig_done) struct rig rig = rig_with_cgroups();
        const char *text = "some avg10=0.00 total=4000000\nfull avg10=0.00 total=1\n";

        tree_write(&rig.tree, "proc/pressure/io", text);
        put(&rig, SLICE, "io.pressure", text);
        put(&rig, UNIT, "io.pressure", text);
        read_cgroups(&rig, false);
        assert_string_equal(told(&rig, UNIT, VITAL_IO_PRESSURE), "4000000");
        assert_string_equal(told(&rig, SLICE, VITAL_IO_PRESSURE), "");
}

TEST(a_machine_without_pressure_has_the_rest)
{
        _cleanup_(rig_done) struct rig rig = { .tree = tree_new() };
        struct machine_vitals machine = { 0 };

        for (unsigned i = 1; i <= 2; i++) {
                struct vital_news **news = next_reading(&rig);

                tree_write(&rig.tree, "proc/stat",
                           PATH_FORMAT("cpu  1 2 3 4 5 6 7 %ld 9\n", i * sysconf(_SC_CLK_TCK)));
                tree_write(&rig.tree, "proc/vmstat",
                           PATH_FORMAT("pswpin 0\nzswpout 5\npswpout %u\noom_kill 1\n", i));
                tree_write(&rig.tree, "proc/meminfo",
                           PATH_FORMAT("MemTotal:  4096000 kB\nMemAvailable:  %u kB\n", 1024000 / i));
                assert_int_equal(machine_vitals_read(&machine, rig.tree.fd, rig.now_ns, news),
                                 i == 1 ? MACHINE_CALM : MACHINE_LOSES_MEMORY);
        }
        assert_string_equal(told(&rig, "", VITAL_STEAL), "1000000");
        assert_int_equal(strtol(told(&rig, "", VITAL_SWAPPED_OUT), NULL, 10), sysconf(_SC_PAGESIZE));
        assert_string_equal(told(&rig, "", VITAL_MEMORY_AVAILABLE), "1000 500");
        assert_string_equal(told(&rig, "", VITAL_OOM_KILLS), "");
        assert_string_equal(told(&rig, "", VITAL_CPU_PRESSURE), "");
}

static void drop_news(_unused_ void *context, struct vital_news *news)
{
        vital_news_free(news);
}

TEST(a_reading_that_hangs_holds_nobody_up)
{
        _cleanup_(rig_done) struct rig rig = rig_with_cgroups();
        _cleanup_close_ int notify_fd = eventfd(0, EFD_CLOEXEC), pool_fd = eventfd(0, EFD_CLOEXEC);
        static struct sampled_pids sampled;
        struct monitor_setup setup = {
                .root_fd = rig.tree.fd, .notify_fd = notify_fd, .sampled = &sampled, .deliver = drop_news
        };
        struct monitor *monitor;
        struct error error;
        eventfd_t count;

        assert_int_equal(mkfifoat(rig.tree.fd, "cg/cpu.stat", 0600), 0);
        assert_int_equal(pool_start(pool_fd, &setup.pool, &error), 0);
        assert_int_equal(monitor_new(&setup, &monitor), 0);

        uint64_t asked_ns = clock_now_ns();
        assert_false(monitor_catch_up(monitor, asked_ns));
        while (!monitor_catch_up(monitor, asked_ns))
                usleep(10000);

        close(openat(rig.tree.fd, "cg/cpu.stat", O_WRONLY | O_CLOEXEC));
        assert_int_equal(eventfd_read(notify_fd, &count), 0);
        assert_true(pool_stop(setup.pool, TIME_NEVER));
        monitor_free(monitor);
}

static void put_process(const struct rig *rig, uint32_t pid, const char *name, uint64_t resident_kib)
{
        tree_write(&rig->tree, PATH_FORMAT("proc/%u/statm", pid),
                   PATH_FORMAT("1 %ju 1\n", (uintmax_t)(resident_kib * KIB / (uint64_t)sysconf(_SC_PAGESIZE))));
        tree_write(&rig->tree, PATH_FORMAT("proc/%u/stat", pid),
                   PATH_FORMAT("%u (%s) S 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1 0 0 0\n", pid, name));
}

TEST(a_slow_leak_is_found_without_a_sample_and_a_fast_one_by_its_sample)
{
        _cleanup_(rig_done) struct rig rig = { .tree = tree_new(), .now_ns = clock_now_ns() + NS_PER_MINUTE };
        _cleanup_(process_vitals_done) struct process_vitals processes = { 0 };
        struct sampled_pids sampled = { 0 };
        unsigned n_readings = 0;

        for (uint32_t pid = 1; pid <= 500; pid++)
                put_process(&rig, pid, "idle", 36 * KIB);
        process_vitals_begin(&processes, rig.tree.fd, false);

        process_vitals_read(&processes, &sampled, rig.now_ns, &rig.news);
        rig.now_ns += 5 * NS_PER_S;
        put_process(&rig, 400, "fast", 213 * KIB);
        sampled_pids_note(&sampled, 400);
        process_vitals_read(&processes, &sampled, rig.now_ns, &rig.news);
        assert_string_equal(told(&rig, "fast", VITAL_RESIDENT), "36 213");
        assert_int_equal(rig.news->entries.items[1].since_ns, rig.now_ns - 5 * NS_PER_S);

        /* No two looks at it differ by as much as counts. */
        while (!*told(&rig, "slow", VITAL_RESIDENT) && ++n_readings < 100) {
                struct vital_news **news = next_reading(&rig);

                put_process(&rig, 300, "slow", 36 * KIB + n_readings * UINT64_C(128));
                process_vitals_read(&processes, &sampled, rig.now_ns, news);
                assert_string_equal(told(&rig, "idle", VITAL_RESIDENT), "");
        }
        assert_in_range(n_readings, 64, 80);
        assert_non_null(startswith(told(&rig, "slow", VITAL_RESIDENT), "36 4"));
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_leak_shows_at_the_limit_where_the_charge_stands_still),
                cmocka_unit_test(a_plain_cgroup_counts_once_it_has_a_quota),
                cmocka_unit_test(the_period_in_which_a_unit_falls_idle_counts_when_it_ends),
                cmocka_unit_test(a_kill_counts_once_and_stays_with_the_parent_of_a_unit_that_restarts),
                cmocka_unit_test(a_unit_that_never_gets_to_run_has_its_pressure),
                cmocka_unit_test(a_machine_without_pressure_has_the_rest),
                cmocka_unit_test(a_reading_that_hangs_holds_nobody_up),
                cmocka_unit_test(a_slow_leak_is_found_without_a_sample_and_a_fast_one_by_its_sample),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

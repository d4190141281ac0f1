#include "timeline-rig.h"

#include <perfrec/cut.h>
#include <perfrec/file.h>
#include <sys/mman.h>

#define N_SEEDS 48U
#define N_SELECTIONS 12U

static const struct selection everything;

static int try_build(const struct inputs *inputs, const struct selection *selection, bool thread_names,
                     struct timeline *ret, struct error *error)
{
        return timeline_build(&(struct replay_part){ inputs->items, inputs->count, selection },
                              &(struct timeline_options){ .thread_names = thread_names }, NULL, ret, error);
}

static struct timeline build(const struct inputs *inputs, const struct selection *selection, bool thread_names)
{
        struct timeline timeline;
        struct error error;

        if (try_build(inputs, selection, thread_names, &timeline, &error) < 0)
                fail_msg("%s", error.text);
        assert_int_equal(timeline.problems.count, 0);
        return timeline;
}

static struct timeline build_from_samples(const struct inputs *inputs, const struct selection *selection,
                                          bool thread_names)
{
        struct inputs bare = { 0 };

        ARRAY_FOREACH(input, inputs) {
                assert_ok(array_append(&bare, *input));
                bare.items[bare.count - 1].summary = (struct summary_place){ 0 };
        }

        struct timeline timeline = build(&bare, selection, thread_names);
        free(bare.items);
        return timeline;
}

static void assert_same(const struct timeline *a, const struct timeline *b)
{
        assert_int_equal(a->start_ns, b->start_ns);
        assert_int_equal(a->n_seconds, b->n_seconds);
        assert_int_equal(a->lost_samples, b->lost_samples);
        assert_int_equal(a->coverage.recorded_ns, b->coverage.recorded_ns);
        assert_memory_equal(&a->coverage.extent, &b->coverage.extent, sizeof(a->coverage.extent));
        assert_int_equal(a->tasks.count, b->tasks.count);
        for (size_t i = 0; i < a->tasks.count; i++) {
                assert_int_equal(a->tasks.items[i].pid, b->tasks.items[i].pid);
                assert_string_equal(a->tasks.items[i].process, b->tasks.items[i].process);
                assert_string_equal(a->tasks.items[i].thread, b->tasks.items[i].thread);
                assert_string_equal(a->tasks.items[i].cgroup, b->tasks.items[i].cgroup);
        }
        assert_int_equal(a->cells.count, b->cells.count);
        for (size_t i = 0; i < a->cells.count; i++) {
                const struct timeline_cell *cell = &a->cells.items[i];

                assert_memory_equal(cell, &b->cells.items[i], sizeof(*cell));
                assert_true(cell->second < a->n_seconds && cell->task < a->tasks.count);
                assert_true(i == 0 || cell[-1].second < cell->second ||
                            (cell[-1].second == cell->second && cell[-1].task < cell->task));
        }
}

static void assert_ways_agree(const struct inputs *inputs, const struct selection *selection, bool thread_names)
{
        _cleanup_(timeline_done) struct timeline fast = build(inputs, selection, thread_names);
        _cleanup_(timeline_done) struct timeline slow = build_from_samples(inputs, selection, thread_names);

        assert_same(&fast, &slow);
}

static void assert_has_all(const struct rig *rig, const struct inputs *inputs)
{
        _cleanup_(timeline_done) struct timeline timeline = build(inputs, &everything, false);
        uint64_t n_samples = 0, cpu_us = 0, slack_us = timeline.cells.count * inputs->count;

        ARRAY_FOREACH(cell, &timeline.cells) {
                n_samples += cell->samples;
                cpu_us += cell->cpu_us;
        }
        assert_int_equal(n_samples, rig->n_samples);
        assert_int_equal(timeline.lost_samples, rig->n_lost);
        assert_in_range(rig->cpu_ns / NS_PER_US, saturating_sub(cpu_us, slack_us), cpu_us + slack_us);
}

static uint64_t key_of(uint64_t second, const struct profile_task *task)
{
        const char *const texts[] = { task->process, task->thread, task->cgroup };
        uint64_t key = hash_bytes(hash_bytes(0, &second, sizeof(second)), &task->pid, sizeof(task->pid));

        for (size_t i = 0; i < ELEMENTSOF(texts); i++)
                key = hash_bytes(key, texts[i], strlen(texts[i]) + 1);
        return key;
}

static void assert_like_profile(const struct inputs *inputs, const struct selection *selection)
{
        const struct profile_options options = { .bucket_ns = NS_PER_S, .pids = true, .time = PROFILE_ON_CPU };
        _cleanup_(timeline_done) struct timeline timeline = build(inputs, selection, true);
        _cleanup_(symbolizer_freep) struct symbolizer *symbolizer = NULL;
        const struct symbolizer_options no_folders = { 0 };
        _cleanup_(profile_done) struct profile profile = { 0 };
        _cleanup_(u64map_done) struct u64map samples = { 0 };
        struct error error;

        assert_ok(symbolizer_new(&no_folders, &symbolizer));
        assert_ok(profile_build(&(struct replay_part){ inputs->items, inputs->count, selection }, 1, &options,
                                symbolizer, &profile, &error));
        ARRAY_FOREACH(entry, &profile.entries) {
                uint64_t key = key_of(entry->wall_ns / NS_PER_S, &profile.tasks.items[entry->task]);

                assert_ok(u64map_put(&samples, key, u64map_get(&samples, key) + entry->samples));
        }
        assert_int_equal(timeline.cells.count, samples.count);
        ARRAY_FOREACH(cell, &timeline.cells)
                assert_int_equal(cell->samples,
                                 u64map_get(&samples, key_of(timeline.start_ns / NS_PER_S + cell->second,
                                                             &timeline.tasks.items[cell->task])));
        assert_int_equal(timeline.lost_samples, profile.lost_samples);
        assert_int_equal(timeline.coverage.recorded_ns, profile.coverage.recorded_ns);
}

/* A whole second, the edge of a file, any instant, or none. */
static uint64_t roll_time(struct rig *rig)
{
        const struct input *input = &rig->inputs.items[rig_roll(rig, rig->inputs.count)];
        uint64_t start_ns = summary_clock_ns(input->clock, input->start_ns);
        uint64_t times_ns[] = { (start_ns / NS_PER_S + rig_roll(rig, 5)) * NS_PER_S, start_ns,
                                start_ns + rig_roll(rig, 5 * NS_PER_S), 0 };

        return times_ns[rig_roll(rig, ELEMENTSOF(times_ns))];
}

static void roll_selection(struct rig *rig, struct selection *selection)
{
        uint64_t a = roll_time(rig), b = roll_time(rig);
        bool has_wall = rig->clock.wall_ns > 0;

        *(has_wall ? &selection->since_wall_ns : &selection->since_ns) = b > 0 ? MIN(a, b) : a;
        *(has_wall ? &selection->until_wall_ns : &selection->until_ns) = b > 0 ? MAX(a, b) : 0;
        if (rig_roll(rig, 4) == 0)
                assert_ok(array_append(&selection->pids,
                                       RIG_FIRST_PID + (uint32_t)rig_roll(rig, RIG_PID(RIG_PIDS) - RIG_FIRST_PID)));
        if (rig_roll(rig, 5) == 0)
                assert_ok(strings_add(&selection->names, rig_names[rig_roll(rig, RIG_NAMES)]));
        if (rig_roll(rig, 6) == 0)
                assert_ok(strings_add(&selection->cgroups, "/system.slice"));
        if (rig_roll(rig, 6) == 0)
                assert_ok(strings_add(&selection->units, "db.*"));
        if (rig_roll(rig, 10) == 0)
                assert_ok(cpuset_parse("1", &selection->cpus));
}

static void record_files(struct rig *rig, uint64_t count)
{
        for (uint64_t i = 0; i < count; i++) {
                rig_begin(rig);
                rig_run(rig, rig_roll(rig, 6) * NS_PER_S);
                rig_end(rig, true);
                if (rig->clock.wall_ns > 0 && rig_roll(rig, 5) == 0)
                        rig->clock.wall_ns += rig_roll(rig, 6 * NS_PER_S) - 3 * NS_PER_S;
        }
}

static void try_selections(struct rig *rig, const struct inputs *inputs)
{
        assert_has_all(rig, inputs);
        for (unsigned i = 0; i < N_SELECTIONS; i++) {
                _cleanup_(selection_done) struct selection selection = { 0 };

                if (i > 0)
                        roll_selection(rig, &selection);
                assert_ways_agree(inputs, &selection, i % 4 == 3);
                if (i % 4 == 0)
                        assert_like_profile(inputs, &selection);
        }
}

static void try_dump(struct rig *rig)
{
        const struct replay_part part = { rig->inputs.items, rig->inputs.count, &everything };
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        _cleanup_(inputs_done) struct inputs dump = { 0 };
        _cleanup_close_ int fd = memfd_create("dump", MFD_CLOEXEC);
        struct error error;

        assert_ok(cut_write(&(struct cut){ .parts = &part, .n_parts = 1 }, fd, &result, &error));
        assert_ok(inputs_add_fd(&dump, fd, "dump", &everything, &error));
        assert_true(dump.items[0].summary.n_bytes > 0);
        try_selections(rig, &dump);
}

TEST(summaries_and_samples_agree)
{
        for (uint64_t seed = 1; seed <= N_SEEDS; seed++) {
                _cleanup_(rig_done) struct rig rig = { 0 };

                rig_boot(&rig, seed, seed % 8 == 0 ? 0 : RIG_WALL_NS + seed % 4 * 333 * NS_PER_MS);
                record_files(&rig, 1 + rig_roll(&rig, 4));
                if (seed % 3 == 0)
                        try_dump(&rig);
                /* Another machine, at the same time. */
                if (seed % 4 == 1) {
                        rig_boot(&rig, ~seed, RIG_WALL_NS);
                        record_files(&rig, 2);
                }
                ARRAY_FOREACH(input, &rig.inputs)
                        assert_true(input->summary.n_bytes > 0);

                rig_begin(&rig);
                rig_run(&rig, NS_PER_S);
                rig_end(&rig, false);
                try_selections(&rig, &rig.inputs);
        }
}

static struct rig record_one_file(void)
{
        struct rig rig = { 0 };

        rig_boot(&rig, 1, RIG_WALL_NS + NS_PER_S / 2);
        rig_begin(&rig);
        rig_run(&rig, 10 * NS_PER_S);
        rig_end(&rig, true);
        return rig;
}

TEST(a_summary_answers_without_the_samples)
{
        _cleanup_(rig_done) struct rig rig = record_one_file();
        _cleanup_(selection_done) struct selection some = { .since_wall_ns = RIG_WALL_NS + NS_PER_S,
                                                            .until_wall_ns = RIG_WALL_NS + 9 * NS_PER_S };

        assert_ok(array_append(&some.pids, RIG_PID(2)));
        assert_ok(array_append(&some.pids, RIG_PID(3)));
        assert_ok(strings_add(&some.names, "*"));
        assert_ok(strings_add(&some.units, "*.service"));
        _cleanup_(timeline_done) struct timeline expected = build_from_samples(&rig.inputs, &some, false);
        assert_true(expected.cells.count > 0);

        const struct input *input = &rig.inputs.items[0];
        assert_ok(
                fallocate(input->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)input->summary.offset));
        _cleanup_(timeline_done) struct timeline found = build(&rig.inputs, &some, false);
        assert_same(&found, &expected);
        assert_has_all(&rig, &rig.inputs);
}

TEST(a_damaged_summary_changes_nothing)
{
        _cleanup_(rig_done) struct rig rig = record_one_file();
        _cleanup_(timeline_done) struct timeline expected = build(&rig.inputs, &everything, false);
        const struct input *input = &rig.inputs.items[0];

        for (uint64_t i = sizeof(struct perf_event_header); i < input->summary.n_bytes; i++) {
                uint8_t byte;

                assert_ok(file_pread_all(input->fd, &byte, 1, input->summary.offset + i));
                assert_ok(file_pwrite_all(input->fd, &(uint8_t){ byte ^ (uint8_t)(1U << i % 8) }, 1,
                                          input->summary.offset + i));
                _cleanup_(timeline_done) struct timeline found = build(&rig.inputs, &everything, false);
                assert_same(&found, &expected);
                assert_ok(file_pwrite_all(input->fd, &byte, 1, input->summary.offset + i));
        }
}

TEST(a_large_summary_takes_many_records_and_a_huge_one_none)
{
        _cleanup_(rig_done) struct rig rig = { 0 };

        rig_boot(&rig, 1, RIG_WALL_NS);
        rig.period_ns = rig.description->events.items[0].attr.type == PERF_TYPE_SOFTWARE ? 0 : rig.period_ns;
        for (uint32_t n_cells = SUMMARY_MAX_CELLS; n_cells <= SUMMARY_MAX_CELLS + 1; n_cells++) {
                rig_begin(&rig);
                for (uint32_t i = 0; i < n_cells; i++) {
                        uint32_t pid = RIG_FIRST_PID + (uint32_t)rig_roll(&rig, 100);

                        rig_sample(&rig, 0, pid, pid, 1);
                        rig.now_ns += NS_PER_S;
                }
                rig_end(&rig, true);
        }
        assert_true(rig.inputs.items[0].summary.n_bytes > UINT64_C(2) * RECORD_MAX_BYTES);
        assert_int_equal(rig.inputs.items[1].summary.n_bytes, 0);
        assert_has_all(&rig, &rig.inputs);
}

static void assert_refused(uint64_t other_wall_ns, int code, const char *cause)
{
        _cleanup_(rig_done) struct rig rig = record_one_file();
        struct timeline timeline;
        struct error error;

        rig_boot(&rig, 2, other_wall_ns);
        rig_begin(&rig);
        rig_run(&rig, NS_PER_S);
        rig_end(&rig, true);
        assert_int_equal(try_build(&rig.inputs, &everything, false, &timeline, &error), code);
        assert_contains(error.text, cause);
}

TEST(files_that_share_no_time_axis_are_refused)
{
        assert_refused(NS_PER_S, -E2BIG, "at most 400");
        assert_refused(RIG_WALL_NS + TIMELINE_MAX_DAYS * NS_PER_DAY, -E2BIG, "span 401 days");
        assert_refused(0, -ENODATA, "has no wall clock");
}

TEST(an_empty_window_is_no_error_and_a_flushed_file_covers_idle_time)
{
        _cleanup_(rig_done) struct rig rig = { 0 };

        rig_boot(&rig, 1, RIG_WALL_NS);
        rig_begin(&rig);
        rig_end(&rig, false);
        rig.inputs.items[0].flushed_ns = rig.now_ns + 5 * NS_PER_S;

        _cleanup_(timeline_done) struct timeline idle = build(&rig.inputs, &everything, false);
        assert_int_equal(idle.start_ns, RIG_WALL_NS);
        assert_int_equal(idle.n_seconds, 5);
        assert_int_equal(idle.cells.count, 0);

        _cleanup_(timeline_done) struct timeline before =
                build(&rig.inputs, &(struct selection){ .until_wall_ns = RIG_WALL_NS - NS_PER_S }, false);
        assert_int_equal(before.n_seconds, 0);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(summaries_and_samples_agree),
                cmocka_unit_test(a_summary_answers_without_the_samples),
                cmocka_unit_test(a_damaged_summary_changes_nothing),
                cmocka_unit_test(a_large_summary_takes_many_records_and_a_huge_one_none),
                cmocka_unit_test(files_that_share_no_time_axis_are_refused),
                cmocka_unit_test(an_empty_window_is_no_error_and_a_flushed_file_covers_idle_time),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}

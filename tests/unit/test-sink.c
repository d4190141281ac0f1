#include "sink-rig.h"

#define RIG(more_fields) _cleanup_(rig_done) struct rig rig = rig_new(more_fields)
#define VIEW(variable, process, thread)                                                                            \
        _cleanup_(view_release) struct view variable = { .pid = process,                                           \
                                                         .tid = thread,                                            \
                                                         .parent_pid = 1,                                          \
                                                         .image_serial = process,                                  \
                                                         .thread_serial = thread,                                  \
                                                         .name = #variable,                                        \
                                                         .leader_name = "leader" }
#define SAMPLE(view, ...) rig_sample(&rig, view, (struct rig_sample){ __VA_ARGS__ })
#define assert_takes(kinds) assert_string_equal(rig_take(&rig), kinds)

/* The binary is borrowed from the space. */
static struct binary *map_pending(struct space *space, enum binary_kind kind, const char *path, uint64_t start,
                                  uint64_t length)
{
        _cleanup_(binary_unrefp) struct binary *binary = binary_new(kind, path, 0);

        assert_ok(maps_insert(&space->maps, &(struct mapping){ .start = start,
                                                               .end = start + length,
                                                               .file_offset = kind == BINARY_KERNEL ? start : 0,
                                                               .binary = binary }));
        return binary;
}

static void map(struct space *space, enum binary_kind kind, const char *path, uint64_t start, uint64_t length)
{
        struct build_id id = build_id_make(path, strlen(path));

        binary_settle(map_pending(space, kind, path, start, length), &id);
}

static uint64_t account(const struct rig *rig, enum account which)
{
        return sink_totals(rig->sink).of[which];
}

TEST(only_what_a_sample_needs_is_synthesized_once_per_file)
{
        RIG(0);
        VIEW(worker, 10, 11);

        map(&worker.user, BINARY_FILE, "/app", 0x1000, 0x1000);
        map(&worker.user, BINARY_FILE, "/idle.so", 0x3000, 0x1000);
        map(&worker.user, BINARY_FILE, "/libc.so", 0x5000, 0x1000);
        for (int file = 0; file < 2; file++) {
                assert_takes("");
                SAMPLE(&worker, .ip = 0x1000, .frames = { PERF_CONTEXT_USER, 0x1000, 0x5fff, 0x6000 }, .event = 1,
                       .cpu = 1);
                assert_takes("FCFCMMSa");

                const struct record_task *leader = rig_record(&rig, 0), *thread = rig_record(&rig, 2);
                assert_int_equal(leader->header.misc, 0x2000);
                assert_int_equal(leader->parent_pid, 1);
                assert_int_equal(thread->parent_tid, 10);
                for (size_t i = 0; i < 6; i++)
                        assert_int_equal(record_trailer(rig_record(&rig, i))->time_ns, rig.now_ns - 64 + i);

                const struct sample_head *sample = rig_record(&rig, 6);
                assert_int_equal(sample->id, RIG_ID(1, 1));
                assert_int_equal(sample->time_ns, rig.now_ns);
                assert_string_equal(model_thread(&rig.model, 10, 10)->name, "leader");

                SAMPLE(&worker, .ip = 0x5000, .frames = { PERF_CONTEXT_GUEST_USER, 0x3000 });
                assert_takes("Sa");
                rig_rotate(&rig);
        }
        assert_int_equal(account(&rig, ACCOUNT_WRITTEN), 4);
}

TEST(branches_and_copied_stacks_need_more)
{
        RIG(PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_STACK_USER);
        VIEW(app, 10, 10);

        for (uint64_t i = 1; i <= 5; i++)
                map(&app.user, BINARY_FILE, "/app", i << 16, 0x1000);
        SAMPLE(&app, .ip = 1 << 16, .branch = { .from = 2 << 16, .to = 3 << 16 });
        assert_takes("FCMMMSa");
        SAMPLE(&app, .ip = 1 << 16, .user_stack = true);
        SAMPLE(&app, .ip = 1 << 16, .user_stack = true);
        assert_takes("MMSSa");

        assert_ok(maps_remove(&app.user.maps, (5 << 16) + 0x800, 6 << 16));
        SAMPLE(&app, .ip = 1 << 16, .user_stack = true);
        assert_takes("FCMMMMMSa");
}

static void assert_data(const struct record_mmap2 *record, uint64_t start, uint64_t length, uint64_t file_offset,
                        uint32_t prot)
{
        assert_true(record->header.misc & PERF_RECORD_MISC_MMAP_DATA);
        assert_int_equal(record->start, start);
        assert_int_equal(record->length, length);
        assert_int_equal(record->file_offset, file_offset);
        assert_int_equal(record->prot, prot);
}

TEST(a_stack_copy_brings_the_other_segments_where_nothing_is_mapped)
{
        RIG(PERF_SAMPLE_STACK_USER);
        VIEW(app, 10, 10);
        struct build_id id = build_id_make("12345678", 8);

        struct binary *binary = map_pending(&app.user, BINARY_FILE, "/app", 0x10000, 0x1000);
        binary->segments = (struct segments){ 2, { { 0, 0, 0x1000, true }, { 0x2000, 0x1000, 0x3000, false } } };
        binary_settle(binary, &id);
        map_pending(&app.user, BINARY_FILE, "/neighbour", 0x14000, 0x1000);
        SAMPLE(&app, .ip = 0x10000);
        assert_takes("FCMSa");

        SAMPLE(&app, .ip = 0x12000, .user_stack = true);
        SAMPLE(&app, .ip = 0x12000, .user_stack = true);
        assert_takes("MMSSa");
        assert_data(rig_record(&rig, 1), 0x12000, 0x2000, 0x1000, PROT_READ);

        map(&app.user, BINARY_FILE, "/successor", 0x10000, 0x1000);
        SAMPLE(&app, .ip = 0x10000, .user_stack = true);
        assert_takes("FCMMSa");
}

TEST(a_known_data_mapping_keeps_its_protection)
{
        RIG(PERF_SAMPLE_STACK_USER);
        VIEW(app, 10, 10);

        map(&app.user, BINARY_FILE, "/app", 0x10000, 0x1000);
        app.user.maps->mapping.prot = PROT_READ | PROT_WRITE;
        SAMPLE(&app, .ip = 0x20000, .user_stack = true);
        assert_takes("FCMSa");
        assert_data(rig_record(&rig, 2), 0x10000, 0x1000, 0, PROT_READ | PROT_WRITE);
}

TEST(a_pending_file_gets_a_placeholder_and_then_its_id)
{
        RIG(0);
        VIEW(app, 10, 10);
        struct build_id id = build_id_make("12345678", 8);
        struct file_summary summary;

        struct binary *binary = map_pending(&app.user, BINARY_FILE, "/app", 0x1000, 0x1000);
        binary_settle(map_pending(&app.user, BINARY_FILE, "/no-id", 0x2000, 0x1000), NULL);
        SAMPLE(&app, .ip = 0x1000, .frames = { 0x1004 });
        uint64_t first_ns = rig.now_ns;
        SAMPLE(&app, .ip = 0x1000);
        SAMPLE(&app, .ip = 0x2000);
        assert_takes("FCMSSMSa");
        rig_assert_resolves(model_thread(&rig.model, 10, 10)->space, &app.user, 0x1000);

        binary_settle(binary, &id);
        SAMPLE(&app, .ip = 0x1000);
        assert_takes("MSa");
        rig_assert_resolves(model_thread(&rig.model, 10, 10)->space, &app.user, 0x1000);
        assert_int_equal(account(&rig, ACCOUNT_UNRESOLVED), 2);

        sink_end(rig.sink, rig.now_ns + 5, &summary);
        assert_int_equal(summary.first_sample_ns, first_ns);
        assert_int_equal(summary.last_sample_ns, rig.now_ns);
        assert_int_equal(summary.build_ids.entries.count, 1);
        assert_string_equal(summary.build_ids.entries.items[0].path, "/app");
        build_id_list_done(&summary.build_ids);
}

TEST(unknown_names_are_corrected)
{
        RIG(0);
        VIEW(worker, 10, 11);

        worker.name[0] = worker.leader_name[0] = '\0';
        SAMPLE(&worker, .ip = 1);
        SAMPLE(&worker, .ip = 1);
        assert_takes("FCFCSSa");
        assert_string_equal(model_thread(&rig.model, 10, 11)->name, ":11");

        worker.name[0] = 'w';
        worker.leader_name[0] = 'l';
        SAMPLE(&worker, .ip = 1);
        assert_takes("CCSa");
        assert_string_equal(model_thread(&rig.model, 10, 10)->name, "leader");
        assert_string_equal(model_thread(&rig.model, 10, 11)->name, "worker");
}

TEST(a_parent_that_perf_discards_is_synthesized_again)
{
        RIG(0);
        VIEW(worker, 10, 11);
        VIEW(orphan, 20, 20);

        orphan.parent_pid = 11;
        SAMPLE(&worker, .ip = 1);
        SAMPLE(&orphan, .ip = 1);
        SAMPLE(&worker, .ip = 1);
        assert_takes("FCFCSFCSFCSa");
        assert_int_equal(model_thread(&rig.model, 10, 11)->pid, 10);
}

TEST(idle_and_reaped_tasks_get_only_the_kernel)
{
        RIG(0);
        VIEW(idle, 0, 0);
        VIEW(reaped, 10, UINT32_MAX);

        map(&idle.kernel, BINARY_KERNEL, KERNEL_NAME, RIG_KERNEL_TEXT, 0x1000);
        map(&idle.kernel, BINARY_MODULE, "[xfs]", RIG_KERNEL_CODE, 0x1000);
        map_pending(&idle.kernel, BINARY_BPF, "bpf_prog_a", RIG_KERNEL_CODE + 0x1000, 0x100);
        SAMPLE(&reaped, .ip = 1);
        SAMPLE(&idle, .ip = RIG_KERNEL_TEXT);
        assert_takes("SMMSa");

        const struct record_mmap2 *text = rig_record(&rig, 1);
        assert_string_equal(text->path, "[kernel.kallsyms]_text");
        assert_int_equal(text->pid, UINT32_MAX);
        assert_int_equal(text->file_offset, RIG_KERNEL_TEXT);

        SAMPLE(&idle, .ip = RIG_KERNEL_CODE + 0x1000);
        map_pending(&idle.kernel, BINARY_BPF, "bpf_prog_b", RIG_KERNEL_CODE + 0x1000, 0x100);
        SAMPLE(&idle, .ip = RIG_KERNEL_CODE + 0x1000);
        assert_takes("KSKKSa");
        assert_string_equal(model_find(&rig.model.kernel, RIG_KERNEL_CODE + 0x1000)->path, "bpf_prog_b");
}

TEST(the_kernel_text_is_synthesized_once_wherever_it_ends)
{
        RIG(0);
        VIEW(guessed, 0, 0);
        VIEW(exact, 0, 0);

        map(&guessed.kernel, BINARY_KERNEL, KERNEL_NAME, RIG_KERNEL_TEXT, 0x4000);
        map(&exact.kernel, BINARY_KERNEL, KERNEL_NAME, RIG_KERNEL_TEXT, 0x1b20);
        SAMPLE(&guessed, .ip = RIG_KERNEL_TEXT);
        SAMPLE(&exact, .ip = RIG_KERNEL_TEXT);
        SAMPLE(&guessed, .ip = RIG_KERNEL_TEXT);
        assert_takes("MSSSa");
}

TEST(time_never_goes_back)
{
        RIG(0);
        VIEW(first, 10, 10);
        VIEW(second, 20, 20);

        SAMPLE(&first, .ip = 1, .time_ns = 1);
        SAMPLE(&first, .ip = 1, .time_ns = 500);
        SAMPLE(&second, .ip = 1, .time_ns = 400);
        assert_takes("FCSSFCSa");
        assert_int_equal(rig.model.last_ns, 500);
        assert_int_equal(account(&rig, ACCOUNT_LATE), 1);
}

TEST(cgroups_travel_in_the_sample_or_beside_it)
{
        char path[] = "/system.slice";
        struct cgroup cgroup = { .id = 5 };
        struct view view = { .pid = 10, .tid = 10, .image_serial = 1, .thread_serial = 1, .cgroup = &cgroup };

        for (int in_sample = 0; in_sample < 2; in_sample++) {
                RIG(PERF_SAMPLE_CODE_PAGE_SIZE | (in_sample ? PERF_SAMPLE_CGROUP : 0));

                cgroup.path = NULL;
                SAMPLE(&view, .ip = 1, .cgroup_id = 5);
                cgroup.path = path;
                SAMPLE(&view, .ip = 1, .cgroup_id = 5);
                SAMPLE(&view, .ip = 1, .cgroup_id = 5);
                assert_takes(in_sample ? "FCSGSSa" : "FCgSpSSa");

                const struct sample_head *sample = rig_record(&rig, in_sample ? 2 : 3);
                const uint64_t with_id[] = { 0, 5, 4096 }, without[] = { 0, 4096 };
                size_t n_bytes = in_sample ? sizeof(with_id) : sizeof(without);
                assert_int_equal(sample->header.size, sizeof(*sample) + n_bytes);
                assert_memory_equal(sample + 1, in_sample ? with_id : without, n_bytes);
        }
}

static void assert_counters(struct rig *rig, uint64_t first, uint64_t second)
{
        const uint64_t expected[] = { 2, first, RIG_ID(0, 1), second, RIG_ID(1, 1) };

        assert_string_equal(rig_take(rig), "Sa");
        assert_memory_equal((const struct sample_head *)rig_record(rig, 0) + 1, expected, sizeof(expected));
}

TEST(counter_values_rise_as_each_file_saw_them)
{
        RIG(PERF_SAMPLE_READ);
        VIEW(idle, 0, 0);

        SAMPLE(&idle, .cpu = 1, .counters = { 10, 100 }, .counter_ids = { 1, 2 });
        assert_counters(&rig, 10, 100);
        SAMPLE(&idle, .cpu = 1, .counters = { 30, 300 }, .counter_ids = { 1, 2 }, .skipped = true);
        SAMPLE(&idle, .cpu = 1, .counters = { 31, 302 }, .counter_ids = { 1, 2 }, .event = 1);
        assert_counters(&rig, 11, 102);

        rig_rotate(&rig);
        SAMPLE(&idle, .cpu = 1, .counters = { 35, 310 }, .counter_ids = { 1, 2 });
        assert_counters(&rig, 4, 8);

        /* Reopened, and already past the old values. */
        SAMPLE(&idle, .cpu = 1, .counters = { 50, 400 }, .counter_ids = { 3, 4 });
        assert_counters(&rig, 54, 408);
        SAMPLE(&idle, .cpu = 1, .counters = { 1, 2 }, .counter_ids = { 3, 4 });
        assert_counters(&rig, 55, 410);
        sink_restart_counters(rig.sink);
        SAMPLE(&idle, .cpu = 1, .counters = { 5, 10 }, .counter_ids = { 3, 4 });
        assert_counters(&rig, 60, 420);
}

TEST(loss_is_summed_per_cpu_at_the_flush)
{
        RIG(0);
        _cleanup_(accounts_done) struct accounts written = { 0 };

        sink_count(rig.sink, 1, ACCOUNT_LOST_IN_KERNEL, 3, rig.now_ns);
        sink_count(rig.sink, 1, ACCOUNT_DROPPED_QUEUE, 4, rig.now_ns + 7);
        sink_count(rig.sink, 0, ACCOUNT_SIDE_BAND_LOST, 9, rig.now_ns);
        assert_int_equal(sink_pending_bytes(rig.sink), 0);
        assert_takes("Lla");
        assert_int_equal(sink_file_bytes(rig.sink), rig.records.size);

        struct record_lost *lost = rig_record(&rig, 0);
        assert_int_equal(lost->count, 7);
        assert_int_equal(lost->id, RIG_ID(0, 1));
        assert_int_equal(record_trailer(&lost->header)->time_ns, rig.now_ns + 7);
        assert_int_equal(((struct record_lost_samples *)rig_record(&rig, 1))->count, 7);
        assert_ok(accounts_add_record(&written, rig_record(&rig, 2)));
        assert_int_equal(written.cpus.items[0].of[ACCOUNT_SIDE_BAND_LOST], 9);
        assert_int_equal(written.cpus.items[1].of[ACCOUNT_DROPPED_QUEUE], 4);
        assert_takes("");
}

TEST(samples_that_nobody_took_are_loss_in_the_next_file)
{
        RIG(0);
        VIEW(app, 10, 10);

        SAMPLE(&app, .ip = 1);
        assert_ok(sink_begin(rig.sink, rig.description, rig.now_ns));
        assert_takes("Lla");
        assert_int_equal(account(&rig, ACCOUNT_WRITTEN), 0);
        assert_int_equal(account(&rig, ACCOUNT_DROPPED_DISK), 1);
}

TEST(throttling_gets_the_ids_of_the_file)
{
        RIG(0);
        _cleanup_(buffer_done) struct buffer buffer = { 0 };
        struct record_throttle given = { .header.type = PERF_RECORD_THROTTLE, .id = 7777, .stream_id = 7777 };

        sink_throttle(rig.sink, 1, rig_build(&buffer, &given, sizeof(given), NULL, rig.now_ns));
        assert_takes("Ta");
        assert_int_equal(((struct record_throttle *)rig_record(&rig, 0))->id, RIG_ID(1, 1));
        assert_int_equal(account(&rig, ACCOUNT_THROTTLED), 1);
}

static void pass_task(struct rig *rig, uint32_t type, const struct view *view)
{
        _cleanup_(buffer_done) struct buffer buffer = { 0 };
        struct record_task record = {
                { .type = type }, view->pid, view->parent_pid, view->tid, view->parent_pid, 0
        };

        sink_side_band(rig->sink, rig_build(&buffer, &record, sizeof(record), NULL, rig->now_ns += 1000), view);
}

static void pass_exec(struct rig *rig, struct view *view)
{
        _cleanup_(buffer_done) struct buffer buffer = { 0 };
        struct record_comm record = { { PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, 0 }, view->pid, view->tid };

        view->image_serial += 100;
        maps_unref(TAKE_PTR(view->user.maps));
        sink_side_band(rig->sink, rig_build(&buffer, &record, sizeof(record), view->name, rig->now_ns += 1000),
                       view);
}

TEST(side_band_records_pass_with_little_added)
{
        RIG(0);
        VIEW(shell, 10, 10);

        map(&shell.user, BINARY_FILE, "/sh", 0x1000, 0x1000);
        sink_synthesize(rig.sink, &shell, rig.now_ns);
        assert_takes("FCM");

        shell.parent_pid = 10;
        shell.image_serial = shell.pid = shell.tid = 20;
        pass_task(&rig, PERF_RECORD_FORK, &shell);
        SAMPLE(&shell, .ip = 0x1000);
        assert_takes("FSa");

        pass_exec(&rig, &shell);
        map(&shell.user, BINARY_FILE, "/sh", 0x1000, 0x1000);
        SAMPLE(&shell, .ip = 0x1000);
        assert_takes("CMSa");
        assert_int_equal(((struct record_comm *)rig_record(&rig, 0))->header.misc, PERF_RECORD_MISC_COMM_EXEC);

        pass_exec(&rig, &shell);
        SAMPLE(&shell, .ip = RIG_KERNEL_TEXT);
        SAMPLE(&shell, .ip = 0x1000);
        assert_takes("CSFCSa");

        pass_task(&rig, PERF_RECORD_EXIT, &shell);
        SAMPLE(&shell, .ip = RIG_KERNEL_TEXT);
        SAMPLE(&shell, .ip = 1);
        assert_takes("XCSFCSa");
}

TEST(what_was_synthesized_is_forgotten_past_a_limit)
{
        RIG(0);
        VIEW(app, 10, 10);

        SAMPLE(&app, .ip = 1);
        for (uint32_t pid = 100; pid < 140000; pid++)
                SAMPLE((&(struct view){ .pid = pid, .tid = pid, .image_serial = pid }), .ip = 1);
        rig_take(&rig);
        SAMPLE(&app, .ip = 1);
        assert_takes("FCSa");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(only_what_a_sample_needs_is_synthesized_once_per_file),
                cmocka_unit_test(branches_and_copied_stacks_need_more),
                cmocka_unit_test(a_stack_copy_brings_the_other_segments_where_nothing_is_mapped),
                cmocka_unit_test(a_known_data_mapping_keeps_its_protection),
                cmocka_unit_test(a_pending_file_gets_a_placeholder_and_then_its_id),
                cmocka_unit_test(unknown_names_are_corrected),
                cmocka_unit_test(a_parent_that_perf_discards_is_synthesized_again),
                cmocka_unit_test(idle_and_reaped_tasks_get_only_the_kernel),
                cmocka_unit_test(the_kernel_text_is_synthesized_once_wherever_it_ends),
                cmocka_unit_test(time_never_goes_back),
                cmocka_unit_test(cgroups_travel_in_the_sample_or_beside_it),
                cmocka_unit_test(counter_values_rise_as_each_file_saw_them),
                cmocka_unit_test(loss_is_summed_per_cpu_at_the_flush),
                cmocka_unit_test(samples_that_nobody_took_are_loss_in_the_next_file),
                cmocka_unit_test(throttling_gets_the_ids_of_the_file),
                cmocka_unit_test(side_band_records_pass_with_little_added),
                cmocka_unit_test(what_was_synthesized_is_forgotten_past_a_limit),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

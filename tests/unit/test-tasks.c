/* Processes and threads in the task table. */
#include "tasks-rig.h"

#define assert_asked(rig, count) assert_int_equal((rig)->n_requests[SNAPSHOT_PROCESS], count)

static void start(struct rig *rig, uint32_t pid, const char *name)
{
        rig_exec(rig, pid, name);
        rig_map(rig, pid, 0x1000, 0x2000, name);
}

static struct snapshot *begin(struct rig *rig, uint32_t pid, const char *name)
{
        struct snapshot *snapshot = rig_begin_process(rig, pid, name);

        show_mapping(snapshot, BINARY_FILE, 0x1000, 0x2000, name);
        return snapshot;
}

static void assert_is(const struct view *view, const char *name, const char *path)
{
        assert_string_equal(view_name(view), name);
        assert_string_equal(path_at(&view->user, 0x1000), path);
}

TEST(fork_inherits_and_exec_replaces)
{
        RIG(rig);

        start(rig, 10, "sh");
        rig_fork(rig, 10, 11, 10, 10);
        rig_rename(rig, 10, 11, "worker");
        rig_fork(rig, 10, 12, 10, 11);
        rig_fork(rig, 20, 20, 10, 11);
        const struct view *forked = rig_view(rig, 20, 20);
        rig_exec(rig, 20, "a-name-that-is-too-long");
        const struct view *execed = rig_view(rig, 20, 20);

        assert_is(rig_view(rig, 10, 12), "worker", "sh");
        assert_string_equal(view_leader_name(rig_view(rig, 10, 12)), "sh");
        assert_is(forked, "worker", "sh");
        assert_is(execed, "a-name-that-is-", "");
        assert_int_equal(view_parent_pid(execed), 10);
        assert_int_not_equal(forked->image_serial, execed->image_serial);
        assert_int_not_equal(forked->thread_serial, execed->thread_serial);
        assert_asked(rig, 0);
}

TEST(snapshot_fills_held_views)
{
        RIG(rig);
        const struct view *leader = rig_view(rig, 10, 10), *worker = rig_view(rig, 10, 11);

        assert_asked(rig, 1);
        assert_int_equal(rig->last_pid, 10);
        assert_true(is_pending(worker, NULL, rig->now_ns + 700 * NS_PER_MS));
        assert_false(is_pending(worker, NULL, rig->now_ns + 800 * NS_PER_MS));

        struct snapshot *snapshot = begin(rig, 10, "db");
        show_thread(snapshot, 11, "worker");
        rig_deliver(rig, snapshot);

        assert_is(leader, "db", "db");
        assert_is(worker, "worker", "db");
        assert_string_equal(view_leader_name(worker), "db");
        assert_int_equal(view_parent_pid(worker), 1);
        assert_false(is_pending(worker, NULL, rig->now_ns));
        assert_is(rig_view(rig, 10, 11), "worker", "db");
        assert_int_equal(rig_view(rig, 10, 11)->thread_serial, worker->thread_serial);
        assert_int_equal(rig_view(rig, 10, 11)->image_serial, worker->image_serial);
        assert_asked(rig, 1);
}

TEST(parents_snapshot_fills_descendants_that_are_gone)
{
        RIG(rig);

        rig_fork(rig, 20, 20, 10, 10);
        rig_fork(rig, 30, 30, 20, 20);
        const struct view *child = rig_view(rig, 20, 20), *grandchild = rig_view(rig, 30, 30);
        rig_exec(rig, 20, "ls");
        rig_exit(rig, 30, 30);
        rig_deliver(rig, rig_begin_process(rig, 30, NULL));
        rig_map(rig, 10, 0x3000, 0x4000, "later");
        assert_true(is_pending(child, NULL, rig->now_ns));

        struct snapshot *snapshot = begin(rig, 10, "sh");
        show_mapping(snapshot, BINARY_FILE, 0x3000, 0x4000, "later");
        rig_deliver(rig, snapshot);

        assert_is(child, "sh", "sh");
        assert_is(grandchild, "sh", "sh");
        assert_string_equal(path_at(&child->user, 0x3000), "");
        assert_false(is_pending(grandchild, NULL, rig->now_ns));
        assert_is(rig_view(rig, 20, 20), "ls", "");
}

TEST(parents_next_image_does_not_fill_a_child)
{
        RIG(rig);

        rig_fork(rig, 20, 20, 10, 10);
        const struct view *child = rig_view(rig, 20, 20);
        rig_exec(rig, 20, "ls");
        start(rig, 10, "make");
        assert_false(is_pending(child, NULL, rig->now_ns));
        rig_deliver(rig, begin(rig, 10, "make"));

        assert_is(child, "", "");
}

TEST(later_mapping_and_name_are_not_backdated)
{
        RIG(rig);
        const struct view *before = rig_view(rig, 10, 10);
        struct snapshot *snapshot = begin(rig, 10, "renamed");

        rig_rename(rig, 10, 10, "renamed");
        rig_map(rig, 10, 0x1400, 0x1800, "plugin");
        const struct view *after = rig_view(rig, 10, 10);
        rig_deliver(rig, snapshot);

        assert_string_equal(view_name(before), "");
        assert_string_equal(view_leader_name(before), "");
        assert_string_equal(path_at(&before->user, 0x1400), "");
        assert_string_equal(path_at(&before->user, 0x1800), "renamed");

        static const uint64_t expected[][3] = { { 0x1000, 0x1400, 0 },
                                                { 0x1400, 0x1800, 0 },
                                                { 0x1800, 0x2000, 0x800 } };
        const struct view *views[] = { after, rig_view(rig, 10, 10) };
        for (size_t i = 0; i < ELEMENTSOF(views); i++) {
                struct mapping piece = { 0 };

                for (size_t j = 0; j < ELEMENTSOF(expected); j++) {
                        assert_true(space_next(&views[i]->user, piece.end, &piece));
                        assert_int_equal(piece.start, expected[j][0]);
                        assert_int_equal(piece.end, expected[j][1]);
                        assert_int_equal(piece.file_offset, expected[j][2]);
                }
                assert_false(space_next(&views[i]->user, piece.end, &piece));
                assert_string_equal(path_at(&views[i]->user, 0x1400), "plugin");
        }
}

TEST(snapshot_never_crosses_an_exec)
{
        RIG(rig);
        const struct view *before = rig_view(rig, 10, 10);
        struct snapshot *straddling = begin(rig, 10, "old");

        rig_exec(rig, 10, "new");
        assert_false(is_pending(before, NULL, rig->now_ns));
        rig_deliver(rig, straddling);
        assert_is(rig_view(rig, 10, 10), "new", "");
        rig_deliver(rig, begin(rig, 10, "new"));
        assert_is(before, "", "");
        assert_asked(rig, 1);
}

TEST(snapshot_of_a_pids_earlier_owner_is_asked_for_again)
{
        RIG(rig);
        const struct view *first = rig_view(rig, 20, 20);
        struct snapshot *stale = begin(rig, 20, "first");

        rig_exit(rig, 20, 20);
        rig_fork(rig, 20, 20, 10, 10);
        assert_asked(rig, 3);
        const struct view *second = rig_view(rig, 20, 20);
        assert_asked(rig, 3);

        rig_deliver(rig, stale);
        assert_asked(rig, 4);
        assert_true(is_pending(second, NULL, rig->now_ns));
        rig_deliver(rig, begin(rig, 20, "second"));
        assert_is(first, "", "");
        assert_is(second, "second", "second");
        assert_int_equal(view_parent_pid(second), 10);
}

TEST(reused_tid_does_not_name_its_earlier_owner)
{
        RIG(rig);
        const struct view *first = rig_view(rig, 10, 11);

        rig_exit(rig, 10, 11);
        rig_fork(rig, 10, 11, 10, 10);
        const struct view *second = rig_view(rig, 10, 11);
        struct snapshot *snapshot = begin(rig, 10, "db");
        show_thread(snapshot, 11, "second");
        rig_deliver(rig, snapshot);

        assert_is(first, "", "db");
        assert_is(second, "second", "db");
}

TEST(tid_reused_during_a_snapshot_is_named_by_the_next)
{
        RIG(rig);
        struct snapshot *snapshot = begin(rig, 10, "db");

        show_thread(snapshot, 11, "first");
        rig_exit(rig, 10, 11);
        rig_fork(rig, 10, 11, 10, 10);
        rig_fork(rig, 10, 12, 10, 10);
        show_thread(snapshot, 12, "fresh");
        const struct view *second = rig_view(rig, 10, 11);
        assert_asked(rig, 1);
        rig_deliver(rig, snapshot);

        assert_is(second, "", "db");
        assert_is(rig_view(rig, 10, 11), "", "db");
        assert_is(rig_view(rig, 10, 12), "fresh", "db");
        assert_asked(rig, 2);

        snapshot = begin(rig, 10, "db");
        show_thread(snapshot, 11, "second");
        rig_deliver(rig, snapshot);
        assert_is(rig_view(rig, 10, 11), "second", "db");
}

TEST(thread_that_a_snapshot_missed_is_named_by_the_next)
{
        RIG(rig);
        struct snapshot *snapshot = begin(rig, 10, "db");

        rig_fork(rig, 10, 11, 10, 10);
        rig_deliver(rig, snapshot);
        assert_asked(rig, 1);

        const struct view *between = rig_view(rig, 10, 11);
        assert_is(between, "", "db");
        assert_false(is_pending(between, NULL, rig->now_ns));

        snapshot = begin(rig, 10, "db");
        show_thread(snapshot, 11, "worker");
        rig_deliver(rig, snapshot);
        assert_is(rig_view(rig, 10, 11), "worker", "db");
}

TEST(snapshot_does_not_raise_the_dead)
{
        RIG(rig);
        struct snapshot *quick = begin(rig, 10, "quick"), *stalled = begin(rig, 20, "stalled");

        rig_exit(rig, 10, 10);
        rig_exit(rig, 20, 20);
        rig_deliver(rig, quick);
        rig_wait(rig, 5 * NS_PER_S);
        rig_deliver(rig, stalled);
        assert_int_equal(rig_count_living(rig), 0);

        rig_deliver(rig, begin(rig, 30, "alive"));
        assert_int_equal(rig_count_living(rig), 1);
        assert_is(rig_view(rig, 30, 30), "alive", "alive");
        assert_asked(rig, 0);
}

TEST(gone_process_is_not_waited_for)
{
        RIG(rig);
        const struct view *view = rig_view(rig, 10, 10);

        rig_deliver(rig, rig_begin_process(rig, 10, NULL));
        assert_false(is_pending(view, NULL, rig->now_ns));
        assert_false(is_pending(rig_view(rig, 10, 10), NULL, rig->now_ns));
        assert_int_equal(rig_count_living(rig), 0);
        assert_asked(rig, 1);
}

TEST(thread_that_a_snapshot_missed_is_asked_for)
{
        RIG(rig);

        rig_view(rig, 10, 10);
        struct snapshot *snapshot = begin(rig, 10, "db");
        rig_fork(rig, 10, 11, 10, 10);
        rig_deliver(rig, snapshot);
        assert_asked(rig, 2);

        snapshot = begin(rig, 10, "db");
        show_thread(snapshot, 11, "db");
        rig_deliver(rig, snapshot);
        assert_is(rig_view(rig, 10, 11), "db", "db");

        /* This one exited long ago, and must not keep the process. */
        rig_view(rig, 10, 12);
        assert_asked(rig, 3);
        rig_deliver(rig, begin(rig, 10, "db"));
        assert_int_equal(rig_count_living(rig), 1);
}

TEST(process_lasts_until_its_last_threads_grace_ends)
{
        RIG(rig);

        start(rig, 10, "db");
        rig_fork(rig, 10, 11, 10, 10);
        rig_exit(rig, 10, 10);
        rig_wait(rig, 5 * NS_PER_S);
        struct snapshot *snapshot = begin(rig, 10, "db");
        show_thread(snapshot, 11, "db");
        rig_deliver(rig, snapshot);
        assert_int_equal(rig_count_living(rig), 1);

        rig_exit(rig, 10, 11);
        rig_wait(rig, 2 * NS_PER_S);
        assert_is(rig_view(rig, 10, 11), "db", "db");
        assert_is(rig_view(rig, 10, UINT32_MAX), "", "db");
        rig_wait(rig, 3 * NS_PER_S);
        assert_is(rig_view(rig, 10, 11), "", "");
}

TEST(exec_by_a_thread_takes_the_leaders_place)
{
        RIG(rig);

        start(rig, 10, "old");
        rig_fork(rig, 10, 11, 10, 10);
        rig_fork(rig, 10, 12, 10, 10);
        rig_exit(rig, 10, 10);
        rig_exit(rig, 10, 12);
        start(rig, 10, "new");
        assert_is(rig_view(rig, 10, 12), "old", "old");
        assert_int_equal(rig_count_living(rig), 1);

        rig_exit(rig, 10, 10);
        rig_rename(rig, 10, 10, "revived");
        rig_wait(rig, 5 * NS_PER_S);
        assert_is(rig_view(rig, 10, 10), "revived", "new");
}

#define VDSO 0x9000U

static void start_randomized(struct rig *rig, uint32_t pid, const char *name)
{
        start(rig, pid, name);
        rig_map(rig, pid, 0x3000, 0x4000, "plugin");
        rig_map(rig, pid, 0x5000, 0x6000, "//anon");
        rig_map(rig, pid, VDSO, VDSO + 0x1000, VDSO_NAME);
}

static struct snapshot *begin_with(struct rig *rig, const char *name, const char *plugin, uint64_t vdso)
{
        struct snapshot *snapshot = begin(rig, 10, name);

        show_mapping(snapshot, BINARY_FILE, 0x3000, 0x4000, plugin);
        show_mapping(snapshot, BINARY_ANONYMOUS, 0x5000, 0x6000, "//anon");
        show_mapping(snapshot, BINARY_FILE, vdso, vdso + 0x1000, VDSO_NAME);
        return snapshot;
}

static void lose_for_good(struct rig *rig)
{
        task_table_lose(rig->table, rig->now_ns + NS_PER_HOUR);
}

TEST(a_process_that_proc_confirms_keeps_all_through_an_endless_loss)
{
        RIG(rig);

        start_randomized(rig, 10, "old");
        start_randomized(rig, 20, "idle");
        const struct view *before = rig_view(rig, 10, 10);
        lose_for_good(rig);

        for (unsigned round = 1; round <= 100; round++) {
                const struct view *first = rig_view(rig, 10, 10), *second = rig_view(rig, 10, 10);

                assert_is(first, "", "");
                task_table_ask_for_doubted(rig->table);
                assert_asked(rig, round);
                rig_deliver(rig, begin_with(rig, "old", "plugin", VDSO));
                assert_is(first, "old", "old");
                assert_string_equal(view_leader_name(second), "old");
                assert_string_equal(path_at(&second->user, 0x5000), "//anon");
                assert_int_equal(second->image_serial, before->image_serial);
                assert_int_equal(second->thread_serial, before->thread_serial);
                rig_wait(rig, 500 * NS_PER_MS);
        }
}

TEST(a_snapshot_confirms_no_view_that_came_after_it)
{
        RIG(rig);

        start_randomized(rig, 10, "old");
        lose_for_good(rig);
        const struct view *early = rig_view(rig, 10, 10);
        task_table_ask_for_doubted(rig->table);
        struct snapshot *snapshot = begin_with(rig, "old", "plugin", VDSO);
        const struct view *late = rig_view(rig, 10, 10);
        rig_deliver(rig, snapshot);
        assert_is(late, "", "");
        rig_deliver(rig, begin_with(rig, "old", "other", VDSO));

        assert_string_equal(path_at(&early->user, 0x3000), "plugin");
        assert_string_equal(path_at(&late->user, 0x3000), "");
        assert_is(late, "old", "old");
}

TEST(a_snapshot_that_is_rounds_late_confirms_all_views_before_it)
{
        RIG(rig);
        const struct view *views[5];

        start_randomized(rig, 10, "old");
        lose_for_good(rig);
        for (unsigned round = 0; round < ELEMENTSOF(views); round++) {
                views[round] = rig_view(rig, 10, 10);
                rig_wait(rig, 500 * NS_PER_MS);
                assert_true(is_pending(views[round], NULL, rig->now_ns));
                task_table_ask_for_doubted(rig->table);
                assert_asked(rig, round + 1);
        }
        rig_deliver(rig, begin_with(rig, "old", "plugin", VDSO));

        for (unsigned round = 0; round < ELEMENTSOF(views); round++)
                assert_is(views[round], "old", "old");
}

TEST(what_may_be_another_image_gets_nothing_of_the_old_one)
{
        enum {
                MOVED_VDSO,
                FIXED_ADDRESSES,
                REUSED_PID,
                N_SIGNS
        };

        for (unsigned sign = 0; sign < N_SIGNS; sign++) {
                RIG(rig);

                start_randomized(rig, 10, "old");
                task_table_lose(rig->table, rig->now_ns + NS_PER_MS);
                const struct view *inside = rig_view(rig, 10, 10);
                rig_wait(rig, NS_PER_MS);
                struct snapshot *snapshot = begin_with(rig, "old", "plugin", sign == MOVED_VDSO ? 2 * VDSO : VDSO);
                snapshot->randomized = sign != FIXED_ADDRESSES;
                snapshot->forked_ns = sign == REUSED_PID ? rig->now_ns : 0;
                rig_deliver(rig, snapshot);
                const struct view *after = rig_view(rig, 10, 10);

                assert_is(inside, "", "");
                assert_string_equal(path_at(&inside->user, 0x5000), "");
                assert_is(after, "old", "old");
                assert_int_not_equal(inside->image_serial, after->image_serial);
        }
}

TEST(what_is_known_to_change_is_not_confirmed)
{
        RIG(rig);

        start_randomized(rig, 10, "old");
        rig_map(rig, 10, 0x3000, 0x4000, "other");
        rig_rename(rig, 10, 10, "busy");
        rig_rename(rig, 10, 10, "old");
        lose_for_good(rig);
        const struct view *view = rig_view(rig, 10, 10);
        rig_deliver(rig, begin_with(rig, "old", "other", VDSO));

        assert_is(view, "", "old");
        assert_string_equal(path_at(&view->user, 0x3000), "");
}

TEST(the_child_of_a_process_in_doubt_waits_for_proc)
{
        RIG(rig);

        start_randomized(rig, 20, "old");
        task_table_lose(rig->table, rig->now_ns);
        rig_fork(rig, 10, 10, 20, 20);
        const struct view *child = rig_view(rig, 10, 10);
        assert_is(child, "", "");
        rig_deliver(rig, begin_with(rig, "old", "other", VDSO));

        assert_is(child, "old", "old");
        assert_string_equal(path_at(&child->user, 0x3000), "other");
}

TEST(a_process_whose_exit_was_lost_is_forgotten)
{
        RIG(rig);

        start(rig, 10, "young");
        rig_deliver(rig, begin(rig, 20, "scanned"));
        const struct view *young = rig_view(rig, 10, 10), *scanned = rig_view(rig, 20, 20);
        task_table_lose(rig->table, rig->now_ns);

        rig_wait(rig, 4 * NS_PER_S);
        assert_int_not_equal(rig_view(rig, 10, 10)->image_serial, young->image_serial);
        assert_int_equal(rig_view(rig, 20, 20)->image_serial, scanned->image_serial);
        rig_wait(rig, 3 * RESCAN_INTERVAL_NS);
        assert_int_not_equal(rig_view(rig, 20, 20)->image_serial, scanned->image_serial);
}

TEST(idle_and_nameless_ids_are_never_asked_for)
{
        RIG(rig);

        rig_fork(rig, 0, 0, 0, 0);
        rig_exec(rig, 0, "outside");
        rig_map(rig, 0, 0x1000, 0x2000, "outside");
        assert_is(rig_view(rig, 0, 0), "swapper", "");
        assert_is(rig_view(rig, UINT32_MAX, UINT32_MAX), "", "");
        assert_false(is_pending(rig_view(rig, 0, 0), NULL, rig->now_ns));
        assert_asked(rig, 0);

        rig_fork(rig, 10, 10, 0, 0);
        assert_asked(rig, 1);
        assert_int_equal(rig_count_living(rig), 1);
}

static void note_tid(void *context, const struct view *view)
{
        uint64_t *digits = context;

        *digits = *digits * 10 + view->tid;
}

TEST(visit_starts_with_the_leader)
{
        RIG(rig);
        uint64_t digits = 0;

        start(rig, 5, "db");
        start(rig, 6, "other");
        rig_fork(rig, 5, 2, 5, 5);
        rig_fork(rig, 5, 7, 5, 5);
        rig_exit(rig, 5, 7);
        task_table_visit_process(rig->table, 5, note_tid, &digits);
        assert_int_equal(digits, 52);
}

TEST(mappings_are_bounded)
{
        RIG(rig);
        struct record_mmap record = {
                .header.type = PERF_RECORD_MMAP, .pid = 10, .tid = 10, .start = 0x2000, .length = 1
        };
        unsigned n_refused = 0;

        start(rig, 10, "jit");
        for (unsigned i = 0; i < 300000; i++)
                assert_ok(rig_apply(rig, &record, sizeof(record), "//anon", NULL));
        const struct view *before = rig_view(rig, 10, 10);
        assert_is(before, "jit", "jit");

        for (unsigned i = 0; i < 300000; i++, record.start++)
                n_refused += rig_apply(rig, &record, sizeof(record), "//anon", NULL) == -ENOSPC;
        assert_int_equal(n_refused, 1);

        const struct view *after = rig_view(rig, 10, 10);
        assert_is(after, "jit", "");
        assert_int_not_equal(before->image_serial, after->image_serial);
        rig_deliver(rig, begin(rig, 10, "jit"));
        assert_is(after, "jit", "jit");
}

TEST(threads_are_bounded)
{
        RIG(rig);
        struct record_task record = { { .type = PERF_RECORD_FORK }, 1, 1, 2, 1, 0 };
        int r;

        start(rig, 1, "storm");
        while ((r = rig_apply(rig, &record, sizeof(record), NULL, NULL)) == 0 && record.tid < 1000000)
                record.tid++;
        assert_int_equal(r, -ENOSPC);
        assert_is(rig_view(rig, 1, record.tid), "", "storm");

        rig_exit(rig, 1, 2);
        rig_fork(rig, 1, record.tid, 1, 1);
        assert_is(rig_view(rig, 1, record.tid), "storm", "storm");
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(fork_inherits_and_exec_replaces),
                cmocka_unit_test(snapshot_fills_held_views),
                cmocka_unit_test(parents_snapshot_fills_descendants_that_are_gone),
                cmocka_unit_test(parents_next_image_does_not_fill_a_child),
                cmocka_unit_test(later_mapping_and_name_are_not_backdated),
                cmocka_unit_test(snapshot_never_crosses_an_exec),
                cmocka_unit_test(snapshot_of_a_pids_earlier_owner_is_asked_for_again),
                cmocka_unit_test(reused_tid_does_not_name_its_earlier_owner),
                cmocka_unit_test(tid_reused_during_a_snapshot_is_named_by_the_next),
                cmocka_unit_test(thread_that_a_snapshot_missed_is_named_by_the_next),
                cmocka_unit_test(snapshot_does_not_raise_the_dead),
                cmocka_unit_test(gone_process_is_not_waited_for),
                cmocka_unit_test(thread_that_a_snapshot_missed_is_asked_for),
                cmocka_unit_test(process_lasts_until_its_last_threads_grace_ends),
                cmocka_unit_test(exec_by_a_thread_takes_the_leaders_place),
                cmocka_unit_test(a_process_that_proc_confirms_keeps_all_through_an_endless_loss),
                cmocka_unit_test(a_snapshot_confirms_no_view_that_came_after_it),
                cmocka_unit_test(a_snapshot_that_is_rounds_late_confirms_all_views_before_it),
                cmocka_unit_test(what_may_be_another_image_gets_nothing_of_the_old_one),
                cmocka_unit_test(what_is_known_to_change_is_not_confirmed),
                cmocka_unit_test(the_child_of_a_process_in_doubt_waits_for_proc),
                cmocka_unit_test(a_process_whose_exit_was_lost_is_forgotten),
                cmocka_unit_test(idle_and_nameless_ids_are_never_asked_for),
                cmocka_unit_test(visit_starts_with_the_leader),
                cmocka_unit_test(mappings_are_bounded),
                cmocka_unit_test(threads_are_bounded),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

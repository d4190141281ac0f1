/* The kernel, cgroups and files in the task table, and what a view waits for. */
#include "tasks-rig.h"

#include <sys/mman.h>

#define TEXT UINT64_C(0xffffffff81000000)
#define CODE UINT64_C(0xffffffffc0000000)

static void ksymbol(struct rig *rig, uint64_t start, uint16_t flags, const char *name)
{
        struct record_ksymbol record = { .header.type = PERF_RECORD_KSYMBOL,
                                         .start = start,
                                         .length = 0x10,
                                         .type = PERF_RECORD_KSYMBOL_TYPE_BPF,
                                         .flags = flags };
        assert_ok(rig_apply(rig, &record, sizeof(record), name, NULL));
}

static struct snapshot *begin_kernel(struct rig *rig)
{
        struct snapshot *snapshot = rig_begin(rig, SNAPSHOT_KERNEL);

        show_mapping(snapshot, BINARY_KERNEL, TEXT, TEXT + 0x1000, KERNEL_NAME);
        return snapshot;
}

static const struct space *kernel_now(struct rig *rig)
{
        return &rig_view(rig, 0, 0)->kernel;
}

static struct mapping piece_at(const struct space *space, uint64_t address)
{
        struct mapping piece;

        assert_true(space_find(space, address, &piece));
        return piece;
}

TEST(kernel_snapshot_replaces_modules)
{
        RIG(rig);
        const struct view *early = rig_view(rig, 0, 0);
        struct perf_event_header header = { .misc = PERF_RECORD_MISC_KERNEL };
        struct sample sample = { .record = &header, .ip = TEXT };

        assert_true(is_pending(early, &sample, rig->now_ns));
        struct snapshot *snapshot = begin_kernel(rig);
        show_mapping(snapshot, BINARY_MODULE, CODE, CODE + 0x100, "[stays]");
        show_mapping(snapshot, BINARY_MODULE, CODE + 0x100, CODE + 0x300, "[goes]");
        rig_deliver(rig, snapshot);
        assert_false(is_pending(early, &sample, rig->now_ns));

        snapshot = begin_kernel(rig);
        show_mapping(snapshot, BINARY_MODULE, CODE, CODE + 0x100, "[stays]");
        show_mapping(snapshot, BINARY_MODULE, CODE + 0x100, CODE + 0x200, "[comes]");
        rig_deliver(rig, snapshot);

        const struct space *late = kernel_now(rig);
        assert_ptr_equal(piece_at(late, TEXT).binary, piece_at(&early->kernel, TEXT).binary);
        assert_ptr_equal(piece_at(late, CODE).binary, piece_at(&early->kernel, CODE).binary);
        assert_string_equal(path_at(&early->kernel, CODE + 0x100), "[goes]");
        assert_string_equal(path_at(late, CODE + 0x100), "[comes]");
        assert_string_equal(path_at(late, CODE + 0x200), "");
}

TEST(ksymbol_records_win_over_a_snapshot)
{
        RIG(rig);
        const struct space *early = kernel_now(rig);
        struct snapshot *snapshot = begin_kernel(rig);

        show_mapping(snapshot, BINARY_BPF, CODE, CODE + 0x100, "old");
        show_mapping(snapshot, BINARY_BPF, CODE + 0x100, CODE + 0x200, "removed");
        show_mapping(snapshot, BINARY_BPF, CODE + 0x200, CODE + 0x300, "added");
        ksymbol(rig, CODE + 0x100, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER, "removed");
        ksymbol(rig, CODE + 0x200, 0, "added");
        rig_deliver(rig, snapshot);

        assert_string_equal(path_at(early, CODE), "old");
        assert_string_equal(path_at(early, CODE + 0x200), "");
        assert_string_equal(path_at(kernel_now(rig), CODE + 0x100), "");
        assert_int_equal(piece_at(kernel_now(rig), CODE + 0x200).binary->kind, BINARY_BPF);
        assert_string_equal(path_at(kernel_now(rig), CODE + 0x210), "");

        ksymbol(rig, CODE, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER, "old");
        assert_string_equal(path_at(kernel_now(rig), CODE + 0xff), "");
}

TEST(loss_keeps_text_and_drops_generated_code)
{
        RIG(rig);

        rig_deliver(rig, begin_kernel(rig));
        ksymbol(rig, CODE, 0, "before");
        struct snapshot *early = begin_kernel(rig);
        show_mapping(early, BINARY_BPF, CODE, CODE + 0x10, "before");
        task_table_lose(rig->table, rig->now_ns + NS_PER_MS);
        const struct space *inside = kernel_now(rig);
        rig_wait(rig, NS_PER_MS);
        const struct space *after = kernel_now(rig);
        rig_deliver(rig, early);
        assert_string_equal(path_at(inside, TEXT), KERNEL_NAME);
        assert_string_equal(path_at(after, CODE), "");
        assert_string_equal(path_at(kernel_now(rig), CODE), "");

        task_table_lose(rig->table, rig->now_ns + NS_PER_MS);
        inside = kernel_now(rig);
        rig_wait(rig, NS_PER_MS);
        after = kernel_now(rig);
        struct snapshot *snapshot = begin_kernel(rig);
        show_mapping(snapshot, BINARY_BPF, CODE, CODE + 0x10, "after");
        rig_deliver(rig, snapshot);
        assert_string_equal(path_at(inside, CODE), "");
        assert_string_equal(path_at(after, CODE), "after");
}

TEST(backfill_is_trimmed_to_the_gaps_of_a_view)
{
        RIG(rig);

        ksymbol(rig, CODE + 0x40, 0, "brief");
        const struct space *space = kernel_now(rig);
        ksymbol(rig, CODE + 0x40, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER, "brief");
        struct snapshot *snapshot = begin_kernel(rig);
        show_mapping(snapshot, BINARY_MODULE, CODE, CODE + 0x100, "[around]");
        rig_deliver(rig, snapshot);

        struct mapping piece;
        assert_int_equal(piece_at(space, CODE).end, CODE + 0x40);
        assert_true(space_next(space, CODE + 0x40, &piece));
        assert_string_equal(piece.binary->path, "brief");
        assert_true(space_next(space, piece.end, &piece));
        assert_int_equal(piece.start, CODE + 0x50);
        assert_int_equal(piece.file_offset, 0x50);
}

TEST(records_of_a_file)
{
        FILE_RIG(rig);
        struct record_task fork = { { PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, 0 }, 20, 10, 20, 10, 0 };
        struct record_mmap kernel = {
                .header.type = PERF_RECORD_MMAP, .pid = KERNEL_PID, .start = TEXT, .length = UINT64_MAX
        };
        struct record_mmap2 code = { .header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_MMAP_BUILD_ID, 0 },
                                     .pid = 20,
                                     .tid = 20,
                                     .start = 0x3000,
                                     .length = 0x1000,
                                     .id_size = 8,
                                     .id = { 7 },
                                     .prot = PROT_EXEC };

        rig_map(rig, 10, 0x1000, 0x2000, "parent");
        assert_ok(rig_apply(rig, &fork, sizeof(fork), NULL, NULL));
        assert_ok(rig_apply(rig, &kernel, sizeof(kernel), KERNEL_NAME "_text", NULL));
        rig_map(rig, KERNEL_PID, CODE, CODE + 0x100, "/lib/modules/xfs.ko");
        assert_ok(rig_apply(rig, &code, sizeof(code), "code", NULL));
        code.prot = PROT_READ;
        code.start = 0x5000;
        assert_ok(rig_apply(rig, &code, sizeof(code), "data", NULL));
        assert_int_equal(rig_apply(rig, &fork, sizeof(fork.header), NULL, NULL), -EBADMSG);

        const struct view *view = rig_view(rig, 20, 20);
        const struct binary *binary = piece_at(&view->user, 0x3000).binary;
        assert_string_equal(binary->path, "code");
        assert_int_equal(binary_state(binary), BINARY_IDENTIFIED);
        assert_int_equal(binary->id.size, 8);
        assert_int_equal(binary->id.bytes[0], 7);
        assert_int_equal(piece_at(&view->user, 0x5000).prot, PROT_READ);
        assert_string_equal(path_at(&view->user, 0x1000), "");
        assert_int_equal(view_parent_pid(view), 10);
        assert_string_equal(path_at(&view->kernel, TEXT), KERNEL_NAME);
        assert_int_equal(piece_at(&view->kernel, TEXT).binary->kind, BINARY_KERNEL);
        assert_int_equal(piece_at(&view->kernel, CODE).binary->kind, BINARY_MODULE);

        view = rig_view_in(rig, 10, 10, 5);
        assert_int_equal(binary_state(piece_at(&view->user, 0x1000).binary), BINARY_UNIDENTIFIED);
        assert_false(is_pending(view, NULL, rig->now_ns));
}

TEST(sample_waits_only_for_binaries_that_it_touches)
{
        RIG(rig);
        _cleanup_(binary_unrefp) struct binary *slow = binary_new(BINARY_FILE, "slow", rig->now_ns);
        struct record_mmap record = {
                .header.type = PERF_RECORD_MMAP, .pid = 10, .tid = 10, .start = 0x3000, .length = 0x1000
        };

        rig_deliver(rig, begin_kernel(rig));
        rig_exec(rig, 10, "app");
        rig_map(rig, 10, 0x1000, 0x2000, "app");
        assert_ok(rig_apply(rig, &record, sizeof(record), "slow", slow));
        const struct view *view = rig_view(rig, 10, 10);

        struct perf_event_header header = { .misc = PERF_RECORD_MISC_USER };
        const uint64_t frames[] = { PERF_CONTEXT_KERNEL, TEXT, PERF_CONTEXT_USER, 0x1000, 0x9000, 0x3000 };
        const struct perf_branch_entry branch = { .from = 0x1000, .to = 0x3000 };
        const struct sample elsewhere = { .record = &header, .ip = 0x1000, .frames = frames, .n_frames = 5 };
        const struct sample touching[] = {
                { .record = &header, .ip = 0x3000 },
                { .record = &header, .ip = 0x1000, .frames = frames, .n_frames = 6 },
                { .record = &header, .ip = 0x1000, .branches = &branch, .n_branches = 1 },
                { .record = &header, .ip = 0x1000, .user_stack_bytes = 8 },
        };

        assert_false(is_pending(view, &elsewhere, rig->now_ns));
        assert_int_equal(slow->n_requests, 0);
        assert_true(is_pending(view, &touching[0], slow->seen_ns));
        for (size_t i = 0; i < ELEMENTSOF(touching); i++) {
                assert_true(is_pending(view, &touching[i], slow->seen_ns + 250 * NS_PER_MS - 1));
                assert_false(is_pending(view, &touching[i], slow->seen_ns + 250 * NS_PER_MS));
        }
        assert_int_equal(slow->n_requests, 1);
        binary_settle(slow, NULL);
        for (size_t i = 0; i < ELEMENTSOF(touching); i++)
                assert_false(is_pending(view, &touching[i], rig->now_ns));
}

TEST(backfilled_binary_is_waited_for)
{
        RIG(rig);
        const struct view *view = rig_view(rig, 10, 10);

        rig_wait(rig, 600 * NS_PER_MS);
        struct snapshot *snapshot = rig_begin_process(rig, 10, "app");
        struct mapping mapping = { .start = 0x1000,
                                   .end = 0x2000,
                                   .binary = binary_new(BINARY_FILE, "app", rig->now_ns) };
        assert_ok(array_append(&snapshot->mappings, mapping));
        rig_deliver(rig, snapshot);

        assert_true(is_pending(view, NULL, rig->now_ns + 200 * NS_PER_MS));
        assert_true(is_pending(rig_view(rig, 10, 10), NULL, rig->now_ns));
        binary_settle(mapping.binary, NULL);
        assert_false(is_pending(view, NULL, rig->now_ns));
}

static int make_cgroup(struct rig *rig, uint64_t id, const char *path)
{
        struct record_cgroup record = { .header.type = PERF_RECORD_CGROUP, .id = id };
        return rig_apply(rig, &record, sizeof(record), path, NULL);
}

static void deliver_one_cgroup(struct rig *rig, uint64_t id, const char *path)
{
        struct snapshot *snapshot = rig_begin(rig, SNAPSHOT_CGROUPS);

        assert_ok(array_append(&snapshot->cgroups, (struct snapshot_cgroup){ id, strdup(path) }));
        rig_deliver(rig, snapshot);
}

TEST(cgroup_is_asked_for_once)
{
        RIG(rig);

        rig_exec(rig, 10, "app");
        const struct view *found = rig_view_in(rig, 10, 10, 5), *hidden = rig_view_in(rig, 10, 10, 6);
        rig_view_in(rig, 0, 0, 5);
        assert_true(is_pending(found, NULL, rig->now_ns));
        assert_false(is_pending(found, NULL, rig->now_ns + NS_PER_S));
        assert_null(rig_view(rig, 10, 10)->cgroup);

        deliver_one_cgroup(rig, 5, "/found");
        assert_string_equal(found->cgroup->path, "/found");
        assert_false(is_pending(found, NULL, rig->now_ns));
        assert_false(is_pending(hidden, NULL, rig->now_ns));
        for (unsigned i = 0; i < 10; i++) {
                rig_wait(rig, NS_PER_S);
                assert_false(is_pending(rig_view_in(rig, 10, 10, 6), NULL, rig->now_ns));
        }
        assert_int_equal(rig->n_requests[SNAPSHOT_CGROUPS], 2);

        rig_view_in(rig, 10, 10, 5);
        assert_ok(make_cgroup(rig, 5, "/another"));
        assert_string_equal(rig_view_in(rig, 10, 10, 5)->cgroup->path, "/another");
        assert_string_equal(found->cgroup->path, "/found");
}

TEST(dead_cgroups_are_dropped)
{
        RIG(rig);
        uint64_t id = 0;
        int r;

        while ((r = make_cgroup(rig, ++id, "/brief")) == 0 && id < 1000000)
                ;
        assert_int_equal(r, -ENOSPC);
        assert_int_equal(rig->n_requests[SNAPSHOT_CGROUPS], 10);

        deliver_one_cgroup(rig, 1, "/brief");
        rig_wait(rig, 2 * NS_PER_S);
        assert_non_null(rig_view_in(rig, 0, 0, 2)->cgroup->path);
        rig_wait(rig, 3 * NS_PER_S);
        assert_non_null(rig_view_in(rig, 0, 0, 1)->cgroup->path);
        assert_null(rig_view_in(rig, 0, 0, 3)->cgroup->path);
        assert_ok(make_cgroup(rig, id, "/new"));
}

/* NULL says that the process is gone. */
static void show_cgroup_of(struct rig *rig, uint32_t pid, const char *path)
{
        struct snapshot *snapshot = rig_begin(rig, SNAPSHOT_PROCESS_CGROUP);

        snapshot->pid = pid;
        if (path)
                assert_ok(array_append(&snapshot->cgroups, (struct snapshot_cgroup){ strlen(path), strdup(path) }));
        rig_deliver(rig, snapshot);
}

static const char *cgroup_path_of(const struct view *view)
{
        const struct cgroup *cgroup = view_cgroup(view);

        return cgroup && cgroup->path ? cgroup->path : "";
}

static void start_asking_for_cgroups(struct rig *rig)
{
        task_table_ask_for_cgroups(rig->table);
        rig_deliver(rig, begin_kernel(rig));
        rig_exec(rig, 10, "parent");
}

TEST(without_ids_a_sampled_process_is_asked_for_its_cgroup_once_a_second)
{
        RIG(rig);
        start_asking_for_cgroups(rig);

        const struct view *first = rig_view(rig, 10, 10);
        assert_true(is_pending(first, NULL, rig->now_ns));
        show_cgroup_of(rig, 10, "/a.service");
        assert_false(is_pending(first, NULL, rig->now_ns));
        assert_string_equal(cgroup_path_of(rig_view(rig, 10, 10)), "/a.service");
        assert_int_equal(rig->n_requests[SNAPSHOT_PROCESS_CGROUP], 1);

        rig_wait(rig, 2 * NS_PER_S);
        const struct view *moved = rig_view(rig, 10, 10);
        show_cgroup_of(rig, 10, "/other.scope");
        rig_wait(rig, 2 * NS_PER_S);
        const struct view *last = rig_view(rig, 10, 10);
        show_cgroup_of(rig, 10, NULL);

        assert_false(is_pending(last, NULL, rig->now_ns));
        assert_string_equal(cgroup_path_of(first), "/a.service");
        assert_string_equal(cgroup_path_of(moved), "/other.scope");
        assert_string_equal(cgroup_path_of(last), "/other.scope");
}

static void assert_gone_descendants_are_in(const char *of_parent, const char *expected)
{
        const uint32_t youngest = 100;
        RIG(rig);
        start_asking_for_cgroups(rig);

        for (uint32_t pid = 11; pid <= youngest; pid++)
                rig_fork(rig, pid, pid, pid - 1, pid - 1);
        rig_exec(rig, youngest, "brief");
        const struct view *view = rig_view(rig, youngest, youngest);
        for (uint32_t pid = 11; pid <= youngest; pid++)
                show_cgroup_of(rig, pid, NULL);

        assert_true(is_pending(view, NULL, rig->now_ns));
        show_cgroup_of(rig, 10, of_parent);
        assert_false(is_pending(view, NULL, rig->now_ns));
        assert_string_equal(cgroup_path_of(view), expected);
}

TEST(a_process_that_was_never_read_has_the_cgroup_of_its_parent_unless_that_is_systemd)
{
        assert_gone_descendants_are_in("/make.service", "/make.service");
        assert_gone_descendants_are_in("/init.scope", "");
}

TEST(a_view_is_used_again_only_until_the_table_changes)
{
        enum {
                NOTHING,
                RECORD,
                SNAPSHOT,
                LOSS,
                EXPIRY,
                NEW_THREAD,
                N_CHANGES
        };

        for (unsigned change = 0; change < N_CHANGES; change++) {
                FILE_RIG(rig);
                struct view other;

                rig_exec(rig, 10, "app");
                uint64_t serial = rig_view(rig, 10, 10)->serial;
                assert_int_not_equal(serial, 0);

                if (change == RECORD)
                        rig_exec(rig, 20, "other");
                else if (change == SNAPSHOT)
                        rig_deliver(rig, rig_begin_process(rig, 20, "other"));
                else if (change == LOSS)
                        task_table_lose(rig->table, rig->now_ns);
                else if (change == EXPIRY)
                        rig_wait(rig, NS_PER_MS);
                else if (change == NEW_THREAD)
                        task_table_view(rig->table, 10, 11, 0, rig->now_ns, &other);
                assert_int_equal(rig_view(rig, 10, 10)->serial == serial, change == NOTHING);
        }
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(kernel_snapshot_replaces_modules),
                cmocka_unit_test(ksymbol_records_win_over_a_snapshot),
                cmocka_unit_test(loss_keeps_text_and_drops_generated_code),
                cmocka_unit_test(backfill_is_trimmed_to_the_gaps_of_a_view),
                cmocka_unit_test(records_of_a_file),
                cmocka_unit_test(sample_waits_only_for_binaries_that_it_touches),
                cmocka_unit_test(backfilled_binary_is_waited_for),
                cmocka_unit_test(cgroup_is_asked_for_once),
                cmocka_unit_test(dead_cgroups_are_dropped),
                cmocka_unit_test(without_ids_a_sampled_process_is_asked_for_its_cgroup_once_a_second),
                cmocka_unit_test(a_process_that_was_never_read_has_the_cgroup_of_its_parent_unless_that_is_systemd),
                cmocka_unit_test(a_view_is_used_again_only_until_the_table_changes),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

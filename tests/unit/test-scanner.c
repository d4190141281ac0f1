#include "fixture.h"
#include "proc/idle-loop.h"
#include "proc/scan-cgroups.h"
#include "proc/scan-kernel.h"
#include "proc/scan-process-cgroup.h"
#include "proc/scan-process.h"
#include "proc/scanner.h"
#include "work/thread.h"

#include <perfrec/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define TEXT UINT64_C(0xffffffff81000000)
#define MODULES UINT64_C(0xffffffffc0000000)
#define KERNEL_THREAD 0x00200040U

static struct tree tree;
static struct process_scan scan;

static int set_up(_unused_ void **state)
{
        tree = tree_new();
        tree_write(&tree, "proc/self/mounts", "");
        scan = (struct process_scan){ .proc_fd = openat(tree.fd, "proc", O_PATH | O_CLOEXEC) };
        return 0;
}

static int tear_down(_unused_ void **state)
{
        close(scan.proc_fd);
        process_scan_done(&scan);
        tree_done(&tree);
        return 0;
}

struct task {
        uint32_t pid, flags, n_threads, start_ticks;
        char state;
        const char *name, *maps;
};

static void write_task(struct task task)
{
        tree_write(&tree, PATH_FORMAT("proc/%u/stat", task.pid),
                   PATH_FORMAT("%u (%s) %c 7 1 1 0 -1 %u 0 0 0 0 0 0 0 0 20 0 %u 0 %u 0 0\n", task.pid,
                               task.name ? task.name : "task", task.state ? task.state : 'S', task.flags,
                               MAX(task.n_threads, 1), task.start_ticks));
        if (task.maps)
                tree_write(&tree, PATH_FORMAT("proc/%u/maps", task.pid), task.maps);
}

static struct snapshot *read_process(uint32_t pid, int expected_status)
{
        struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS, 5);

        snapshot->pid = pid;
        assert_int_equal(scan_process(&scan, snapshot), expected_status);
        return snapshot;
}

static void assert_mapping(const struct snapshot *snapshot, size_t i, enum binary_kind kind, const char *path,
                           uint64_t start, uint64_t end)
{
        assert_true(i < snapshot->mappings.count);
        const struct mapping *mapping = &snapshot->mappings.items[i];
        assert_int_equal(mapping->binary->kind, kind);
        assert_string_equal(mapping->binary->path, path);
        assert_int_equal(mapping->start, start);
        assert_int_equal(mapping->end, end);
}

TEST(a_process_with_awkward_names)
{
        write_task(
                (struct task){ .pid = 10,
                               .name = "a) R 1 (\nb",
                               .maps = "1000-2000 r--p 00000000 103:02 77      /bin/data\n"
                                       "2000-3000 r-xp 00001000 103:02 77      /opt/my app/a\\012b\\c  (deleted)\n"
                                       "3000-4000 rwxs 00000000 00:00 0 \n"
                                       "4000-5000 r-xp garbage\n"
                                       "5000-6000 r-xp 00000000 00:00 0        [vdso]\n" });
        _cleanup_(snapshot_freep) struct snapshot *snapshot = read_process(10, 0);

        assert_int_equal(snapshot->parent_pid, 7);
        assert_int_equal(snapshot->threads.count, 1);
        assert_string_equal(snapshot->threads.items[0].name, "a) R 1 (\nb");
        assert_int_equal(snapshot->mappings.count, 3);
        assert_mapping(snapshot, 0, BINARY_FILE, "/opt/my app/a\nb\\c ", 0x2000, 0x3000);
        assert_mapping(snapshot, 1, BINARY_ANONYMOUS, "//anon", 0x3000, 0x4000);
        assert_mapping(snapshot, 2, BINARY_FILE, VDSO_NAME, 0x5000, 0x6000);

        const struct mapping *file = &snapshot->mappings.items[0];
        assert_int_equal(file->file_offset, 0x1000);
        assert_int_equal(file->prot, PROT_READ | PROT_EXEC);
        assert_int_equal(file->flags, MAP_PRIVATE);
        assert_int_equal(file->binary->device, makedev(0x103, 2));
        assert_int_equal(file->binary->inode, 77);
        assert_int_equal(snapshot->mappings.items[1].flags, MAP_SHARED);
}

TEST(a_process_that_only_waits_to_be_reaped_is_gone)
{
        write_task((struct task){ .pid = 10, .state = 'Z', .maps = "" });
        write_task((struct task){ .pid = 11, .state = 'X', .maps = "" });
        _cleanup_(snapshot_freep) struct snapshot *zombie = read_process(10, 0), *dead = read_process(11, 0);

        assert_int_equal(zombie->threads.count, 0);
        assert_int_equal(dead->threads.count, 0);
}

TEST(a_zombie_leader_and_a_thread_that_is_gone)
{
        write_task((struct task){ .pid = 10, .state = 'Z', .n_threads = 3, .maps = "" });
        tree_write(&tree, "proc/10/task/10/comm", "task\n");
        tree_write(&tree, "proc/10/task/11/other", "");
        tree_write(&tree, "proc/10/task/12/comm", "worker\n");
        tree_write(&tree, "proc/10/task/12/maps", "1000-2000 r-xp 00000000 08:01 5 /bin/a\n");
        _cleanup_(snapshot_freep) struct snapshot *snapshot = read_process(10, 0);

        assert_int_equal(snapshot->threads.count, 2);
        assert_int_equal(snapshot->threads.items[1].tid, 12);
        assert_string_equal(snapshot->threads.items[1].name, "worker");
        assert_mapping(snapshot, 0, BINARY_FILE, "/bin/a", 0x1000, 0x2000);
}

TEST(kernel_threads_unreadable_maps_and_absent_processes)
{
        write_task((struct task){ .pid = 2, .name = "kworker/u4:0-events_unbound", .flags = KERNEL_THREAD });
        write_task((struct task){ .pid = 3 });
        tree_write(&tree, "proc/2/maps/unreadable", "");
        tree_write(&tree, "proc/3/maps/unreadable", "");
        tree_write(&tree, "proc/4/stat", "4 (cut) S 1\n");
        _cleanup_(snapshot_freep) struct snapshot *worker = read_process(2, 0), *closed = read_process(3, -EISDIR),
                                                  *cut = read_process(4, -EBADMSG), *gone = read_process(5, 0);

        assert_string_equal(worker->threads.items[0].name, "kworker/u4:0-ev");
        assert_int_equal(closed->threads.count, 1);
        assert_int_equal(closed->mappings.count, 0);
        assert_int_equal(cut->threads.count + gone->threads.count, 0);
}

TEST(binaries_are_shared_only_where_the_file_is_the_same)
{
        static const char maps[] = "1000-2000 r-xp 00000000 08:01 5 /on/disk\n"
                                   "2000-3000 r-xp 00000000 00:2a 5 /on/overlay\n";

        write_task((struct task){ .pid = 1, .maps = maps });
        write_task((struct task){ .pid = 2, .maps = maps });
        _cleanup_(snapshot_freep) struct snapshot *first = read_process(1, 0), *second = read_process(2, 0);

        assert_ptr_equal(first->mappings.items[0].binary, second->mappings.items[0].binary);
        assert_ptr_not_equal(first->mappings.items[1].binary, second->mappings.items[1].binary);

        write_task((struct task){ .pid = 5, .maps = "f7000000-f7001000 r-xp 00000000 00:00 0 [vdso]\n" });
        write_task((struct task){ .pid = 6, .maps = "7f0000000000-7f0000001000 r-xp 00000000 00:00 0 [vdso]\n" });
        _cleanup_(snapshot_freep) struct snapshot *narrow = read_process(5, 0), *wide = read_process(6, 0);
        assert_ptr_not_equal(narrow->mappings.items[0].binary, wide->mappings.items[0].binary);
}

static void write_kernel(void)
{
        tree_write(&tree, "proc/kallsyms",
                   "0000000000000000 A fixed_percpu_data\n"
                   "ffffffff81000000 T _text\n"
                   "ffffffff81001000 T _stext\n"
                   "ffffffff82000000 T _etext\n"
                   "ffffffffc0000010 t _etext\t[xfs]\n"
                   "ffffffffc0300000 t ftrace_trampoline\t[__builtin__ftrace]\n"
                   "ffffffffc0200400 t bpf_trampoline_77\t[bpf]\n"
                   "ffffffffc0200000 t bpf_prog_6deef7357e7b4530_filter\t[bpf]\n");
        tree_write(&tree, "proc/modules",
                   "xfs 65536 1 - Live 0xffffffffc0000000\n"
                   "crc 4096 2 xfs,ext4, Live 0xffffffffc0008000 (OE)\n");
}

TEST(the_kernel_in_full_and_quickly)
{
        _cleanup_(snapshot_freep) struct snapshot *full = snapshot_new(SNAPSHOT_KERNEL, 0),
                                                  *quick = snapshot_new(SNAPSHOT_KERNEL, 0);

        write_kernel();
        assert_ok(scan_kernel(&(struct kernel_scan){ .root_fd = tree.fd }, full));
        assert_int_equal(full->mappings.count, 6);
        assert_mapping(full, 0, BINARY_KERNEL, KERNEL_NAME, TEXT, TEXT + 0x1000000);
        assert_int_equal(full->mappings.items[0].file_offset, TEXT);
        assert_mapping(full, 1, BINARY_MODULE, "[xfs]", MODULES, MODULES + 0x8000);
        assert_mapping(full, 2, BINARY_MODULE, "[crc]", MODULES + 0x8000, MODULES + 0x9000);
        assert_mapping(full, 3, BINARY_BPF, "bpf_prog_6deef7357e7b4530_filter", MODULES + 0x200000,
                       MODULES + 0x200400);
        assert_mapping(full, 4, BINARY_BPF, "bpf_trampoline_77", MODULES + 0x200400, MODULES + 0x201400);
        assert_mapping(full, 5, BINARY_TRAMPOLINE, "ftrace_trampoline", MODULES + 0x300000, MODULES + 0x301000);

        assert_ok(scan_kernel(&(struct kernel_scan){ .root_fd = tree.fd, .quick = true }, quick));
        assert_int_equal(quick->mappings.count, 3);
        assert_mapping(quick, 0, BINARY_KERNEL, KERNEL_NAME, TEXT, TEXT + 0x4000000);
}

/* The stack is given by offsets into the kernel's text, innermost first, and ends with 0. */
static bool is_idling(const struct snapshot *kernel, const uint64_t *offsets)
{
        uint64_t frames[8] = { PERF_CONTEXT_KERNEL };
        struct sample sample = { .ip = TEXT + offsets[0], .frames = frames, .n_frames = 1 };

        for (; *offsets != 0; offsets++)
                frames[sample.n_frames++] = TEXT + *offsets;
        return sample_is_idling(&kernel->idle_ranges, &sample);
}

#define IS_IDLING(kernel, ...) is_idling(kernel, (const uint64_t[]){ __VA_ARGS__, 0 })

TEST(the_idle_loop_is_told_from_the_interrupts_on_top_of_it)
{
        _cleanup_(snapshot_freep) struct snapshot *kernel = snapshot_new(SNAPSHOT_KERNEL, 0);

        tree_write(&tree, "proc/kallsyms",
                   "ffffffff81000000 T _text\n"
                   "ffffffff81000100 T __irqentry_text_start\n"
                   "ffffffff81000100 T asm_common_interrupt\n"
                   "ffffffff81000200 T __irqentry_text_end\n"
                   "ffffffff81000200 t do_idle.isra.0\n"
                   "ffffffff81000200 t an_alias\n"
                   "ffffffff81000300 T do_idle_balance\n"
                   "ffffffff81000400 t arch_local_irq_enable\n"
                   "ffffffff81000500 t el1_irq\n"
                   "ffffffff81000600 T tcp_v4_rcv\n"
                   "ffffffff81000700 T default_idle\n"
                   "ffffffff81000700 T __cpuidle_text_start\n"
                   "ffffffff81000800 T __cpuidle_text_end\n"
                   "ffffffff81000900 t haltpoll_reflect\n"
                   "ffffffff82000000 T _etext\n");
        assert_true(IS_IDLING(kernel, 0x610));
        assert_ok(scan_kernel(&(struct kernel_scan){ .root_fd = tree.fd }, kernel));

        assert_true(IS_IDLING(kernel, 0x710) && IS_IDLING(kernel, 0x410) && IS_IDLING(kernel, 0x2ff));
        assert_false(IS_IDLING(kernel, 0x610) || IS_IDLING(kernel, 0x300) || IS_IDLING(kernel, 0x800));
        assert_true(IS_IDLING(kernel, 0x310, 0x210) && IS_IDLING(kernel, 0x910));
        assert_false(IS_IDLING(kernel, 0x610, 0x110, 0x710, 0x210));
        assert_false(IS_IDLING(kernel, 0x410, 0x510, 0x710, 0x210));
}

static void write_thread(uint32_t tid, unsigned flags, const char *cgroups)
{
        tree_write(&tree, PATH_FORMAT("proc/7/task/%u/cgroup", tid), cgroups);
        tree_write(&tree, PATH_FORMAT("proc/7/task/%u/stat", tid),
                   PATH_FORMAT("%u (a) S 1 0 0 0 0 %u 0 0 0 0 0 0 0 0 0 0 2 0 5 0\n", tid, flags));
}

static void assert_cgroup_of(uint32_t pid, const char *expected)
{
        _cleanup_(snapshot_freep) struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS_CGROUP, 0);
        _cleanup_close_ int proc_fd = openat(tree.fd, "proc", O_PATH | O_CLOEXEC);

        snapshot->pid = pid;
        assert_ok(scan_process_cgroup(proc_fd, snapshot));
        assert_string_equal(snapshot->cgroups.count > 0 ? snapshot->cgroups.items[0].path : "", expected);
}

TEST(the_cgroup_of_a_process_is_the_one_that_systemd_gave_it)
{
        const unsigned exiting = 4;

        write_thread(7, 0, "3:cpu,perf_event:/\n1:name=systemd:/system.slice/a:b.service\n0::/other\n");
        assert_cgroup_of(7, "/system.slice/a:b.service");
        write_thread(7, 0, "3:cpu,perf_event:/docker/1\n0::/\n");
        assert_cgroup_of(7, "/docker/1");
        write_thread(7, 0, "0::/../../user.slice\n");
        assert_cgroup_of(7, "/user.slice");

        write_thread(7, exiting, "1:name=systemd:/\n");
        assert_cgroup_of(7, "");
        write_thread(8, 0, "1:name=systemd:/a.service\n");
        assert_cgroup_of(7, "/a.service");
        assert_cgroup_of(9, "");
}

TEST(a_kernel_without_text_is_placed_by_stext)
{
        _cleanup_(snapshot_freep) struct snapshot *both = snapshot_new(SNAPSHOT_KERNEL, 0),
                                                  *one = snapshot_new(SNAPSHOT_KERNEL, 0);

        write_kernel();
        assert_ok(scan_kernel(&(struct kernel_scan){ .root_fd = tree.fd }, both));
        assert_false(both->mappings.items[0].binary->starts_at_stext);

        tree_write(&tree, "proc/kallsyms", "ffffffff81001000 T _stext\nffffffff82000000 D _etext\n");
        assert_ok(scan_kernel(&(struct kernel_scan){ .root_fd = tree.fd }, one));
        assert_mapping(one, 0, BINARY_KERNEL, KERNEL_NAME, TEXT + 0x1000, TEXT + 0x1000000);
        assert_true(one->mappings.items[0].binary->starts_at_stext);
}

TEST(hidden_addresses_give_nothing)
{
        _cleanup_(snapshot_freep) struct snapshot *snapshot = snapshot_new(SNAPSHOT_KERNEL, 0);

        write_kernel();
        tree_write(&tree, "proc/kallsyms", "0000000000000000 T _text\n0000000000000000 t bpf_prog_1\t[bpf]\n");
        assert_int_equal(scan_kernel(&(struct kernel_scan){ .root_fd = tree.fd }, snapshot), -EPERM);
        assert_int_equal(snapshot->mappings.count, 0);
}

TEST(a_use_count_is_no_change_of_modules)
{
        tree_write(&tree, "proc/modules", "xfs 65536 1 - Live 0xffffffffc0000000\n");
        uint64_t before = scan_modules_fingerprint(tree.fd);
        tree_write(&tree, "proc/modules", "xfs 65536 2 - Live 0xffffffffc0000000\n");
        assert_int_equal(scan_modules_fingerprint(tree.fd), before);
        tree_write(&tree, "proc/modules", "xfs 65536 2 - Live 0xffffffffc0100000\n");
        assert_int_not_equal(scan_modules_fingerprint(tree.fd), before);
}

TEST(a_module_loaded_anew_in_the_same_place_is_a_change)
{
        tree_write(&tree, "proc/modules", "xfs 65536 1 - Live 0xffffffffc0000000\n");
        tree_write(&tree, "sys/module/xfs/refcnt", "1\n");
        uint64_t before = scan_modules_fingerprint(tree.fd);

        assert_ok(renameat(tree.fd, "sys/module/xfs", tree.fd, "unloaded"));
        tree_write(&tree, "sys/module/xfs/refcnt", "1\n");
        assert_int_not_equal(scan_modules_fingerprint(tree.fd), before);
}

TEST(cgroups_have_whole_paths_whichever_branch_is_mounted)
{
        static const char *const folders[] = { "sys/cg", "sys/cg/a b", "sys/cg/a b/c" };
        static const struct {
                const char *top, *paths[3];
        } cases[] = {
                { "/", { "/", "/a b", "/a b/c" } },
                { "/../..", { "/", "/a b", "/a b/c" } },
                { "/my\\040pod", { "/my pod", "/my pod/a b", "/my pod/a b/c" } },
        };
        struct stat status;

        tree_write(&tree, "sys/cg/a b/c/cgroup.procs", "");
        tree_write(&tree, "proc/self/mounts", "cgroup2 /sys/cg cgroup2 rw 0 0\n");
        for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
                _cleanup_(snapshot_freep) struct snapshot *snapshot = snapshot_new(SNAPSHOT_CGROUPS, 0);
                tree_write(
                        &tree, "proc/self/mountinfo",
                        PATH_FORMAT("1 0 8:1 /x / rw - ext4 /dev/a rw\n2 1 0:9 %s /sys/cg rw - cgroup2 none rw\n",
                                    cases[i].top));
                assert_ok(scan_cgroups(tree.fd, snapshot));

                assert_int_equal(snapshot->cgroups.count, ELEMENTSOF(folders));
                for (size_t k = 0; k < ELEMENTSOF(folders); k++) {
                        assert_ok(fstatat(tree.fd, folders[k], &status, 0));
                        assert_int_equal(snapshot->cgroups.items[k].id, status.st_ino);
                        assert_string_equal(snapshot->cgroups.items[k].path, cases[i].paths[k]);
                }
        }
}

/* Queues what a scanner delivers, with NULL for the end of a scan. */
struct inbox {
        pthread_mutex_t lock;
        pthread_cond_t filled;
        ARRAY(struct snapshot *) snapshots;
        size_t n_taken;
        struct scanner *scanner;
        uint32_t wanted_pid; /* requested on seeing the first process */
};

static void inbox_deliver(void *context, struct snapshot *snapshot)
{
        struct inbox *inbox = context;

        LOCK_SCOPE(&inbox->lock);
        if (snapshot && snapshot->kind == SNAPSHOT_PROCESS && inbox->wanted_pid != 0) {
                scanner_request_process(inbox->scanner, inbox->wanted_pid);
                /* The scan stands still until that has been answered. */
                size_t n_before = inbox->snapshots.count;
                inbox->wanted_pid = 0;
                while (inbox->snapshots.count == n_before)
                        pthread_cond_wait(&inbox->filled, &inbox->lock);
        }
        if (array_append(&inbox->snapshots, snapshot) < 0)
                abort();
        pthread_cond_broadcast(&inbox->filled);
}

static void inbox_scanned(void *context)
{
        inbox_deliver(context, NULL);
}

static struct snapshot *inbox_take(struct inbox *inbox)
{
        LOCK_SCOPE(&inbox->lock);
        while (inbox->n_taken == inbox->snapshots.count)
                assert_ok(condition_wait_until(&inbox->filled, &inbox->lock, clock_now_ns() + NS_PER_MINUTE));
        return inbox->snapshots.items[inbox->n_taken++];
}

static const struct snapshot *inbox_expect(struct inbox *inbox, enum snapshot_kind kind)
{
        const struct snapshot *snapshot = inbox_take(inbox);

        assert_non_null(snapshot);
        assert_int_equal(snapshot->kind, kind);
        return snapshot;
}

static struct build_id identify(_unused_ void *context, const struct binary *binary)
{
        return (struct build_id){ .size = binary->kind == BINARY_KERNEL ? 20 : 0 };
}

TEST(one_process_does_not_wait_for_a_scan)
{
        struct inbox inbox = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .wanted_pid = 99 };
        struct pool *pool;
        struct error error;

        write_kernel();
        write_task((struct task){ .pid = 1 });
        write_task((struct task){ .pid = 2 });
        assert_ok(pool_start(-1, &pool, &error));
        assert_ok(scanner_new(tree.fd, pool, (struct scanner_client){ inbox_deliver, inbox_scanned, &inbox, false },
                              (struct code_identifier){ identify, NULL }, &inbox.scanner, &error));

        uint64_t requested_ns = clock_now_ns();
        scanner_request_all(inbox.scanner);
        const struct snapshot *quick = inbox_expect(&inbox, SNAPSHOT_KERNEL);
        assert_in_range(quick->begin_ns, requested_ns, quick->end_ns);
        assert_int_equal(quick->mappings.items[0].binary->id.size, 20);
        assert_int_equal(binary_state(quick->mappings.items[2].binary), BINARY_UNIDENTIFIED);
        inbox_expect(&inbox, SNAPSHOT_CGROUPS);
        assert_int_equal(inbox_expect(&inbox, SNAPSHOT_PROCESS)->pid, 99);
        assert_in_range(inbox_expect(&inbox, SNAPSHOT_PROCESS)->pid, 1, 2);
        assert_in_range(inbox_expect(&inbox, SNAPSHOT_PROCESS)->pid, 1, 2);
        assert_int_equal(inbox_expect(&inbox, SNAPSHOT_KERNEL)->mappings.count, 6);
        assert_null(inbox_take(&inbox));

        /* Unchanged modules bring no snapshot, and a second scan waits its turn. */
        scanner_request_modules(inbox.scanner);
        scanner_request_all(inbox.scanner);
        assert_true(inbox_expect(&inbox, SNAPSHOT_CGROUPS)->begin_ns >= requested_ns + NS_PER_S);
        while (inbox_take(&inbox))
                continue;

        tree_write(&tree, "proc/modules", "");
        scanner_request_modules(inbox.scanner);
        assert_int_equal(inbox_expect(&inbox, SNAPSHOT_KERNEL)->mappings.count, 1);
        assert_int_equal(inbox_expect(&inbox, SNAPSHOT_KERNEL)->mappings.count, 4);

        scanner_stop(inbox.scanner);
        assert_true(pool_stop(pool, TIME_NEVER));
        scanner_free(inbox.scanner);
        ARRAY_FOREACH(snapshot, &inbox.snapshots)
                snapshot_free(*snapshot);
        array_done(&inbox.snapshots);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
        const struct CMUnitTest tests[] = {
                CASE(a_process_with_awkward_names),
                CASE(a_process_that_only_waits_to_be_reaped_is_gone),
                CASE(a_zombie_leader_and_a_thread_that_is_gone),
                CASE(kernel_threads_unreadable_maps_and_absent_processes),
                CASE(binaries_are_shared_only_where_the_file_is_the_same),
                CASE(the_kernel_in_full_and_quickly),
                CASE(the_idle_loop_is_told_from_the_interrupts_on_top_of_it),
                CASE(the_cgroup_of_a_process_is_the_one_that_systemd_gave_it),
                CASE(a_kernel_without_text_is_placed_by_stext),
                CASE(hidden_addresses_give_nothing),
                CASE(a_use_count_is_no_change_of_modules),
                CASE(a_module_loaded_anew_in_the_same_place_is_a_change),
                CASE(cgroups_have_whole_paths_whichever_branch_is_mounted),
                CASE(one_process_does_not_wait_for_a_scan),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

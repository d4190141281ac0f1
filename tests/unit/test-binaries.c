#include "binaries/binaries.h"
#include "binaries/identify.h"
#include "elf-image.h"
#include "proc/process-stat.h"
#include "proc/scan-process.h"
#include "store/symbols.h"

#include <inttypes.h>
#include <perfrec/clock.h>
#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define PATIENCE_NS (60 * NS_PER_S)
#define NO_ID 0
#define OTHER_USER 4242
#define GONE_PID 0x7ffffff0U

static struct tree tree;
static struct store *store;
static struct pool *pool;
static struct binaries *binaries;
static int wake_fd;
static pid_t child;

static void wake(_unused_ void *context)
{
        eventfd_write(wake_fd, 1);
}

static int set_up(_unused_ void **state)
{
        struct error error;

        tree = tree_new();
        assert_ok(wake_fd = eventfd(0, EFD_CLOEXEC));
        assert_ok(store_start(PATH_FORMAT("%s/store", tree.path), &store, &error));
        assert_ok(store_join(store, "cpu"));
        assert_ok(pool_start(wake_fd, &pool, &error));
        assert_ok(binaries_new(&(struct binaries_setup){ pool, store, getenv("PERFRECD_ELF"), wake, NULL },
                               &binaries, &error));
        binaries_select(binaries, true, &(struct strings){ 0 }, false);
        return 0;
}

static void end_child(void)
{
        if (child > 0) {
                kill(child, SIGKILL);
                waitpid(child, NULL, 0);
        }
        child = 0;
}

static int tear_down(_unused_ void **state)
{
        end_child();
        binaries_stop(binaries);
        assert_true(pool_stop(pool, TIME_NEVER));
        binaries_free(binaries);
        store_leave(store, "cpu");
        store_stop(store, clock_now_ns() + PATIENCE_NS);
        close(wake_fd);
        rmdir(PATH_FORMAT("%s/work/work", tree.path));
        tree_done(&tree);
        return 0;
}

static const char *in_tree(char path[static PATH_MAX], const char *name)
{
        return path_format(path, "%s/%s", tree.path, name);
}
#define IN_TREE(name) in_tree((char[PATH_MAX]){ 0 }, name)

static void *map_file(const char *path)
{
        _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);
        return mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
}

/* The process's mapping of a file in the tree, as the kernel shows it now. */
static struct mapping find_mapping(pid_t pid, const char *name)
{
        _cleanup_close_ int proc_fd = open("/proc", O_PATH | O_CLOEXEC);
        _cleanup_(process_scan_done) struct process_scan scan = { .proc_fd = proc_fd };
        _cleanup_(snapshot_freep) struct snapshot *snapshot = snapshot_new(SNAPSHOT_PROCESS, clock_now_ns());

        snapshot->pid = (uint32_t)pid;
        assert_ok(scan_process(&scan, snapshot));
        ARRAY_FOREACH(mapping, &snapshot->mappings)
                if (streq(mapping->binary->path, IN_TREE(name))) {
                        binary_ref(mapping->binary);
                        return *mapping;
                }
        fail_msg("%s is not mapped", name);
        abort();
}

/* Until any change from now on gets a timestamp well after those so far. */
static void let_timestamps_pass(void)
{
        uint64_t later_ns = clock_read_ns(CLOCK_REALTIME) + 25 * NS_PER_MS;

        while (clock_read_ns(CLOCK_REALTIME_COARSE) < later_ns)
                usleep(1000);
}

static struct mapping map_new_file(const char *name, uint8_t seed)
{
        elf_image_write(&tree, name, seed);
        let_timestamps_pass();
        assert_ptr_not_equal(map_file(IN_TREE(name)), MAP_FAILED);
        return find_mapping(getpid(), name);
}

static void unmap(const struct mapping *mapping)
{
        assert_ok(munmap(u64map_pointer(mapping->start), (size_t)(mapping->end - mapping->start)));
}

static void await_news(void)
{
        eventfd_t count;

        assert_int_equal(poll(&(struct pollfd){ .fd = wake_fd, .events = POLLIN }, 1, PATIENCE_NS / NS_PER_MS), 1);
        eventfd_read(wake_fd, &count);
}

/* As for a sample that was taken when the mapping was seen. */
static void request(pid_t pid, const struct mapping *mapping)
{
        binaries_request_id(binaries, &(struct view){ .pid = (uint32_t)pid, .tid = (uint32_t)pid }, mapping,
                            mapping->binary->seen_ns);
}

static void await_answer(const struct binary *binary)
{
        while (binary->n_requests > 0)
                await_news();
}

static struct build_id await_id(struct binary *binary)
{
        await_answer(binary);

        struct build_id id = binary->id;
        binary_unref(binary);
        return id;
}

/* The mapping is from a record, or else from /proc. */
static void expect(pid_t pid, struct mapping mapping, bool from_record, uint8_t seed)
{
        mapping.binary->from_proc = !from_record;
        request(pid, &mapping);
        struct build_id id = await_id(mapping.binary);
        assert_id(&id, seed, seed == NO_ID ? 0 : 20);
}

TEST(a_mapped_file_with_an_awkward_name)
{
        expect(getpid(), map_new_file("a b\nc", 1), true, 1);
}

TEST(a_file_that_is_not_elf)
{
        tree_write(&tree, "data", "text");
        map_file(IN_TREE("data"));
        expect(getpid(), find_mapping(getpid(), "data"), true, NO_ID);
}

TEST(a_replaced_library_keeps_its_own_id_or_gets_none)
{
        struct mapping mapping = map_new_file("lib", 1);
        _cleanup_close_ int link_fd =
                open(PATH_FORMAT("/proc/self/map_files/%" PRIx64 "-%" PRIx64, mapping.start, mapping.end),
                     O_PATH | O_CLOEXEC);

        elf_image_write(&tree, "new", 2);
        assert_ok(renameat(tree.fd, "new", tree.fd, "lib"));
        expect(getpid(), mapping, true, link_fd >= 0 ? 1 : NO_ID);
}

TEST(a_file_overwritten_in_place_never_gets_the_other_id)
{
        expect(getpid(), map_new_file("lib", 1), true, 1);
        struct mapping overtaken = find_mapping(getpid(), "lib");

        let_timestamps_pass();
        elf_image_write(&tree, "lib", 2);
        expect(getpid(), overtaken, true, NO_ID);

        /* Within one tick of the clock these look alike to stat(), and the address is mapped all along. */
        for (uint8_t seed = 3; seed < 50; seed++) {
                elf_image_write(&tree, "lib", seed);
                overtaken = find_mapping(getpid(), "lib");
                binaries_note_mapping(binaries, (uint32_t)getpid(), (uint32_t)getpid(), &overtaken);
                elf_image_write(&tree, "lib", seed + 100);
                struct mapping again = find_mapping(getpid(), "lib");
                binaries_note_mapping(binaries, (uint32_t)getpid(), (uint32_t)getpid(), &again);
                binary_unref(again.binary);
                expect(getpid(), overtaken, true, NO_ID);
        }
        let_timestamps_pass();
        expect(getpid(), find_mapping(getpid(), "lib"), true, 149);
}

TEST(a_file_that_was_too_new_for_one_sample_serves_the_next)
{
        elf_image_write(&tree, "lib", 1);
        map_file(IN_TREE("lib"));
        struct mapping mapping = find_mapping(getpid(), "lib");
        assert_ok(utimensat(tree.fd, "lib", NULL, 0));

        request(getpid(), &mapping);
        await_answer(mapping.binary);
        assert_int_equal(binary_state(mapping.binary), BINARY_PENDING);
        let_timestamps_pass();
        binaries_request_id(binaries, &(struct view){ .pid = (uint32_t)getpid() }, &mapping, clock_now_ns());
        struct build_id id = await_id(mapping.binary);
        assert_id(&id, 1, 20);
}

TEST(which_changes_make_a_file_suspect)
{
        const uint64_t now_ns = 100 * NS_PER_HOUR + 1, lag_ns = 8, old_ns = now_ns - NS_PER_HOUR;
        struct file_version version = { .mtime_ns = old_ns, .ctime_ns = now_ns };

        assert_int_equal(file_unchanged_since_ns(&version, false, now_ns, lag_ns), now_ns + lag_ns);
        assert_int_equal(file_unchanged_since_ns(&version, true, now_ns, lag_ns), old_ns + lag_ns);
        assert_int_equal(file_unchanged_since_ns(&version, false, old_ns, lag_ns), 0);
        version.ctime_ns = NS_PER_HOUR;
        assert_int_equal(file_unchanged_since_ns(&version, false, now_ns, lag_ns), NS_PER_HOUR + 2 * NS_PER_S);
}

static size_t count_descriptors_of(const char *path)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        size_t count = 0;

        assert_ok(folder_list(AT_FDCWD, "/proc/self/fd", &names));
        ARRAY_FOREACH(name, &names) {
                char target[PATH_MAX] = "";

                count += readlink(PATH_FORMAT("/proc/self/fd/%s", *name), target, sizeof(target) - 1) > 0 &&
                         streq(target, path);
        }
        return count;
}

TEST(nothing_is_opened_for_a_process_that_is_not_selected)
{
        struct mapping ignored = map_new_file("ignored", 1), sampled = map_new_file("sampled", 2);
        struct strings cgroups = { 0 };

        assert_ok(strings_add(&cgroups, "no-such.slice"));
        binaries_select(binaries, false, &cgroups, false);
        assert_true(binaries_note_mapping(binaries, (uint32_t)getpid(), (uint32_t)getpid(), &ignored));
        expect(getpid(), sampled, true, 2);
        assert_int_equal(count_descriptors_of(IN_TREE("ignored")), 0);
        binary_unref(ignored.binary);
}

/* As if another process had mapped a file on our root. Returns whether the drains are to make haste. */
static bool note_new_program(uint32_t number)
{
        struct binary *binary = binary_new(BINARY_FILE, PATH_FORMAT("/no/such/%u", number), clock_now_ns());
        struct stat root;

        assert_ok(stat("/", &root));
        binary->device = root.st_dev;
        binary->inode = number;
        bool is_hasty = binaries_note_mapping(binaries, GONE_PID - number, GONE_PID - number,
                                              &(struct mapping){ .binary = binary });
        if (!is_hasty) {
                request(GONE_PID, &(struct mapping){ .binary = binary });
                await_answer(binary);
        }
        binary_unref(binary);
        return is_hasty;
}

TEST(a_flood_of_new_programs_is_left_to_its_samples_until_one_is_gone_by_then)
{
        uint32_t count = 1;

        while (count < 1000 && note_new_program(count))
                count++;
        assert_in_range(count, 50, 999);
        assert_true(note_new_program(count + 1));
}

/* Gives what the store then has, after the file's whole way through the table. */
static struct stored_symbols sample_file(const char *name, uint8_t seed, uid_t owner, struct build_id *ret_id)
{
        const struct view view = { .pid = (uint32_t)getpid(), .tid = (uint32_t)getpid() };
        struct stored_symbols stored;
        uint64_t since_ns = 0;

        elf_image_write(&tree, name, seed);
        assert_ok(fchownat(tree.fd, name, owner, (gid_t)-1, 0) | fchmodat(tree.fd, name, 0755, 0));
        let_timestamps_pass();
        map_file(IN_TREE(name));
        struct mapping mapping = find_mapping(getpid(), name);
        request(getpid(), &mapping);
        await_answer(mapping.binary);
        binaries_touch(binaries, &view, &mapping, true);
        for (since_ns = clock_now_ns(); !pool_has_caught_up(pool, since_ns);)
                await_news();
        *ret_id = await_id(mapping.binary);
        assert_ok(store_want_symbols(store, ret_id, HOLD_FOR_OPEN_FILES, &stored));
        return stored;
}

TEST(a_sample_brings_the_names_and_the_whole_binary)
{
        struct build_id id;

        binaries_configure(binaries, (struct symbol_settings){ SYMBOLS_TABLES, UINT32_MAX });
        struct stored_symbols stored = sample_file("lib", 1, getuid(), &id);
        assert_id(&id, 1, 20);
        assert_true(stored.has_names && stored.has[SYMBOL_FILE_ELF]);
        assert_int_equal(stored.source.owner, getuid());
        assert_int_equal(binaries_counts(binaries).n_stored, 1);
        assert_int_equal(binaries_counts(binaries).n_pending, 0);

        /* A binary that is too large has its names all the same. */
        binaries_configure(binaries, (struct symbol_settings){ SYMBOLS_TABLES, 16 });
        stored = sample_file("large", 2, getuid(), &id);
        assert_true(stored.has_names && !stored.has[SYMBOL_FILE_ELF]);
        assert_int_equal(binaries_counts(binaries).n_too_large, 1);
}

TEST(an_id_that_another_user_has_in_the_store_is_not_shared)
{
        struct build_id forged = { 0 }, id;

        binaries_configure(binaries, (struct symbol_settings){ SYMBOLS_TABLES, UINT32_MAX });
        for (forged.size = 0; forged.size < 20; forged.size++)
                forged.bytes[forged.size] = forged.size + 1;
        assert_ok(store_write_symbols(store, &(struct symbol_write){ forged, SYMBOL_FILE_NAMES,
                                                                     symbol_source_make(OTHER_USER, 100, "/x"),
                                                                     .fd = -1 }));

        struct stored_symbols stored = sample_file("lib", 1, getuid(), &id);
        struct build_id own = build_id_for_owner(&forged, getuid());
        assert_memory_equal(&id, &own, sizeof(id));
        assert_true(stored.has_names && stored.source.quality == QUALITY_STRIPPED);
}

TEST(another_file_at_the_same_address_is_not_taken)
{
        elf_image_write(&tree, "other", 2);
        struct mapping mapping = map_new_file("lib", 1);
        _cleanup_close_ int fd = openat(tree.fd, "other", O_RDONLY | O_CLOEXEC);

        assert_ptr_not_equal(mmap(u64map_pointer(mapping.start), 1, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0),
                             MAP_FAILED);
        expect(getpid(), mapping, true, 1);
}

TEST(a_process_that_is_gone)
{
        struct mapping kept = map_new_file("kept", 1), rewritten = map_new_file("rewritten", 2),
                       swapped = map_new_file("swapped/lib", 3);

        elf_image_write(&tree, "rewritten", 4);
        expect(GONE_PID, kept, true, 1);
        expect(GONE_PID, rewritten, true, NO_ID);

        /* Like a container's file, it has our path but is not our file, though ours is old enough. */
        assert_ok(renameat(tree.fd, "swapped", tree.fd, "aside"));
        elf_image_write(&tree, "swapped/lib", 5);
        let_timestamps_pass();
        swapped.binary->seen_ns = clock_now_ns();
        expect(GONE_PID, swapped, true, NO_ID);
}

TEST(a_fifo_or_link_at_the_path_is_not_opened)
{
        struct mapping fifo = map_new_file("fifo", 1), link = map_new_file("link", 2);

        unmap(&fifo), unmap(&link);
        assert_ok(unlinkat(tree.fd, "fifo", 0) | unlinkat(tree.fd, "link", 0));
        assert_ok(mkfifoat(tree.fd, "fifo", 0644) | symlinkat("fifo", tree.fd, "link"));
        let_timestamps_pass();
        fifo.binary->seen_ns = link.binary->seen_ns = clock_now_ns();
        expect(getpid(), fifo, true, NO_ID);
        expect(getpid(), link, true, NO_ID);
}

TEST(the_vdso_of_another_class_gets_no_id)
{
        struct mapping ours = { .start = UINTPTR_MAX / 2 },
                       foreign = { .start = UINTPTR_MAX > UINT32_MAX ? 0xf7f00000 : UINT64_C(1) << 46 };
        struct build_id expected = { 0 };

        elf_vdso_build_id(&expected);
        ours.binary = binary_from_user_path(VDSO_NAME, 0);
        foreign.binary = binary_from_user_path(VDSO_NAME, 0);
        request(1, &ours);
        struct build_id id = await_id(ours.binary);
        assert_memory_equal(&id, &expected, sizeof(id));
        expect(1, foreign, true, NO_ID);
}

static pid_t find_helper(void)
{
        struct pid_list pids = { 0 };
        struct process_stat process;
        pid_t found = 0;

        assert_ok(scan_pids(AT_FDCWD, "/proc", &pids));
        ARRAY_FOREACH(pid, &pids)
                if (process_stat_read(AT_FDCWD, PATH_FORMAT("/proc/%u/stat", *pid), &process) >= 0 &&
                    process.parent_pid == (uint32_t)getpid() && streq(process.name, "perfrecd-elf"))
                        found = (pid_t)*pid;
        array_done(&pids);
        assert_true(found > 0);
        return found;
}

TEST(the_helper_is_confined)
{
        _cleanup_(buffer_done) struct buffer status = { 0 };

        assert_ok(file_read(AT_FDCWD, PATH_FORMAT("/proc/%d/status", find_helper()), 65536, &status));
        assert_contains((char *)status.data, "CapPrm:\t0000000000000000\n");
        assert_contains((char *)status.data, "NoNewPrivs:\t1\n");
        assert_contains((char *)status.data, "Seccomp:\t2\n");
}

TEST(a_killed_or_hung_helper_is_replaced)
{
        assert_ok(kill(find_helper(), SIGKILL));
        expect(getpid(), map_new_file("first", 1), true, 1);

        pid_t hung = find_helper();
        assert_ok(kill(hung, SIGSTOP));
        expect(getpid(), map_new_file("second", 2), true, 2);
        assert_int_equal(kill(hung, 0), -1);
}

TEST(a_known_file_needs_no_helper)
{
        expect(getpid(), map_new_file("lib", 1), true, 1);

        pid_t stopped = find_helper();
        assert_ok(kill(stopped, SIGSTOP));
        expect(getpid(), find_mapping(getpid(), "lib"), true, 1);
        assert_int_equal(find_helper(), stopped);
}

/* Runs the function in a child that then waits to be killed. False if the function failed. */
static bool start_child(bool (*prepare)(void))
{
        int ends[2];
        char ready;

        assert_ok(pipe2(ends, O_CLOEXEC));
        assert_ok(child = fork());
        if (child == 0) {
                if (dup2(ends[1], STDOUT_FILENO) < 0 || !prepare() || write(STDOUT_FILENO, "", 1) != 1)
                        _exit(1);
                prctl(PR_SET_PDEATHSIG, SIGKILL);
                for (;;)
                        pause();
        }

        close(ends[1]);
        _cleanup_close_ int fd = ends[0];
        return read(fd, &ready, 1) == 1;
}

static bool run_copy(void)
{
        return execl(IN_TREE("program"), "program", "wait", NULL) >= 0;
}

TEST(a_deleted_program)
{
        _cleanup_(buffer_done) struct buffer image = { 0 };
        _cleanup_close_ int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
        struct build_id expected;

        assert_ok(elf_file_build_id(fd, &expected));
        assert_ok(file_read(AT_FDCWD, "/proc/self/exe", SIZE_MAX, &image));
        tree_write_bytes(&tree, "program", image.data, image.size);
        assert_ok(fchmodat(tree.fd, "program", 0755, 0));
        assert_true(start_child(run_copy));

        struct mapping mapping = find_mapping(child, "program");
        let_timestamps_pass();
        assert_ok(unlinkat(tree.fd, "program", 0));
        request(child, &mapping);
        struct build_id id = await_id(mapping.binary);
        assert_memory_equal(&id, &expected, sizeof(id));
}

static bool write_text(const char *path, const char *text)
{
        _cleanup_close_ int fd = open(path, O_WRONLY | O_CLOEXEC);
        return write(fd, text, strlen(text)) > 0;
}

static bool enter_container(void)
{
        uid_t uid = getuid();
        gid_t gid = getgid();

        return unshare(CLONE_NEWUSER | CLONE_NEWNS) >= 0 && write_text("/proc/self/setgroups", "deny") &&
               write_text("/proc/self/uid_map", PATH_FORMAT("0 %u 1", uid)) &&
               write_text("/proc/self/gid_map", PATH_FORMAT("0 %u 1", gid)) && chdir(tree.path) >= 0;
}

static bool map_from_overlay(void)
{
        return enter_container() && mkdir("work", 0755) >= 0 &&
               mount("overlay", "merged", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work") >= 0 &&
               map_file("merged/lib") != MAP_FAILED && map_file("merged/added") != MAP_FAILED;
}

TEST(a_container_on_overlayfs)
{
        elf_image_write(&tree, "lower/lib", 1);
        elf_image_write(&tree, "upper/added", 2);
        elf_image_write(&tree, "merged/lib", 3);
        if (!start_child(map_from_overlay))
                skip();
        expect(child, find_mapping(child, "merged/lib"), true, 1);
        expect(child, find_mapping(child, "merged/lib"), false, 1);
        expect(child, find_mapping(child, "merged/added"), false, 2);

        /* The copy-up leaves the child with the old content, which no path leads to. */
        struct tree inside = { .fd = open(PATH_FORMAT("/proc/%d/root%s", child, tree.path), O_PATH | O_CLOEXEC) };
        struct mapping overtaken = find_mapping(child, "merged/lib");
        let_timestamps_pass();
        elf_image_write(&inside, "merged/lib", 4);
        close(inside.fd);
        expect(child, overtaken, true, NO_ID);
        expect(child, find_mapping(child, "merged/lib"), false, NO_ID);
}

static bool mount_silent_fuse(void)
{
        int fd = enter_container() ? open("/dev/fuse", O_RDWR | O_CLOEXEC) : -1;

        return fd >= 0 && mount("silent", "stalled", "fuse", 0,
                                PATH_FORMAT("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)) >= 0;
}

TEST(no_path_leads_into_a_fuse_mount)
{
        assert_ok(mkdirat(tree.fd, "stalled", 0755));
        if (!start_child(mount_silent_fuse))
                skip();

        struct binary *binary = binary_new(BINARY_FILE, IN_TREE("stalled/lib"), clock_now_ns());
        request(child, &(struct mapping){ .binary = binary });
        assert_int_equal(await_id(binary).size, 0);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, _unused_ char **argv)
{
        const struct CMUnitTest tests[] = {
                CASE(a_mapped_file_with_an_awkward_name),
                CASE(a_file_that_is_not_elf),
                CASE(a_replaced_library_keeps_its_own_id_or_gets_none),
                CASE(a_file_overwritten_in_place_never_gets_the_other_id),
                CASE(a_file_that_was_too_new_for_one_sample_serves_the_next),
                CASE(which_changes_make_a_file_suspect),
                CASE(nothing_is_opened_for_a_process_that_is_not_selected),
                CASE(a_flood_of_new_programs_is_left_to_its_samples_until_one_is_gone_by_then),
                CASE(a_sample_brings_the_names_and_the_whole_binary),
                CASE(an_id_that_another_user_has_in_the_store_is_not_shared),
                CASE(another_file_at_the_same_address_is_not_taken),
                CASE(a_process_that_is_gone),
                CASE(a_fifo_or_link_at_the_path_is_not_opened),
                CASE(the_vdso_of_another_class_gets_no_id),
                CASE(the_helper_is_confined),
                CASE(a_killed_or_hung_helper_is_replaced),
                CASE(a_known_file_needs_no_helper),
                CASE(a_deleted_program),
                CASE(a_container_on_overlayfs),
                CASE(no_path_leads_into_a_fuse_mount),
        };

        /* As the copy that a_deleted_program runs. */
        if (argc > 1)
                return write(STDOUT_FILENO, "", 1) == 1 ? pause() : 1;
        return cmocka_run_group_tests(tests, NULL, NULL);
}

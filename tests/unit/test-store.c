#include "made-file.h"

#include <inttypes.h>
#include <perfrec/feature-parse.h>
#include <perfrec/file.h>
#include <perfrec/store.h>
#include <perfrec/writer.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define BOOT_ID_PATH "proc/sys/kernel/random/boot_id"
#define OPEN_FILE ((struct store_file){ MADE_START.wall_ns, STORE_OPEN })

TEST(names_go_both_ways)
{
        static const char *const names[] = { ".20261225T170412.123456Z.new", MADE_NAME ".open", MADE_NAME };
        static const char *const wrong[] = { "",
                                             ".",
                                             "perf.data",
                                             ".20261225T170412.123456Z.perf.data",
                                             "20261225T170412.123456Z.perf.data.old",
                                             "20261225T170412.123456Z.new",
                                             "20260231T170412.123456Z.perf.data",
                                             "20261225T170412.12345Z.perf.data",
                                             "20261225T170412.-12345Z.perf.data",
                                             "19691225T170412.123456Z.perf.data",
                                             "99991225T170412.123456Z.perf.data" };
        struct store_file file;

        for (enum store_state in = STORE_NEW; in <= STORE_CLOSED; in++) {
                assert_ok(store_name_parse(names[in], &file));
                assert_int_equal(file.start_wall_ns, UINT64_C(1798218252123456000));
                assert_int_equal(file.state, in);
                assert_string_equal(STORE_NAME(file), names[in]);
        }
        for (size_t i = 0; i < ELEMENTSOF(wrong); i++)
                assert_int_equal(store_name_parse(wrong[i], &file), -EINVAL);
}

TEST(a_taken_name_is_never_overwritten)
{
        _cleanup_(tree_done) struct tree tree = tree_new();
        _cleanup_(store_files_done) struct store_files files = { 0 };
        struct store_file file;
        char text[16];

        tree_write(&tree, "20261225T170412.123457Z.perf.data.open", "");
        tree_write(&tree, MADE_NAME, "");
        tree_write(&tree, "notes", "");
        _cleanup_close_ int fd = store_create(tree.fd, MADE_START.wall_ns, &file);
        assert_ok(fd);
        assert_ok(store_advance(tree.fd, &file, STORE_OPEN));
        assert_string_equal(STORE_NAME(file), "20261225T170412.123458Z.perf.data.open");

        assert_ok(store_list(tree.fd, ".", &files));
        assert_int_equal(files.count, 3);
        for (size_t i = 0; i < files.count; i++)
                assert_int_equal(files.items[i].start_wall_ns, UINT64_C(1798218252123456000) + i * NS_PER_US);

        tree_write(&tree, "20261225T170412.123458Z.perf.data", "theirs");
        assert_int_equal(store_advance(tree.fd, &file, STORE_CLOSED), -EEXIST);
        assert_ok(file_read_text(tree.fd, "20261225T170412.123458Z.perf.data", text, sizeof(text)));
        assert_string_equal(text, "theirs");
}

TEST(others_get_no_access)
{
        _cleanup_(tree_done) struct tree tree = tree_new();
        struct store_file file;
        struct stat status;

        mode_t mask = umask(0);
        _cleanup_close_ int folder_fd = store_open_folder(AT_FDCWD, PATH_FORMAT("%s/a//b/", tree.path));
        _cleanup_close_ int fd = store_create(folder_fd, 0, &file);
        umask(mask);

        assert_ok(fstatat(tree.fd, "a/b", &status, 0));
        assert_int_equal(status.st_mode & ACCESSPERMS, 0750);
        assert_ok(fstat(fd, &status));
        assert_int_equal(status.st_mode & ACCESSPERMS, 0640);
}

static unsigned n_writes_left;

static ssize_t die_after_writes(int fd, size_t n_bytes, uint64_t offset)
{
        (void)fd, (void)offset;
        if (n_writes_left-- == 0)
                _exit(EXIT_FAILURE);
        return (ssize_t)(n_bytes > 500 ? n_bytes / 2 : n_bytes);
}

/* Three commits of 100 samples each, and perhaps the end. Returns the file's descriptor. */
static int write_open_file(const struct tree *tree, int32_t level, disk_hook *hook, bool end)
{
        _cleanup_(description_unrefp) struct description *description = made_description(level);
        _cleanup_(writer_freep) struct writer *writer = writer_new();
        struct build_id id = build_id_make("a program", 9), placeholder = build_id_placeholder("/unknown", 1, 2);
        struct store_file file;
        struct error error;

        int fd = store_create(tree->fd, MADE_START.wall_ns, &file);
        assert_ok(writer_begin(writer, fd, description, MADE_START, &error));
        assert_ok(store_advance(tree->fd, &file, STORE_OPEN));

        disk_set_hook(hook);
        for (uint64_t first = 0; first < 300; first += 100) {
                _cleanup_(buffer_done) struct buffer records = { 0 };

                made_mapping(&records, "/program", &id);
                made_mapping(&records, "/unknown", &placeholder);
                made_samples(&records, first, 100, 8);
                assert_ok(writer_commit(writer, records.data, records.size));
        }
        if (end)
                assert_ok(writer_end(writer, &(struct file_summary){ .end_ns = 77777 }, &error));
        return fd;
}

static int recover(const struct tree *tree)
{
        struct error error;

        return store_recover(tree->fd, &OPEN_FILE, tree->fd, &error);
}

static void check_recovered(const struct tree *tree, uint64_t n_samples)
{
        _cleanup_(content_done) struct content content = content_read(tree->fd, MADE_NAME, 0);
        _cleanup_(build_id_list_done) struct build_id_list ids = { 0 };
        _cleanup_(buffer_done) struct buffer bytes = { 0 };
        const struct buffer *last = &content.features.sections[31 - __builtin_clz(content.features.present)];
        uint64_t first_ns, last_ns;

        assert_int_equal(content.n_samples, n_samples);
        assert_string_equal(strings_value(&content.facts, FACT_RECOVERED), "1");
        assert_string_equal(
                strings_value(&content.facts, FACT_END_NS),
                PATH_FORMAT("%" PRIu64, n_samples > 0 ? MADE_TIME_NS(n_samples) : MADE_START.sample_ns));
        assert_true(feature_set_has(&content.features, FEATURE_CLOCK_DATA));
        assert_ok(file_read(tree->fd, MADE_NAME, SIZE_MAX, &bytes));
        assert_memory_equal(bytes.data + bytes.size - last->size, last->data, last->size);
        if (n_samples == 0)
                return;

        assert_ok(feature_parse_sample_time(&content.features, &first_ns, &last_ns));
        assert_int_equal(first_ns, MADE_TIME_NS(0));
        assert_int_equal(last_ns, MADE_TIME_NS(n_samples - 1));
        assert_ok(feature_parse_build_ids(&content.features, &ids));
        assert_int_equal(ids.entries.count, 2);
        assert_string_equal(ids.entries.items[0].path, KERNEL_NAME);
        assert_string_equal(ids.entries.items[1].path, "/program");
}

static bool child_succeeded(pid_t pid)
{
        int status;

        assert_int_equal(waitpid(pid, &status, 0), pid);
        assert_true(WIFEXITED(status));
        return WEXITSTATUS(status) == EXIT_SUCCESS;
}

TEST(recovery_follows_a_crash_at_any_write)
{
        for (int32_t level = COMPRESSION_NONE; level <= 1; level++)
                for (n_writes_left = 0;; n_writes_left++) {
                        _cleanup_(tree_done) struct tree tree = tree_new();

                        pid_t pid = fork();
                        if (pid == 0)
                                _exit(write_open_file(&tree, level, die_after_writes, true) < 0);
                        if (child_succeeded(pid))
                                break;

                        uint64_t n_samples = content_count(tree.fd, MADE_NAME ".open", 0);
                        assert_ok(recover(&tree));
                        check_recovered(&tree, n_samples);
                }
        assert_true(n_writes_left >= 12);
}

TEST(recovery_survives_its_own_crash)
{
        for (n_writes_left = 0;; n_writes_left++) {
                _cleanup_(tree_done) struct tree tree = tree_new();

                close(write_open_file(&tree, 1, NULL, false));
                pid_t pid = fork();
                if (pid == 0) {
                        disk_set_hook(die_after_writes);
                        _exit(recover(&tree) < 0);
                }
                if (child_succeeded(pid))
                        break;

                assert_ok(recover(&tree));
                check_recovered(&tree, 300);
        }
        assert_true(n_writes_left >= 3);
}

static bool recovery_describes_hardware(const char *boot_id)
{
        _cleanup_(tree_done) struct tree tree = tree_new();

        tree_write(&tree, BOOT_ID_PATH, boot_id);
        tree_write(&tree, "sys/bus/event_source/devices/software/type", "1\n");
        close(write_open_file(&tree, 1, NULL, false));
        assert_ok(recover(&tree));

        _cleanup_(content_done) struct content content = content_read(tree.fd, MADE_NAME, 0);
        return feature_set_has(&content.features, FEATURE_PMU_MAPPINGS);
}

TEST(hardware_is_described_only_within_one_boot)
{
        assert_true(recovery_describes_hardware("01234567-89ab-cdef-0123-456789abcdef\n"));
        assert_false(recovery_describes_hardware("11234567-89ab-cdef-0123-456789abcdef\n"));
}

static void assert_recovery_changes_no_byte(const struct tree *tree, int expected)
{
        _cleanup_(buffer_done) struct buffer before = { 0 }, after = { 0 };

        assert_ok(file_read(tree->fd, MADE_NAME ".open", SIZE_MAX, &before));
        assert_int_equal(recover(tree), expected);
        assert_ok(file_read(tree->fd, expected < 0 ? MADE_NAME ".open" : MADE_NAME, SIZE_MAX, &after));
        assert_int_equal(before.size, after.size);
        assert_memory_equal(before.data, after.data, before.size);
}

TEST(an_ended_file_is_only_renamed)
{
        _cleanup_(tree_done) struct tree tree = tree_new();

        close(write_open_file(&tree, 1, NULL, true));
        assert_recovery_changes_no_byte(&tree, 0);
}

TEST(live_and_damaged_files_are_left_alone)
{
        _cleanup_(tree_done) struct tree tree = tree_new();

        int fd = write_open_file(&tree, COMPRESSION_NONE, NULL, false);
        assert_recovery_changes_no_byte(&tree, -EBUSY);

        /* The attrs are at fault, which no power cut explains. */
        assert_ok(file_pwrite_all(fd, &(uint64_t){ 1 }, sizeof(uint64_t), 2 * sizeof(uint64_t)));
        close(fd);
        assert_recovery_changes_no_byte(&tree, -EBADMSG);

        tree_write(&tree, MADE_NAME ".open", "something else");
        assert_recovery_changes_no_byte(&tree, -EBADMSG);
}

#define SECTOR_BYTES 512U
#define STATES_MAX 32U

/* What the file held before each write, and at its end. */
static struct buffer states[STATES_MAX];
static size_t n_states;

static ssize_t keep_state(int fd, size_t n_bytes, _unused_ uint64_t offset)
{
        assert_true(n_states < STATES_MAX);
        assert_ok(file_read(AT_FDCWD, PATH_FORMAT("/proc/self/fd/%d", fd), SIZE_MAX, &states[n_states++]));
        return (ssize_t)n_bytes;
}

static size_t pick(size_t first, size_t last, unsigned *seed)
{
        return first + (size_t)rand_r(seed) % MAX(last - first + 1, 1);
}

/* Each sector, and the size, is as it was at some moment since the sync. Most are the newest, so that damage can
 * lie deep inside a record. */
static void write_torn_file(const struct tree *tree, const char *name, size_t synced, size_t last, unsigned seed)
{
        size_t n_bytes = states[pick(0, 1, &seed) ? last : pick(synced, last, &seed)].size,
               odds = pick(0, 30, &seed);
        _cleanup_free_ uint8_t *bytes = calloc(1, n_bytes + SECTOR_BYTES);

        assert_non_null(bytes);
        for (size_t offset = 0; offset < n_bytes; offset += SECTOR_BYTES) {
                const struct buffer *old = &states[pick(0, odds, &seed) ? last : pick(synced, last, &seed)];

                if (offset < old->size)
                        memcpy(bytes + offset, old->data + offset, MIN(SECTOR_BYTES, old->size - offset));
        }
        tree_write_bytes(tree, name, bytes, n_bytes);
}

static void check_power_cut(size_t synced, size_t last, unsigned seed)
{
        _cleanup_(tree_done) struct tree tree = tree_new();
        struct store_file closed = { OPEN_FILE.start_wall_ns, STORE_CLOSED };

        tree_write_bytes(&tree, "synced", states[synced].data, states[synced].size);
        if (last < n_states - 1) {
                write_torn_file(&tree, MADE_NAME ".open", synced, last, seed);
                assert_ok(recover(&tree));
        } else {
                /* The closed name can reach the disk ahead of the data. */
                write_torn_file(&tree, MADE_NAME, synced, last, seed);
                if (store_is_torn(tree.fd, closed)) {
                        assert_ok(store_advance(tree.fd, &closed, STORE_OPEN));
                        assert_ok(recover(&tree));
                }
        }

        /* This checks every byte of every sample. */
        _cleanup_(content_done) struct content content = content_read(tree.fd, MADE_NAME, 0);
        assert_in_range(content.n_samples, content_count(tree.fd, "synced", 0), 300);
        assert_non_null(strings_value(&content.facts, FACT_END_NS));
        assert_false(store_is_torn(tree.fd, (struct store_file){ OPEN_FILE.start_wall_ns, STORE_CLOSED }));
}

TEST(a_power_cut_spares_all_up_to_the_last_sync)
{
        for (int32_t level = COMPRESSION_NONE; level <= 1; level++) {
                _cleanup_(tree_done) struct tree tree = tree_new();
                _cleanup_close_ int fd = write_open_file(&tree, level, keep_state, true);

                disk_set_hook(NULL);
                keep_state(fd, 0, 0);
                assert_true(n_states > 12);
                for (unsigned seed = 0; seed < 300; seed++) {
                        unsigned dice = seed;
                        size_t synced = pick(0, n_states - 1, &dice);

                        check_power_cut(synced, seed % 3 == 0 ? n_states - 1 : pick(synced, n_states - 1, &dice),
                                        dice);
                }
                while (n_states > 0)
                        buffer_done(&states[--n_states]);
        }
}

TEST(a_file_that_never_reached_the_disk_is_told_from_a_damaged_one)
{
        _cleanup_(tree_done) struct tree tree = tree_new();

        int fd = write_open_file(&tree, 1, NULL, false);
        assert_ok(ftruncate(fd, 1000));
        close(fd);
        assert_recovery_changes_no_byte(&tree, -ENODATA);

        tree_write_bytes(&tree, MADE_NAME ".open", (uint8_t[8192]){ 0 }, 8192);
        assert_recovery_changes_no_byte(&tree, -ENODATA);
        tree_write(&tree, MADE_NAME ".open", "");
        assert_int_equal(recover(&tree), -ENODATA);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(names_go_both_ways),
                cmocka_unit_test(a_taken_name_is_never_overwritten),
                cmocka_unit_test(others_get_no_access),
                cmocka_unit_test(recovery_follows_a_crash_at_any_write),
                cmocka_unit_test(recovery_survives_its_own_crash),
                cmocka_unit_test(hardware_is_described_only_within_one_boot),
                cmocka_unit_test(an_ended_file_is_only_renamed),
                cmocka_unit_test(live_and_damaged_files_are_left_alone),
                cmocka_unit_test(a_power_cut_spares_all_up_to_the_last_sync),
                cmocka_unit_test(a_file_that_never_reached_the_disk_is_told_from_a_damaged_one),
        };

        return cmocka_run_group_tests(tests, NULL, NULL);
}
